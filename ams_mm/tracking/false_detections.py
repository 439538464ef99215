"""Telling chains of false detections, such as signs and body parts, from people."""

import numpy as np
from numpy.typing import NDArray

from ams_mm.tracking.detections import Indices, get_centers, get_sizes
from ams_mm.tracking.fragments import Fragments

#: A chain that is detected for less time than this is dropped, whatever its scores. The second limit applies if its
#: mean crop quality is below ``CLEAR_QUALITY``.
MIN_CHAIN_SECONDS, MIN_UNCLEAR_CHAIN_SECONDS = 0.7, 1.5
CLEAR_QUALITY = 0.5
#: A chain walks if it spans this many box heights, and is detected this long and in this fraction of its frames.
MIN_WALK_EXTENT, MIN_WALK_SECONDS, MIN_WALK_COVERAGE = 0.7, 1.0, 0.6
#: Where confidence begins, on a scale from the lowest score in use (0) to the median score of walking people (1).
CONFIDENT_LEVEL = 0.6


def find_false_chains(fragments: Fragments, chains: list[Indices]) -> NDArray[np.bool_]:
    """Flag the chains that are very short, or that neither walk nor have confident scores.

    Detectors differ in their range of scores, so confidence is relative to the walking people of the same camera.

    Args:
        fragments: The fragments of one camera.
        chains: The ascending detection rows of each chain.

    Returns:
        One flag per chain. If nobody walks, only the very short ones are flagged.
    """
    is_short = np.array([_is_short(fragments, rows) for rows in chains], bool)
    is_walking = np.array([_is_walking(fragments, rows) for rows in chains], bool)
    if not is_walking.any():
        return is_short
    scores = fragments.detections.scores
    lowest = min(scores[rows].min() for rows in chains)
    typical = np.median(np.concatenate([scores[chains[index]] for index in np.flatnonzero(is_walking)]))
    # If all scores are close, as when a file keeps only confident boxes, their differences mean nothing.
    confident_score = min(lowest + CONFIDENT_LEVEL * (typical - lowest), typical - 0.15 * abs(typical))
    return is_short | ~is_walking & np.array([np.median(scores[rows]) < confident_score for rows in chains])


def _is_short(fragments: Fragments, rows: Indices) -> bool:
    is_clear = fragments.quality[rows].mean() >= CLEAR_QUALITY
    return len(rows) * fragments.frame_period < (MIN_CHAIN_SECONDS if is_clear else MIN_UNCLEAR_CHAIN_SECONDS)


def _is_walking(fragments: Fragments, rows: Indices) -> bool:
    chain = fragments.detections[rows]
    extent = np.ptp(get_centers(chain.boxes), axis=0).max() / get_sizes(chain.boxes)[:, 1].max()
    return bool(
        extent >= MIN_WALK_EXTENT
        and len(rows) * fragments.frame_period >= MIN_WALK_SECONDS
        and len(rows) >= MIN_WALK_COVERAGE * (np.ptp(chain.frames) + 1)
    )
