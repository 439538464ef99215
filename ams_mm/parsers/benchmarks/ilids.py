"""QMUL i-LIDS, not iLIDS-VID: Zheng et al., "Associating Groups of People", BMVC 2009."""

from pathlib import Path

from ams_mm.parsers.benchmarks.base import SMALL_SET_OPTIONS, Benchmark, has_subdirectories
from ams_mm.parsers.benchmarks.file_names import FileNameFormat
from ams_mm.parsers.records import Counts, Listing, Record, Trial, group_by_identity, shuffle_by_hash
from ams_mm.parsers.splits import draw_test_identities, find_testable_identities

NAME_FORMAT = FileNameFormat(r"(?P<id>\d{4})\d{3}\.", "{identity, 4 digits}{n, 3 digits}, as in 0001001.jpg")
EXPECTED_COUNTS = dict(query=Counts(60, 60), gallery=Counts(60, 60), all=Counts(119, 476))


def read_listing(directory: Path, seed: int = 0) -> Listing | None:
    """List trials of half of the identities with two images each, or return None. There are no cameras."""
    name = next((name for name in ("Persons", "images") if has_subdirectories(directory, name)), None)
    if name is None:
        return None
    records = NAME_FORMAT.read_directory(directory / name)
    identities = group_by_identity(records)
    trials = []
    for trial, test_half in enumerate(draw_test_identities("ilids", find_testable_identities(records), seed)):
        samples = [_shuffle_records(identities[identity], seed, trial) for identity in sorted(test_half)]
        trials.append(Trial([pair[0] for pair in samples], [pair[1] for pair in samples]))
    return Listing(directory, records, expected=EXPECTED_COUNTS, random_trials=trials)


def _shuffle_records(records: list[Record], seed: int, trial: int) -> list[Record]:
    records_by_name = {Path(record.path).name: record for record in records}
    return [records_by_name[name] for name in shuffle_by_hash(records_by_name, "ilids", seed, trial)]


BENCHMARK = Benchmark(
    "ilids",
    root_names=("i-LIDS_Pedestrian", "ilids", "QMUL-iLIDS"),
    layout="Persons/ or images/ (119 identities, 476 images)",
    read_listing=read_listing,
    signatures=("Persons/0001001.jpg",),
    options=SMALL_SET_OPTIONS,
)
