"""Recognition of the files that ams_mm writes, from their content."""

import hashlib
import json
import os
import re
import zipfile
from enum import Enum
from pathlib import Path

from ams_mm.fileio import FilePath
from ams_mm.fileio.images import is_image, load_image
from ams_mm.fileio.output import write_text

#: The EXIF Software tag that identifies a search picture.
SEARCH_PICTURE_SIGNATURE = "ams_mm search picture"
#: The comment that identifies an annotated MP4 video.
ANNOTATED_VIDEO_SIGNATURE = "ams_mm annotated video"
_SCAN_BYTES = 1 << 16
_MAX_HEADER_BYTES = 1 << 24


class OutputKind(Enum):
    """A kind of output file. The value is its name in error messages."""

    MODEL = "a model file"
    CALIBRATION = "a calibration"
    EMBEDDINGS = "an embeddings archive"
    EXPORT = "an ONNX export"
    REPORT = "a report page"
    TRACKING_PAGE = "a tracking page"
    SEARCH_PICTURE = "a search picture"
    ANNOTATED_VIDEO = "an annotated video"
    RESULTS = "a results file"
    SPLITS = "a splits file"
    #: A format with no field for a signature, such as CSV, written by :func:`write_checksummed_text`.
    TEXT = "an unedited text file"


def identify_output(path: FilePath) -> OutputKind | None:
    """Identify a file that ams_mm wrote.

    Args:
        path: An existing regular file.

    Returns:
        Its kind, or None for a file of another origin, a damaged file, or a text file that was edited since.
    """
    path = Path(path)
    with path.open("rb") as stream:
        head = stream.read(_SCAN_BYTES)
        stream.seek(max(path.stat().st_size - _SCAN_BYTES, 0))
        tail = stream.read()
    try:
        return _identify_content(path, head, tail) or (OutputKind.TEXT if _read_verified_checksum(path) else None)
    except (ValueError, RecursionError, NotImplementedError, zipfile.BadZipFile):
        return None


def write_checksummed_text(target: FilePath, text: str) -> None:
    """Write UTF-8 text atomically, and record its SHA-256 in the hidden file ``.NAME.sha256`` beside it.

    :func:`identify_output` reports the file as ``OutputKind.TEXT`` until it is edited.

    Args:
        target: The destination.
        text: The content.
    """
    target = Path(target)
    checksum = hashlib.sha256(text.encode()).hexdigest()
    # The previous checksum stays valid, so that a crash between the two writes leaves a recognizable file.
    write_text(_get_checksum_path(target), f"{checksum}\n{_read_verified_checksum(target) or ''}")
    write_text(target, text)


def _identify_content(path: Path, head: bytes, tail: bytes) -> OutputKind | None:
    header_length = int.from_bytes(head[:8], "little")
    if head[8:9] == b"{" and header_length <= _MAX_HEADER_BYTES:
        with path.open("rb") as stream:
            metadata = json.loads(stream.read(8 + header_length)[8:]).get("__metadata__")
        kinds = {"ams_mm": OutputKind.MODEL, "ams_mm.calibration": OutputKind.CALIBRATION}
        return next((kind for key, kind in kinds.items() if isinstance(metadata, dict) and key in metadata), None)
    if head.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            is_embeddings = archive.namelist() == ["paths.npy", "model.npy", "embeddings.npy"]
        return OutputKind.EMBEDDINGS if is_embeddings else None
    if re.match(rb"\x08.\x12\x06ams_mm", head, re.DOTALL):  # ModelProto's ir_version and producer_name
        return OutputKind.EXPORT
    if is_image(path.name):
        is_signed = SEARCH_PICTURE_SIGNATURE.encode() in head + tail
        return OutputKind.SEARCH_PICTURE if is_signed or _has_version_1_picture_layout(path) else None
    if head[4:8] == b"ftyp":
        return OutputKind.ANNOTATED_VIDEO if ANNOTATED_VIDEO_SIGNATURE.encode() in head + tail else None
    if b"<title>Re-ID report: " in head and b"<footer>Written by ams_mm " in tail:
        return OutputKind.REPORT
    if b'<meta name="generator" content="ams_mm track">' in head:
        return OutputKind.TRACKING_PAGE
    if re.match(rb'\{\s*"format_version"', head):
        keys = json.loads(path.read_bytes()).keys()
        if keys >= {"metrics", "per_split", "versions"}:
            return OutputKind.RESULTS
        if keys >= {"dataset", "splits"}:
            return OutputKind.SPLITS
    return None


def _has_version_1_picture_layout(path: Path) -> bool:
    """Recognize the unsigned search pictures of release 0.1.0 by their grid of 108 x 249 pixels and white margins."""
    pixels = load_image(path)
    height, width, _ = pixels.shape
    if width < 240 or width % 108 != 24 or height < 261 or height % 249 not in (12, 39, 66):
        return False
    margins = pixels[:8], pixels[:, :8], pixels[:, -4:], pixels[:192, 112:128]
    return all(margin.mean() > 245 for margin in margins) and bool(pixels[12:204, 12:108].mean() < 240)


def _get_checksum_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def _read_verified_checksum(path: Path) -> str | None:
    """Return the file's SHA-256 if it is a recorded one."""
    checksum_path = _get_checksum_path(path)
    if not (os.path.isfile(checksum_path) and path.is_file()):
        return None
    with path.open("rb") as stream:
        checksum = hashlib.file_digest(stream, "sha256").hexdigest()
    return checksum if checksum.encode() in checksum_path.read_bytes().split() else None
