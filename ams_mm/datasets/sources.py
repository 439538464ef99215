"""Source domains: merging training sets, and holding identities out for validation."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from ams_mm.datasets.specs import DatasetInput, open_dataset
from ams_mm.datasets.targets import merge_targets
from ams_mm.errors import InputError
from ams_mm.parsers.catalog import SPLIT_SELECTIONS
from ams_mm.parsers.records import Listing, Record, count_cameras, encode_labels, shuffle_by_hash
from ams_mm.parsers.splits import find_testable_identities
from ams_mm.structures import Indices, Sources, Targets


def load_sources(
    datasets: Sequence[DatasetInput], data_root: str | None, use: str = "train", holdout: int = 0
) -> Sources:
    """Merge training sets and offset their labels.

    Args:
        datasets: The sets. One without a training split is used whole.
        data_root: The directory that contains the benchmarks.
        use: "train" for a benchmark's training split, or "all" to add its test identities. A spec's own ``use``
            overrides it, and is the only way to train on the test identities of user data.
        holdout: The number of identities to leave out for ``load_holdout``.

    Returns:
        The merged sets.

    Raises:
        InputError: If a set is missing or empty, or two sets share an image.
    """
    listings = _open_sources(datasets, data_root, use)
    groups, info = [], {}
    for listing, held_out in zip(listings, _select_holdout(listings, holdout), strict=True):
        records = [record for record in listing.records if record.identity not in held_out]
        groups.append(records)
        splits = sorted({record.split for record in records} - {""})
        info[listing.name] = listing.build_provenance(records) | dict(splits=splits, held_out=len(held_out))
    identities = [[record.identity for record in records] for records in groups]
    return Sources(
        paths=[record.path for records in groups for record in records],
        labels=_encode_with_offsets(identities),
        cameras=_encode_with_offsets([[record.camera for record in records] for records in groups]),
        domains=np.repeat(np.arange(len(groups), dtype=np.int64), [len(records) for records in groups]),
        info=info,
        identity_names=[name for names in identities for name in sorted(set(names))],
        descriptions=[listing.description for listing in listings if listing.description],
    )


def load_holdout(datasets: Sequence[DatasetInput], data_root: str | None, use: str, holdout: int) -> Targets:
    """List the identities that ``load_sources`` leaves out with the same arguments.

    Args:
        datasets: See ``load_sources``.
        data_root: See ``load_sources``.
        use: See ``load_sources``.
        holdout: See ``load_sources``.

    Returns:
        One target, ``val``, in which each image queries all the others.

    Raises:
        InputError: If ``holdout`` is under 2, or more than the sets can give.
    """
    if holdout < 2:
        raise InputError(f"holdout={holdout} is too small: validation needs at least 2 identities.")
    listings = _open_sources(datasets, data_root, use)
    records = []
    for listing, held_out in zip(listings, _select_holdout(listings, holdout), strict=True):
        # In a set without cameras each image is its own camera, so the camera filter removes only the query.
        has_cameras = count_cameras(listing.records) > 1
        records += [
            Record(r.path, f"{listing.name}/{r.identity}", f"{listing.name}/{r.camera if has_cameras else r.path}")
            for r in listing.records
            if r.identity in held_out
        ]
    if all(count_cameras(listing.records) < 2 for listing in listings):
        records = [record._replace(camera="") for record in records]
    listing = Listing(listings[0].path, records, "val", "held-out", notes=["held-out source identities"])
    targets = merge_targets([listing])
    targets.targets[0].info["path"] = [str(listing.path) for listing in listings]
    return targets


def _open_sources(datasets: Sequence[DatasetInput], data_root: str | None, use: str) -> list[Listing]:
    """Open each set, and keep only the records that may be trained on."""
    if use not in SPLIT_SELECTIONS:
        raise InputError(f"use={use!r} must be one of {', '.join(SPLIT_SELECTIONS)}.")
    if not datasets:
        raise InputError("sources=[] gives no training data. Name a dataset after --sources.")
    listings: dict[str, Listing] = {}
    source_by_path: dict[str, str] = {}
    for dataset in datasets:
        listing, options = open_dataset(dataset, data_root, listings)
        selection = options.get("use", use if listing.expected else "train")
        if listing.missing_split_reason and selection == "train":
            raise InputError(f"{listing.name} has no training split: {listing.missing_split_reason}, or set use=all.")
        records = listing.get_records("train" if selection == "train" and listing.has_splits else "all")
        if not records:
            raise InputError(f"{listing.path} has no training images. Add some, or remove it from --sources.")
        if path := next((record.path for record in records if record.path in source_by_path), None):
            raise InputError(f"{path} is in two sources, {source_by_path[path]} and {listing.name}. Keep it in one.")
        source_by_path.update((record.path, listing.name) for record in records)
        listings[listing.name] = replace(listing, records=records)
    return list(listings.values())


def _select_holdout(listings: list[Listing], holdout: int) -> list[set[str]]:
    """Take testable identities from the sets round-robin, and at most half of any set's."""
    if holdout == 0:
        return [set() for _ in listings]
    queues = []
    for index, listing in enumerate(listings):
        limit = len({record.identity for record in listing.records}) // 2
        identities = shuffle_by_hash(find_testable_identities(listing.records), "holdout")[:limit]
        queues.append([(index, identity) for identity in identities])
    candidates = [candidate for row in zip_longest(*queues) for candidate in row if candidate]
    if not 0 <= holdout <= len(candidates):
        raise InputError(f"holdout={holdout} is out of range: the sources can give 0 to {len(candidates)} identities.")
    return [{name for source, name in candidates[:holdout] if source == index} for index in range(len(listings))]


def _encode_with_offsets(groups: list[list[str]]) -> Indices:
    """Encode each group's keys in sorted order, continuing from the previous group's last label."""
    labels, offset = [], 0
    for keys in groups:
        labels.append(encode_labels(keys) + offset)
        offset += len(set(keys))
    return np.concatenate(labels)
