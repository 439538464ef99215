"""The summary of a directory's image paths on which layout inference works."""

import os
from collections.abc import Iterable

from ams_mm.parsers.name_kinds import NameKind, classify_name, is_auxiliary
from ams_mm.parsers.pattern import Pattern, parse_split_name

#: The names of a directory and its ancestors, from below the root.
Directory = tuple[str, ...]

#: The built-in file names: Market-1501, DukeMTMC and VeRi; MARS; LTCC.
NAME_PATTERNS = ("{identity:d}_c{camera:d}*", "{identity:d}C{camera:d}T{:d}F*", "{identity:d}_{:d}_c{camera:d}_*")
_SAMPLE_SIZE = 1000


class Tree:
    """Image paths, grouped by directory.

    Args:
        root: The directory that patterns are relative to.
        paths: The images, each starting with ``root``.

    Attributes:
        directories: The images of each directory, without the excluded ones.
        excluded: The images of each excluded directory: masks, thumbnails, and the siblings of split directories.
        split_index: The depth of the split directories, or None.
        name_pattern: The one of ``NAME_PATTERNS`` that at least half of the file names match, or ``""``.
        name_labels: The distinct (identity, camera) pairs in the file names of each directory.
        unmatched_count: The number of file names that do not match ``name_pattern``.
    """

    def __init__(self, root: str, paths: Iterable[str]) -> None:
        self.root = root
        self._start = len(os.path.join(root, ""))
        groups: dict[str, list[str]] = {}
        for path in paths:
            groups.setdefault(path.rpartition(os.sep)[0], []).append(path)
        self.directories = {
            tuple(filter(None, parent[self._start :].split(os.sep))): group for parent, group in groups.items()
        }
        self.excluded: dict[str, list[str]] = {}
        self.split_index: int | None = None
        self._find_splits()
        self.name_pattern = _select_name_pattern([path for group in self.directories.values() for path in group])
        self.name_labels: dict[Directory, set[tuple[str, str]]] = {}
        self.unmatched_count = 0
        if self.name_pattern:
            self._read_names(Pattern(self.name_pattern))

    def get_prefix_roles(self) -> list[str]:
        """Return the patterns of the levels down to the split directories; none if there are no splits."""
        return [] if self.split_index is None else [*["*"] * self.split_index, "{split}"]

    def get_example(self, directory: Directory) -> str:
        """Return the relative path of the first image in ``directory``."""
        return self.directories[directory][0][self._start :]

    def find_mixed_depths(self) -> tuple[str, str] | None:
        """Return the relative paths of two images of one split at different depths, or None."""
        first_directories: dict[Directory, Directory] = {}
        for directory in self.directories:
            first = first_directories.setdefault(directory[: len(self.get_prefix_roles())], directory)
            if len(first) != len(directory):
                return self.get_example(first), self.get_example(directory)
        return None

    def _find_splits(self) -> None:
        """Descend through single directories to the first level that branches or names a split."""
        index = 0
        while names := {directory[index] for directory in self.directories if len(directory) > index}:
            auxiliary = set(filter(is_auxiliary, names)) or self._find_flat_siblings(index, names)
            if auxiliary != names:
                self._exclude(index, auxiliary)
                names -= auxiliary
            splits = set(filter(parse_split_name, names))
            if splits and not self._is_identity_named_like_split(index, splits, names - splits):
                self._exclude(index, names - splits)
                self.split_index = index
                return
            if len(names) > 1:
                return
            index += 1

    def _find_flat_siblings(self, index: int, names: set[str]) -> set[str]:
        """Return the containers, such as ``misc``, beside the only one that has subdirectories."""
        nested = {directory[index] for directory in self.directories if len(directory) > index + 1}
        if len(nested) != 1 or any(classify_name(name) is not NameKind.CONTAINER for name in names):
            return set()
        siblings = names - nested
        paths = [
            path
            for each, group in self.directories.items()
            if len(each) > index and each[index] in siblings
            for path in group
        ]
        return set() if _select_name_pattern(paths) else siblings

    def _is_identity_named_like_split(self, index: int, splits: set[str], others: set[str]) -> bool:
        if len(splits) > 1 or not others:
            return False
        direct_paths = [
            path for names, group in self.directories.items() if names[index:] == (*splits,) for path in group
        ]
        return len(others) > 1 or (bool(direct_paths) and not _select_name_pattern(direct_paths))

    def _exclude(self, index: int, names: set[str]) -> None:
        for directory in [each for each in self.directories if len(each) > index and each[index] in names]:
            self.excluded.setdefault(os.sep.join(directory[: index + 1]), []).extend(self.directories.pop(directory))

    def _read_names(self, pattern: Pattern) -> None:
        for directory, paths in self.directories.items():
            start = paths[0].rfind(os.sep) + 1
            matches = [pattern.match(path, start) for path in paths]
            self.unmatched_count += matches.count(None)
            self.name_labels[directory] = {(labels.identity, labels.camera) for labels in set(matches) if labels}


def _select_name_pattern(paths: list[str]) -> str:
    names = [os.path.basename(path) for path in paths[:: len(paths) // _SAMPLE_SIZE + 1]]
    for text in NAME_PATTERNS:
        pattern = Pattern(text)
        if 2 * sum(pattern.match(name) is not None for name in names) >= len(names):
            return text
    return ""
