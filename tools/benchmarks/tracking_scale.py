"""Measure the time and peak memory of association on many tracklets, with simulated boxes and embeddings."""

import argparse
import resource
import time

import numpy as np

from ams_mm.tracking.association import EmbeddedFragments, associate_fragments
from ams_mm.tracking.detections import Detections
from ams_mm.tracking.fragments import Fragments

CAMERA_COUNT, LANE_COUNT = 4, 5
FRAME_RATE, PASS_FRAMES, PERIOD_FRAMES = 10, 30, 70


def simulate_camera(appearances: np.ndarray, rng: np.random.Generator) -> tuple[EmbeddedFragments, np.ndarray]:
    """Let every person pass once, several side by side. Return the fragments, and the person of each."""
    count, dimensions = appearances.shape
    period, step, lane = np.unravel_index(
        np.arange(count * PASS_FRAMES), (count // LANE_COUNT, PASS_FRAMES, LANE_COUNT)
    )
    corners = np.stack([10.0 * step, 120.0 * lane], axis=1)
    frames = period * PERIOD_FRAMES + step + 1
    detections = Detections(frames, np.hstack([corners, corners + np.array([40, 100])]), np.ones(len(frames)))
    rows = list(np.arange(len(frames)).reshape(-1, PASS_FRAMES, LANE_COUNT).transpose(0, 2, 1).reshape(count, -1))
    frame_seconds = np.arange(frames[-1]) / FRAME_RATE
    fragments = Fragments(
        detections, frame_seconds, 1 / FRAME_RATE, detections.scores, rows, np.zeros((0, 2), np.int64)
    )
    people = rng.permutation(count)
    sums = rng.standard_normal((count, dimensions), np.float32)
    sums += 1.5 * appearances[people] + rng.standard_normal(dimensions, np.float32)
    return EmbeddedFragments(fragments, sums, np.full(count, 4.0), step % 8 == 0), people


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tracklets", type=int, default=100_000)
    parser.add_argument("--dimensions", type=int, default=384)
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    person_count = args.tracklets // (CAMERA_COUNT * LANE_COUNT) * LANE_COUNT
    appearances = rng.standard_normal((person_count, args.dimensions), np.float32)
    cameras, people = zip(*(simulate_camera(appearances, rng) for _ in range(CAMERA_COUNT)), strict=True)
    del appearances
    start, cpu_start = time.perf_counter(), time.process_time()
    association = associate_fragments(cameras)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    identities = [item.identity for tracks in association.tracks for item in tracks.passes]
    combinations = set(zip(identities, np.concatenate(people).tolist(), strict=True))
    print(f"{len(identities):,} tracklets of {person_count:,} people: {len(set(identities)):,} identities")
    print(
        f"{len(combinations) - len(set(identities)):,} false merges, {len(combinations) - person_count:,} false splits"
    )
    peak_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{seconds:.0f} s ({cpu_seconds:.0f} s of CPU), peak memory {peak_gib:.2f} GiB")


if __name__ == "__main__":
    main()
