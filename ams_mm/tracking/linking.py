"""Linking the boxes of consecutive frames into fragments, by motion alone.

A fragment ends wherever its continuation is ambiguous, so it shows one person even if it is short.
"""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from ams_mm.tracking.detections import Floats, Indices, get_centers, get_sizes
from ams_mm.tracking.motion import STATE_SIZE, MotionFilter, compute_log_likelihood

#: A link needs this log-likelihood, and this margin over every other link of its fragment and of its box.
MIN_LOG_LIKELIHOOD = -1.0
MIN_MARGIN = 2.0
#: A fragment ends after it has had no box for this many seconds.
MAX_MISSING_SECONDS = 0.25
#: A link must also fit the motion of this many seconds ago. The filter alone would follow a sudden reversal, which is
#: how it looks when one person leaves and another enters at the same position.
LOOKBACK_SECONDS, MIN_LOOKBACK_LOG_LIKELIHOOD = 0.3, 0.0


@dataclass
class _ActiveFragment:
    index: int
    motion: MotionFilter
    frame: int
    history: deque[Floats] = field(default_factory=deque)  # recent states, oldest first


class FragmentLinker:
    """Links the boxes of one camera, one frame at a time.

    Attributes:
        fragment_count: The number of fragments started so far.
    """

    def __init__(self) -> None:
        self.fragment_count = 0
        self._active: list[_ActiveFragment] = []

    def update(self, frame: int, seconds: float, boxes: Floats) -> Indices:
        """Assign each box to a fragment.

        Args:
            frame: The frame number. Frames with no box may be skipped.
            seconds: The frame's time, later than that of the previous call.
            boxes: ``[N, 4]`` as left, top, right, bottom.

        Returns:
            ``[N]`` distinct fragment indices, numbered from 0 in order of appearance.
        """
        active = [
            fragment
            for fragment in self._active
            if fragment.frame == frame - 1 or seconds - fragment.motion.seconds <= MAX_MISSING_SECONDS
        ]
        states = np.array([(fragment.history[-1], fragment.history[0]) for fragment in active])
        likelihoods, earlier_likelihoods = compute_log_likelihood(
            states.reshape(-1, 2, 1, STATE_SIZE), seconds, get_centers(boxes), get_sizes(boxes)[:, 1]
        ).swapaxes(0, 1)
        is_plausible = likelihoods > MIN_LOG_LIKELIHOOD
        is_near_row_best = likelihoods > likelihoods.max(axis=1, keepdims=True, initial=-np.inf) - MIN_MARGIN
        is_near_column_best = likelihoods > likelihoods.max(axis=0, initial=-np.inf) - MIN_MARGIN
        is_link = (
            is_plausible & (earlier_likelihoods > MIN_LOOKBACK_LOG_LIKELIHOOD) & is_near_row_best & is_near_column_best
        )
        is_link &= (is_near_row_best.sum(axis=1, keepdims=True) == 1) & (is_near_column_best.sum(axis=0) == 1)

        linked = {column: active[row] for row, column in np.argwhere(is_link).tolist()}
        self._active = [active[row] for row in np.flatnonzero(~(is_plausible & is_near_column_best).any(axis=1))]
        indices = []
        for column, box in enumerate(boxes):
            if fragment := linked.get(column):
                fragment.motion.update(seconds, box)
                fragment.frame = frame
            else:
                fragment = _ActiveFragment(self.fragment_count, MotionFilter(seconds, box), frame)
                self.fragment_count += 1
            fragment.history.append(fragment.motion.get_state())
            while seconds - fragment.history[0][0] > LOOKBACK_SECONDS:
                fragment.history.popleft()
            self._active.append(fragment)
            indices.append(fragment.index)
        return np.array(indices, np.int64)

    def get_states(self, indices: list[int]) -> list[Floats]:
        """Return the motion states of fragments that the last ``update`` returned."""
        states = {fragment.index: fragment.history[-1] for fragment in self._active}
        return [states[index] for index in indices]
