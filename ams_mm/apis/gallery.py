"""Selecting and erasing the entries of a gallery. Nothing here imports PyTorch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ams_mm.errors import InputError, format_truncated_list
from ams_mm.fileio import FilePath
from ams_mm.fileio.images import format_image_reference, split_image_reference
from ams_mm.parsers.timestamps import MIN_CALENDAR_SECONDS, parse_time
from ams_mm.retrieval.gallery import Filter, Gallery
from ams_mm.retrieval.gallery.entries import normalize_label
from ams_mm.retrieval.gallery.filters import NO_RUN

#: A run is named DIRECTORY@DIGEST, since a directory may be tracked into again with other numbers.
RUN_SEPARATOR = "@"


@dataclass(frozen=True)
class RemovalResult:
    """The outcome of :func:`remove_entries`.

    Attributes:
        removed_count: The number of erased entries.
        untimed_count: The number of entries that were kept only because they have no time to compare.
        errors: A message for each part of the request that selected nothing.
    """

    removed_count: int
    untimed_count: int
    errors: list[str]


def resolve_key(image: FilePath) -> str:
    """Return the gallery key of an image path or reference: the same with its path absolute and free of links."""
    path, box = split_image_reference(image)
    return format_image_reference(os.path.realpath(path), box)


def get_run_directory(run: str) -> str:
    """Return the output directory of ``ams track`` that is part of the name of a ``run``."""
    return run.rpartition(RUN_SEPARATOR)[0]


def build_filter(
    gallery_path: FilePath,
    *,
    identities: Sequence[str] | None = None,
    cameras: Sequence[str] | None = None,
    since: str | None = None,
    until: str | None = None,
    runs: Sequence[str] | None = None,
) -> Filter:
    """Build a filter from command-line text.

    Args:
        gallery_path: The gallery. If all its times precede 1973, they are offsets, and every number means seconds.
        identities: The identities.
        cameras: The cameras.
        since: The earliest time. A year, month or day means its start.
        until: The latest time. A year, month or day means its end.
        runs: Tracking runs, each as its output directory, its name, or the last path component of its name.

    Returns:
        The filter, which is not yet checked.

    Raises:
        InputError: If a time is not valid, a run is ambiguous, or the gallery cannot be read.
    """
    if since is None and until is None and runs is None:
        return Filter(identities, cameras)
    with Gallery(gallery_path) as gallery:
        info = gallery.get_info()
    as_seconds = info.latest is not None and info.latest < MIN_CALENDAR_SECONDS
    start, end = (
        None if text is None else parse_time(text, end_of_period=is_end, numbers_as_seconds=as_seconds)
        for text, is_end in ((since, False), (until, True))
    )

    def find_runs(name: str) -> list[str]:
        directory = None if name == NO_RUN else os.path.realpath(name)
        matches = [run for run in info.runs if name == os.path.basename(run) or directory == get_run_directory(run)]
        if identities and len(matches) > 1:
            raise InputError(
                f"run={name!r} is ambiguous in {gallery_path}: it names several runs, each with its own identities. "
                f"Select one of {format_truncated_list(matches, 5)}."
            )
        return matches or [name]

    run_names = None if runs is None else [run for name in runs for run in find_runs(name)]
    return Filter(identities, cameras, start, end, run_names)


def remove_entries(gallery_path: FilePath, where: Filter, images: Sequence[str] = ()) -> RemovalResult:
    """Erase entries from a gallery's file. A part of the request that selects nothing does not block the others.

    Args:
        gallery_path: The gallery.
        where: The entries to erase.
        images: Image paths or references whose entries are erased, as are those of ``where.identities``. The other
            conditions of ``where`` apply to both. The path of a frame stands for all its crops.

    Returns:
        The counts, and the parts of the request that selected nothing.

    Raises:
        InputError: If the request is empty or ambiguous. Nothing is erased then.
    """
    if where == Filter() and not images:
        raise InputError("No entries are selected. Pass --identity, --image, --until, --since, --camera or --run.")
    conditions = replace(where, identities=None)
    with Gallery(gallery_path) as gallery:
        image_keys = _find_image_keys(gallery, images, conditions)
        errors = _collect_filter_errors(gallery, where)
        if unmatched := [image for image, keys in image_keys.items() if not keys]:
            scope = "" if conditions == Filter() else f" with {conditions.format_conditions()}"
            errors.append(
                f"image={format_truncated_list(map(repr, unmatched))} selects nothing in {gallery_path}{scope}. "
                "`ams gallery list` shows the stored paths."
            )
        keys = [key for keys in image_keys.values() for key in keys] if images else None
        removed_count = gallery.remove(identities=where.identities, keys=keys, where=conditions)
        untimed_count = 0
        if not images and (where.since is not None or where.until is not None):
            labels = replace(where, since=None, until=None)
            untimed_count = gallery.count(labels) - gallery.count(replace(labels, since=float("-inf")))
    return RemovalResult(removed_count, untimed_count, errors)


def _collect_filter_errors(gallery: Gallery, where: Filter) -> list[str]:
    """Check the filter, and then each of its identities alone, which the other conditions may exclude."""
    filters = [where]
    if where != Filter(where.identities):
        filters += [replace(where, identities=[identity]) for identity in where.identities or ()]
    try:
        for candidate in filters:
            gallery.check_filter(candidate)
    except InputError as error:
        return [str(error)]
    return []


def _find_image_keys(gallery: Gallery, images: Sequence[str], where: Filter) -> dict[str, list[str]]:
    """Map each image to the stored keys that equal it, or are crops of it, in any Unicode normal form."""
    image_keys: dict[str, list[str]] = {image: [] for image in images}
    images_by_spelling: dict[str, set[str]] = {}
    for image in images:
        for spelling in (image, resolve_key(image)):
            images_by_spelling.setdefault(normalize_label(spelling), set()).add(image)
    for key in gallery.list_keys(where) if images else ():
        normalized_key = normalize_label(key)
        for spelling in {normalized_key, split_image_reference(normalized_key)[0]}:
            for image in images_by_spelling.get(spelling, ()):
                image_keys[image].append(key)
    return image_keys
