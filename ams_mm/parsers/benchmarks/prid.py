"""PRID2011: Hirzer et al., "Person Re-Identification by Descriptive and Discriminative Classification", SCIA 2011."""

from pathlib import Path

from ams_mm.parsers.benchmarks.base import SMALL_SET_OPTIONS, Benchmark, has_subdirectories
from ams_mm.parsers.benchmarks.file_names import FileNameFormat
from ams_mm.parsers.records import Counts, Listing, Record
from ams_mm.parsers.splits import build_trials, draw_test_identities

NAME_FORMAT = FileNameFormat(r"person_(?P<id>\d+)\.", "person_{identity}, as in person_0001.png")
SHARED_IDENTITY_COUNT = 200
EXPECTED_COUNTS = dict(query=Counts(100, 100), gallery=Counts(649, 649), all=Counts(934, 1_134))


def read_listing(directory: Path, seed: int = 0) -> Listing | None:
    """List the single-shot set, or return None. Half of the shared identities query camera B."""
    if not has_subdirectories(directory / "single_shot", "cam_a", "cam_b"):
        return None
    camera_a, camera_b = (_read_camera(directory / "single_shot" / camera) for camera in ("cam_a", "cam_b"))
    probes = [record for record in camera_a if record.identity.isdigit()]
    trials = build_trials(probes, camera_b, draw_test_identities("prid", (record.identity for record in probes), seed))
    return Listing(directory, camera_a + camera_b, expected=EXPECTED_COUNTS, random_trials=trials)


def _read_camera(directory: Path) -> list[Record]:
    """Above ``SHARED_IDENTITY_COUNT``, equal numbers in the two cameras are unrelated people."""
    return [
        record
        if int(record.identity) <= SHARED_IDENTITY_COUNT
        else record._replace(identity=f"{directory.name}/{record.identity}")
        for record in NAME_FORMAT.read_directory(directory, camera=directory.name)
    ]


BENCHMARK = Benchmark(
    "prid",
    root_names=("prid_2011", "prid2011", "prid"),
    layout="single_shot/cam_a/ (385 images) and single_shot/cam_b/ (749)",
    read_listing=read_listing,
    signatures=("single_shot/cam_a/person_*",),
    options=SMALL_SET_OPTIONS,
)
