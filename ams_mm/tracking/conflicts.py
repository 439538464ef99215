"""Finding the chains of one camera that cannot be one person, because they are in two places at once."""

import numpy as np

from ams_mm.tracking.detections import Indices, get_centers, get_sizes
from ams_mm.tracking.fragments import Fragments
from ams_mm.tracking.pairs import find_concurrent_pairs
from ams_mm.tracking.stitching import MAX_GAP_SECONDS

#: Two chains may be one person, detected twice, if they are never more box heights apart than this,
MAX_DUPLICATE_DISTANCE = 0.5
#: and are both detected for at most this many seconds.
MAX_DUPLICATE_SECONDS = 0.5


def find_conflicts(fragments: Fragments, chains: list[Indices]) -> Indices:
    """Find the pairs of chains that show different people.

    Overlapping in time is not enough: a short chain often lies in a gap of the same person's longer chain.

    Args:
        fragments: The fragments of one camera.
        chains: The ascending detection rows of each chain.

    Returns:
        ``[P, 2]`` chain indices, each pair once.
    """
    spans = fragments.get_frame_spans(chains)
    pairs = find_concurrent_pairs(spans)
    first_frames, last_frames = spans[pairs, 0].max(axis=1), spans[pairs, 1].min(axis=1)
    is_conflict = (last_frames - first_frames) * fragments.frame_period > MAX_GAP_SECONDS
    for index in np.flatnonzero(~is_conflict):
        frames = np.arange(first_frames[index], last_frames[index] + 1)
        first, second = (chains[chain] for chain in pairs[index])
        shared_frames = np.intersect1d(
            fragments.detections.frames[first], fragments.detections.frames[second], assume_unique=True
        )
        if len(shared_frames) * fragments.frame_period > MAX_DUPLICATE_SECONDS:
            is_conflict[index] = True
            continue
        boxes = np.stack([fragments.interpolate(rows, frames).boxes for rows in (first, second)])
        distances = np.linalg.norm(np.ptp(get_centers(boxes), axis=0), axis=1) / get_sizes(boxes)[..., 1].max(axis=0)
        is_conflict[index] = distances.max() > MAX_DUPLICATE_DISTANCE
    return pairs[is_conflict]
