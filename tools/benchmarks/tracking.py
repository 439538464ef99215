"""Measure tracking accuracy with default settings and public detections, beside ByteTrack and the live mode.

Give MOTChallenge sequences that have ground truth, or a benchmark from whose test crops a site is composed.
"""

import argparse
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np
import supervision
from numpy.typing import NDArray
from trackers import ByteTrackTracker

from ams_mm.apis.track import MultiCameraTracker
from ams_mm.fileio.images import Pixels, load_image, resize_image
from ams_mm.fileio.video import Frame
from ams_mm.parsers.catalog import open_listing
from ams_mm.parsers.records import DISTRACTOR
from ams_mm.synthetic.video import SiteConfig, write_site
from ams_mm.tracking.cameras import Camera, open_cameras
from ams_mm.tracking.detections import Detections, Indices
from ams_mm.tracking.metrics import TrackingScores, evaluate_tracks
from ams_mm.tracking.mot import format_tracks, read_detections

#: A composed person shows each crop for this many frames.
FRAMES_PER_CROP = 4
MIN_CROPS_PER_CAMERA = 2

#: Maps a frame and its detections to the tracked boxes and their IDs, of which -1 is none.
type OnlineTracker = Callable[[Camera, Frame, Detections], tuple[Detections, Indices]]


