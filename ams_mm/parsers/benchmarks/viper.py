"""VIPeR: Gray et al., "Evaluating Appearance Models for Recognition, Reacquisition, and Tracking", PETS 2007."""

from pathlib import Path

from ams_mm.errors import InputError, format_truncated_list
from ams_mm.parsers.benchmarks.base import SMALL_SET_OPTIONS, Benchmark, has_subdirectories
from ams_mm.parsers.benchmarks.file_names import FileNameFormat
from ams_mm.parsers.records import Counts, Listing, Record, Trial
from ams_mm.parsers.splits import TRIAL_COUNT, build_trials, draw_test_identities

NAME_FORMAT = FileNameFormat(r"(?P<id>\d+)_\d+\.", "{identity}_{angle}, as in 000_45.bmp")
METABIN_FORMAT = FileNameFormat(
    r"p(?P<id>\d+)_c(?P<camera>\d)_", "p{identity}_c{camera}_d{angle}, as in p000_c1_d045.png"
)
EXPECTED_COUNTS = dict(query=Counts(316, 316), gallery=Counts(316, 316), all=Counts(632, 1_264))


def read_listing(directory: Path, seed: int = 0) -> Listing | None:
    """List trials in which half of the identities of camera A query camera B, or return None."""
    if has_subdirectories(directory, "split_1a"):
        return _read_metabin(directory)
    if not has_subdirectories(directory, "cam_a", "cam_b"):
        return None
    probes, gallery = (NAME_FORMAT.read_directory(directory / camera, camera=camera) for camera in ("cam_a", "cam_b"))
    identities = {record.identity for record in probes}
    if unpaired := sorted(identities ^ {record.identity for record in gallery}):
        raise InputError(
            f"In {directory}, only one camera has the identity {format_truncated_list(unpaired)}. Unpack VIPeR again."
        )
    trials = build_trials(probes, gallery, draw_test_identities("viper", identities, seed))
    return Listing(directory, probes + gallery, expected=EXPECTED_COUNTS, random_trials=trials)


def _read_metabin(directory: Path) -> Listing:
    """MetaBIN keeps a copy of the images for each split, and reports the ten named ``a``."""
    first_records: dict[str, Record] = {}

    def read_split(trial: int, name: str) -> list[Record]:
        records = METABIN_FORMAT.read_directory(directory / f"split_{trial}a" / name)
        return [first_records.setdefault(Path(record.path).name, record) for record in records]

    read_split(1, "train")
    trials = [Trial(read_split(trial, "query"), read_split(trial, "gallery")) for trial in range(1, TRIAL_COUNT + 1)]
    return Listing(
        directory,
        sorted(first_records.values()),
        variant="MetaBIN's splits",
        expected=EXPECTED_COUNTS,
        random_trials=trials,
    )


BENCHMARK = Benchmark(
    "viper",
    root_names=("VIPeR",),
    layout="cam_a/ and cam_b/ (632 images each)",
    read_listing=read_listing,
    signatures=("cam_a/[0-9][0-9][0-9]_[0-9]*.bmp", "split_1a/query/p*_c?_d*"),
    options=dict(SMALL_SET_OPTIONS, both_directions=bool),
)
