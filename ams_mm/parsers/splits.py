"""Seeded splits by identity, and the files that store the trials of the small benchmarks."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from ams_mm.errors import InputError, check_format_version, format_truncated_list
from ams_mm.fileio.output import write_text
from ams_mm.parsers.records import DISTRACTOR, Listing, Record, Trial, count_cameras, group_by_identity, shuffle_by_hash

FORMAT_VERSION = 1
TRIAL_COUNT = 10
MAX_SPLIT_FILE_BYTES = 16 << 20


def draw_test_identities(name: str, identities: Iterable[str], seed: int) -> list[set[str]]:
    """Return the test identities of each trial of the dataset ``name``: half of all, rounded up."""
    keys = set(identities)
    return [set(shuffle_by_hash(keys, name, seed, trial)[: (len(keys) + 1) // 2]) for trial in range(TRIAL_COUNT)]


def build_trials(queries: list[Record], gallery: list[Record], test_identities: list[set[str]]) -> list[Trial]:
    """Build a trial for each set of ``test_identities``. Gallery identities without a query are in every trial."""
    query_identities = {record.identity for record in queries}
    return [
        Trial(
            [record for record in queries if record.identity in selected],
            [record for record in gallery if record.identity in selected or record.identity not in query_identities],
        )
        for selected in test_identities
    ]


def find_testable_identities(records: list[Record]) -> list[str]:
    """Return the identities that can be matched: seen by two cameras or, in data without cameras, in two images."""
    count_views = count_cameras if count_cameras(records) > 1 else len
    return [identity for identity, group in group_by_identity(records).items() if count_views(group) > 1]


def split_by_identity(listing: Listing, test_fraction: float, seed: int) -> list[Record]:
    """Assign every record to train, query or gallery, with no identity in both training and test.

    Args:
        listing: The dataset.
        test_fraction: The fraction of identities to test, in (0, 1]. Those that cannot be matched are trained on.
        seed: Selects the test identities and the queries.

    Returns:
        The records with their splits. Every query has a match, under the same-camera filter too.

    Raises:
        InputError: If ``test_fraction`` is out of range, or no identity can be matched.
    """
    if not 0 < test_fraction <= 1:
        raise InputError(f"test_fraction={test_fraction} must be above 0 and at most 1.")
    records = list({record.path: record for record in listing.records}.values())
    groups, candidates = group_by_identity(records), find_testable_identities(records)
    if not candidates:
        raise InputError(
            f"No identity in {listing.path} can be tested. A test identity needs two images, "
            "from two cameras if the data has cameras."
        )
    test_count = len(groups) if test_fraction == 1 else max(1, min(round(test_fraction * len(groups)), len(groups) - 1))
    test_set = set(shuffle_by_hash(candidates, "test", seed)[:test_count])
    queries = {path for identity in test_set for path in _choose_queries(groups[identity], seed)}

    def get_split(record: Record) -> str:
        if record.path in queries:
            return "query"
        return "gallery" if record.identity in test_set or record.identity == DISTRACTOR else "train"

    return [record._replace(split=get_split(record)) for record in records]


def _choose_queries(group: list[Record], seed: int) -> list[str]:
    """Choose one image from each camera that has several, so that the gallery keeps every camera; or else any one."""
    camera_paths: dict[str, list[str]] = {}
    for record in group:
        camera_paths.setdefault(record.camera, []).append(record.path)

    def choose_path(paths: list[str]) -> str:
        return paths[int(shuffle_by_hash(map(str, range(len(paths))), "query", seed, group[0].identity)[0])]

    return [choose_path(paths) for paths in camera_paths.values() if len(paths) > 1] or [
        choose_path([record.path for record in group])
    ]


def export_trials(listing: Listing, file: str | os.PathLike[str]) -> None:
    """Store a small benchmark's trials as JSON, with paths relative to its directory."""
    splits = [
        {side: [_get_relative_path(listing, record) for record in records] for side, records in trial._asdict().items()}
        for trial in listing.random_trials
    ]
    write_text(file, json.dumps(dict(format_version=FORMAT_VERSION, dataset=listing.name, splits=splits), indent=1))


def import_trials(listing: Listing, file: str | os.PathLike[str]) -> list[Trial]:
    """Read the output of :func:`export_trials` for this copy of the benchmark.

    Args:
        listing: The benchmark.
        file: The JSON file.

    Returns:
        The trials.

    Raises:
        InputError: If the file is invalid, or lists another benchmark or images that ``listing`` lacks.
    """
    file = Path(file).expanduser()
    if not file.is_file() or file.stat().st_size > MAX_SPLIT_FILE_BYTES:
        raise InputError(f"{file} is missing or over {MAX_SPLIT_FILE_BYTES >> 20} MiB. `ams data split` writes one.")
    records_by_name = {_get_relative_path(listing, record): record for record in listing.records}
    try:
        stored = json.loads(file.read_bytes())
        check_format_version(file, stored.get("format_version"), FORMAT_VERSION)
        if stored["dataset"] != listing.name:
            raise InputError(f"{file} holds splits of {stored['dataset']}, not of {listing.name}.")
        names = [[split[side] for side in Trial._fields] for split in stored["splits"]]
        if unknown := sorted({name for split in names for side in split for name in side} - records_by_name.keys()):
            raise InputError(f"{file} names images that {listing.path} lacks: {format_truncated_list(unknown)}.")
    except (json.JSONDecodeError, UnicodeError, RecursionError, KeyError, TypeError, AttributeError):
        raise InputError(f"{file} is not a split file. `ams data split {listing.name} -o FILE` writes one.") from None
    if not names or not all(side and len(set(side)) == len(side) for split in names for side in split):
        raise InputError(f"{file} needs at least one split, each with a query and a gallery that repeat no image.")
    return [Trial(*([records_by_name[name] for name in side] for side in split)) for split in names]


def _get_relative_path(listing: Listing, record: Record) -> str:
    return Path(record.path).relative_to(listing.path).as_posix()
