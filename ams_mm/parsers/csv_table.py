"""CSV files as spreadsheets save them: any delimiter, a title above the header, blank rows."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

from ams_mm.errors import InputError
from ams_mm.fileio.output import escape_csv_cell

MAX_BYTES = 512 << 20
MAX_LINES = 5_000_000
MAX_LINE_LENGTH = 1 << 16
MAX_HEADER_LINE = 20


def normalize_column_name(name: str) -> str:
    """Return a column name in lowercase, without spaces and punctuation: ``Camera ID`` becomes ``cameraid``."""
    return re.sub(r"[\W_]+", "", name).lower()


def unescape_cell(cell: str) -> str:
    """Strip a cell, and remove the apostrophe that ``escape_csv_cell`` adds."""
    cell = cell.strip()
    return cell[1:] if cell[:1] == "'" and escape_csv_cell(cell[1:]) == cell else cell


def iter_rows(file: Path, is_header: Callable[[list[str]], bool]) -> Iterator[tuple[int, list[str]]]:
    """Read a UTF-8 table.

    Args:
        file: The table.
        is_header: Whether the cells of a line are the header.

    Yields:
        The line number and the cells of the header, then of each non-blank row, padded to the header's length.
        Nothing, if there is no header within ``MAX_HEADER_LINE`` lines.

    Raises:
        InputError: If the file is not UTF-8 CSV, or exceeds a limit.
    """
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is larger than {MAX_BYTES >> 20} MiB. Divide it into several manifests.")
    try:
        with file.open(encoding="utf-8-sig", newline="") as stream:
            lines = _iter_lines(file, stream)
            if (found := _find_header(lines, is_header)) is None:
                return
            header_line, delimiter, header = found
            yield header_line, header
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
            for row in reader:
                line = header_line + reader.line_num
                if "".join(row[len(header) :]).strip():
                    raise InputError(f"{file}, line {line}: more cells than columns. Quote cells with {delimiter!r}.")
                if "".join(row).strip() and row != header:
                    yield line, row + [""] * (len(header) - len(row))
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise InputError(f"{file} is not valid CSV ({error}). Check its quotation marks.") from None


def _iter_lines(file: Path, stream: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_LENGTH + 1), ""), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise InputError(
                f"{file}, line {number}: longer than {MAX_LINE_LENGTH:,} characters. List one image a line."
            )
        if number > MAX_LINES:
            raise InputError(f"{file} has more than {MAX_LINES:,} lines. Divide it into several manifests.")
        yield line


def _find_header(lines: Iterator[str], is_header: Callable[[list[str]], bool]) -> tuple[int, str, list[str]] | None:
    for number, line in enumerate(islice(lines, MAX_HEADER_LINE), 1):
        headers = {each: next(csv.reader([line], delimiter=each, skipinitialspace=True), []) for each in ",;\t|"}
        if delimiters := [delimiter for delimiter, cells in headers.items() if is_header(cells)]:
            delimiter = max(delimiters, key=lambda each: len(headers[each]))
            return number, delimiter, headers[delimiter]
    return None
