"""Stitching one camera's fragments across occlusions and missed detections, by motion and appearance together."""

from dataclasses import dataclass

import numpy as np

from ams_mm.tracking.camera_bias import debias_tracks
from ams_mm.tracking.detections import Floats, Indices
from ams_mm.tracking.fragments import Fragments
from ams_mm.tracking.motion import STATE_SIZE, compute_log_likelihood, estimate_final_state
from ams_mm.tracking.pairs import Embeddings, compute_pair_cosines, expand_ranges, find_concurrent_pairs

#: The longest gap that is stitched and filled.
MAX_GAP_SECONDS = 3.0
#: The motion at each end of a chain is estimated from at most this many seconds and boxes.
MOTION_SECONDS, MOTION_BOXES = 1.2, 8
#: The log odds of a link before motion and appearance are seen.
PRIOR_LOG_ODDS = 1.0
#: Appearance adds at most this much to the log odds, and subtracts at most that much.
MAX_APPEARANCE_BONUS, MAX_APPEARANCE_PENALTY = 3.0, 8.0
#: The assumed cosines of one person and of two, and their spread; worth ``PRIOR_PAIR_COUNT`` observed pairs.
PRIOR_MATCH_COSINE, PRIOR_NON_MATCH_COSINE, PRIOR_DEVIATION, PRIOR_PAIR_COUNT = 0.7, 0.1, 0.2, 3


@dataclass(frozen=True)
class AppearanceModel:
    """Two Gaussians of equal variance, for the cosines of fragments of the same person and of different people."""

    midpoint: float
    slope: float

    @classmethod
    def fit(cls, match_cosines: Floats, non_match_cosines: Floats) -> "AppearanceModel":
        """Fit the model. If the two samples do not differ, appearance gets no weight."""
        means, variances = [], []
        for cosines, prior in ((match_cosines, PRIOR_MATCH_COSINE), (non_match_cosines, PRIOR_NON_MATCH_COSINE)):
            count = len(cosines) + PRIOR_PAIR_COUNT
            means.append((cosines.sum() + PRIOR_PAIR_COUNT * prior) / count)
            variances.append((np.square(cosines - means[-1]).sum() + PRIOR_PAIR_COUNT * PRIOR_DEVIATION**2) / count)
        return cls(float(np.mean(means)), max(means[0] - means[1], 0) / max(variances))

    def compute_log_odds(self, cosines: Floats, weights: Floats) -> Floats:
        """Return the evidence of ``[P]`` cosines, discounted where the ``[P, 2]`` summed crop qualities are low."""
        reliability = np.sqrt((weights / (weights + 1)).prod(axis=1))
        log_odds = self.slope * (cosines - self.midpoint * reliability)
        return reliability * log_odds.clip(-MAX_APPEARANCE_PENALTY, MAX_APPEARANCE_BONUS)


def estimate_end_states(fragments: Fragments, rows: Indices) -> Floats:
    """Return the ``[2, STATE_SIZE]`` motion states of ascending rows: backward at the start, and forward at the end."""
    states = []
    for direction in (-1, 1):
        recent_rows = rows[::direction][-256:]
        seconds = direction * fragments.get_seconds(recent_rows)
        count = max(2, int((seconds >= seconds[-1] - MOTION_SECONDS).sum()))
        samples = np.arange(len(seconds))[: -count - 1 : -1][:: -(-count // MOTION_BOXES)][::-1]
        states.append(estimate_final_state(seconds[samples], fragments.detections.boxes[recent_rows[samples]]))
    return np.array(states)


def compute_motion_log_odds(end_states: Floats, start_states: Floats) -> Floats:
    """Score ``[P, STATE_SIZE]`` ends against later starts, predicting each from the other."""
    forward, backward = (
        compute_log_likelihood(source, -target[..., 0], target[..., 1:3], target[..., 3])
        for source, target in ((end_states, start_states), (start_states, end_states))
    )
    return (forward + backward) / 2


def stitch_fragments(fragments: Fragments, sums: Embeddings, weights: Floats) -> list[list[int]]:
    """Join fragments into chains, in rounds that each take the links that are best at both of their ends.

    A chain takes one link per round, so each link is judged on all that is already joined to its two sides.

    Args:
        fragments: The F fragments of one camera.
        sums: ``[F, D]`` weighted sums of the crops' embeddings.
        weights: ``[F]`` sums of the qualities of the embedded crops.

    Returns:
        Each chain's fragment indices in time order.
    """
    conflicts = find_concurrent_pairs(fragments.get_frame_spans(fragments.rows))
    sums, _ = debias_tracks(sums, np.zeros(len(sums), np.int64), conflicts)
    appearance = AppearanceModel.fit(
        compute_pair_cosines(sums, fragments.split_pairs),
        compute_pair_cosines(sums, conflicts),
    )
    chains = {index: [index] for index in range(len(weights))}  # keyed by first fragment, as the arrays are
    sums *= weights[:, None]
    rows, weights = list(fragments.rows), weights.copy()
    states = np.array([estimate_end_states(fragments, group) for group in rows]).reshape(-1, 2, STATE_SIZE)
    while True:
        pairs = _find_candidate_links(np.fromiter(chains, np.int64), -states[:, 0, 0], states[:, 1, 0])
        scores = PRIOR_LOG_ODDS + compute_motion_log_odds(states[pairs[:, 0], 1], states[pairs[:, 1], 0])
        is_feasible = scores > -MAX_APPEARANCE_BONUS
        pairs, scores = pairs[is_feasible], scores[is_feasible]
        scores += appearance.compute_log_odds(compute_pair_cosines(sums, pairs), weights[pairs])
        links = select_links(pairs[scores > 0], scores[scores > 0])
        if not links:
            return list(chains.values())
        for earlier, later in links:
            chains[earlier] += chains.pop(later)
            rows[earlier] = np.concatenate([rows[earlier], rows[later]])
            sums[earlier] += sums[later]
            weights[earlier] += weights[later]
            states[earlier] = estimate_end_states(fragments, rows[earlier])


def _find_candidate_links(chains: Indices, start_seconds: Floats, end_seconds: Floats) -> Indices:
    chains = chains[start_seconds[chains].argsort(kind="stable")]
    starts, ends = start_seconds[chains], end_seconds[chains]
    return chains[expand_ranges(*np.searchsorted(starts, [ends, ends + MAX_GAP_SECONDS], side="right"))]


def select_links(pairs: Indices, scores: Floats) -> list[tuple[int, int]]:
    """Select the ``[P, 2]`` links that score best at both of their ends, using no index twice."""
    links = []
    claimed_ends, claimed_starts = set(), set()
    linked_chains: set[object] = set()
    for earlier, later in pairs[np.argsort(-scores, kind="stable")].tolist():
        if earlier not in claimed_ends and later not in claimed_starts and linked_chains.isdisjoint((earlier, later)):
            links.append((earlier, later))
            linked_chains.update((earlier, later))
        claimed_ends.add(earlier)
        claimed_starts.add(later)
    return links
