"""DukeMTMC-reID: Ristani et al., ECCV Workshops 2016; Zheng et al., ICCV 2017."""

from pathlib import Path

from ams_mm.parsers.benchmarks.base import Benchmark
from ams_mm.parsers.benchmarks.file_names import has_market_directories, read_market_directories
from ams_mm.parsers.records import Counts, Listing

EXPECTED_COUNTS = dict(
    train=Counts(702, 16_522), query=Counts(702, 2_228), gallery=Counts(1_110, 17_661), all=Counts(1_812, 36_411)
)


def read_listing(directory: Path) -> Listing | None:
    """List the three splits, or return None."""
    return (
        Listing(directory, read_market_directories(directory), expected=EXPECTED_COUNTS)
        if has_market_directories(directory)
        else None
    )


BENCHMARK = Benchmark(
    "dukemtmc",
    root_names=("DukeMTMC-reID", "dukemtmc"),
    layout="bounding_box_train/ (16,522 images), query/ (2,228) and bounding_box_test/ (17,661)",
    read_listing=read_listing,
)
