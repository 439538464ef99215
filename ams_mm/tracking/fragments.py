"""The fragments of a whole recording, and the choice of the crops that represent them."""

from dataclasses import dataclass

import numpy as np

from ams_mm.tracking.detections import (
    Detections,
    Floats,
    Indices,
    compute_crop_quality,
    group_indices,
    select_boxes,
)
from ams_mm.tracking.linking import FragmentLinker

#: Shorter fragments are discarded: they are mostly false detections or people in mid-occlusion.
MIN_FRAGMENT_SECONDS = 0.25
#: Longer fragments are split evenly, so that stitching can reject a link whose two sides do not look alike.
MAX_FRAGMENT_SECONDS = 4.0
#: A fragment gets one crop per interval of this many seconds, and at most ``MAX_FRAGMENT_CROPS``.
CROP_INTERVAL = 0.4
MAX_FRAGMENT_CROPS = 4


@dataclass(frozen=True, eq=False)
class Fragments:
    """The detections of one camera, linked into fragments.

    Attributes:
        detections: The camera's N boxes, of which some belong to no fragment.
        frame_seconds: The time of each frame of the recording; frame 1 is at index 0.
        frame_period: The median time between frames.
        quality: ``[N]`` crop qualities.
        rows: For each fragment, its rows of ``detections`` in frame order.
        split_pairs: ``[P, 2]`` consecutive fragments that were one before splitting, so show the same person.
    """

    detections: Detections
    frame_seconds: Floats
    frame_period: float
    quality: Floats
    rows: list[Indices]
    split_pairs: Indices

    def get_seconds(self, rows: Indices) -> Floats:
        """Return the times of rows of ``detections``."""
        return self.frame_seconds[self.detections.frames[rows] - 1]

    def get_frame_spans(self, groups: list[Indices]) -> Indices:
        """Return the ``[G, 2]`` first and last frame numbers of groups of ascending rows."""
        return self.detections.frames[np.array([(rows[0], rows[-1]) for rows in groups], np.int64).reshape(-1, 2)]

    def interpolate(self, rows: Indices, frames: Indices) -> Detections:
        """Interpolate the boxes and scores of ascending ``rows`` at ``frames``, linearly in time."""
        known, times = self.detections[rows], (self.frame_seconds[frames - 1], self.get_seconds(rows))
        *edges, scores = (np.interp(*times, column) for column in (*known.boxes.T, known.scores))
        return Detections(frames, np.stack(edges, axis=1), scores)

    def select_crops(self, rows: Indices, max_count: int = MAX_FRAGMENT_CROPS) -> Indices:
        """Divide ``rows`` into consecutive groups, and return the row with the cleanest crop in each."""
        duration = np.ptp(self.get_seconds(rows))
        selected = []
        for group in np.array_split(rows, min(1 + int(duration / CROP_INTERVAL), max_count, len(rows))):
            offsets = np.abs(np.linspace(-1, 1, len(group)))  # among equals, the middle keeps the crops apart
            merits = self.quality[group] + 0.2 * self.detections.scores[group].clip(0, 1) - 0.02 * offsets
            selected.append(group[merits.argmax()])
        return np.array(selected, np.int64)


def build_fragments(
    detections: Detections, frame_seconds: Floats, frame_size: tuple[int, int], min_score: float
) -> Fragments:
    """Select, rate and link the detections of one camera.

    Args:
        detections: The detector's output, in frames that ``frame_seconds`` covers.
        frame_seconds: The time of each frame.
        frame_size: The (height, width) of a frame.
        min_score: The lowest detector confidence to use.

    Returns:
        The fragments.
    """
    linker = FragmentLinker()
    labels, quality = np.full(len(detections), -1), np.zeros(len(detections))
    for frame, span in detections.iter_frame_slices():
        selected = span.start + select_boxes(detections.boxes[span], detections.scores[span], frame_size, min_score)
        labels[selected] = linker.update(frame, frame_seconds[frame - 1], detections.boxes[selected])
        quality[selected] = compute_crop_quality(detections.boxes[selected], frame_size)

    selected = np.flatnonzero(labels >= 0)
    frame_period = float(np.median(np.diff(frame_seconds))) if len(frame_seconds) > 1 else MIN_FRAGMENT_SECONDS
    rows: list[Indices] = []
    split_pairs: list[tuple[int, int]] = []
    for indices in group_indices(labels[selected]):
        linked_rows = selected[indices]
        duration = np.ptp(frame_seconds[detections.frames[linked_rows] - 1])
        if duration + frame_period < MIN_FRAGMENT_SECONDS:
            continue
        part_count = min(1 + int(duration / MAX_FRAGMENT_SECONDS), len(linked_rows))
        split_pairs += [(index, index + 1) for index in range(len(rows), len(rows) + part_count - 1)]
        rows += np.array_split(linked_rows, part_count)
    return Fragments(
        detections, frame_seconds, frame_period, quality, rows, np.array(split_pairs, np.int64).reshape(-1, 2)
    )
