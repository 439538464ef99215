"""CUHK03: Li et al., "DeepReID", CVPR 2014, with the 767/700 protocol of Zhong et al., CVPR 2017."""

import hashlib
import json
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from ams_mm.errors import InputError, format_truncated_list, import_optional
from ams_mm.fileio.cache import get_cached_directory
from ams_mm.fileio.images import list_images
from ams_mm.parsers.benchmarks.base import Benchmark
from ams_mm.parsers.benchmarks.file_names import FileNameFormat, has_market_directories, read_market_directories
from ams_mm.parsers.benchmarks.matlab import open_mat_file
from ams_mm.parsers.records import SPLITS, Counts, Listing, Record, format_identity

EXTRACTED_FORMAT = FileNameFormat(
    r"[1-5]_(?P<id>\d+)_(?P<camera>[12])_\d+\.", "{pair}_{person}_{view}_{n}, as in 1_001_1_01.png"
)
MERGED_FORMAT = FileNameFormat(
    r"(?P<id>\d{8})_(?P<camera>\d\d)_", "{identity}_{camera}_{n}, as in 00000000_00_0000.jpg"
)
EXPECTED_COUNTS = {
    variant: dict(
        train=Counts(767, train),
        query=Counts(700, 1_400),
        gallery=Counts(700, gallery),
        all=Counts(1_467, train + 1_400 + gallery),
    )
    for variant, train, gallery in [("detected", 7_365, 5_332), ("labeled", 7_368, 5_328)]
}


def read_listing(directory: Path, variant: str = "detected") -> Listing | None:
    """List ``variant`` from whichever of the four forms ``directory`` holds, or return None."""
    if variant == "merged":
        return _read_merged(directory)
    if directory.name == variant and has_market_directories(directory):
        return Listing(
            directory,
            read_market_directories(directory, scoped=True),
            variant=variant,
            expected=EXPECTED_COUNTS[variant],
        )
    images = directory / f"images_{variant}"
    if not images.is_dir():
        archives = [
            file for file in (directory / "cuhk03_release/cuhk-03.mat", directory / "cuhk-03.mat") if file.is_file()
        ]
        if not archives:
            return None
        images = _get_extracted_directory(archives[0], variant)
    records = [
        record._replace(identity=f"{Path(record.path).name[0]}/{record.identity}")
        for record in EXTRACTED_FORMAT.parse_paths(list_images(images))
    ]
    name = f"cuhk03_new_protocol_config_{variant}.mat"
    for protocol in (directory / name, directory.parent / name):
        if protocol.is_file():
            return Listing(
                directory, _apply_protocol(records, protocol), variant=variant, expected=EXPECTED_COUNTS[variant]
            )
    missing_split_reason = f"{directory / name} is missing. Get it from github.com/zhunzhong07/person-re-ranking"
    return Listing(
        directory,
        records,
        variant=variant,
        expected=dict(all=EXPECTED_COUNTS[variant]["all"]),
        missing_split_reason=missing_split_reason,
    )


def _apply_protocol(records: list[Record], protocol: Path) -> list[Record]:
    with open_mat_file(protocol) as content:
        names = [str(cell.item()) for cell in content["filelist"].ravel()]
        splits = {names[int(index) - 1]: split for split in SPLITS for index in content[f"{split}_idx"].ravel()}
    records_by_name = {Path(record.path).name: record for record in records}
    if mismatched := sorted(splits.keys() ^ records_by_name.keys()):
        raise InputError(
            f"{protocol} and the images disagree about {format_truncated_list(mismatched)}. Extract the images again."
        )
    return [record._replace(split=splits[name]) for name, record in records_by_name.items()]


def _get_extracted_directory(archive: Path, variant: str) -> Path:
    """Return the cache directory with the archive's crops as PNG files."""
    status = archive.stat()
    key = hashlib.sha256(repr((str(archive.resolve()), status.st_size, status.st_mtime_ns)).encode()).hexdigest()
    return get_cached_directory(
        f"cuhk03-{variant}-{key[:12]}", lambda directory: _extract_archive(archive, variant, directory)
    )


def _extract_archive(archive: Path, variant: str, directory: Path) -> None:
    h5py = import_optional("h5py", f"Reading {archive} (on Python 3.14: h5py has no build for 3.15)", "data")
    try:
        with h5py.File(archive, "r") as content:
            cells = [
                (f"{pair}_{row:03d}_{1 if column <= 5 else 2}_{column:02d}.png", cell)
                for pair, table in enumerate(content[variant][0], 1)
                for row, samples in enumerate(content[table][()].T, 1)
                for column, cell in enumerate(samples, 1)
            ]
            for name, cell in tqdm(cells, desc=f"Extracting {archive.name}", disable=None):
                if cell and (crop := content[cell]).ndim == 3 and crop.size:
                    Image.fromarray(crop[()].T).save(directory / name, compress_level=1)
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{archive} could not be extracted into {directory.parent.parent}: {error}") from None


def _read_merged(directory: Path) -> Listing | None:
    """List open-reid's form: labeled and detected crops together, with the first of the twenty classic splits."""
    file = directory / "splits.json"
    if not (file.is_file() and (directory / "images").is_dir()):
        return None
    try:
        train_identities = {format_identity(number) for number in json.loads(file.read_bytes())[0]["trainval"]}
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{file} is not open-reid's list of splits. Copy it again.") from None
    records = [
        record._replace(split="train" if record.identity in train_identities else "gallery")
        for record in MERGED_FORMAT.read_directory(directory / "images")
    ]
    return Listing(directory, records, variant="merged", expected=dict(train=Counts(1_367, 26_263)), source_only=True)


BENCHMARK = Benchmark(
    "cuhk03",
    root_names=("cuhk03-np", "cuhknp", "cuhk03", "cuhk03_release"),
    layout="detected/ with Market-style directories, images_detected/ or cuhk-03.mat (1,467 identities, 14,097 images; "
    "for other crops say cuhk03:variant=labeled or merged)",
    read_listing=read_listing,
    signatures=("cuhk-03.mat", "cuhk03_release", "cuhk03_new_protocol_config_*.mat", "images_detected/1_001_1_*"),
    options=dict(variant=("detected", "labeled", "merged")),
)
