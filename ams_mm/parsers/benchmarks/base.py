"""The description of a benchmark, and the search for its directory."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ams_mm.fileio.images import list_subdirectories
from ams_mm.parsers.records import Listing

SMALL_SET_OPTIONS: dict[str, Any] = dict(seed=int, splits=str)


@dataclass(frozen=True)
class Benchmark:
    """A published dataset. Finding and reading it never writes into its directory.

    Attributes:
        name: Its name in dataset specs.
        root_names: The names of its directory in a data root, in any case. The data is up to two levels below.
        layout: Its files and published counts, for error messages.
        read_listing: Takes a directory and the options; returns None if the directory does not hold that variant.
        signatures: Glob patterns that identify it in a directory of any name.
        options: The type of each option, or a tuple of its choices.
    """

    name: str
    root_names: tuple[str, ...]
    layout: str
    read_listing: Callable[..., Listing | None]
    signatures: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)

    def find_root_candidates(self, data_root: Path) -> list[Path]:
        """Return the directories with one of ``root_names``, in that order. ``data_root`` itself may be one."""
        directories = [*map(Path, list_subdirectories(data_root)), data_root] if data_root.is_dir() else []
        return [path for name in self.root_names for path in directories if path.name.lower() == name.lower()]

    def find_listing(self, root: Path, **options: Any) -> Listing | None:
        """Return the first copy in ``root`` or up to two levels below it, or None."""
        for directory in _iter_two_levels(root):
            if (listing := self.read_listing(directory, **options)) is not None:
                listing.name = listing.format = self.name
                return listing
        return None


def has_subdirectories(directory: Path, *names: str) -> bool:
    """Return whether each of ``names`` is a directory in ``directory``."""
    return all(os.path.isdir(directory / name) for name in names)


def _iter_two_levels(root: Path) -> Iterator[Path]:
    yield root
    children = list_subdirectories(root)
    yield from map(Path, children)
    for child in children:
        yield from map(Path, list_subdirectories(child))
