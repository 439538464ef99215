"""Decoding of crops on one core, beside OpenCV and Pillow without any checks, and listing of a large directory."""

import argparse
import random
import tempfile
import tracemalloc
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ams_mm.fileio.images import list_images, load_image
from ams_mm.synthetic.domains import generate_domain
from tools.benchmarks.timing import time_interleaved

SAMPLE_COUNT = 400
FILES_PER_DIRECTORY = 1000
DECODERS: dict[str, Callable[[str], object]] = {
    "load_image": load_image,
    "cv2.imread": lambda path: cv2.imread(path, cv2.IMREAD_COLOR_RGB),
    "PIL.Image.open": lambda path: np.array(Image.open(path).convert("RGB")),
}


def measure_decoding(directory: Path) -> None:
    """Print each decoder's time per image, on a seeded sample of the images under ``directory``."""
    paths = random.Random(0).choices(list_images(directory), k=SAMPLE_COUNT)

    def decode_all(decode: Callable[[str], object]) -> None:
        for path in paths:
            decode(path)

    cv2.setNumThreads(0)
    timings = time_interleaved({name: partial(decode_all, decode) for name, decode in DECODERS.items()}, rounds=15)
    for name, seconds in timings.items():
        print(f"{name:16}{1e6 * seconds / SAMPLE_COUNT:8.0f} µs per image")


def measure_listing(file_count: int) -> None:
    """Print the time and the peak Python memory of listing ``file_count`` names in a temporary directory."""
    with tempfile.TemporaryDirectory() as root:
        for index in range(file_count):
            identity, frame = divmod(index, FILES_PER_DIRECTORY)
            path = Path(root, f"{identity:04d}", f"{identity:04d}_c1s1_{frame:06d}_00.jpg")
            if frame == 0:
                path.parent.mkdir()
            path.touch()
        (seconds,) = time_interleaved({"list_images": lambda: list_images(root)}, rounds=3).values()
        tracemalloc.start()
        list_images(root)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    print(f"list_images: {file_count:,} names in {seconds:.2f} s and {peak_bytes >> 20} MiB")


def main(argv: Sequence[str] | None = None) -> None:
    """Run both benchmarks."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, metavar="DIR", help="crops to decode (default: the demo's)")
    parser.add_argument("--file-count", type=int, default=1_300_000, help="names to list (default: %(default)s)")
    args = parser.parse_args(argv)
    measure_decoding(args.images or generate_domain("demo_a"))
    measure_listing(args.file_count)


if __name__ == "__main__":
    main()
