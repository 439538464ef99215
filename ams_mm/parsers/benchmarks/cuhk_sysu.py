"""CUHK-SYSU: Xiao et al., "Joint Detection and Identification Feature Learning for Person Search", CVPR 2017."""

from pathlib import Path

from ams_mm.parsers.benchmarks.base import Benchmark, has_subdirectories
from ams_mm.parsers.benchmarks.file_names import FileNameFormat
from ams_mm.parsers.records import Counts, Listing

NAME_FORMAT = FileNameFormat(r"p?(?P<id>\d+)_[snc]\d", "p{identity}_s{scene}_{n}, as in p11422_s16929_1.jpg")
CROP_DIRECTORY = "cropped_images"


def read_listing(directory: Path) -> Listing | None:
    """List every annotated identity of the person-search set, which has no cameras, or return None."""
    for name in (CROP_DIRECTORY, "cropped_image", "bounding_box_train"):
        if has_subdirectories(directory, name):
            records = NAME_FORMAT.read_directory(directory / name)
            return Listing(directory, records, expected=dict(all=Counts(11_934, 34_574)), source_only=True)
    return None


BENCHMARK = Benchmark(
    "cuhk_sysu",
    root_names=("cuhk_sysu", "cuhksysu", "CUHK-SYSU"),
    layout=f"{CROP_DIRECTORY}/ (11,934 identities, 34,574 images), which `ams data crop-cuhk-sysu` makes",
    read_listing=read_listing,
    signatures=("cropped_image*/p[0-9]*_[sn][0-9]*",),
)
