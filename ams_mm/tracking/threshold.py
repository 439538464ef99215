"""The merge threshold, derived without labels: tracks that share a frame show how similar strangers can be."""

from dataclasses import dataclass

import numpy as np

from ams_mm.tracking.detections import Floats, Indices
from ams_mm.tracking.pairs import Embeddings, compute_pair_cosines

#: The assumed deviation of strangers' scores, its upper bound, and the number of observed pairs that it is worth.
PRIOR_DEVIATION, MAX_PRIOR_DEVIATION, PRIOR_PAIR_COUNT = 0.17, 0.22, 10
#: The assumed tail: it holds this fraction of the strangers, from this many deviations above the mean, and its
#: exponential scale is this many deviations. The assumption is worth ``PRIOR_TAIL_COUNT`` observed pairs in the tail.
TAIL_FRACTION, TAIL_START, TAIL_SCALE, PRIOR_TAIL_COUNT = 0.1, 1.25, 0.75, 30
#: Among a few people, one pair of look-alikes would otherwise stretch the tail until nothing merges.
MAX_TAIL_SCALE = 0.15
#: With more pairs in the tail than this, only the highest are fitted, so that less is extrapolated.
MAX_TAIL_COUNT = 100
SAMPLED_PAIR_COUNT = 4096
#: The cost of a false merge, in correct ones. At 2, a merge would be accepted if it is more likely right than wrong.
FALSE_MERGE_COST = 2.5
#: Even among strangers one pair is the best. A round must gain this much, which chance achieves one time in ten.
MIN_GAIN = 0.75


@dataclass(frozen=True)
class NonMatchModel:
    """The distribution of the scores of strangers. A score is Fisher's transform of a cosine, ``arctanh``.

    People in similar clothes make the upper tail far heavier than a Gaussian's, so it is fitted as an exponential.

    Attributes:
        mean: The mean score.
        deviation: Its standard deviation.
        tail_start: The score at which the fitted tail begins.
        tail_fraction: The fraction of strangers above it.
        tail_scale: The rise in score that makes strangers e times rarer.
    """

    mean: float
    deviation: float
    tail_start: float
    tail_fraction: float
    tail_scale: float

    @classmethod
    def fit(cls, embeddings: Embeddings, conflicts: Indices, prior_cosine: float) -> "NonMatchModel":
        """Fit the model.

        Args:
            embeddings: ``[N, D]`` debiased embeddings of one or more tracks, of any length.
            conflicts: ``[P, 2]`` distinct pairs of tracks that share a frame. There may be none.
            prior_cosine: The mean cosine of strangers to assume if there are none.

        Returns:
            The model.
        """
        scores = _transform(compute_pair_cosines(embeddings, conflicts))
        center = float(scores.mean() if len(scores) else _transform(np.array(prior_cosine)))
        deviation = np.sqrt(
            _blend(np.square(scores - center), _estimate_prior_deviation(embeddings) ** 2, PRIOR_PAIR_COUNT)
        )
        mean = max(center, 0)  # debiasing pushes a few people apart, but not a newcomer
        start = max([mean + TAIL_START * deviation, *np.sort(scores)[-MAX_TAIL_COUNT - 1 : -MAX_TAIL_COUNT]])
        fraction = _blend(scores > start, TAIL_FRACTION, PRIOR_TAIL_COUNT / TAIL_FRACTION)
        scale = _blend(scores[scores > start] - start, TAIL_SCALE * deviation, PRIOR_TAIL_COUNT)
        return cls(mean, float(deviation), float(start), fraction, min(scale, MAX_TAIL_SCALE))

    def compute_false_match_rate(self, cosines: Floats) -> Floats:
        """Return the probability that two strangers reach each cosine."""
        exponent = np.log(self.tail_fraction) + (self.tail_start - _transform(cosines)) / self.tail_scale
        return np.exp(np.minimum(exponent, 0))


def select_threshold(
    model: NonMatchModel, best_counts: Indices, cosines: Floats, comparison_count: int
) -> float | None:
    """Select the cosine down to which mutual best matches are more numerous than chance explains.

    Args:
        model: The distribution of strangers.
        best_counts: For each of P candidate pairs, for how many of its two clusters it is the best.
        cosines: ``[P]`` their cosines, in descending order.
        comparison_count: The number of all pairs that may merge.

    Returns:
        The cosine that maximizes the matches minus the cost of the expected false ones, or None if none is worth it.
    """
    is_mutual = best_counts == 2
    # Two strangers match only if neither has a better candidate.
    unmatched_fractions = 1 - (best_counts.cumsum() - best_counts)[is_mutual] / max(int(best_counts.sum()), 1)
    rate_steps = np.diff(model.compute_false_match_rate(cosines[is_mutual]), prepend=0)
    gains = np.cumsum(1 - FALSE_MERGE_COST * comparison_count * unmatched_fractions**2 * rate_steps)
    return float(cosines[is_mutual][gains.argmax()]) if gains.max(initial=0) > MIN_GAIN else None


def _estimate_prior_deviation(embeddings: Embeddings) -> float:
    """Estimate the deviation from the negative scores of random pairs, which hardly include one person twice."""
    pairs = np.random.default_rng(0).integers(len(embeddings), size=(SAMPLED_PAIR_COUNT, 2))
    scores = _transform(compute_pair_cosines(embeddings, np.unique(np.sort(pairs), axis=0)))
    return min(_blend(scores[scores < 0] ** 2, PRIOR_DEVIATION**2, PRIOR_PAIR_COUNT) ** 0.5, MAX_PRIOR_DEVIATION)


def _blend(values: np.ndarray, prior: float, prior_count: float) -> float:
    """Return the mean of ``values`` and ``prior_count`` copies of ``prior``."""
    return float((values.sum() + prior_count * prior) / (len(values) + prior_count))


def _transform(cosines: Floats) -> Floats:
    return np.arctanh(np.clip(cosines, -0.999, 0.999))
