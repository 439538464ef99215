import time
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ams_mm.errors import InputError
from ams_mm.parsers.timestamps import format_duration, format_time, is_seconds_column, parse_time


@pytest.fixture
def central_european_zone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@given(st.integers(0, 2**32) | st.integers(0, 80_000))
def test_every_notation_of_a_time_gives_the_same_seconds(seconds):
    utc_text = datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    assert parse_time(utc_text) == parse_time(f"{seconds}s") == parse_time(format_time(seconds)) == seconds
    assert parse_time(str(seconds), numbers_as_seconds=True) == seconds


@pytest.mark.parametrize("text", ["0", "5", "12.5", "-3", "1e-3", "86400", "1740839400", " 1740839400.25 "])
def test_a_number_that_cannot_be_a_date_is_seconds(text):
    assert parse_time(text) == parse_time(text, end_of_period=True) == float(text)


@pytest.mark.parametrize(
    ("text", "start", "stop"),
    [
        ("2026", "2025-12-31T23:00Z", "2026-12-31T23:00Z"),
        ("2024-02", "2024-01-31T23:00Z", "2024-02-29T23:00Z"),
        ("2025-12", "2025-11-30T23:00Z", "2025-12-31T23:00Z"),
        ("2025-W11", "2025-03-09T23:00Z", "2025-03-16T23:00Z"),
        ("2025-03-15", "2025-03-14T23:00Z", "2025-03-15T23:00Z"),
        ("20250315", "2025-03-14T23:00Z", "2025-03-15T23:00Z"),
        ("2025-03-30", "2025-03-29T23:00Z", "2025-03-30T22:00Z"),  # a day of 23 hours
    ],
)
def test_a_period_covers_its_whole_local_span(central_european_zone, text, start, stop):
    assert parse_time(text) == datetime.fromisoformat(start).timestamp()
    assert 0 < datetime.fromisoformat(stop).timestamp() - parse_time(text, end_of_period=True) < 1e-6


def test_a_time_of_day_is_an_instant(central_european_zone):
    assert parse_time("2025-03-01 15:30", end_of_period=True) == parse_time("20250301T143000Z") == 1740839400


@pytest.mark.parametrize(
    "text",
    ["", "s", "nan", "inf", "1740839400000", "202503151430", "2025-13-01", "2025-13", "20250231", "2025-03-15+01:00"],
)
def test_invalid_text_is_refused(text):
    with pytest.raises(InputError, match="is not a time"):
        parse_time(text)


@pytest.mark.parametrize(("text", "meaning"), [("45731.5", "2025-03-15T12:00:00"), ("45731", "2025-03-15T00:00:00")])
def test_a_spreadsheet_serial_is_refused_with_its_date(text, meaning):
    with pytest.raises(InputError, match=f"spreadsheet.*{meaning}"):
        parse_time(text)


def test_a_column_is_seconds_only_if_a_number_cannot_be_a_date():
    assert is_seconds_column(["", "12.5", "2026", "45731.5"])
    assert not is_seconds_column(["", "0", "45731.5", "2026", "20250315", "1740839400", "2025-03-01"])


def test_durations_are_truncated_to_seconds():
    assert [format_duration(seconds) for seconds in (0, 192.9, 90_061)] == ["00:00:00", "00:03:12", "25:01:01"]
