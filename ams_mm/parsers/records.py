"""Records, listings and trials: the result of parsing a dataset."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

SPLITS = ("train", "query", "gallery")
#: The split of an image that is both a query and in the gallery.
TEST = "test"
#: The identity of an image that stays in the gallery, matches nothing and is never trained on.
DISTRACTOR = ""
#: The spelling of ``DISTRACTOR`` in a manifest or a path.
DISTRACTOR_NAME = "-1"


class Record(NamedTuple):
    """One image or image reference. Identity and camera are text, and are scoped to their dataset."""

    path: str
    identity: str
    camera: str = ""
    split: str = ""


class Counts(NamedTuple):
    """The size of a split."""

    identities: int
    images: int

    def __str__(self) -> str:
        return f"{self.identities:,} identities / {self.images:,} images"


class Trial(NamedTuple):
    """The query and gallery records of one evaluation."""

    query: list[Record]
    gallery: list[Record]


@dataclass
class Listing:
    """One dataset as found on disk, without its junk images.

    Attributes:
        path: Its directory or manifest.
        records: Its images.
        name: Its name in results.
        format: A benchmark's name, or the kind of user data.
        variant: The version of a benchmark.
        expected: The published counts of ``all`` and of each split. Empty for user data.
        random_trials: The repeated splits of a small benchmark, whose records have no split.
        missing_split_reason: Why a benchmark lacks its splits here, with the fix. It can only be trained on whole.
        source_only: Whether it has no test protocol.
        notes: Remarks that are shown beside its scores.
        description: How the labels of user data were read, for printing. Empty for a benchmark.
    """

    path: Path
    records: list[Record]
    name: str = ""
    format: str = ""
    variant: str = ""
    expected: dict[str, Counts] = field(default_factory=dict)
    random_trials: list[Trial] = field(default_factory=list)
    missing_split_reason: str = ""
    source_only: bool = False
    notes: list[str] = field(default_factory=list)
    description: str = ""

    @property
    def has_splits(self) -> bool:
        """Whether any record has a split."""
        return any(record.split for record in self.records)

    def get_records(self, split: str) -> list[Record]:
        """Return a split (of the first trial, in a small benchmark), or ``all`` records but the distractors."""
        if split == "all":
            return list({record.path: record for record in self.records if record.identity != DISTRACTOR}.values())
        if self.random_trials and split != "train":
            return getattr(self.random_trials[0], split)
        names = (split,) if split == "train" else (split, TEST)
        records = [record for record in self.records if record.split in names]
        return records if split == "gallery" else [record for record in records if record.identity != DISTRACTOR]

    def get_trials(self) -> list[Trial]:
        """Return the trials to evaluate. Without splits, every image queries all the others."""
        if self.random_trials:
            return self.random_trials
        if self.has_splits:
            return [Trial(self.get_records("query"), self.get_records("gallery"))]
        return [Trial(self.get_records("all"), self.records)]

    def describe_count_mismatch(self) -> str:
        """Return how the counts differ from the published ones, or ``""``."""
        actual = {split: count_records(self.get_records(split)) for split in self.expected}
        mismatched = [split for split in actual if actual[split] != self.expected[split]]
        return "; ".join(f"{split} has {actual[split]}, not {self.expected[split]}" for split in mismatched)

    def build_provenance(self, used: Sequence[Record]) -> dict[str, Any]:
        """Return JSON-serializable facts about the dataset and its ``used`` records."""
        return dict(
            path=str(self.path),
            format=self.format,
            variant=self.variant,
            **count_records(used)._asdict(),
            cameras=count_cameras(used),
            notes=[self.variant, *self.notes] if self.variant else list(self.notes),
        )


def format_identity(number: int) -> str:
    """Return the identity of a number in a file name."""
    return f"{number:04d}"


def format_camera(number: int) -> str:
    """Return the camera of a number in a file name."""
    return f"{number:02d}"


def count_records(records: Sequence[Record]) -> Counts:
    """Count identities and images. Distractors count only as images."""
    return Counts(len({record.identity for record in records} - {DISTRACTOR}), len(records))


def count_cameras(records: Iterable[Record]) -> int:
    """Return the number of distinct cameras; 0 for data without cameras."""
    return len({record.camera for record in records} - {""})


def group_by_identity(records: Iterable[Record]) -> dict[str, list[Record]]:
    """Return the records of each identity, without the distractors."""
    groups: dict[str, list[Record]] = {}
    for record in records:
        if record.identity != DISTRACTOR:
            groups.setdefault(record.identity, []).append(record)
    return groups


def encode_labels(keys: Sequence[str]) -> NDArray[np.int64]:
    """Return the index of each key among the sorted distinct keys."""
    indices = {key: number for number, key in enumerate(sorted(set(keys)))}
    return np.array([indices[key] for key in keys], dtype=np.int64)


def shuffle_by_hash(keys: Iterable[str], *salt: object) -> list[str]:
    """Order keys by the SHA-256 of ``salt/.../key``, which is the same on every machine and library version."""
    prefix = "".join(f"{part}/" for part in salt)
    return sorted(keys, key=lambda key: hashlib.sha256(f"{prefix}{key}".encode(errors="surrogateescape")).digest())
