"""CUHK02: Li and Wang, "Locally Aligned Feature Transforms across Views", CVPR 2013."""

from pathlib import Path

from ams_mm.parsers.benchmarks.base import Benchmark, has_subdirectories
from ams_mm.parsers.benchmarks.file_names import FileNameFormat
from ams_mm.parsers.records import Counts, Listing

NAME_FORMAT = FileNameFormat(r"(?P<id>\d+)_", "{identity}_..., as in 001_00005.png")


def read_listing(directory: Path) -> Listing | None:
    """List all five camera pairs, or return None. Numbers restart in each pair, so the identity includes the pair."""
    camera_directories = [(f"P{pair}", f"cam{camera}") for pair in range(1, 6) for camera in (1, 2)]
    records = [
        record
        for pair, camera in camera_directories
        if has_subdirectories(directory / pair, camera)
        for record in NAME_FORMAT.read_directory(directory / pair / camera, scope=f"{pair}/", camera=f"{pair}/{camera}")
    ]
    return Listing(directory, records, expected=dict(all=Counts(1_816, 7_264)), source_only=True) if records else None


BENCHMARK = Benchmark(
    "cuhk02",
    root_names=("cuhk02",),
    layout="P1/ to P5/, each with cam1/ and cam2/ (1,816 identities, 7,264 images)",
    read_listing=read_listing,
    signatures=("P5/cam2/[0-9][0-9][0-9]_*.png",),
)
