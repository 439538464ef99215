"""The file name formats of benchmarks. Only the base name is read, from its start."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ams_mm.errors import InputError, format_truncated_list
from ams_mm.fileio.images import list_images
from ams_mm.parsers.records import DISTRACTOR, Record, format_camera, format_identity

MARKET_DIRECTORIES = dict(train="bounding_box_train", query="query", gallery="bounding_box_test")
_JUNK_IDENTITY = "-1"


class FileNameFormat:
    """The file names of one benchmark.

    Args:
        regex: A regular expression with a numeric ``id`` group and, optionally, a numeric ``camera`` group.
        description: The format for error messages.
    """

    def __init__(self, regex: str, description: str) -> None:
        self.regex = re.compile(regex, re.ASCII | re.IGNORECASE)
        self.description = description

    def parse_paths(self, paths: Iterable[str], split: str = "", scope: str = "") -> list[Record]:
        """Parse file names into records.

        Args:
            paths: The images.
            split: The split of every record.
            scope: A prefix of every identity, for numbers that the benchmark reuses.

        Returns:
            A record for each image but the junk (identity -1).

        Raises:
            InputError: If a name does not match.
        """
        records, unmatched = [], []
        for path in paths:
            match = self.regex.match(path.rpartition(os.sep)[2])
            if match is None:
                unmatched.append(path)
            elif match["id"] != _JUNK_IDENTITY:
                camera = format_camera(int(match["camera"])) if "camera" in self.regex.groupindex else ""
                records.append(Record(path, scope + format_identity(int(match["id"])), camera, split))
        if unmatched:
            raise InputError(
                f"{format_truncated_list(unmatched)}: not named like {self.description}. Rename or remove such files."
            )
        return records

    def read_directory(self, directory: Path, split: str = "", scope: str = "", camera: str = "") -> list[Record]:
        """Apply :meth:`parse_paths` to the images under ``directory``. ``camera`` is for names that have none."""
        records = self.parse_paths(list_images(directory), split, scope)
        return [record._replace(camera=camera) for record in records] if camera else records


MARKET_FORMAT = FileNameFormat(
    r"(?P<id>-1|\d+)_c(?P<camera>\d+)", "{identity}_c{camera}..., as in 0001_c1s1_001051_00.jpg"
)


def get_split_scope(split: str) -> str:
    """Return the identity prefix in a benchmark whose training and test identities are numbered separately."""
    return "train/" if split == "train" else "test/"


def read_market_directories(
    directory: Path, name_format: FileNameFormat = MARKET_FORMAT, scoped: bool = False
) -> list[Record]:
    """Read those of ``MARKET_DIRECTORIES`` that exist. With ``scoped``, identities get their split's prefix."""
    return [
        record
        for split, name in MARKET_DIRECTORIES.items()
        if (directory / name).is_dir()
        for record in name_format.read_directory(directory / name, split, get_split_scope(split) if scoped else "")
    ]


def has_market_directories(directory: Path) -> bool:
    """Return whether ``directory`` has Market-1501's split directories, and none that reading them would omit."""
    present = {name for name in (*MARKET_DIRECTORIES.values(), "train", "gallery") if (directory / name).is_dir()}
    return bool(present - {"query"}) and not present & {"train", "gallery"}


def mark_zero_as_distractor(records: Iterable[Record]) -> list[Record]:
    """Return the records with ``DISTRACTOR`` in place of identity 0."""
    zero = format_identity(0)
    return [record._replace(identity=DISTRACTOR) if record.identity == zero else record for record in records]
