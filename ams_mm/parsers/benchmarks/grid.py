"""GRID: Loy et al., "Multi-Camera Activity Correlation Analysis", CVPR 2009."""

from pathlib import Path

from ams_mm.parsers.benchmarks.base import SMALL_SET_OPTIONS, Benchmark, has_subdirectories
from ams_mm.parsers.benchmarks.file_names import FileNameFormat, mark_zero_as_distractor
from ams_mm.parsers.benchmarks.matlab import open_mat_file
from ams_mm.parsers.records import Counts, Listing, format_identity
from ams_mm.parsers.splits import build_trials, draw_test_identities

NAME_FORMAT = FileNameFormat(
    r"(?P<id>\d+)_(?P<camera>\d+)_", "{identity}_{camera}_..., as in 0002_1_25008_169_19_94_224.jpeg"
)
PARTITION_FILE = "features_and_partitions.mat"
EXPECTED_COUNTS = dict(query=Counts(125, 125), gallery=Counts(125, 900), all=Counts(250, 500))


def read_listing(directory: Path, seed: int | None = None) -> Listing | None:
    """List the official partitions, or seeded ones if their file is absent or ``seed`` is given; or return None."""
    if not has_subdirectories(directory, "probe", "gallery"):
        return None
    probes, gallery = (
        NAME_FORMAT.read_directory(directory / "probe"),
        mark_zero_as_distractor(NAME_FORMAT.read_directory(directory / "gallery")),
    )
    identities = {record.identity for record in probes}
    if seed is None and (directory / PARTITION_FILE).is_file():
        with open_mat_file(directory / PARTITION_FILE) as content:
            train_identities = [cell[0, 0][2].ravel() for cell in content["trainIdxAll"].ravel()]
            test_identities = [
                identities - {format_identity(int(number)) for number in numbers} for numbers in train_identities
            ]
        notes = ["official splits"]
    else:
        test_identities = draw_test_identities("grid", identities, seed or 0)
        notes = ["seeded splits: official file absent"] if seed is None else []
    return Listing(
        directory,
        probes + gallery,
        expected=EXPECTED_COUNTS,
        random_trials=build_trials(probes, gallery, test_identities),
        notes=notes,
    )


BENCHMARK = Benchmark(
    "grid",
    root_names=("underground_reid", "GRID"),
    layout=f"probe/ (250 images), gallery/ (1,025) and {PARTITION_FILE}",
    read_listing=read_listing,
    signatures=(PARTITION_FILE, "probe/[0-9][0-9][0-9][0-9]_[0-9]_*_*_*_*_*.jpeg"),
    options=SMALL_SET_OPTIONS,
)
