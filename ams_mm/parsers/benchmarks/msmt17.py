"""MSMT17: Wei et al., "Person Transfer GAN to Bridge Domain Gap for Person Re-Identification", CVPR 2018."""

import os
from pathlib import Path

from ams_mm.errors import InputError
from ams_mm.parsers.benchmarks.base import Benchmark, has_subdirectories
from ams_mm.parsers.benchmarks.file_names import (
    FileNameFormat,
    get_split_scope,
    has_market_directories,
    read_market_directories,
)
from ams_mm.parsers.records import Counts, Listing, Record

NAME_FORMAT = FileNameFormat(
    r"(?P<id>\d+)_(?:c|\d+_)(?P<camera>\d+)",
    "{identity}_{n}_{camera}_... or {identity}_c{camera}_..., as in 0000_000_01_0303morning_0015_0.jpg",
)
IMAGE_DIRECTORIES = dict(V1=("train", "test"), V2=("mask_train_v2", "mask_test_v2"))
LIST_SPLITS = dict(train="train", val="train", query="query", gallery="gallery")
EXPECTED_COUNTS = dict(
    train=Counts(1_041, 32_621), query=Counts(3_060, 11_659), gallery=Counts(3_060, 82_161), all=Counts(4_101, 126_441)
)


def read_listing(directory: Path, variant: str | None = None) -> Listing | None:
    """List the splits, or return None. Validation joins training; training and test identities both start at 0."""
    for version, (train, test) in IMAGE_DIRECTORIES.items():
        if variant in (None, version) and has_subdirectories(directory, train, test):
            records = [
                record
                for name, split in LIST_SPLITS.items()
                for record in _read_list(
                    directory / f"list_{name}.txt", directory / (train if split == "train" else test), split
                )
            ]
            return Listing(directory, records, variant=version, expected=EXPECTED_COUNTS)
    named_version = next((version for version in IMAGE_DIRECTORIES if directory.name.upper().endswith(version)), None)
    if has_market_directories(directory) and variant in (None, named_version):
        records = read_market_directories(directory, NAME_FORMAT, scoped=True)
        return Listing(
            directory, records, variant=f"{named_version or 'unknown version'}, re-packed", expected=EXPECTED_COUNTS
        )
    return None


def _read_list(file: Path, images: Path, split: str) -> list[Record]:
    if not file.is_file():
        raise InputError(f"{file} is missing. Copy it from the MSMT17 release.")
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    names = sorted(line.split()[0].replace("/", os.sep) for line in lines if line.strip())
    prefix = f"{images}{os.sep}"
    return NAME_FORMAT.parse_paths((prefix + name for name in names), split, get_split_scope(split))


BENCHMARK = Benchmark(
    "msmt17",
    root_names=("MSMT17_V1", "MSMT17", "MSMT17_V2"),
    layout="train/ and test/ (V2: mask_train_v2/, mask_test_v2/) beside four list_*.txt files, "
    "or Market-style directories (4,101 identities, 126,441 images)",
    read_listing=read_listing,
    signatures=("test/0000/0000_???_??_*_*_*.jpg", "mask_test_v2"),
    options=dict(variant=tuple(IMAGE_DIRECTORIES)),
)
