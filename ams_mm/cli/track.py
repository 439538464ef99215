"""Track people through videos, with one identity across all cameras."""

import argparse
import os
import sys
from typing import TYPE_CHECKING

from ams_mm.cli.model_options import add_model_arguments, build_inferencer
from ams_mm.errors import InputError
from ams_mm.tracking.defaults import DEFAULT_DETECTOR, DEFAULT_MIN_SCORE

if TYPE_CHECKING:
    from ams_mm.apis.track import TrackingResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``ams track``."""
    add_model_arguments(parser)
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="one per camera: a video file, a directory of frames or a MOTChallenge sequence; or demo_video",
    )
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the output directory")
    boxes = parser.add_mutually_exclusive_group()
    boxes.add_argument(
        "--detector",
        default=DEFAULT_DETECTOR,
        metavar="NAME",
        help="a Hugging Face object-detection model, by name or directory (default: %(default)s)",
    )
    boxes.add_argument(
        "--detections",
        metavar="public|DIR",
        help="use no detector: read each sequence's det/det.txt, or DIR/CAMERA.txt",
    )
    parser.add_argument(
        "--min-score",
        type=float,
        default=DEFAULT_MIN_SCORE,
        help="the lowest detector confidence to use (default: %(default)s)",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        help="the cosine similarity at which tracklets merge (default: derived from the data)",
    )
    parser.add_argument(
        "--start-time",
        action="append",
        default=[],
        metavar="[CAMERA=]TIME",
        help="the time of the first frame, such as door=2025-03-01T14:30:00Z; repeatable (default: from the metadata)",
    )
    parser.add_argument("--fps", type=float, help="the frame rate of directories that have no seqinfo.ini")
    parser.add_argument("--render", action="store_true", help="also write DIR/CAMERA.annotated.mp4")
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace the results of other recordings, and files that this command did not write; never an input",
    )


def run(args: argparse.Namespace) -> None:
    """Track the inputs, and print a summary and any scores."""
    start_times = _parse_start_times(args.start_time)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # its loading report lists harmless unused keys

    from ams_mm.apis.track import MultiCameraTracker

    tracker = MultiCameraTracker(
        build_inferencer(args), detector=args.detector, min_score=args.min_score, threshold=args.threshold
    )
    result = tracker.track(
        args.inputs,
        args.output,
        detections=args.detections,
        start_times=start_times,
        frame_rate=args.fps,
        render=args.render,
        overwrite=args.overwrite,
    )
    _print_result(result)


def _parse_start_times(values: list[str]) -> str | dict[str, str]:
    if len(values) == 1 and "=" not in values[0]:
        return values[0]
    start_times = {camera: time for camera, _, time in (value.rpartition("=") for value in values)}
    if "" in start_times or len(start_times) < len(values):
        raise InputError(
            f"--start-time {' '.join(values)}: give one TIME for all cameras, or CAMERA=TIME once per camera."
        )
    return start_times


def _print_result(result: "TrackingResult") -> None:
    for warning in result.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    for name, value in result.summary.items():
        print(f"{name}: {value}")
    print("Seconds: " + ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in result.stage_seconds.items()))
    rows = list(result.camera_scores.items())
    if result.scores and len(rows) > 1:
        rows.append(("All cameras", result.scores))
    for name, scores in rows:
        print(f"{name}: IDF1 {scores.idf1:.1f}, HOTA {scores.hota:.1f}, identity switches {scores.switch_count:,}")
    print(f"Wrote {result.manifest_path} and {result.page_path}")
