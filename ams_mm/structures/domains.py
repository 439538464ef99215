"""Merged source and target domains, as arrays over a list of images."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ams_mm.parsers.records import Record

type Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Sources:
    """The training images of several datasets. Each array has one entry for each path.

    Attributes:
        paths: Image paths or image references.
        labels: Identities from 0. Identities of different datasets never share a label.
        cameras: Camera indices over all datasets. A dataset without cameras counts as one camera.
        domains: The index of the image's dataset in ``info``.
        info: The JSON-serializable provenance of each dataset, by name.
        identity_names: The name of each label within its dataset.
        descriptions: How the labels of each user dataset were read.
    """

    paths: list[str]
    labels: Indices
    cameras: Indices
    domains: Indices
    info: dict[str, dict[str, Any]]
    identity_names: list[str] = field(default_factory=list)
    descriptions: list[str] = field(default_factory=list)

    @property
    def num_identities(self) -> int:
        """The number of distinct labels."""
        return int(self.labels.max(initial=-1)) + 1


@dataclass(frozen=True)
class Split:
    """One query-gallery split. An image may be on both sides, and must then not match itself.

    Attributes:
        query: Indices into ``Targets.paths``.
        gallery: Indices into ``Targets.paths``.
    """

    query: Indices
    gallery: Indices


@dataclass(frozen=True)
class Target:
    """One test dataset, which is scored on each of its splits.

    Attributes:
        name: The prefix of its metrics.
        splits: Its query-gallery splits.
        has_cameras: False with fewer than two cameras, which disables the same-camera filter.
        info: JSON-serializable provenance. ``info["notes"]`` is printed beside the score.
        records: The record of each test image, by path.
        other_records: The dataset's records outside the splits whose identity is also a test identity.
        description: How the labels were read. It is empty for a benchmark.
    """

    name: str
    splits: list[Split]
    has_cameras: bool
    info: dict[str, Any]
    records: dict[str, Record] = field(default_factory=dict)
    other_records: list[Record] = field(default_factory=list)
    description: str = ""


@dataclass(frozen=True)
class Targets:
    """The test images of several targets. A target lists an image once, however many of its splits use it.

    Attributes:
        paths: Image paths or image references.
        identities: One label for each path. A distractor has -1 and matches nothing.
        cameras: One camera index for each path, from 0 within each target.
        targets: The datasets.
    """

    paths: list[str]
    identities: Indices
    cameras: Indices
    targets: list[Target]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Return this immutable object. ``BaseDataset.metainfo`` would copy every record on each access."""
        return self
