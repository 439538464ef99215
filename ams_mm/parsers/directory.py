"""The labels of the images in a directory, by a given or an inferred pattern."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from ams_mm.errors import InputError, format_truncated_list
from ams_mm.fileio.images import IMAGE_SUFFIXES, format_unsupported_images, list_images
from ams_mm.parsers.inference import infer_camera_pattern, infer_identity_pattern
from ams_mm.parsers.name_kinds import find_similar_names
from ams_mm.parsers.pattern import PathLabels, Pattern
from ams_mm.parsers.records import DISTRACTOR_NAME
from ams_mm.parsers.tree import NAME_PATTERNS, Tree

NO_LABELS = PathLabels("", "", "", False)


@dataclass
class LabeledPaths:
    """Images with their labels, and how these were read.

    Attributes:
        origin: The directory or manifest.
        method: The pattern or the columns, for printing.
        paths: The images or image references.
        labels: The labels of each image. Equal labels may be one object.
        notes: What was left out or reinterpreted.
    """

    origin: str
    method: str
    paths: list[str]
    labels: list[PathLabels]
    notes: list[str] = field(default_factory=list)

    def replace_labels(self, replacements: dict[PathLabels, PathLabels]) -> None:
        """Replace each label that is a key of ``replacements``."""
        if replacements:
            self.labels = [replacements.get(labels, labels) for labels in self.labels]

    def describe(self) -> str:
        """Return the method, the counts and one example in a line, followed by a line for each note."""
        distinct = set(self.labels)
        identities = {labels.identity for labels in distinct} - {"", DISTRACTOR_NAME}
        cameras = {labels.camera for labels in distinct} - {""}
        line = f"Labels of {self.origin or os.curdir}: {self.method}; {len(self.paths):,} images, "
        line += f"{len(identities):,} identities, {len(cameras):,} cameras"
        if self.paths and distinct != {NO_LABELS}:
            index = next((at for at, labels in enumerate(self.labels) if labels.identity in identities), 0)
            fields = zip(("identity", "camera", "split"), self.labels[index], strict=False)
            values = ", ".join(f"{name} {value}" for name, value in fields if value) or "no labels"
            line += f"; {self.paths[index].removeprefix(os.path.join(self.origin, ''))} has {values}"
        notes = list(self.notes)
        if similar := find_similar_names(identities) + find_similar_names(cameras):
            notes.append(f"names that look alike but count as different: {format_truncated_list(similar)}")
        return "\n".join([line, *(f"  {note}" for note in notes)])


def list_directory(directory: str, unsupported: list[str]) -> list[str]:
    """List a directory's images, and append those of unsupported formats to ``unsupported``.

    Raises:
        InputError: If there is no supported image.
    """
    if not (paths := list_images(directory, unsupported)):
        note = f"\n{format_unsupported_images(unsupported)}" if unsupported else ""
        raise InputError(f"{directory} holds no images ({', '.join(IMAGE_SUFFIXES)}).{note}")
    return paths


def read_with_pattern(root: str, paths: Sequence[str], pattern: str) -> LabeledPaths:
    """Label images by a pattern.

    Args:
        root: The directory that ``pattern`` is relative to.
        paths: The images, each starting with ``root``.
        pattern: The text of a :class:`Pattern`.

    Returns:
        The labeled images, without those outside the pattern's literal and split directories, which are noted.

    Raises:
        InputError: If any other image does not match, or none matches.
    """
    compiled, start = Pattern(pattern), len(os.path.join(root, ""))
    matches = [compiled.match(path, start) for path in paths]
    unmatched = [path for path, labels in zip(paths, matches, strict=True) if labels is None]
    excluded = [compiled.find_excluded_directory(path[start:]) for path in unmatched]
    invalid = [path for path, directory in zip(unmatched, excluded, strict=True) if not directory]
    if invalid or len(unmatched) == len(paths):
        raise InputError(
            f"{format_truncated_list(invalid or unmatched)}: no match for the pattern '{pattern}' below {root}.\n"
            "Rename or remove such files, or pass another --pattern."
        )
    matched_paths = [path for path, labels in zip(paths, matches, strict=True) if labels]
    result = LabeledPaths(root, f"pattern '{pattern}'", matched_paths, list(filter(None, matches)))
    _note_excluded(result, Counter(excluded))
    distinct = set(result.labels)
    if any(labels.split == "query" for labels in distinct):
        result.replace_labels({each: each._replace(split="gallery") for each in distinct if each.split == "test"})
    return result


def read_file_names(root: str, paths: Sequence[str]) -> LabeledPaths:
    """Label each image whose file name matches a built-in pattern, and leave the others without labels."""
    pattern = Pattern("|".join(NAME_PATTERNS))
    labels = [pattern.match(path, path.rfind(os.sep) + 1) or NO_LABELS for path in paths]
    return LabeledPaths(root, f"file names like '{NAME_PATTERNS[0]}' only", list(paths), labels)


def read_inferred(root: str, paths: Sequence[str], folders: str, requires_identity: bool = False) -> LabeledPaths:
    """Label images by the one pattern that fits them.

    Args:
        root: The directory.
        paths: Its images, each starting with ``root``.
        folders: What its subdirectories name: ``identity``, ``camera`` or ``nothing``. Splits are read in each case.
        requires_identity: Whether every image needs an identity.

    Returns:
        The labeled images, in the order of ``paths``.

    Raises:
        InputError: If the layout is ambiguous, or an image does not match it.
    """
    tree = Tree(root, paths)
    if folders == "identity":
        pattern = infer_identity_pattern(tree, requires_identity)
    elif folders == "camera":
        pattern = infer_camera_pattern(tree)
    else:
        pattern = "|".join("/".join([*tree.get_prefix_roles(), "**", name]) for name in (*NAME_PATTERNS, "*"))
    if pattern == "*":
        return read_file_names(root, paths)
    excluded_counts = {directory: len(group) for directory, group in tree.excluded.items()}
    excluded_paths = {path for group in tree.excluded.values() for path in group}
    del tree
    result = read_with_pattern(root, [path for path in paths if path not in excluded_paths], pattern)
    _note_excluded(result, excluded_counts)
    if folders == "camera":
        camera = os.path.basename(os.path.abspath(root))
        result.replace_labels({each: each._replace(camera=camera) for each in set(result.labels) if not each.camera})
    return result


def _note_excluded(result: LabeledPaths, counts: dict[str, int]) -> None:
    if counts:
        result.notes.append(f"left out {sum(counts.values()):,} images in {format_truncated_list(sorted(counts))}")
