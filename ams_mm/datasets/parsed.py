"""The base class of the datasets that wrap a parser."""

from typing import Any

import numpy as np

from ams_mm.datasets.base import BaseReIDDataset, build_data_list
from ams_mm.datasets.sources import load_sources
from ams_mm.datasets.targets import load_targets
from ams_mm.errors import InputError
from ams_mm.parsers.catalog import SPLIT_SELECTIONS

TEST_SPLITS = ("test", "query", "gallery")


class ParsedReIDDataset(BaseReIDDataset):
    """One dataset that ``ams_mm.parsers`` reads.

    Args:
        name: A benchmark's name, a generated domain's name, or a path.
        data_root: The directory that contains the benchmarks. None means ``$AMS_DATA_ROOT``, or else ``./data``.
        split: "train"; "all", which adds the test identities; "test", which has the images and the metainfo that
            ``ReIDMetric`` needs; or "query" or "gallery" of the first test split. None means "train", and inside
            a wrapper it leaves the choice to the wrapper.
        options: The parser's options.
        **kwargs: Arguments of ``BaseReIDDataset``.

    Raises:
        InputError: If ``split`` is unknown, or the dataset is missing or has no such split.
    """

    def __init__(
        self,
        name: str,
        data_root: str | None = None,
        split: str | None = None,
        options: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if split not in (None, *SPLIT_SELECTIONS, *TEST_SPLITS):
            choices = ", ".join((*SPLIT_SELECTIONS, *TEST_SPLITS))
            raise InputError(f"{type(self).__name__}: split={split!r} is unknown. Use one of {choices}.")
        self.split = split
        #: The argument of ``parsers.catalog.open_listing``.
        self.spec = dict(name=name, **(options or {}), **(dict(use=split) if split in SPLIT_SELECTIONS else {}))
        super().__init__(data_root=data_root, **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        """Parse the split. Query and gallery labels are comparable with each other, but not with training labels."""
        if self.split not in TEST_SPLITS:
            sources = load_sources([self.spec], self.data_root)
            return build_data_list(sources.paths, sources.labels, sources.cameras)
        targets = load_targets([self.spec], self.data_root)
        if self.split == "test":
            self._metainfo["targets"] = targets
            rows = np.arange(len(targets.paths))
        else:
            rows = getattr(targets.targets[0].splits[0], self.split)
        return build_data_list((targets.paths[row] for row in rows), targets.identities[rows], targets.cameras[rows])
