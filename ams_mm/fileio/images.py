"""Listing and decoding of images: one code path for training, testing and inference."""

import io
import os
import re
import stat
import struct
import threading
import warnings
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from ams_mm.errors import InputError, format_truncated_list
from ams_mm.fileio import FilePath
from ams_mm.fileio.bit_depth import convert_to_uint8
from ams_mm.fileio.jpeg import START_OF_IMAGE, decode_baseline_jpeg, load_jpeg

Pixels = NDArray[np.uint8]
#: (left, top, width, height) in pixels of the upright frame.
Box = tuple[int, int, int, int]

MAX_PIXELS = 50_000_000
MAX_FILE_BYTES = 512 << 20
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".avif", ".tif", ".tiff")
#: Image formats that are not decoded. A listing reports them, so that they are not skipped silently.
UNSUPPORTED_IMAGE_SUFFIXES = (
    *(".heic", ".heif", ".hif", ".jxl", ".jp2", ".j2k", ".jpx", ".jxr", ".jif", ".jfi", ".pjpeg", ".pjp", ".mpo"),
    *(".gif", ".apng", ".dib", ".pbm", ".pgm", ".ppm", ".pnm", ".tga", ".pcx", ".qoi", ".exr", ".hdr", ".psd"),
    *(".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
)
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "AVIF")
_IGNORED_NAMES = ("__MACOSX", "@eaDir")
#: Without O_NONBLOCK, opening a FIFO blocks. Only Windows has O_BINARY, and it has no O_NONBLOCK.
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_MAX_FAST_PATH_BYTES = 1 << 20
_PNG_BIT_DEPTH_OFFSET = 24
_DECODER_ERRORS = (OSError, ValueError, SyntaxError, EOFError, IndexError, TypeError, RuntimeError, struct.error)
_REFERENCE_PATTERN = re.compile(r"(.+)#xywh=(-?\d{1,9}),(-?\d{1,9}),(-?\d{1,9}),(-?\d{1,9})", re.ASCII | re.DOTALL)
_frame_cache = threading.local()


def format_image_reference(path: FilePath, box: Sequence[float] | None) -> str:
    """Build the reference ``PATH#xywh=LEFT,TOP,WIDTH,HEIGHT`` to a crop inside a frame.

    Args:
        path: The frame's file.
        box: (left, top, width, height) in pixels; its edges are rounded to integers. None is the whole image.

    Returns:
        A string that is accepted wherever an image path is.

    Raises:
        InputError: If a coordinate is not finite or is beyond 1e8 pixels.
    """
    if box is None:
        return os.fspath(path)
    left, top, width, height = map(float, box)
    if not all(abs(value) <= 1e8 for value in (left, top, width, height)):
        raise InputError(f"{path}: box={(left, top, width, height)} is not a box in pixels. Correct or remove it.")
    x, y = round(left), round(top)
    return f"{os.fspath(path)}#xywh={x},{y},{round(left + width) - x},{round(top + height) - y}"


def split_image_reference(reference: FilePath) -> tuple[str, Box | None]:
    """Split an image reference into its file and its box.

    Args:
        reference: A path, or ``PATH#xywh=LEFT,TOP,WIDTH,HEIGHT``. An existing file of that whole name is a path.

    Returns:
        The file's path, and (left, top, width, height) or None.
    """
    text = os.fspath(reference)
    if "#xywh=" not in text or not (match := _REFERENCE_PATTERN.fullmatch(text)) or os.path.lexists(text):
        return text, None
    return match[1], (int(match[2]), int(match[3]), int(match[4]), int(match[5]))


def is_ignored(name: str) -> bool:
    """Return whether a file or directory name is hidden, or is the metadata of an archiver or a file server."""
    return name.startswith(".") or name in _IGNORED_NAMES


def is_image(name: str) -> bool:
    """Return whether a file name, path or image reference has the suffix of a supported format."""
    return name.lower().endswith(IMAGE_SUFFIXES) or split_image_reference(name)[0].lower().endswith(IMAGE_SUFFIXES)


