"""The first pass over a recording: the time of every frame, and its boxes."""

from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ams_mm.fileio.video import Frame
from ams_mm.tracking.cache import compute_cache_key, open_cache
from ams_mm.tracking.cameras import Camera
from ams_mm.tracking.detections import Detections, Floats
from ams_mm.tracking.detector import PersonDetector
from ams_mm.tracking.mot import read_detections

_SCHEMA = "key TEXT, frame INTEGER, boxes_and_scores BLOB, PRIMARY KEY (key, frame)"


def iter_frames_with_progress(camera: Camera, action: str, show_progress: bool) -> Iterator[Frame]:
    """Yield the camera's frames, with a progress bar on a terminal if ``show_progress`` is set."""
    yield from tqdm(
        camera.source.iter_frames(),
        desc=f"{camera.name}: {action}",
        total=camera.source.frame_count,
        unit="frame",
        delay=1,
        disable=not show_progress or None,
    )


def scan_camera(
    camera: Camera, detector: PersonDetector, cache_directory: Path, show_progress: bool
) -> tuple[Detections, Floats]:
    """Read the camera's detections from its file, or run the detector on the frames that are not cached.

    Args:
        camera: The camera.
        detector: Used unless the camera has a ``detections_path``.
        cache_directory: Where the detector's boxes are stored after each batch.
        show_progress: Whether to show a progress bar on a terminal.

    Returns:
        The detections, and the time in seconds of each frame, frame 1 being at index 0.
    """
    numbers, times = [], []

    def iter_frames(action: str) -> Iterator[Frame]:
        for frame in iter_frames_with_progress(camera, action, show_progress):
            numbers.append(frame.number)
            times.append(frame.seconds)
            yield frame

    if camera.detections_path:
        detections = read_detections(camera.detections_path)
        for _ in iter_frames("reading"):
            pass
    else:
        key = compute_cache_key([*camera.source.files, *detector.files], camera.name, detector.name)
        detections = _run_detector(detector, iter_frames("detecting"), cache_directory / "detections.sqlite", key)
    return detections, np.interp(np.arange(1, numbers[-1] + 1), numbers, times)


def _run_detector(detector: PersonDetector, frames: Iterator[Frame], cache_path: Path, key: str) -> Detections:
    with open_cache(cache_path, _SCHEMA) as cache:
        (last_cached,) = cache.execute("SELECT coalesce(max(frame), 0) FROM entries WHERE key = ?", [key]).fetchone()
        pending = ((frame.number, frame.load_pixels()) for frame in frames if frame.number > last_cached)
        decoded = ((number, pixels) for number, pixels in pending if pixels is not None)
        for batch in batched(decoded, detector.batch_size):
            people = detector.detect_people([pixels for _, pixels in batch])
            with cache:
                for (number, _), boxes_and_scores in zip(batch, people, strict=True):
                    blob = np.column_stack(boxes_and_scores).astype("<f4").tobytes()
                    cache.execute("INSERT INTO entries VALUES (?, ?, ?)", [key, number, blob])
        numbers, counts, data = [], [], bytearray()
        for number, blob in cache.execute(
            "SELECT frame, boxes_and_scores FROM entries WHERE key = ? ORDER BY 1", [key]
        ):
            numbers.append(number)
            counts.append(len(blob) // 20)
            data += blob
    table = np.frombuffer(data, "<f4").reshape(-1, 5).astype(np.float64)
    return Detections(np.repeat(np.array(numbers, np.int64), counts), table[:, :4], table[:, 4])
