"""The crops of command-line inputs, with whichever labels their paths and manifests give."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import repeat
from typing import NamedTuple

from ams_mm.errors import InputError, format_truncated_list
from ams_mm.fileio import FilePath
from ams_mm.fileio.images import format_unsupported_images
from ams_mm.parsers.directory import LabeledPaths, read_file_names, read_inferred, read_with_pattern
from ams_mm.parsers.distractors import mark_distractors
from ams_mm.parsers.image_paths import InputGroup, group_inputs, list_visible_names
from ams_mm.parsers.manifest import Manifest, TrackletLabel, read_manifest
from ams_mm.parsers.name_kinds import Level, is_identity_container
from ams_mm.parsers.pattern import parse_split_name
from ams_mm.parsers.records import DISTRACTOR_NAME

__all__ = ["Crop", "TrackletLabel", "read_crops"]


class Crop(NamedTuple):
    """An image or image reference. None stands for an unknown label; ``time`` is in POSIX seconds."""

    path: str
    identity: str | None = None
    camera: str | None = None
    time: float | None = None
    tracklet: TrackletLabel | None = None


def read_crops(
    inputs: Iterable[FilePath],
    folders: str = "identity",
    *,
    pattern: str | None = None,
    splits: Collection[str] = (),
    distractors: Collection[str] = (),
    identity: str | None = None,
    camera: str | None = None,
    time: float | None = None,
    paths_only: bool = False,
) -> tuple[list[Crop], str]:
    """List and label the crops of images, directories and manifests.

    Args:
        inputs: The paths. Sibling directories are read as parts of their parent, so ``people/*`` equals ``people``.
        folders: What subdirectories name: ``identity`` (inferred as for a dataset), ``camera`` or ``nothing``.
        pattern: The layout of the images and directories, in place of ``folders``. It does not apply to manifests.
        splits: The splits to keep; all if empty.
        distractors: Identities that stand for no particular person, and become None.
        identity: The identity of every crop, unless None.
        camera: The camera of every crop, unless None.
        time: The time of every crop, unless None.
        paths_only: Whether the caller needs only the paths. Repeated crops are then kept, and times are not parsed.

    Returns:
        The crops, and a printable description of how their labels were read.

    Raises:
        InputError: If an input is missing or empty, its labels are ambiguous, or it lacks one of ``splits``.
    """
    uses_identity = folders == "identity" and identity is None
    folders = "nothing" if folders == "identity" and not uses_identity else folders
    selected_splits = {parse_split_name(name) or name.lower() for name in splits}
    crops: list[Crop] = []
    descriptions = []
    groups = group_inputs(inputs)
    for group in groups:
        result = _read_group(group, folders, pattern, bool(splits))
        if uses_identity or distractors:
            mark_distractors(result, distractors, is_dataset=False)
        if not paths_only and isinstance(result, Manifest):
            _check_repeated_rows(result)
        _check_splits(result, selected_splits)
        overrides = {name: value for name, value in dict(identity=identity, camera=camera).items() if value is not None}
        if overrides:
            result.replace_labels({labels: labels._replace(**overrides) for labels in set(result.labels)})  # type: ignore[arg-type]
            result.method += "".join(f", --{name} {value}" for name, value in overrides.items())
        if group.unsupported:
            result.notes.append(format_unsupported_images(group.unsupported))
        crops += _iter_crops(result, selected_splits, time, paths_only)
        if result.notes or group.kind != "files" or any(labels.camera or labels.identity for labels in result.labels):
            descriptions.append(result.describe())
    if not paths_only and (len(groups) > 1 or any(group.kind in ("manifest", "files") for group in groups)):
        first_crops: dict[str, Crop] = {}
        for crop in crops:
            first_crops.setdefault(os.path.abspath(crop.path), crop)
        crops = list(first_crops.values())
    return crops, "\n".join(descriptions)


def _read_group(group: InputGroup, folders: str, pattern: str | None, needs_splits: bool) -> LabeledPaths:
    if group.kind == "manifest":
        return read_manifest(group.root)
    if pattern:
        return _read_with_any_root(group, pattern)
    if group.kind == "files" or (folders == "nothing" and not needs_splits):
        return read_file_names(group.root, group.paths)
    parent, name = os.path.split(os.path.abspath(group.root))
    may_be_identity = (
        folders == "identity" and is_identity_container(os.path.basename(parent)) and Level([name]).may_be_identity
    )
    if not (may_be_identity and list_visible_names(parent) == {name}):
        result = read_inferred(group.root, group.paths, folders)
        if not may_be_identity or any(labels.identity for labels in result.labels):
            return result
    # `people/anna` is what the shell makes of `people/*` when there is one person.
    return _restore_spelling(read_inferred(parent, list(map(os.path.abspath, group.paths)), folders), group)


def _read_with_any_root(group: InputGroup, pattern: str) -> LabeledPaths:
    """Apply a pattern below the group's root or, failing that, below the other directories that it may refer to."""
    try:
        return read_with_pattern(group.root, group.paths, pattern)
    except InputError:
        parent, name = os.path.split(os.path.abspath(group.root))
        if group.kind == "files":
            root, pattern = os.path.abspath(os.sep), "|".join(f"**/{part}" for part in pattern.split("|"))
        elif group.kind == "siblings":
            root, pattern = os.path.abspath(group.root), "|".join(f"*/{part}" for part in pattern.split("|"))
        elif is_identity_container(os.path.basename(parent)) and Level([name]).may_be_identity:
            root = parent
        else:
            raise
    return _restore_spelling(read_with_pattern(root, list(map(os.path.abspath, group.paths)), pattern), group)


def _restore_spelling(result: LabeledPaths, group: InputGroup) -> LabeledPaths:
    spellings = {os.path.abspath(path): path for path in group.paths}
    result.paths = [spellings[path] for path in result.paths]
    return result


def _check_repeated_rows(manifest: Manifest) -> None:
    identities: dict[str, str] = {}
    for line, path, labels in zip(manifest.lines, manifest.paths, manifest.labels, strict=True):
        if identities.setdefault(path, labels.identity) != labels.identity:
            raise InputError(
                f"{manifest.origin}, line {line}: {path} is listed with two identities. "
                "Keep one row, or give each its box in x1,y1,x2,y2."
            )


def _check_splits(result: LabeledPaths, selected: set[str]) -> None:
    counts = Counter(labels.split for labels in result.labels if labels.split)
    summary = format_truncated_list((f"{name} ({count:,})" for name, count in sorted(counts.items())), 6)
    if missing := sorted(selected - counts.keys()):
        raise InputError(
            f"--split {' '.join(missing)}: {result.origin} has no such split. It has: {summary or 'none'}."
        )
    if selected:
        result.notes.append(f"using {sum(counts[name] for name in selected):,} images: {', '.join(sorted(selected))}")
    elif len(counts) > 1:
        result.notes.append(f"using all splits: {summary}. Pass --split to select some.")


def _iter_crops(result: LabeledPaths, splits: set[str], time: float | None, paths_only: bool) -> Iterator[Crop]:
    times: Iterable[float | None] = repeat(time)
    tracklets: Iterable[TrackletLabel | None] = repeat(None)
    if isinstance(result, Manifest) and not paths_only:
        times, tracklets = result.parse_times() if time is None else times, result.parse_tracklets()
    for path, labels, crop_time, tracklet in zip(result.paths, result.labels, times, tracklets, strict=False):
        if not splits or labels.split in splits:
            identity = None if labels.identity in ("", DISTRACTOR_NAME) else labels.identity
            yield Crop(path, identity, labels.camera or None, crop_time, tracklet)