def list_subdirectories(directory: FilePath) -> list[str]:
    """Return the sorted paths of the directories directly inside ``directory``, without the ignored ones."""
    with os.scandir(directory) as entries:
        return sorted(entry.path for entry in entries if not is_ignored(entry.name) and entry.is_dir())


def list_images(directory: FilePath, unsupported: list[str] | None = None) -> list[str]:
    """List the images at any depth under a directory, without opening them.

    Symbolic links are followed, except into a directory's own ancestors. A broken link is listed, so that loading
    reports it.

    Args:
        directory: The root of the search.
        unsupported: A list that receives the sorted paths of images in formats that are not decoded, such as HEIC.

    Returns:
        The sorted paths, each starting with ``directory``.
    """
    paths, unsupported_paths = [], []
    stack: list[tuple[str, tuple[str, ...]]] = [(os.fspath(directory), (os.path.realpath(directory),))]
    while stack:
        current_directory, ancestors = stack.pop()
        with os.scandir(current_directory) as entries:
            for entry in entries:
                name = entry.name
                if is_ignored(name):
                    continue
                if name.lower().endswith(IMAGE_SUFFIXES) and not entry.is_dir(follow_symlinks=False):
                    paths.append(entry.path)
                elif entry.is_dir():
                    real_path = os.path.realpath(entry) if entry.is_symlink() else os.path.join(ancestors[-1], name)
                    if real_path not in ancestors:
                        stack.append((entry.path, (*ancestors, real_path)))
                elif name.lower().endswith(UNSUPPORTED_IMAGE_SUFFIXES):
                    unsupported_paths.append(entry.path)
    if unsupported is not None:
        unsupported.extend(sorted(unsupported_paths))
    paths.sort()
    return paths


def format_unsupported_images(paths: Sequence[str]) -> str:
    """Return a one-line message that counts and names the files in :func:`list_images`'s ``unsupported``."""
    return (
        f"Skipped {len(paths):,} image file(s) in an unsupported format: {format_truncated_list(paths)}. "
        "Convert them to JPEG or PNG."
    )


def load_image(path: FilePath, size: tuple[int, int] | None = None) -> Pixels:
    """Decode an image, or a crop of one, to upright 8-bit RGB.

    Args:
        path: A path or an image reference, whose box is clipped to the frame. Each thread caches the last frame that
            it cropped, so consecutive crops of one frame decode it once.
        size: The (height, width) to resize to, or None to keep the size.

    Returns:
        A new array of shape (H, W, 3).

    Raises:
        InputError: If the file is missing, damaged, of unknown bit depth, or over ``MAX_FILE_BYTES`` or
            ``MAX_PIXELS``, or if the box covers no pixel.
    """
    path, box = split_image_reference(path)
    data = read_image_file(path)
    try:
        pixels = _decode_image(data) if box is None else _decode_frame(data)
    except Image.DecompressionBombError:
        raise InputError(f"{path} has more than {MAX_PIXELS // 10**6} megapixels. Crop or downscale it.") from None
    except (*_DECODER_ERRORS, cv2.error) as error:
        raise _build_read_error(path, error) from None
    if box is not None:
        pixels = _crop_frame(pixels, box, path)
    return pixels if size is None else resize_image(pixels, size)


def read_image_file(path: FilePath) -> bytes:
    """Read an image file without decoding it.

    Args:
        path: The file, without the box of an image reference.

    Returns:
        The file's content.

    Raises:
        InputError: If the file is missing, not a regular file, or over ``MAX_FILE_BYTES``.
    """
    try:
        descriptor = os.open(path, _READ_FLAGS)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):  # a FIFO or a device may have no end
                raise ValueError("not a regular file")
            if status.st_size > MAX_FILE_BYTES:
                raise ValueError(f"its {status.st_size >> 20:,} MiB exceed the limit of {MAX_FILE_BYTES >> 20} MiB")
            return os.read(descriptor, status.st_size)
        finally:
            os.close(descriptor)
    except (OSError, ValueError) as error:
        raise _build_read_error(path, error) from None


