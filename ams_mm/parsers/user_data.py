"""A user's directory or manifest as a dataset, in which every image has an identity."""

import os
from collections.abc import Collection
from pathlib import Path

from ams_mm.errors import InputError, format_truncated_list
from ams_mm.fileio.images import format_unsupported_images
from ams_mm.parsers.directory import LabeledPaths, list_directory, read_inferred, read_with_pattern
from ams_mm.parsers.distractors import mark_distractors
from ams_mm.parsers.manifest import Manifest, find_manifest, find_tracking_outputs, read_manifest
from ams_mm.parsers.pattern import PathLabels
from ams_mm.parsers.records import DISTRACTOR, DISTRACTOR_NAME, SPLITS, TEST, Listing, Record


def read_user_data(path: Path, pattern: str | None = None, distractors: Collection[str] = ()) -> Listing:
    """List a directory or a manifest.

    Args:
        path: A directory, a manifest, or the output directory of ``ams track``.
        pattern: The layout of a directory, or None to infer it. It does not apply to a manifest.
        distractors: Identities that stand for no particular person.

    Returns:
        The records, without the junk (``-1`` in numbered file names).

    Raises:
        InputError: If the labels are ambiguous, incomplete or contradictory.
    """
    result: LabeledPaths
    if file := find_manifest(path) if path.is_dir() else path:
        result = read_manifest(file, requires_identity=True)
        _check_rows(result)
    else:
        result = _read_directory(str(path), pattern)
    mark_distractors(result, distractors, is_dataset=True)
    records = [
        Record(
            image, DISTRACTOR if labels.identity == DISTRACTOR_NAME else labels.identity, labels.camera, labels.split
        )
        for image, labels in zip(result.paths, result.labels, strict=True)
        if not (labels.is_numbered and labels.identity == DISTRACTOR_NAME)
    ]
    if file:
        records.sort()
        layout = "manifest"
    else:
        layout = "market-style" if result.labels[0].is_numbered else "identity-folders"
    if not records:
        raise InputError(f"{path} holds only junk images, whose identity is {DISTRACTOR_NAME}.")
    return Listing(Path(file or path), records, format=layout, notes=list(result.notes), description=result.describe())


def _read_directory(root: str, pattern: str | None) -> LabeledPaths:
    if outputs := find_tracking_outputs(root):
        raise InputError(
            f"{root} holds outputs of `ams track`. Name each as a dataset: {format_truncated_list(outputs)}."
        )
    unsupported: list[str] = []
    paths = list_directory(root, unsupported)
    result = read_with_pattern(root, paths, pattern) if pattern else read_inferred(root, paths, "identity", True)
    distinct = set(result.labels)
    if not all(labels.identity for labels in distinct):
        raise InputError(f"pattern={pattern!r} has no {{identity}}, which every image of a dataset needs.")
    if len({bool(labels.camera) for labels in distinct if labels.split != "train"}) > 1:
        raise InputError(f"{root}: only some test images have a camera. Use one layout for the query and the gallery.")
    if unsupported:
        result.notes.append(format_unsupported_images([os.path.relpath(path, root) for path in unsupported]))
    return result


def _check_rows(manifest: Manifest) -> None:
    earlier_labels: dict[str, list[PathLabels]] = {}
    for line, path, labels in zip(manifest.lines, manifest.paths, manifest.labels, strict=True):
        earlier = earlier_labels.setdefault(path, [])
        if error := _find_row_error(path, labels, manifest.labels[0], earlier):
            raise InputError(f"{manifest.origin}, line {line}: {error}")
        earlier.append(labels)


def _find_row_error(path: str, labels: PathLabels, first: PathLabels, earlier: list[PathLabels]) -> str:
    """Return what is wrong with a row, given the first row and the earlier rows of the same image."""
    if not labels.identity:
        return f"no identity. Give one, or {DISTRACTOR_NAME} for a distractor."
    if labels.split not in ("", *SPLITS, TEST):
        return f"unknown split {labels.split!r}. Use {', '.join(SPLITS)} or {TEST}."
    for column in ("split", "camera"):
        if bool(getattr(labels, column)) != bool(getattr(first, column)):
            return f"only some rows have a {column}. Give one in every row or in none."
    if labels.identity == DISTRACTOR_NAME and labels.split in ("train", "query"):
        return f"a distractor ({DISTRACTOR_NAME}) belongs in the gallery."
    for other in earlier:
        if other[:2] != labels[:2] or other.split == labels.split or TEST in (other.split, labels.split):
            return f"{path} is listed twice. Keep one row, or give each its box in x1,y1,x2,y2."
    return ""
