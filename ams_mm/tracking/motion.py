"""A constant-velocity model of box centers. Distances are in box heights, so that no calibration is needed."""

import cv2
import numpy as np

from ams_mm.tracking.detections import Floats, get_centers

#: Standard deviations: of a detected center; of the velocity of a new track, per second; of a log height ratio.
POSITION_NOISE = 0.05
INITIAL_SPEED = 1.2
HEIGHT_NOISE = 0.1
#: The standard deviation that one second adds to the velocity.
ACCELERATION_NOISE = 0.3
#: The degrees of freedom of Student's t-distribution, whose heavy tails allow for sudden turns and partial boxes.
TAIL_WEIGHT = 6

#: A filter's state as one row: time, center (2), height, velocity (2), and one axis's covariance (3).
STATE_SIZE = 9


class MotionFilter:
    """OpenCV's Kalman filter on a box center, with a variable time step.

    Args:
        seconds: The time of the first box. Negated times run the filter backward.
        box: ``[4]`` as left, top, right, bottom.
    """

    def __init__(self, seconds: float, box: Floats) -> None:
        self.seconds, self.height = seconds, box[3] - box[1]
        self._filter = cv2.KalmanFilter(4, 2, 0, cv2.CV_64F)
        self._filter.measurementMatrix = np.eye(2, 4)
        self._filter.measurementNoiseCov = np.eye(2) * POSITION_NOISE**2
        self._filter.errorCovPost = np.diag([POSITION_NOISE**2] * 2 + [INITIAL_SPEED**2] * 2)
        self._filter.statePost = np.append(get_centers(box), (0, 0))[:, None]

    def update(self, seconds: float, box: Floats) -> None:
        """Add the box observed at a later time."""
        step = seconds - self.seconds
        self.seconds, self.height = seconds, (self.height + box[3] - box[1]) / 2
        a, b, c = (ACCELERATION_NOISE**2 * term for term in (step**3 / 3, step**2 / 2, step))
        self._filter.transitionMatrix = np.eye(4) + step * np.eye(4, k=2)
        self._filter.processNoiseCov = np.array([[a, 0, b, 0], [0, a, 0, b], [b, 0, c, 0], [0, b, 0, c]])
        self._filter.predict()
        self._filter.correct(get_centers(box)[:, None])

    def get_state(self) -> Floats:
        """Return the ``[STATE_SIZE]`` state after the last box."""
        (x, y, x_speed, y_speed), covariance = self._filter.statePost[:, 0], self._filter.errorCovPost
        return np.array(
            [self.seconds, x, y, self.height, x_speed, y_speed, covariance[0, 0], covariance[0, 2], covariance[2, 2]]
        )


def estimate_final_state(seconds: Floats, boxes: Floats) -> Floats:
    """Filter ``[N, 4]`` boxes at ``[N]`` increasing times, and return the ``[STATE_SIZE]`` state after the last."""
    motion = MotionFilter(seconds[0], boxes[0])
    for time, box in zip(seconds[1:].tolist(), boxes[1:], strict=True):
        motion.update(time, box)
    return motion.get_state()


def compute_log_likelihood(states: Floats, seconds: Floats | float, centers: Floats, heights: Floats) -> Floats:
    """Score observations against the states' predictions, broadcasting over the leading dimensions.

    Args:
        states: ``[..., STATE_SIZE]``.
        seconds: The times of the observations, later than those of the states.
        centers: ``[..., 2]`` observed box centers.
        heights: The observed box heights.

    Returns:
        The log density per squared box height, up to a constant: about 4 for an exact prediction of the next frame.
    """
    step = seconds - states[..., 0]
    variance = states[..., 6] + 2 * step * states[..., 7] + step**2 * states[..., 8]
    variance = variance + ACCELERATION_NOISE**2 * step**3 / 3 + POSITION_NOISE**2
    error = centers - states[..., 1:3] - step[..., None] * states[..., 4:6]
    distance = np.square(error).sum(axis=-1) / (np.maximum(heights, states[..., 3]) ** 2 * variance)
    distance += np.log(heights / states[..., 3]) ** 2 / (HEIGHT_NOISE**2 * (1 + step))
    return -(TAIL_WEIGHT + 3) / 2 * np.log1p(distance / TAIL_WEIGHT) - np.log(variance)
