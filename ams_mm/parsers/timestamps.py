"""Parsing and formatting of timestamps."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta

from ams_mm.errors import InputError

#: POSIX seconds below this value (1973) are assumed to be offsets on a scale of the user's, such as a video's.
MIN_CALENDAR_SECONDS = 1e8
#: Larger numbers (after the year 5138) are milliseconds or digits of a date, not seconds.
MAX_SECONDS = 1e11
#: The serial numbers that spreadsheets give to the days from 1970 to 2099.
_SPREADSHEET_DAYS = range(25_569, 73_051)
_YEAR_OR_MONTH = re.compile(r"(19[7-9]\d|2[01]\d\d)(?:-(\d\d))?")
_COMPACT_DATE = re.compile(r"(19[7-9]\d|2[01]\d\d)[01]\d[0-3]\d")
_DATE_AND_TIME = re.compile(r"[\dW-]+[Tt _]\d.*")


def parse_time(text: str, *, end_of_period: bool = False, numbers_as_seconds: bool = False) -> float:
    """Convert a time to POSIX seconds.

    Args:
        text: An ISO 8601 year, month, week, day or time, which is local unless it has a UTC offset; or seconds since
            1970. The suffix ``s``, as in ``2026s``, marks a number as seconds.
        end_of_period: Whether a year, month, week or day stands for its last instant, instead of its first.
        numbers_as_seconds: Whether every plain number is seconds, also one that resembles a date.

    Returns:
        Seconds since 1970-01-01T00:00:00Z.

    Raises:
        InputError: If ``text`` has none of these forms, or resembles the serial number of a spreadsheet date.
    """
    text = text.strip()
    seconds = _parse_number(text.removesuffix("s"))
    is_seconds = not math.isnan(seconds) and (numbers_as_seconds or text.endswith("s"))
    if not is_seconds and _is_spreadsheet_date(seconds):
        iso_time = (datetime(1899, 12, 30) + timedelta(days=seconds)).isoformat(timespec="seconds")
        raise InputError(
            f"time={text!r} is not a time: it resembles a spreadsheet's serial number for {iso_time}. "
            f"Format the cell as ISO 8601 text, or write {text}s for seconds since 1970."
        )
    if not is_seconds and (math.isnan(seconds) or _is_numeric_date(text)):
        try:
            seconds = _parse_iso_time(text, end_of_period)
        except (ValueError, OverflowError):
            seconds = math.nan
    if not abs(seconds) < MAX_SECONDS:
        raise InputError(
            f"time={text!r} is not a time. Use ISO 8601, such as 2025-03-01 or 2025-03-01T14:30:00Z, "
            "or seconds since 1970."
        )
    return seconds


def is_seconds_column(cells: Iterable[str]) -> bool:
    """Check whether a table column counts seconds from a recent origin, such as the start of a video.

    Args:
        cells: The column's text.

    Returns:
        Whether a cell is a number from 1 to ``MIN_CALENDAR_SECONDS`` that cannot be a date. The other numbers of such
        a column are seconds too: pass the result to ``parse_time`` as ``numbers_as_seconds``.
    """
    return any(
        1 <= (number := _parse_number(cell)) < MIN_CALENDAR_SECONDS
        and not (_is_spreadsheet_date(number) or _is_numeric_date(cell.strip()))
        for cell in cells
    )


def format_time(seconds: float) -> str:
    """Format POSIX seconds as text that ``parse_time`` reads.

    Args:
        seconds: The time.

    Returns:
        ISO 8601 in the local zone, truncated to seconds; or the number with the suffix ``s`` if it is not a plausible
        calendar time.
    """
    if not MIN_CALENDAR_SECONDS <= seconds < MAX_SECONDS:
        return f"{seconds:.15g}s"
    return datetime.fromtimestamp(int(seconds)).astimezone().isoformat()


def format_duration(seconds: float) -> str:
    """Format a position in a video.

    Args:
        seconds: The non-negative offset from the start of the video.

    Returns:
        ``HH:MM:SS``, truncated to seconds. The hours may exceed 24.
    """
    minutes, whole_seconds = divmod(int(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{whole_seconds:02}"


def _parse_number(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    return math.nan


def _is_spreadsheet_date(number: float) -> bool:
    return _SPREADSHEET_DAYS.start <= number < _SPREADSHEET_DAYS.stop


def _is_numeric_date(text: str) -> bool:
    return bool(_YEAR_OR_MONTH.fullmatch(text) or _COMPACT_DATE.fullmatch(text))


def _parse_iso_time(text: str, end_of_period: bool) -> float:
    if _DATE_AND_TIME.fullmatch(text):
        return datetime.fromisoformat(text).timestamp()
    if match := _YEAR_OR_MONTH.fullmatch(text):
        year, last_month = int(match[1]), int(match[2] or 12)
        start, stop = datetime(year, int(match[2] or 1), 1), datetime(year + last_month // 12, last_month % 12 + 1, 1)
    else:
        start = datetime.combine(date.fromisoformat(text), datetime.min.time())
        stop = start + timedelta(days=7 if re.search(r"W\d\d$", text) else 1)
    return math.nextafter(stop.timestamp(), -math.inf) if end_of_period else start.timestamp()
