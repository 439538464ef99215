"""JPEG decoding that detects truncation.

When libjpeg meets an end-of-image (EOI) marker early, it fills the missing blocks and reports success. When it meets
the end of the input, it fails. A single-scan file is therefore decoded without its EOI marker. A multi-scan file needs
the marker, so its scan headers and its last scan are checked instead.
"""

import io
import re
import struct
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

START_OF_IMAGE = b"\xff\xd8"
_END_OF_IMAGE = b"\xff\xd9"
#: May precede any marker, and would form a marker with the bytes that are appended to a scan.
_FILL_BYTE = b"\xff"
_BASELINE_FRAME, _START_OF_SCAN, _EXIF = 0xFFC0, 0xFFDA, 0xFFE1
_PROGRESSIVE_FRAMES = {0xFFC2, 0xFFCA}
_HUFFMAN_SEQUENTIAL_FRAMES = {0xFFC0, 0xFFC1}
_FRAMES = {*_HUFFMAN_SEQUENTIAL_FRAMES, *_PROGRESSIVE_FRAMES, 0xFFC3, 0xFFC9}
_TABLE_AND_METADATA_MARKERS = {0xFFC4, 0xFFDB, 0xFFDD, 0xFFFE, *range(0xFFE0, 0xFFF0)} - {_EXIF}
_FRAME_HEADER = struct.Struct(">HHBHHB")
#: Any marker except a restart marker, which is part of a scan.
_MARKER_PATTERN = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")
#: The Huffman decoder prefetches up to 64 bits past the last block. This bit pattern contains no end-of-block code of
#: the standard tables, so a truncated scan exhausts it within one block.
_PREFETCH_PADDING = b"\xee" * 8
#: Arbitrary entropy-coded data, repeated after each of the eight restart markers.
_PROBE_DATA = b"".join(bytes(range(1, 255)) + bytes([0xFF, marker]) for marker in range(0xD0, 0xD8))
_TRUNCATION_MESSAGE = "image file is truncated"


class _ScanLayout(NamedTuple):
    """The scans of a JPEG file's first image.

    Attributes:
        end_offset: The offset of the first byte after the last scan's data.
        is_single_scan: Whether the file is Huffman-coded and sequential, with all components in one scan.
        covers_all_coefficients: Whether the scan headers declare every coefficient at full precision.
    """

    end_offset: int
    is_single_scan: bool
    covers_all_coefficients: bool


def decode_baseline_jpeg(data: bytes, max_pixels: int) -> NDArray[np.uint8] | None:
    """Decode a baseline gray or color JPEG without EXIF data with OpenCV, which is faster than Pillow on small files.

    Args:
        data: The file's content.
        max_pixels: The largest height x width to decode.

    Returns:
        RGB pixels of shape (H, W, 3), or None for any other, larger or truncated file.
    """
    if not data.startswith(START_OF_IMAGE):
        return None
    offset = len(START_OF_IMAGE)
    while offset + _FRAME_HEADER.size <= len(data):
        marker, length, _, height, width, channel_count = _FRAME_HEADER.unpack_from(data, offset)
        if marker == _BASELINE_FRAME and channel_count in (1, 3) and height * width <= max_pixels:
            end_offset = data.find(_END_OF_IMAGE, offset)
            if end_offset < 0:
                return None
            buffer = np.frombuffer(data[:end_offset].rstrip(_FILL_BYTE) + _PREFETCH_PADDING, np.uint8)
            return cv2.imdecode(buffer, cv2.IMREAD_COLOR_RGB)  # type: ignore[return-value]
        if marker not in _TABLE_AND_METADATA_MARKERS:
            break
        offset += 2 + length
    return None


def load_jpeg(data: bytes, open_image: Callable[[io.BytesIO], Image.Image]) -> Image.Image:
    """Decode any JPEG with Pillow.

    Args:
        data: The file's content.
        open_image: Parses a stream's header and checks the image's size, without decoding it.

    Returns:
        The loaded image, in its stored orientation.

    Raises:
        OSError: If the file is truncated, whether or not it ends in an EOI marker.
    """

    def decode(content: bytes) -> Image.Image:
        image = open_image(_StrictStream(content))
        image.load()
        return image

    layout = _parse_scan_layout(data)
    if not layout.covers_all_coefficients:
        raise OSError(_TRUNCATION_MESSAGE)
    scans = data[: layout.end_offset].rstrip(_FILL_BYTE)
    if layout.is_single_scan:
        return decode(scans + _PREFETCH_PADDING)
    # Data appended to a complete scan is skipped. Data appended to a truncated one is decoded, and changes the pixels.
    image = decode(data)
    if image.tobytes() != decode(scans + _PROBE_DATA + _END_OF_IMAGE).tobytes():
        raise OSError(_TRUNCATION_MESSAGE)
    return image


class _StrictStream(io.BytesIO):
    """Raises at the end of the data, where Pillow pads the image if any library set ``LOAD_TRUNCATED_IMAGES``."""

    def read(self, size: int | None = -1) -> bytes:
        if not (chunk := super().read(size)):
            raise OSError(_TRUNCATION_MESSAGE)
        return chunk


def _parse_scan_layout(data: bytes) -> _ScanLayout:
    frame_marker, scan_count, end_offset = 0, 0, 0
    missing_coefficients: dict[int, int] = {}  # a 64-bit mask for each component ID
    match = _MARKER_PATTERN.search(data, len(START_OF_IMAGE))
    while match and match[0] != _END_OF_IMAGE:
        marker, length = struct.unpack_from(">HH", data, match.start())
        payload = data[match.end() + 2 : match.end() + length]
        match = _MARKER_PATTERN.search(data, match.end() + length)
        if marker in _FRAMES:
            frame_marker, missing_coefficients = marker, dict.fromkeys(payload[6::3], (1 << 64) - 1)
        elif marker == _START_OF_SCAN:
            scan_count += 1
            end_offset = match.start() if match else len(data)
            first, last, approximation = payload[-3:] if frame_marker in _PROGRESSIVE_FRAMES else (0, 63, 0)
            if approximation & 0x0F == 0:  # the scan holds the least significant bit
                for component_id in missing_coefficients.keys() & payload[1:-3:2]:
                    missing_coefficients[component_id] &= ~((2 << last) - (1 << first))
    is_single_scan = scan_count == 1 and frame_marker in _HUFFMAN_SEQUENTIAL_FRAMES
    return _ScanLayout(end_offset, is_single_scan, not any(missing_coefficients.values()))
