"""The boxes of one camera, and their geometry."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ams_mm.fileio.images import Pixels

type Floats = NDArray[np.float64]
type Indices = NDArray[np.int64]

#: Of two boxes whose intersection over union exceeds this, only the higher score is kept.
DUPLICATE_IOU = 0.7
#: A box is a body part if this fraction of it lies inside a box whose score is higher by ``PART_SCORE_MARGIN``.
PART_COVERAGE = 0.7
PART_SCORE_MARGIN = 0.1
#: The shortest box side in pixels, after clipping to the frame.
MIN_BOX_SIDE = 2
#: A crop of fewer rows than this loses quality.
LEGIBLE_HEIGHT = 56


@dataclass(frozen=True, eq=False)
class Detections:
    """Boxes in the frames of one camera, sorted by frame.

    Attributes:
        frames: ``[N]`` frame numbers, from 1.
        boxes: ``[N, 4]`` as left, top, right, bottom in pixels.
        scores: ``[N]`` detector confidences.
    """

    frames: Indices
    boxes: Floats
    scores: Floats

    @classmethod
    def concatenate(cls, parts: Iterable["Detections"]) -> "Detections":
        """Join zero or more tables, in the given order."""
        parts = [cls(np.zeros(0, np.int64), np.zeros((0, 4)), np.zeros(0)), *parts]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in ("frames", "boxes", "scores")))

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: Indices | NDArray[np.bool_] | slice) -> "Detections":
        return Detections(self.frames[rows], self.boxes[rows], self.scores[rows])

    def iter_frame_slices(self) -> Iterator[tuple[int, slice]]:
        """Yield the number and the rows of each frame that has a box."""
        starts = np.flatnonzero(np.diff(self.frames, prepend=-1)).tolist()
        for start, stop in pairwise([*starts, len(self)]):
            yield int(self.frames[start]), slice(start, stop)

    def get_frame_slice(self, number: int) -> slice:
        """Return the rows of one frame."""
        return slice(*np.searchsorted(self.frames, (number, number + 1)).tolist())


def group_indices(labels: Indices) -> list[Indices]:
    """Return, for each label from 0 to the maximum, the ascending indices at which it occurs."""
    return np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum())[:-1]


def get_sizes(boxes: Floats) -> Floats:
    """Return ``[..., 2]`` widths and heights."""
    return boxes[..., 2:] - boxes[..., :2]


def get_centers(boxes: Floats) -> Floats:
    """Return ``[..., 2]`` box centers."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def clip_boxes(boxes: Floats, frame_size: tuple[int, int]) -> Floats:
    """Clip boxes to a frame of ``frame_size`` = (height, width)."""
    return boxes.clip(0, frame_size[::-1] * 2)


def cut_crop(pixels: Pixels, box: Floats) -> Pixels:
    """Copy the pixels of a box that ``select_boxes`` accepted, so that the frame can be released."""
    left, top, right, bottom = clip_boxes(box, (pixels.shape[0], pixels.shape[1])).round().astype(int)
    return pixels[top:bottom, left:right].copy()


def compute_overlaps(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Compare boxes of positive area, broadcasting over the leading dimensions.

    Returns:
        The intersection over union, and the fraction of ``first`` that ``second`` covers.
    """
    extents = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    intersection = extents.clip(min=0).prod(axis=-1)
    first_area, second_area = get_sizes(first).prod(axis=-1), get_sizes(second).prod(axis=-1)
    return intersection / (first_area + second_area - intersection), intersection / first_area


def select_boxes(boxes: Floats, scores: Floats, frame_size: tuple[int, int], min_score: float) -> Indices:
    """Select the boxes of one frame that are confident, inside the frame, and neither duplicates nor body parts.

    Args:
        boxes: ``[N, 4]`` as left, top, right, bottom.
        scores: ``[N]`` confidences.
        frame_size: The (height, width) of the frame.
        min_score: The lowest confidence to keep.

    Returns:
        The ascending indices of the selected boxes.
    """
    is_valid = np.isfinite(boxes).all(axis=1) & (get_sizes(clip_boxes(boxes, frame_size)) >= MIN_BOX_SIDE).all(axis=1)
    candidates = np.flatnonzero(is_valid & (scores >= min_score))
    candidates = candidates[np.argsort(-scores[candidates], kind="stable")]
    boxes, scores = boxes[candidates], scores[candidates]
    iou, coverage = compute_overlaps(boxes[:, None], boxes)
    is_redundant = (iou > DUPLICATE_IOU) | ((coverage > PART_COVERAGE) & (scores[:, None] + PART_SCORE_MARGIN < scores))
    return np.sort(candidates[~np.tril(is_redundant, -1).any(axis=1)])


def compute_crop_quality(boxes: Floats, frame_size: tuple[int, int]) -> Floats:
    """Rate how well each box of one frame shows one whole person, from near 0 to 1.

    A box loses quality where another overlaps it, most if the other is nearer to the camera (its bottom edge is
    lower), where the left or right frame border cuts it, and where it is small.
    """
    _, coverage = compute_overlaps(boxes[:, None], boxes)
    np.fill_diagonal(coverage, 0)
    widths, heights = get_sizes(clip_boxes(boxes, frame_size)).T
    is_behind = boxes[:, 3] < (boxes[:, 3] - 0.03 * heights)[:, None]
    visibility = 1 - (coverage * np.where(is_behind, 0.4, 1)).max(axis=1, initial=0)
    is_at_border = (boxes[:, 0] <= 0.02 * heights) | (boxes[:, 2] >= frame_size[1] - 0.02 * heights)
    visibility *= np.where(is_at_border, (widths / heights / 0.5).clip(max=0.9), 1)
    return np.maximum((visibility * (heights / LEGIBLE_HEIGHT).clip(max=1)) ** 2, 0.02)
