"""CSV manifests: one crop a row, with optional labels, box, time and tracklet."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from ams_mm.errors import InputError
from ams_mm.fileio import FilePath
from ams_mm.fileio.images import IMAGE_SUFFIXES, is_image, list_subdirectories
from ams_mm.fileio.output import escape_csv_cell
from ams_mm.parsers.boxes import BoxColumns, find_box_columns, format_box_reference, infer_box_convention, parse_box
from ams_mm.parsers.csv_table import MAX_HEADER_LINE, iter_rows, normalize_column_name, unescape_cell
from ams_mm.parsers.directory import LabeledPaths
from ams_mm.parsers.pattern import PathLabels, parse_split_name
from ams_mm.parsers.records import DISTRACTOR_NAME, Record
from ams_mm.parsers.timestamps import is_seconds_column, parse_time

MANIFEST_SUFFIXES = (".csv", ".tsv")
TRACKLET_MANIFEST = "tracklets.csv"

#: The normalized names of each column, in tiers. The first tier that is present wins, and must be present once.
#: The last tier has generic names, whose values are checked too.
_SYNONYMS = dict(
    path=[
        "path",
        "filepath imagepath imgpath croppath relativepath fullpath",
        "filename file imagefile imagename imgname",
        "image img crop",
    ],
    identity=[
        "identity",
        "pid personid identityid person subjectid subject globalid reid personname individual",
        "label name id",
    ],
    camera=[
        "camera",
        "cameraid camid cam cid cameraname camname cameraindex camidx camerano cameranumber",
        "view viewid channel",
    ],
    split=["split", "subset partition splitname", "set fold phase mode usage"],
    time=["time", "timestamp datetime capturedat capturetime"],
)
_TRACKLET_COLUMNS = ("tracklet", "video", "startseconds", "endseconds")
_FRAME_COLUMNS = ("firstframe", "lastframe")
_WHOLE_NUMBER = re.compile(r"\d{1,15}([.,]0)?")
_DECIMAL_NUMBER = re.compile(r"\d{1,15}([.,]\d+)?")
#: -1 in the number formats of spreadsheets.
_MINUS_ONE = re.compile(r"[-\u2212]1([.,]0+)?|\(1\)|1-")
_INTEGRAL_FLOAT = re.compile(r"-?\d+\.0")


class TrackletLabel(NamedTuple):
    """The tracklet of a crop in the output of ``ams track``. The frames are inclusive, and None if not listed."""

    manifest: str
    number: int
    video: str
    start_seconds: float
    end_seconds: float
    first_frame: int | None = None
    last_frame: int | None = None


@dataclass
class Manifest(LabeledPaths):
    """The rows of a manifest, in its order.

    Attributes:
        lines: The line number of each row.
        cells: The cells of the time and tracklet columns, by normalized name.
    """

    lines: list[int] = field(default_factory=list)
    cells: dict[str, list[str]] = field(default_factory=dict)

    def parse_times(self) -> list[float | None]:
        """Return the time of each row in seconds, or None where it is blank."""
        cells = self.cells.get("time", [""] * len(self.paths))
        as_seconds = is_seconds_column(cells)
        times = []
        for line, cell in zip(self.lines, cells, strict=True):
            with _locate_errors(self.origin, line):
                times.append(parse_time(cell, numbers_as_seconds=as_seconds) if cell else None)
        return times

    def parse_tracklets(self) -> Sequence[TrackletLabel | None]:
        """Return the tracklet of each row; None unless the manifest has the columns that ``ams track`` writes."""
        if "tracklet" not in self.cells:
            return [None] * len(self.paths)
        numbers, starts, ends, *frames = (
            self._parse_numbers(name)
            for name in (*_TRACKLET_COLUMNS, *_FRAME_COLUMNS)
            if name in self.cells and name != "video"
        )
        return [
            TrackletLabel(self.origin, int(number), video, start, end, *map(int, frame_span))
            for number, video, start, end, *frame_span in zip(
                numbers, self.cells["video"], starts, ends, *frames, strict=True
            )
        ]

    def _parse_numbers(self, name: str) -> list[float]:
        regex = _DECIMAL_NUMBER if name.endswith("seconds") else _WHOLE_NUMBER
        for line, cell in zip(self.lines, self.cells[name], strict=True):
            if not regex.fullmatch(cell):
                raise InputError(
                    f"{self.origin}, line {line}: {name}={cell!r} is not a plain number. Correct the cell."
                )
        return [float(cell.replace(",", ".")) for cell in self.cells[name]]


def find_manifest(path: FilePath) -> str | None:
    """Return ``path`` if it is a manifest, the ``tracklets.csv`` in it if it is such a directory, or else None."""
    if os.path.isdir(path):
        return file if os.path.isfile(file := os.path.join(path, TRACKLET_MANIFEST)) else None
    return os.fspath(path) if os.fspath(path).lower().endswith(MANIFEST_SUFFIXES) else None


def find_tracking_outputs(directory: FilePath) -> list[str]:
    """Return the subdirectories of ``directory`` that hold a ``tracklets.csv``."""
    return list(filter(find_manifest, list_subdirectories(directory)))


def read_manifest(file: FilePath, requires_identity: bool = False) -> Manifest:
    """Read a manifest. Paths are relative to its directory; identities and cameras stay text.

    Args:
        file: The manifest.
        requires_identity: Whether the header needs an identity column.

    Returns:
        Its rows. The path of a row with a box is an image reference.

    Raises:
        InputError: If the header is missing or ambiguous, a row is invalid, or there is no row.
    """
    file = Path(file)
    required = ("path", "identity") if requires_identity else ("path",)
    rows = iter_rows(file, lambda cells: all(_find_columns(cells, role) for role in required))
    if (first := next(rows, None)) is None:
        raise InputError(
            f"{file} has no header with {' and '.join(required)} in its first {MAX_HEADER_LINE} lines. "
            "Start it with: path,identity,camera,split (the last two are optional)."
        )
    header = [cell.strip() for cell in first[1]]
    indices, box_columns = _select_columns(file, header)
    lines: list[int] = []
    cells: dict[str, list[str]] = {name: [] for name in indices}
    for line, row in rows:
        lines.append(line)
        for name, index in indices.items():
            cells[name].append(unescape_cell(row[index]))
    if not lines:
        raise InputError(f"{file} lists no images. Add a row for each below the header.")
    for role in ("identity", "split"):
        if role in indices and _has_other_meaning(role, normalize_column_name(header[indices[role]]), cells[role]):
            del indices[role], cells[role]
    if requires_identity and "identity" not in indices:
        raise InputError(f"{file}: none of the columns {', '.join(header)} is clearly the identity. Name one identity.")

    paths = _resolve_paths(file, lines, cells.pop("path"))
    columns = [
        header[index] + ("" if normalize_column_name(header[index]) == role else f" as {role}")
        for role, index in indices.items()
        if role in _SYNONYMS
    ]
    if box_columns:
        convention = _apply_boxes(file, lines, paths, box_columns, [cells.pop(name) for name in box_columns.names])
        columns.append(f"{'/'.join(header[indices[name]] for name in box_columns.names)} as {convention} boxes")
    label_columns = [cells.pop(role, [""] * len(lines)) for role in ("identity", "camera", "split")]
    labels = list(map(cache(_build_labels), *label_columns))
    known = {*indices.values(), *(at for at, name in enumerate(header) if name == "frame" and "tracklet" in indices)}
    unused = [name for index, name in enumerate(header) if name and index not in known]
    notes = [f"unused columns: {', '.join(unused)}"] if unused else []
    return Manifest(str(file), f"columns {', '.join(columns)}", paths, labels, notes, lines, cells)


def format_manifest(records: Iterable[Record], directory: Path) -> str:
    """Format records as a manifest, with no cell that a spreadsheet would evaluate.

    Args:
        records: The rows.
        directory: The directory of the manifest, to which its paths are relative.

    Returns:
        The CSV text.

    Raises:
        InputError: If a name is not valid UTF-8.
    """
    real_directory = os.path.realpath(directory)

    @cache
    def get_prefix(parent: str) -> str:
        relative = Path(os.path.relpath(os.path.realpath(parent), real_directory)).as_posix()
        return "" if relative == "." else relative + "/"

    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(Record._fields)
    for record in records:
        parent, name = os.path.split(record.path)
        path, identity, camera = map(escape_csv_cell, (get_prefix(parent) + name, record.identity, record.camera))
        writer.writerow([path, identity or DISTRACTOR_NAME, camera, record.split])
    text = stream.getvalue()
    if match := re.search(r".*[\ud800-\udfff].*", text if not text.isascii() else ""):
        raise InputError(f"A manifest cannot list a name that is not UTF-8: {match[0]!a}. Rename that file.")
    return text


@contextmanager
def _locate_errors(file: FilePath, line: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"{file}, line {line}: {error}") from None


def _find_columns(header: list[str], role: str) -> list[int]:
    names = list(map(normalize_column_name, header))
    tiers = ([index for index, name in enumerate(names) if name in tier.split()] for tier in _SYNONYMS[role])
    return next(filter(None, tiers), [])


def _has_other_meaning(role: str, name: str, cells: list[str]) -> bool:
    """Return whether a column with a generic name holds something else: row numbers, a class name, fold numbers."""
    if name not in _SYNONYMS[role][-1].split():
        return False
    values = set(cells)
    if role == "split":
        return not any(map(parse_split_name, values))
    is_row_key = (name == "id" and len(values) == len(cells) > 1) or all(map(is_image, values))
    return is_row_key or (name == "label" and len(values) == 1) or "person" in values


def _select_columns(file: Path, header: list[str]) -> tuple[dict[str, int], BoxColumns | None]:
    """Map each role, and the normalized name of each box and tracklet column, to its index."""
    indices = {}
    for role in _SYNONYMS:
        found = _find_columns(header, role)
        if len(found) > 1:
            names = " and ".join(header[index] for index in found)
            raise InputError(f"{file} has two columns for the {role}: {names}. Name only one of them {role}.")
        if found:
            indices[role] = found[0]
    names_to_indices = {normalize_column_name(name): index for index, name in enumerate(header)}
    box_columns = find_box_columns(file, names_to_indices)
    selected = list(box_columns.names) if box_columns else []
    for group in (_TRACKLET_COLUMNS, _FRAME_COLUMNS):
        if not all(name in names_to_indices for name in group):
            break
        selected += group
    return indices | {name: names_to_indices[name] for name in selected}, box_columns


def _resolve_paths(file: Path, lines: list[int], cells: list[str]) -> list[str]:
    prefix = os.path.join(os.path.realpath(file.parent), "")
    paths = []
    for line, cell in zip(lines, cells, strict=True):
        if "\0" in cell or not is_image(cell):
            raise InputError(f"{file}, line {line}: the path {cell!r} names no image ({' '.join(IMAGE_SUFFIXES)}).")
        path = cell.replace("\\", "/")
        paths.append(os.path.normpath(path if os.path.isabs(path) else prefix + path))
    return paths


def _apply_boxes(file: Path, lines: list[int], paths: list[str], columns: BoxColumns, cells: list[list[str]]) -> str:
    """Replace the path of each row that has a box by an image reference, and return the convention."""
    boxes = {}
    for index, row in enumerate(zip(*cells, strict=True)):
        with _locate_errors(file, lines[index]):
            if box := parse_box(row):
                boxes[index] = box
    convention = columns.convention or infer_box_convention(file, [(paths[at], box) for at, box in boxes.items()])
    for index, box in boxes.items():
        with _locate_errors(file, lines[index]):
            paths[index] = format_box_reference(paths[index], box, convention)
    return convention


def _build_labels(identity: str, camera: str, split: str) -> PathLabels:
    """Compose accents, and restore integers that a data frame has written as floats."""
    identity, camera = (
        cell[:-2] if _INTEGRAL_FLOAT.fullmatch(cell) else normalize("NFC", cell) for cell in (identity, camera)
    )
    identity = DISTRACTOR_NAME if _MINUS_ONE.fullmatch(identity) else identity
    return PathLabels(identity, camera, parse_split_name(split) or split.lower(), False)
