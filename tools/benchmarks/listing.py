"""Listing and labeling of a large directory, as ``ams gallery add`` does before it embeds."""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from ams_mm.parsers.labels import read_crops

IMAGES_PER_IDENTITY = 120
CAMERA_COUNT = 6
LAYOUTS = dict(
    names="{identity:05d}_c{camera}s1_{index:07d}_00.jpg",
    directories="{identity:05d}/cam{camera}/{index:07d}.jpg",
    both="{identity:05d}/{identity:05d}_c{camera}s1_{index:07d}_00.jpg",
)


def create_files(root: Path, template: str, file_count: int) -> None:
    """Create ``file_count`` empty files under ``root``, named by ``template``. Hard links make this faster."""
    for index in range(file_count):
        identity, sample = divmod(index, IMAGES_PER_IDENTITY)
        path = root / template.format(identity=identity + 1, camera=sample % CAMERA_COUNT + 1, index=index)
        if sample < CAMERA_COUNT:
            path.parent.mkdir(parents=True, exist_ok=True)
        if sample == 0:
            first_path = path
            path.touch()
        else:
            path.hardlink_to(first_path)


def measure_listing(root: str) -> str:
    """Read the crops under ``root``, and return the description, the times and this process's peak memory."""
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    _, description = read_crops([root])
    wall_seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
    peak_kibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{description}\n{wall_seconds:.1f} s ({cpu_seconds:.1f} s of CPU), peak {peak_kibibytes >> 10} MiB"


def main(argv: Sequence[str] | None = None) -> None:
    """Measure each layout in a new process."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file-count", type=int, default=1_300_000, help="names to list (default: %(default)s)")
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    parser.add_argument("--directory", metavar="DIR", help="measure this existing directory instead")
    args = parser.parse_args(argv)
    if args.directory:
        print(measure_listing(args.directory))
        return
    for layout in args.layouts:
        with tempfile.TemporaryDirectory() as root:
            create_files(Path(root), LAYOUTS[layout], args.file_count)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                print(executor.submit(measure_listing, root).result(), flush=True)


if __name__ == "__main__":
    main()
