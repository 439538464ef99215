"""IDF1, HOTA and identity switches against MOTChallenge ground truth, computed by the ``trackers`` library."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from ams_mm.errors import import_optional
from ams_mm.tracking.detections import Floats, Indices, compute_overlaps, get_sizes
from ams_mm.tracking.mot import read_mot_rows

#: MOTChallenge's classes for a person on a vehicle, a static person, a distractor and a reflection.
DISTRACTOR_CLASSES = (2, 7, 8, 12)
PEDESTRIAN_CLASS = 1
MATCH_IOU = 0.5


class TrackingScores(NamedTuple):
    """IDF1 and HOTA in percent, and the number of identity switches."""

    idf1: float
    hota: float
    switch_count: int


def evaluate_tracks(file_pairs: Sequence[tuple[Path, Path]]) -> TrackingScores:
    """Score the sequences as if they were played one after another, so that IDs must agree across them.

    Args:
        file_pairs: For each sequence, its ground-truth file and its result file.

    Returns:
        The scores. Ground truth marked as ignored is not required, and a box on a distractor is not penalized.
    """
    library = import_optional("trackers.eval", "Scoring against ground truth", extra="track")
    frames = [frame for paths in file_pairs for frame in _iter_frame_overlaps(*map(read_mot_rows, paths))]
    arguments = [[frame[column] for frame in frames] for column in range(3)]
    return TrackingScores(
        100 * library.compute_identity_metrics(*arguments, threshold=MATCH_IOU)["IDF1"],
        100 * library.compute_hota_metrics(*arguments)["HOTA"],
        library.compute_clear_metrics(*arguments, threshold=MATCH_IOU)["IDSW"],
    )


def _iter_frame_overlaps(truth: Floats, tracks: Floats) -> Iterator[tuple[Indices, Indices, Floats]]:
    """Yield each frame's true IDs, predicted IDs and IoU matrix."""
    truth, tracks = (rows[(get_sizes(rows[:, 2:6]) > 0).all(axis=1)] for rows in (truth, tracks))
    # MOT15 has world coordinates or -1 in the column where later benchmarks have the class.
    has_classes = bool(np.isin(truth[:, 7], np.arange(1, 14)).all())
    classes = truth[:, 7] if has_classes else np.full(len(truth), PEDESTRIAN_CLASS)
    is_required = (truth[:, 6] != 0) & (classes == PEDESTRIAN_CLASS)
    numbers = np.union1d(truth[:, 0], tracks[:, 0])
    bounds = [np.searchsorted(rows[:, 0], [numbers, numbers + 1]).T for rows in (truth, tracks)]
    for truth_bounds, track_bounds in zip(*bounds, strict=True):
        truth_rows, track_rows = np.arange(*truth_bounds), np.arange(*track_bounds)
        iou, _ = compute_overlaps(truth[truth_rows, None, 2:6], tracks[track_rows, 2:6])
        rows, columns = linear_sum_assignment(np.where(iou >= MATCH_IOU, iou, 0), maximize=True)
        is_distractor = np.isin(classes[truth_rows[rows]], DISTRACTOR_CLASSES) & (iou[rows, columns] >= MATCH_IOU)
        kept_rows, kept_columns = is_required[truth_rows], np.delete(np.arange(len(track_rows)), columns[is_distractor])
        yield (
            truth[truth_rows[kept_rows], 1].astype(np.int64),
            tracks[track_rows[kept_columns], 1].astype(np.int64),
            iou[kept_rows][:, kept_columns],
        )