def convert_to_rgb(image: Image.Image) -> Pixels:
    """Convert a PIL image of any mode to upright 8-bit RGB. Transparency is dropped.

    Args:
        image: The image, which is not modified.

    Returns:
        An array of shape (H, W, 3).

    Raises:
        InputError: If the image has more than 8 bits a sample and its white level is unknown.
    """
    bit_depth = _get_tiff_bit_depth(image) - (image.mode == "I")  # mode "I" has a sign bit
    image = ImageOps.exif_transpose(image) or image
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(convert_to_uint8(np.asarray(image), bit_depth if 8 < bit_depth < 16 else 16))
    elif image.mode == "P":
        image = image.convert("RGBA")
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def resize_image(pixels: Pixels, size: tuple[int, int], output: Pixels | None = None) -> Pixels:
    """Resize by area interpolation along an axis that shrinks, and bilinearly along one that grows.

    Args:
        pixels: An image of shape (H, W, C).
        size: The output's (height, width).
        output: A contiguous array of the result's shape and dtype to write into.

    Returns:
        The resized image: ``output`` if it is given, or ``pixels`` itself if that has the size already.
    """
    height, width = size
    downscaled_size = min(height, pixels.shape[0]), min(width, pixels.shape[1])
    if downscaled_size != pixels.shape[:2]:
        pixels = np.asarray(cv2.resize(pixels, downscaled_size[::-1], interpolation=cv2.INTER_AREA))
    if downscaled_size != (height, width) or output is not None:  # at an equal size, this copies
        pixels = np.asarray(cv2.resize(pixels, (width, height), output, interpolation=cv2.INTER_LINEAR))
    return pixels


def _build_read_error(path: FilePath, error: Exception) -> InputError:
    cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
    return InputError(f"{path} cannot be read ({cause}). Replace or remove it.")


def _decode_frame(data: bytes) -> Pixels:
    """Decode with a cache of one entry per thread. The key is the content, so an entry cannot be stale."""
    if getattr(_frame_cache, "data", None) != data:
        _frame_cache.pixels, _frame_cache.data = _decode_image(data), data
    return _frame_cache.pixels


def _crop_frame(frame: Pixels, box: Box, path: str) -> Pixels:
    left, top, width, height = box
    crop = frame[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
    if not crop.size:
        raise InputError(
            f"{path}: box xywh={box} covers no pixel of the {frame.shape[1]}x{frame.shape[0]} frame. "
            "Give left, top, width and height in pixels."
        )
    return crop.copy()


def _decode_image(data: bytes) -> Pixels:
    if len(data) <= _MAX_FAST_PATH_BYTES and (pixels := decode_baseline_jpeg(data, MAX_PIXELS)) is not None:
        return pixels
    if data.startswith(START_OF_IMAGE):
        return convert_to_rgb(load_jpeg(data, _open_image))
    with _open_image(io.BytesIO(data)) as image:
        bit_depth = data[_PNG_BIT_DEPTH_OFFSET] if image.format == "PNG" else _get_tiff_bit_depth(image)
        pixels = convert_to_rgb(image)
        if bit_depth == 16 and image.mode in ("RGB", "RGBA"):
            # Pillow keeps only the high byte of color samples, so their range is checked on OpenCV's decoding.
            samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
            convert_to_uint8(np.asarray(samples))
        return pixels


def _open_image(stream: io.BytesIO) -> Image.Image:
    """Parse the header and check the pixel count, without decoding."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):  # MAX_PIXELS is lower
            image = Image.open(stream, formats=_PILLOW_FORMATS)
    except Image.UnidentifiedImageError:
        raise ValueError(f"empty, or not a supported kind of {', '.join(_PILLOW_FORMATS)}") from None
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def _get_tiff_bit_depth(image: Image.Image) -> int:
    """Return the bits per sample that a TIFF file declares, or 0 for any other image."""
    return getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (0,))[0]
