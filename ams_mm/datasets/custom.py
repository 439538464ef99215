"""Datasets for user data and for the generated demo domains."""

import os
from typing import Any

from ams_mm.datasets.parsed import ParsedReIDDataset
from ams_mm.errors import InputError
from ams_mm.parsers.catalog import DATASET_NAMES
from ams_mm.registry import DATASETS


@DATASETS.register_module()
class CustomReIDDataset(ParsedReIDDataset):
    """A directory of crops or a CSV manifest, in any form that docs/datasets.md lists.

    Args:
        data_root: The directory of crops, or the directory that ``ann_file`` is relative to.
        ann_file: A manifest.
        split: See ``ParsedReIDDataset``.
        pattern: The layout, such as ``{camera}/{identity}/*``. By default it is inferred.
        options: Further options of the label parser.
        **kwargs: Arguments of ``BaseReIDDataset``.

    Raises:
        InputError: If neither ``data_root`` nor ``ann_file`` is given.
    """

    def __init__(
        self,
        data_root: str = "",
        ann_file: str = "",
        split: str | None = None,
        pattern: str | None = None,
        options: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if not (data_root or ann_file):
            raise InputError("CustomReIDDataset has data_root='' and ann_file=''. Give a directory or a manifest.")
        path = os.path.join(data_root, ann_file) if ann_file else os.fspath(data_root)
        if path in DATASET_NAMES:  # a relative path, not the benchmark of that name
            path = os.path.abspath(path)
        super().__init__(path, None, split, {**(options or {}), **(dict(pattern=pattern) if pattern else {})}, **kwargs)


@DATASETS.register_module()
class SyntheticReIDDataset(ParsedReIDDataset):
    """A domain of generated pedestrians.

    Args:
        domain: "demo_a", "demo_b", "demo_c" or "demo_unseen".
        split: See ``ParsedReIDDataset``.
        **kwargs: Arguments of ``BaseReIDDataset``.
    """

    def __init__(self, domain: str, split: str | None = None, **kwargs: Any) -> None:
        super().__init__(domain, split=split, **kwargs)
