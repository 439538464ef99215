"""Market-1501: Zheng et al., "Scalable Person Re-identification: A Benchmark", ICCV 2015."""

from pathlib import Path

from ams_mm.errors import InputError
from ams_mm.fileio.images import list_images
from ams_mm.parsers.benchmarks.base import Benchmark
from ams_mm.parsers.benchmarks.file_names import (
    has_market_directories,
    mark_zero_as_distractor,
    read_market_directories,
)
from ams_mm.parsers.records import DISTRACTOR, Counts, Listing, Record


def read_listing(directory: Path, distractors: bool = False) -> Listing | None:
    """List the three splits, or return None. ``distractors`` adds the 500k distractors to the gallery."""
    if not has_market_directories(directory):
        return None
    records = mark_zero_as_distractor(read_market_directories(directory))
    if any(record.identity == DISTRACTOR and record.split != "gallery" for record in records):
        return None  # identity 0 is a real person, so this is other data in the same layout
    if distractors:
        if not (directory / "images").is_dir():
            raise InputError(
                f"{directory / 'images'} is missing. Unpack the 500k distractors there, or drop the option."
            )
        records += [Record(path, DISTRACTOR, "", "gallery") for path in list_images(directory / "images")]
    expected = dict(
        train=Counts(751, 12_936),
        query=Counts(750, 3_368),
        gallery=Counts(750, 515_913 if distractors else 15_913),
        all=Counts(1_501, 29_419),
    )
    return Listing(directory, records, variant="500k distractors" if distractors else "", expected=expected)


BENCHMARK = Benchmark(
    "market1501",
    root_names=("Market-1501-v15.09.15", "market1501", "Market-1501"),
    layout="bounding_box_train/ (12,936 images), query/ (3,368) and bounding_box_test/ (19,732)",
    read_listing=read_listing,
    signatures=("gt_bbox",),
    options=dict(distractors=bool),
)
