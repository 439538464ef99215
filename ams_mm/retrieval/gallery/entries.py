"""The records that a gallery stores and returns."""

import os
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, NamedTuple

import numpy as np


@dataclass(frozen=True)
class Entry:
    """The key and labels of one embedding. None is an unknown label.

    Attributes:
        key: A unique name, such as the crop's absolute path or image reference.
        identity: The identity, in Unicode normal form C. A number applies only within its ``run``.
        camera: The camera, in Unicode normal form C.
        time: A number on any one scale, such as POSIX seconds.
        run: The tracking run that produced the crop. This and the following fields are set together or not at all.
        tracklet: The number of the crop's tracklet within ``run``.
        video: The name of the tracklet's video.
        start_seconds: The start of the tracklet, from the first frame of ``video``.
        end_seconds: The end of the tracklet, from the first frame of ``video``.
    """

    key: str
    identity: str | None
    camera: str | None
    time: float | None
    _: KW_ONLY
    run: str | None = None
    tracklet: int | None = None
    video: str | None = None
    start_seconds: float | None = None
    end_seconds: float | None = None


@dataclass(frozen=True)
class Match(Entry):
    """A search result: an entry and its ``score``, the exact cosine similarity with the query."""

    score: float


class StoredEntry(NamedTuple):
    """An entry, its ``[D]`` unit embedding, and a digest of the image that was embedded, if known."""

    entry: Entry
    embedding: np.ndarray
    digest: bytes | None


@dataclass(frozen=True)
class GalleryInfo:
    """A summary of a gallery.

    Attributes:
        model: The model's fingerprint.
        calibration: The debiasing fingerprint, or None without debiasing.
        dimension: The length of an embedding, or None until the first entry is added.
        entries: The number of entries.
        identities: The number of identities. Those that different tracking runs numbered are counted separately.
        cameras: The number of entries of each camera.
        runs: The number of tracklets of each tracking run.
        earliest: The lowest time of an entry.
        latest: The highest time of an entry.
        file_bytes: The size of the file.
    """

    model: str
    calibration: str | None
    dimension: int | None
    entries: int
    identities: int
    cameras: dict[str, int]
    runs: dict[str, int]
    earliest: float | None
    latest: float | None
    file_bytes: int


ENTRY_FIELDS = tuple(field.name for field in fields(Entry))


def name_entry_fields(row: Sequence[Any]) -> dict[str, Any]:
    """Map ``ENTRY_FIELDS`` to the values of a database row that has these columns."""
    return dict(zip(ENTRY_FIELDS, row, strict=True))


def normalize_label(label: Any) -> Any:
    """Convert text to Unicode normal form C, in which equivalent spellings are equal. Other values are unchanged."""
    return unicodedata.normalize("NFC", label) if isinstance(label, str) else label


def as_texts(values: Iterable[Any]) -> list[Any]:
    """Convert keys or labels to a list of strings, preserving None. A single string or path is one value."""
    if isinstance(values, str | os.PathLike):
        return [str(values)]
    items = values.tolist() if hasattr(values, "tolist") else values
    return [None if item is None else str(item) for item in items]
