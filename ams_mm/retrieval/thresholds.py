"""False-accept rates by threshold and gallery size, and the scores of true matches, from a labeled sample."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import gammaln
from torch import Tensor

from ams_mm.errors import InputError
from ams_mm.retrieval.similarity import count_at_least, iter_cosine_rows

MAX_CROPS_PER_IDENTITY = 8
MIN_IDENTITIES = 20
#: The largest relative standard error at which a rate is taken to be correct within a factor of two.
MAX_RELATIVE_ERROR = 0.3
SCORE_GRID_LENGTH, SIZE_GRID_LENGTH = 256, 8


@dataclass(frozen=True, eq=False)
class FalseAcceptTable:
    """A table of false-accept rates. It contains no data about an individual.

    Attributes:
        scores: ``[T]`` ascending thresholds.
        sizes: ``[S]`` ascending gallery sizes, from 1.
        rates: ``[S, T]``: the probability that an impostor reaches the threshold with any entry of such a gallery.
        errors: ``[S, T]``: the relative standard error of that rate, with identities, not pairs, as the sample.
        identity_count: The number of identities in the sample.
    """

    scores: np.ndarray
    sizes: np.ndarray
    rates: np.ndarray
    errors: np.ndarray
    identity_count: int

    @classmethod
    def fit(
        cls, unit_embeddings: Tensor, identities: np.ndarray, cameras: np.ndarray | None = None
    ) -> "FalseAcceptTable | None":
        """Estimate the rates from all pairs of different identities.

        Args:
            unit_embeddings: ``[N, D]`` embeddings of unit length.
            identities: ``[N]`` identity labels.
            cameras: ``[N]`` camera labels. If given, only pairs from different cameras are used.

        Returns:
            The table, or None if there is no such pair.
        """
        sample_rows = np.concatenate(_sample_identity_rows(identities))
        sample = unit_embeddings[sample_rows]
        label_arrays = [identities] if cameras is None else [identities, cameras]
        label_codes = [np.unique(labels[sample_rows], return_inverse=True)[1] for labels in label_arrays]

        def iter_impostor_scores() -> Iterator[Tensor]:
            for rows, scores in iter_cosine_rows(sample, sample):
                for codes in label_codes:
                    scores.masked_fill_(torch.from_numpy(codes[rows, None] == codes).to(scores.device), -torch.inf)
                yield scores

        maxima, minima = np.array(
            [(float(scores.max()), float(scores.nan_to_num_(neginf=1).min())) for scores in iter_impostor_scores()]
        ).T
        if maxima.max() == -np.inf:
            return None
        score_grid = np.linspace(minima.min() - 1e-6, maxima.max() + 1e-6, SCORE_GRID_LENGTH, dtype=np.float32)
        thresholds = torch.from_numpy(score_grid).to(sample.device)
        chunk_counts = [count_at_least(scores, thresholds.expand(len(scores), -1)) for scores in iter_impostor_scores()]
        accept_counts = torch.cat(chunk_counts).cpu().numpy()
        has_impostor = accept_counts[:, 0] > 0
        accept_counts = accept_counts[has_impostor]
        _, identity_codes, crop_counts = np.unique(
            label_codes[0][has_impostor], return_inverse=True, return_counts=True
        )

        sizes = np.unique(np.geomspace(1, accept_counts[:, 0].min(), SIZE_GRID_LENGTH).round())
        rates, errors = np.empty((2, len(sizes), SCORE_GRID_LENGTH), np.float32)
        for row, size in enumerate(sizes):
            crop_rates = _compute_draw_probability(accept_counts, accept_counts[:, :1], size)
            identity_rates = np.zeros((len(crop_counts), SCORE_GRID_LENGTH))
            np.add.at(identity_rates, identity_codes, crop_rates / crop_counts[identity_codes, None])
            rates[row] = identity_rates.mean(axis=0)
            # Each identity is on both sides of the pairs, which doubles the error of a plain mean (Hoeffding).
            errors[row] = 2 * identity_rates.std(axis=0) / np.sqrt(len(crop_counts) - 1) / rates[row].clip(min=1e-30)
        return cls(score_grid, sizes, rates, errors, len(crop_counts))

    def compute_threshold(self, far: float, gallery_size: int) -> float:
        """Interpolate the score that impostors reach at a given rate.

        Args:
            far: The false-accept rate, as a fraction.
            gallery_size: The number of entries that are searched.

        Returns:
            A cosine similarity.

        Raises:
            InputError: If the sample is too small for this rate. The message gives the smallest supported rate.
        """
        if (threshold := self._interpolate_thresholds([far], gallery_size)[0]) is not None:
            return threshold
        candidates = [float(f"{digits}e{exponent}") for exponent in range(-10, -1) for digits in range(10, 100)]
        thresholds = self._interpolate_thresholds(candidates, gallery_size)
        supported = [rate for rate, score in zip(candidates, thresholds, strict=True) if score is not None]
        limit = f"The smallest supported rate is {supported[0]:g}" if supported else "It supports no rate at this size"
        # Even independent pairs give a relative error of 2 / sqrt(identity_count^2 * rate per pair).
        required = max(2 / MAX_RELATIVE_ERROR * np.sqrt(gallery_size / far), 1.5 * self.identity_count, MIN_IDENTITIES)
        raise InputError(
            f"The labeled sample of {self.identity_count:,} identities is too small for far={far:g} in a gallery of "
            f"{gallery_size:,}. {limit}; far={far:g} needs about {required:,.0f} identities or more."
        )

    def _interpolate_thresholds(self, rates: list[float], gallery_size: int) -> list[float | None]:
        """Return the threshold of each rate, or None where the sample does not support the rate."""
        # -log(1 - rate) is additive over independent entries, so it is extrapolated linearly in the gallery size.
        log_hazards = np.log(-np.log1p(-self.rates.astype(float).clip(1e-30, 1 - 1e-7)))
        log_size, log_sizes = np.log(gallery_size), np.log(self.sizes)
        curve = np.array([np.interp(log_size, log_sizes, column) for column in log_hazards.T])
        curve += max(log_size - log_sizes[-1], 0)

        def interpolate_threshold(far: float) -> float | None:
            target = np.log(-np.log1p(-far))
            index = int(np.argmax(curve <= target))
            error = np.interp(log_size, log_sizes, self.errors[:, index])
            is_smooth = index > 0 and curve[index - 1] - curve[index] < np.log(2)
            if self.identity_count < MIN_IDENTITIES or error > MAX_RELATIVE_ERROR or not is_smooth:
                return None
            return float(np.interp(target, curve[[index, index - 1]], self.scores[[index, index - 1]]))

        return [interpolate_threshold(rate) for rate in rates]


def compute_genuine_scores(
    unit_embeddings: Tensor, identities: np.ndarray, cameras: np.ndarray | None = None
) -> np.ndarray:
    """Compute the cosine of each pair of crops with the same identity, from a bounded sample of each identity.

    Args:
        unit_embeddings: ``[N, D]`` embeddings of unit length.
        identities: ``[N]`` identity labels.
        cameras: ``[N]`` camera labels. If given, only pairs from different cameras are used.

    Returns:
        One cosine for each unordered pair; empty if there is none.
    """
    embeddings, scores = unit_embeddings.cpu().numpy(), []
    for rows in _sample_identity_rows(identities):
        is_pair = np.tri(len(rows), k=-1, dtype=bool)
        if cameras is not None:
            is_pair &= cameras[rows, None] != cameras[rows]
        scores.append((embeddings[rows] @ embeddings[rows].T)[is_pair])
    return np.concatenate(scores)


def _sample_identity_rows(identities: np.ndarray) -> list[np.ndarray]:
    """Select evenly spaced row indices for each identity, so that a long track does not dominate the sample."""
    _, codes, counts = np.unique(identities, return_inverse=True, return_counts=True)
    identity_rows = np.split(codes.argsort(kind="stable"), counts.cumsum()[:-1])
    return [rows[:: -(-len(rows) // MAX_CROPS_PER_IDENTITY)] for rows in identity_rows]


def _compute_draw_probability(marked: np.ndarray, total: np.ndarray, draws: float) -> np.ndarray:
    """Compute the hypergeometric probability that ``draws`` items out of ``total`` include one of the ``marked``."""
    counts = np.arange(total.max() + 1)
    log_counts = np.where(counts >= draws, gammaln(counts + 1) - gammaln((counts - draws).clip(min=0) + 1), -np.inf)
    return -np.expm1(log_counts[total - marked] - log_counts[total])
