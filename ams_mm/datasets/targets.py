"""Target domains: several test sets and all their splits over one list of images."""

from collections.abc import Sequence

import numpy as np

from ams_mm.datasets.digests import compute_digests
from ams_mm.datasets.specs import DatasetInput, open_dataset
from ams_mm.errors import InputError
from ams_mm.parsers.records import DISTRACTOR, Listing, Record, Trial, count_cameras, encode_labels
from ams_mm.structures import Split, Target, Targets

RESERVED_NAMES = ("mean",)


def load_targets(datasets: Sequence[DatasetInput], data_root: str | None) -> Targets:
    """Open and merge test sets.

    Args:
        datasets: The sets. Two with one name become ``name`` and ``name_2``.
        data_root: The directory that contains the benchmarks.

    Returns:
        The merged sets.

    Raises:
        InputError: If a set is missing or has no test split.
    """
    if not datasets:
        raise InputError("targets=[] gives no test data. Name a dataset after --targets.")
    listings: dict[str, Listing] = {}
    for dataset in datasets:
        listing, options = open_dataset(dataset, data_root, [*RESERVED_NAMES, *listings])
        if "use" in options:
            raise InputError(f"{listing.name}: use={options['use']} selects training images. Remove it from --targets.")
        if listing.source_only:
            raise InputError(f"{listing.name} has no test protocol in this form. Use it after --sources only.")
        if listing.missing_split_reason:
            raise InputError(f"{listing.name} has no test split: {listing.missing_split_reason}.")
        listings[listing.name] = listing
    return merge_targets(list(listings.values()))


def merge_targets(listings: Sequence[Listing]) -> Targets:
    """List the images that the sets' trials use, and convert the trials to indices into that list.

    In user data, a gallery image that is a byte-identical copy of a query is excluded and counted. A benchmark
    keeps its published protocol.

    Args:
        listings: The sets, with unique names.

    Returns:
        The merged sets.

    Raises:
        InputError: If a set has no query or no gallery.
    """
    paths: list[str] = []
    identities, cameras, targets = [], [], []
    for listing in listings:
        trials, copy_count = listing.get_trials(), 0
        if not listing.expected:
            trial, copy_count = _exclude_query_copies(trials[0])
            trials = [trial]
        if not all(trial.query and trial.gallery for trial in trials):
            cause = " once copies of the queries are excluded" if copy_count else ""
            raise InputError(f"{listing.path} lacks query or gallery images{cause}. `ams data split` creates both.")
        records = sorted({record.path: record for trial in trials for side in trial for record in side}.values())
        index_by_path = {record.path: index for index, record in enumerate(records, len(paths))}
        splits = [
            Split(*(np.array([index_by_path[record.path] for record in side], dtype=np.int64) for side in trial))
            for trial in trials
        ]
        # The distractor key sorts first, so it becomes -1.
        labels = encode_labels([DISTRACTOR, *(record.identity for record in records)])[1:] - 1
        identities.append(np.where(labels < 0, -1, labels + len(paths)))
        cameras.append(encode_labels([record.camera for record in records]))
        paths += index_by_path
        targets.append(_build_target(listing, records, splits, copy_count))
    return Targets(paths, np.concatenate(identities), np.concatenate(cameras), targets)


def _build_target(listing: Listing, records: list[Record], splits: list[Split], copy_count: int) -> Target:
    has_cameras = count_cameras(records) > 1
    info = listing.build_provenance(records)
    info.update(splits=len(splits), query=len(splits[0].query), gallery=len(splits[0].gallery))
    if not (listing.random_trials or listing.has_splits):
        info["notes"].append("every image queries all the others")
    if not has_cameras:
        info["notes"].append("no camera filter")
    if copy_count:
        info["excluded_copies"] = copy_count
        info["notes"].append(f"{copy_count:,} gallery images excluded as byte-identical copies of a query")
    record_by_path = {record.path: record for record in records}
    test_identities = {record.identity for record in records} - {DISTRACTOR}
    other_records = [r for r in listing.records if r.identity in test_identities and r.path not in record_by_path]
    return Target(listing.name, splits, has_cameras, info, record_by_path, other_records, listing.description)


def _exclude_query_copies(trial: Trial) -> tuple[Trial, int]:
    """Remove the gallery images that a query would match perfectly, unless the camera filter hides them anyway."""
    paths = list(dict.fromkeys(record.path for side in trial for record in side))
    digest_by_path = dict(zip(paths, compute_digests(paths).tolist(), strict=True))
    has_cameras = count_cameras(trial.query + trial.gallery) > 1
    first_query = {digest_by_path[record.path]: record for record in reversed(trial.query)}

    def is_copy(record: Record) -> bool:
        query = first_query.get(digest_by_path[record.path], record)
        is_filtered = has_cameras and (query.identity, query.camera) == (record.identity, record.camera)
        return query.path != record.path and not is_filtered

    copies = {record.path for record in trial.gallery if is_copy(record)}
    return Trial(*([record for record in side if record.path not in copies] for side in trial)), len(copies)
