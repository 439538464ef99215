"""Expansion of image, directory and manifest arguments into image paths."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from ams_mm.errors import InputError
from ams_mm.fileio import FilePath
from ams_mm.fileio.images import (
    UNSUPPORTED_IMAGE_SUFFIXES,
    is_ignored,
    is_image,
    list_images,
    split_image_reference,
)
from ams_mm.parsers.directory import list_directory
from ams_mm.parsers.manifest import find_manifest, find_tracking_outputs, read_manifest


@dataclass
class InputGroup:
    """Arguments whose labels are read together.

    Attributes:
        kind: One manifest; one directory; several directories with one parent; or image files with one parent.
        root: The manifest, the directory or the parent.
        paths: The images, each starting with ``root``. Empty for a manifest.
        unsupported: The skipped images of unsupported formats.
    """

    kind: Literal["manifest", "directory", "siblings", "files"]
    root: str
    paths: list[str] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)


def find_images(inputs: Iterable[FilePath]) -> list[str]:
    """List images without reading labels.

    Args:
        inputs: Images, image references, directories (sorted, at any depth) and manifests (in their own order).

    Returns:
        The paths and image references.

    Raises:
        InputError: If an input is missing or holds no image.
    """
    paths = []
    for name in _iter_inputs(inputs):
        if manifest := find_manifest(name):
            paths += read_manifest(manifest).paths
        else:
            paths += list_directory(name, []) if os.path.isdir(name) else [name]
    return paths


def list_visible_names(directory: str) -> set[str]:
    """Return the names in a directory that the shell's ``*`` matches, without archive metadata."""
    return {name for name in os.listdir(directory or os.curdir) if not is_ignored(name)}


def group_inputs(inputs: Iterable[FilePath]) -> list[InputGroup]:
    """Group consecutive arguments that have one parent, which undoes the shell's expansion of ``parent/*``.

    Args:
        inputs: Images, image references, directories and manifests.

    Returns:
        The groups, in the order of ``inputs``.

    Raises:
        InputError: If an input is missing, or a group holds no image.
    """
    groups = []
    for parent, run in groupby(_iter_inputs(inputs), key=_get_parent):
        names = list(run)
        if os.path.isdir(names[0]):
            names = list({os.path.normpath(name): name for name in names}.values())
        if parent is None:
            groups += [_build_group(name) for name in names]
        elif _is_whole_directory(parent, names):
            manifest = find_manifest(parent or os.curdir)
            groups.append(_build_group(manifest) if manifest else _build_sibling_group("directory", parent, names))
        else:
            for kind, members in groupby(names, key=_get_kind):
                groups += _build_groups(kind, parent, list(members))
    return groups


def _iter_inputs(inputs: Iterable[FilePath]) -> Iterator[str]:
    """Check that each input exists, and replace a directory of tracking outputs by its entries."""
    for name in (os.fspath(item) for item in inputs):
        if not os.path.exists(split_image_reference(name)[0]):
            raise InputError(f"{name} does not exist. Give an image, a directory of images or a CSV manifest.")
        if _get_kind(name) == "directory" and find_tracking_outputs(name):
            entries = (os.path.join(name, entry) for entry in sorted(list_visible_names(name)))
            yield from (entry for entry in entries if is_image(entry) or (os.path.isdir(entry) and list_images(entry)))
        else:
            yield name


def _get_parent(name: str) -> str | None:
    """Return the parent as it is spelled in ``name``, or None if ``name`` ends in ``.`` or ``..``."""
    stem, separator, base_name = name.rstrip(os.sep).rpartition(os.sep)
    return None if base_name in ("", os.curdir, os.pardir) else stem or separator


def _get_kind(name: str) -> str:
    return "manifest" if find_manifest(name) else "directory" if os.path.isdir(name) else "files"


def _is_whole_directory(parent: str, names: list[str]) -> bool:
    """Return whether ``names`` are all entries of ``parent``, and not a deliberate list of manifests."""
    base_names = {base_name for name in names if not is_ignored(base_name := os.path.basename(name.rstrip(os.sep)))}
    if len(base_names) < 2 or base_names != list_visible_names(parent):
        return False
    if find_manifest(parent or os.curdir):
        return True
    kinds = list(map(_get_kind, names))
    has_tracking_output = any(
        kind == "manifest" and os.path.isdir(name) for kind, name in zip(kinds, names, strict=True)
    )
    return not has_tracking_output and ("manifest" not in kinds or kinds.count("directory") > 1)


def _build_group(name: str) -> InputGroup:
    if manifest := find_manifest(name):
        return InputGroup("manifest", manifest)
    group = InputGroup("directory", name)
    group.paths = list_directory(name, group.unsupported)
    return group


def _build_groups(kind: str, parent: str, names: list[str]) -> list[InputGroup]:
    if kind == "files":
        return [InputGroup("files", parent, names)]
    if kind == "manifest" or len(names) == 1:
        return [_build_group(name) for name in names]
    return [_build_sibling_group("siblings", parent, names)]


def _build_sibling_group(kind: Literal["directory", "siblings"], parent: str, names: list[str]) -> InputGroup:
    group = InputGroup(kind, parent)
    for name in names:
        if is_ignored(os.path.basename(name.rstrip(os.sep))):
            continue
        if os.path.isdir(name):
            group.paths += list_images(name, group.unsupported)
        elif is_image(name):
            group.paths.append(name)
        elif name.lower().endswith(UNSUPPORTED_IMAGE_SUFFIXES):
            group.unsupported.append(name)
    if not group.paths:
        raise InputError(f"{names[0]} and the {len(names) - 1:,} inputs after it hold no images in a supported format.")
    return group