def compose_site(directory: Path, dataset: str, config: SiteConfig) -> list[Path]:
    """Write sequences in which test identities walk, each shown by its crops from one real camera per sequence."""
    paths: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for record in open_listing(dataset).records:
        if record.split in ("query", "gallery") and record.identity != DISTRACTOR:
            paths[record.camera][record.identity].append(record.path)
    cameras = sorted(paths, key=lambda camera: (-len(paths[camera]), camera))[: config.camera_count]
    eligible = [
        identity
        for identity in sorted(paths[cameras[0]])
        if all(len(paths[camera][identity]) >= MIN_CROPS_PER_CAMERA for camera in cameras)
    ]
    identities = np.random.default_rng(config.seed).choice(eligible, config.person_count, replace=False)
    load_crop = lru_cache(256)(load_image)

    def draw_sprite(camera: int, person: int, age: int, size: tuple[int, int]) -> tuple[Pixels, NDArray[np.float32]]:
        crops = paths[cameras[camera]][identities[person]]
        return resize_image(load_crop(crops[age // FRAMES_PER_CROP % len(crops)]), size), np.ones(size, np.float32)

    return write_site(directory, config, draw_sprite)


def reverse_sequence(camera: Camera, directory: Path) -> Path:
    """Write the sequence played backward, with links to its frames."""
    sequence, files = directory / camera.name, camera.source.files
    (sequence / "img1").mkdir(parents=True)
    shutil.copy(camera.path / "seqinfo.ini", sequence)
    for number, file in enumerate(reversed(files), 1):
        (sequence / "img1" / f"{number:06d}{file.suffix}").symlink_to(file.absolute())
    for name in ("det/det.txt", "gt/gt.txt"):
        rows = np.loadtxt(camera.path / name, delimiter=",")
        rows[:, 0] = len(files) + 1 - rows[:, 0]
        (sequence / name).parent.mkdir()
        np.savetxt(sequence / name, rows, "%g", ",")
    return sequence


def score_online_tracker(cameras: list[Camera], update: OnlineTracker, directory: Path) -> TrackingScores:
    """Feed the frames of all cameras to ``update`` in time order, and score the IDs that it returned at the time."""
    detections = {camera: read_detections(camera.path / "det/det.txt") for camera in cameras}
    lines = defaultdict(list)
    frames = [(camera, frame) for camera in cameras for frame in camera.source.iter_frames()]
    for camera, frame in sorted(frames, key=lambda item: item[1].seconds):
        tracked, identities = update(
            camera, frame, detections[camera][detections[camera].get_frame_slice(frame.number)]
        )
        lines[camera].append(format_tracks(tracked[identities >= 0], identities[identities >= 0]))
    for camera in cameras:
        (directory / f"{camera.name}.txt").write_text("".join(lines[camera]))
    return evaluate_tracks([(camera.truth_path, directory / f"{camera.name}.txt") for camera in cameras])


def create_live_tracker(tracker: MultiCameraTracker) -> OnlineTracker:
    """Wrap ``MultiCameraTracker.update``."""
    tracker.reset()

    def update(camera: Camera, frame: Frame, detections: Detections) -> tuple[Detections, Indices]:
        pixels = frame.load_pixels()
        assert pixels is not None
        people = tracker.update(
            pixels, detections.boxes, detections.scores, camera=camera.name, seconds=frame.seconds, channel_order="rgb"
        )
        return detections, people.identities

    return update


def create_byte_tracker(cameras: list[Camera]) -> OnlineTracker:
    """Wrap one ByteTrack per camera, with IDs that differ between cameras."""
    trackers = {camera: ByteTrackTracker(frame_rate=camera.source.frame_rate) for camera in cameras}

    def update(camera: Camera, frame: Frame, detections: Detections) -> tuple[Detections, Indices]:
        tracked = trackers[camera].update(supervision.Detections(detections.boxes, confidence=detections.scores))
        identities = np.asarray(tracked.tracker_id if len(tracked) else [], np.int64) * len(cameras) + cameras.index(
            camera
        )
        boxes = tracked.xyxy.astype(np.float64)
        return Detections(np.full(len(tracked), frame.number), boxes, np.ones(len(tracked))), identities

    return update


def report_site(label: str, tracker: MultiCameraTracker, sequences: list[Path], include_live: bool) -> None:
    """Print one line per tracker."""
    cameras = open_cameras(sequences)
    with tempfile.TemporaryDirectory() as scratch:
        result = tracker.track(sequences, Path(scratch, "site"), detections="public")
        rows = {"ams track": result.scores}
        rows["ByteTrack"] = score_online_tracker(cameras, create_byte_tracker(cameras), Path(scratch))
        if include_live:
            rows["live"] = score_online_tracker(cameras, create_live_tracker(tracker), Path(scratch))
    print(f"{label}: {result.summary}")
    print("  seconds:", ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in result.stage_seconds.items()))
    for name, scores in rows.items():
        assert scores is not None, "the sequences have no gt/gt.txt"
        print(
            f"  {name:<10} IDF1 {scores.idf1:5.1f}  HOTA {scores.hota:5.1f}  switches {scores.switch_count}", flush=True
        )


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--sequences", nargs="+", type=Path, help="scored forward and backward")
    source.add_argument("--compose", metavar="DATASET", help="such as market1501")
    parser.add_argument("--people", type=int, default=70)
    parser.add_argument("--cameras", type=int, default=3)
    parser.add_argument("--density", type=float, default=4, help="the mean number of people in a frame")
    parser.add_argument("--visit-probability", type=float, default=1, help="that a person enters a given camera")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--live", action="store_true", help="also score the frame-by-frame mode")
    args = parser.parse_args()
    tracker = MultiCameraTracker(args.model)
    if args.sequences:
        report_site("forward", tracker, args.sequences, args.live)
        with tempfile.TemporaryDirectory() as scratch:
            sequences = [reverse_sequence(camera, Path(scratch)) for camera in open_cameras(args.sequences)]
            report_site("backward", tracker, sequences, args.live)
        return
    for seed in args.seeds:
        config = SiteConfig(
            args.people,
            args.cameras,
            args.visit_probability,
            density=args.density,
            frame_size=(360, 640),
            color_cast=0,
            seed=seed,
        )
        with tempfile.TemporaryDirectory() as scratch:
            report_site(f"seed {seed}", tracker, compose_site(Path(scratch), args.compose, config), args.live)


if __name__ == "__main__":
    main()
