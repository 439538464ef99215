"""Problems in a dataset that would stop a run or bias its score."""

import hashlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from ams_mm.errors import InputError, format_truncated_list
from ams_mm.fileio.images import load_image, read_image_file, split_image_reference
from ams_mm.parsers.name_kinds import find_similar_names
from ams_mm.parsers.records import Listing, Trial, count_cameras, group_by_identity

_MAX_LISTED_ITEMS = 10
_BATCH_SIZE = 256
_THREAD_COUNT = 4


def find_problems(listing: Listing) -> tuple[list[str], list[str]]:
    """Decode every image and check the labels.

    Args:
        listing: The dataset.

    Returns:
        The errors, which make the dataset unusable, and the warnings.
    """
    digests, errors = _decode_images(sorted({record.path for record in listing.records}))
    warnings = []
    if not listing.records:
        errors.append(f"{listing.path} holds no images.")
    if mismatch := listing.describe_count_mismatch():
        warnings.append(f"Counts differ from the published set: {mismatch}.")
    if listing.missing_split_reason:
        warnings.append(f"No splits: {listing.missing_split_reason}.")
    warnings += _find_duplicates(listing, digests)
    warnings += _format_finding(
        "Identities whose names look alike", find_similar_names({record.identity for record in listing.records})
    )
    warnings += _format_finding(
        "Cameras whose names look alike", find_similar_names({record.camera for record in listing.records})
    )
    if listing.has_splits and not listing.source_only:
        trial = listing.get_trials()[0]
        unmatched = _find_unmatched_queries(trial)
        lines = _format_finding("Queries with no match, which are skipped", unmatched)
        (errors if len(unmatched) == len(trial.query) else warnings).extend(lines)
        if trial.gallery and not trial.query:
            warnings.append("There is a gallery but no query, so the set cannot be a target.")
        shared = (
            group_by_identity(listing.get_records("train")).keys()
            & group_by_identity(trial.query + trial.gallery).keys()
        )
        warnings += _format_finding("Identities in both the training and the test split", sorted(shared))
    if not listing.random_trials:
        groups = group_by_identity(listing.get_records("all"))
        warnings += _format_finding(
            "Identities with one image", sorted(name for name, group in groups.items() if len(group) == 1)
        )
        if not (listing.has_splits or listing.expected) and count_cameras(listing.records) > 1:
            single_camera = sorted(
                name for name, group in groups.items() if len(group) > 1 and count_cameras(group) == 1
            )
            warnings += _format_finding("Identities in one camera only, whose queries have no match", single_camera)
    return errors, warnings


def _format_finding(title: str, items: list[str]) -> list[str]:
    return [f"{title} ({len(items):,}): {format_truncated_list(items, _MAX_LISTED_ITEMS)}."] if items else []


def _decode_images(paths: list[str]) -> tuple[dict[str, bytes], list[str]]:
    """Return the digest of each readable image, and a message for each of the others."""
    digests, errors = {}, []
    batches = [paths[start : start + _BATCH_SIZE] for start in range(0, len(paths), _BATCH_SIZE)]
    progress = tqdm(total=len(paths), desc="Reading images", unit="image", disable=None, delay=1, leave=False)
    with progress, ThreadPoolExecutor(_THREAD_COUNT) as pool:
        for results in pool.map(lambda batch: dict(_iter_digests(batch)), batches):
            for path, result in results.items():
                if isinstance(result, bytes):
                    digests[path] = result
                else:
                    errors.append(result)
            progress.update(len(results))
    return digests, errors


def _iter_digests(paths: Iterable[str]) -> Iterator[tuple[str, bytes | str]]:
    for path in paths:
        try:
            load_image(path)
            file, box = split_image_reference(path)
            yield path, hashlib.sha256(read_image_file(file) + repr(box).encode()).digest()
        except InputError as error:
            yield path, str(error)


def _find_duplicates(listing: Listing, digests: dict[str, bytes]) -> list[str]:
    """Report byte-identical images in different splits, or under different identities."""
    first_records = {digests[record.path]: record for record in reversed(listing.records) if record.path in digests}
    across_splits, across_identities = [], []
    for record in listing.records:
        first = first_records[digests[record.path]] if record.path in digests else record
        if first.split != record.split:
            across_splits.append(f"{record.path} ({record.split}) = {first.path} ({first.split})")
        elif first.identity != record.identity:
            across_identities.append(f"{record.path} = {first.path}")
    return _format_finding("Duplicates across splits", across_splits) + _format_finding(
        "Duplicates across identities", across_identities
    )


def _find_unmatched_queries(trial: Trial) -> list[str]:
    """Find queries with no other image of their identity in the gallery, from another camera if there are cameras."""
    field = "camera" if count_cameras(trial.query + trial.gallery) > 1 else "path"
    gallery_views = {
        name: {getattr(record, field) for record in group} for name, group in group_by_identity(trial.gallery).items()
    }
    return [
        query.path
        for query in trial.query
        if not any(view != getattr(query, field) for view in gallery_views.get(query.identity, ()))
    ]
