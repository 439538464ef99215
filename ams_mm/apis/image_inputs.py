"""Conversion of the inputs of inference to batches of RGB crops."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import batched, chain, islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from ams_mm.errors import InputError
from ams_mm.fileio import FilePath
from ams_mm.fileio.images import MAX_PIXELS, Pixels, convert_to_rgb, load_image, resize_image
from ams_mm.parsers.image_paths import find_images

ImageInput = FilePath | Image.Image | np.ndarray
Inputs = ImageInput | Iterable[ImageInput]

MAX_DECODE_THREADS = 8
#: The fewest images for which a task saves more time than passing it to a thread costs.
_MIN_TASK_SIZE = 8
#: The side in pixels up to which boxes within 0..1 are plausible pixel coordinates.
_MAX_TINY_FRAME_SIDE = 16


def expand_inputs(inputs: Inputs) -> Iterable[ImageInput]:
    """Expand inputs into single images.

    Args:
        inputs: An image, a batch array, or an iterable of images. A directory or manifest stands for its images.

    Returns:
        A list if the inputs have a length, and otherwise a lazy iterator.
    """
    if isinstance(inputs, np.ndarray) and (inputs.ndim == 4 or inputs.dtype.kind in "UO"):
        inputs = list(inputs)
    elif isinstance(inputs, str | os.PathLike | Image.Image | np.ndarray) or not isinstance(inputs, Iterable):
        inputs = [inputs]
    groups: Iterable[Any] = (find_images([item]) if isinstance(item, str | os.PathLike) else [item] for item in inputs)
    images = chain.from_iterable(groups)
    return list(images) if isinstance(inputs, Sequence) else images


def load_batches(
    images: Iterable[ImageInput],
    load: Callable[[ImageInput], Pixels],
    batch_size: int,
    thread_count: int,
    prefetch: bool,
) -> Iterator[Pixels]:
    """Decode images into batches.

    A list is decoded in threads: the decoders release the GIL, and worker processes would import the caller's script
    again. Any other iterable is read lazily in the calling thread.

    Args:
        images: The images, in order.
        load: Converts one image to uint8 [H, W, 3].
        batch_size: The number of images in each batch but the last.
        thread_count: The number of decoding threads, of which at most ``MAX_DECODE_THREADS`` are used.
        prefetch: Whether to decode the next batch while the caller uses the current one. That keeps an accelerator
            busy, but on a CPU it takes cores from the model.

    Yields:
        uint8 [B, H, W, 3] batches.

    Raises:
        InputError: If an image is invalid. The message names its path or its index.
    """

    def load_indexed(item: tuple[int, ImageInput]) -> Pixels:
        index, image = item
        if isinstance(image, str | os.PathLike):
            return load(image)
        try:
            return load(image).copy()  # a video reader may reuse its buffer
        except InputError as error:
            raise InputError(f"inputs[{index}]: {error}") from None

    if not isinstance(images, list) or len(images) <= _MIN_TASK_SIZE:
        crops = map(load_indexed, enumerate(images))
        while batch := list(islice(crops, batch_size)):
            yield np.stack(batch)
        return
    thread_count = min(thread_count, MAX_DECODE_THREADS)
    task_size = max(_MIN_TASK_SIZE, -(-batch_size // thread_count))
    pending: deque[list[Future[list[Pixels]]]] = deque()
    with ThreadPoolExecutor(thread_count, "ams_mm-decode") as executor:
        for start in range(0, len(images), batch_size):
            tasks = batched(enumerate(images[start : start + batch_size], start), task_size)
            pending.append([executor.submit(list, map(load_indexed, task)) for task in tasks])
            prefetch_count = int(prefetch and start + batch_size < len(images))
            while len(pending) > prefetch_count:
                yield np.stack([crop for future in pending.popleft() for crop in future.result()])


def load_crop(image: ImageInput, size: tuple[int, int], channel_order: str | None) -> Pixels:
    """Convert one image to uint8 RGB at ``size`` = (height, width). See ``read_rgb_image`` for the other arguments."""
    return resize_image(np.ascontiguousarray(read_rgb_image(image, channel_order)), size)


def read_rgb_image(image: ImageInput, channel_order: str | None) -> Pixels:
    """Convert one image to uint8 RGB [H, W, 3].

    Args:
        image: A path, an image reference, a PIL image, or a uint8 array with 1, 3 or 4 channels.
        channel_order: "rgb" or "bgr". Only color arrays need it.

    Returns:
        The pixels, which may be a view of ``image``.

    Raises:
        InputError: If the image is unreadable, empty, too large or of another type, or ``channel_order`` is missing.
    """
    if isinstance(image, str | os.PathLike):
        return load_image(image)
    if isinstance(image, Image.Image):
        _check_size(image.height, image.width)
        return convert_to_rgb(image)
    if not isinstance(image, np.ndarray):
        raise InputError(f"{type(image).__name__} is not an image type. Give a path, a PIL image or a NumPy array.")
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"An array must be uint8 [height, width, channels], not {image.dtype} {list(image.shape)}.")
    _check_size(*image.shape[:2])
    if image.shape[2:] in ((), (1,)):
        return np.atleast_3d(image).repeat(3, axis=2)
    if channel_order not in ("rgb", "bgr"):
        raise InputError(f'channel_order={channel_order!r}: a color array needs "bgr" (OpenCV) or "rgb".')
    return image[..., :3] if channel_order == "rgb" else image[..., 2::-1]


def crop_boxes(frame: ImageInput, boxes: ArrayLike, channel_order: str | None) -> list[Pixels]:
    """Crop boxes from a frame.

    Args:
        frame: One image.
        boxes: [N, 4] (left, top, right, bottom) in pixels. They are clipped to the frame.
        channel_order: See ``read_rgb_image``.

    Returns:
        For each box, an RGB view of the pixels that it overlaps.

    Raises:
        InputError: If the boxes have another shape or are normalized to 0..1, or one overlaps no pixel.
    """
    pixels = read_rgb_image(frame, channel_order)
    corners = np.asarray(boxes, dtype=np.float64)
    if corners.shape == (0,):
        return []
    if corners.ndim != 2 or corners.shape[1] != 4:
        raise InputError(f"boxes must have shape [N, 4], as left, top, right, bottom, not {list(corners.shape)}.")
    height, width = pixels.shape[:2]
    check_pixel_coordinates(corners, height, width)
    clipped = corners.clip(0, [width, height, width, height])
    is_valid = np.isfinite(corners).all(axis=1) & (clipped[:, 2:] > clipped[:, :2]).all(axis=1)
    if not is_valid.all():
        index = int(is_valid.argmin())
        raise InputError(
            f"Box {index}, {corners[index].tolist()}, overlaps no pixel of the {width}x{height} frame. "
            "Give left, top, right, bottom in pixels, and omit empty boxes."
        )
    starts, ends = np.floor(clipped[:, :2]).astype(int), np.ceil(clipped[:, 2:]).astype(int)
    return [pixels[top:bottom, left:right] for (left, top), (right, bottom) in zip(starts, ends, strict=True)]


def check_pixel_coordinates(corners: np.ndarray, height: int, width: int) -> None:
    """Reject boxes that are normalized to the frame size, each of which would crop the top-left pixel.

    Args:
        corners: [N, 4] boxes.
        height: The frame's height in pixels.
        width: The frame's width in pixels.

    Raises:
        InputError: If all coordinates are within 0..1, give or take the 0.5 by which a box may leave the frame.
    """
    if max(height, width) > _MAX_TINY_FRAME_SIDE and corners.any() and (np.abs(corners - 0.5) <= 1).all():
        raise InputError(
            f"boxes={corners[:1].tolist()} are normalized to 0..1. Give left, top, right, bottom in pixels: "
            f"multiply them by [{width}, {height}, {width}, {height}]."
        )


def _check_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise InputError(f"The {width}x{height} image is empty or over {MAX_PIXELS // 10**6} megapixels.")
