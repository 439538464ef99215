"""mAP, CMC, mINP and true-accept rates, by the single-query protocol of Market-1501.

A match's rank is its position among the matches plus the number of non-matches that score at least as high. The
gallery is therefore never sorted, and its order does not affect the result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ams_mm.errors import InputError
from ams_mm.retrieval.reranking import Reranker
from ams_mm.retrieval.similarity import (
    ScoreRows,
    Values,
    as_embeddings,
    as_labels,
    count_at_least,
    iter_cosine_rows,
    iter_slices,
)

DISTRACTOR = -1
MIN_CMC_LENGTH = 50
MAX_SORTED_SCORES = 2**24


@dataclass(frozen=True, eq=False)
class RetrievalResult:
    """Scores in percent, over the queries that have a match.

    Attributes:
        mAP: Mean of ``average_precision``.
        cmc: ``cmc[k - 1]`` is rank-k, for k up to the gallery's size and at least up to 50.
        mINP: Mean of the number of matches divided by the last match's rank.
        skipped: The number of queries without a match.
        average_precision: One value per query, in percent; NaN for a skipped query.
        tar: The true-accept rate at each requested false-accept rate.
    """

    mAP: float
    cmc: np.ndarray
    mINP: float
    skipped: int
    average_precision: np.ndarray
    tar: dict[float, float]


def evaluate(
    query: Values,
    gallery: Values,
    query_ids: Values,
    gallery_ids: Values,
    query_cameras: Values | None = None,
    gallery_cameras: Values | None = None,
    *,
    rerank: bool = False,
    far: Sequence[float] = (),
) -> RetrievalResult:
    """Rank the gallery for each query by fp32 cosine similarity, on the gallery's device, and score the rankings.

    Gallery items with the query's identity and camera are excluded. A non-match that ties with a match ranks first.

    Args:
        query: ``[Q, D]`` embeddings of any length and floating type.
        gallery: ``[G, D]`` embeddings.
        query_ids: Integers or strings. The integer -1 marks a distractor, which matches nothing.
        gallery_ids: As ``query_ids``.
        query_cameras: Integers or strings. Without cameras no item is excluded.
        gallery_cameras: As ``query_cameras``.
        rerank: Score by k-reciprocal re-ranking (k1 = 20, k2 = 6, lambda = 0.3).
        far: False-accept rates per pair, as fractions, at which to report the true-accept rate.

    Returns:
        The scores, in percent.

    Raises:
        InputError: If an embedding is not finite, the shapes disagree, or no query has a match.
    """
    gallery = as_embeddings(gallery, "gallery embeddings")
    query = as_embeddings(query, "query embeddings").to(gallery.device)
    if query.shape[1] != gallery.shape[1]:
        raise InputError(
            f"Query embeddings have {query.shape[1]} dimensions and gallery embeddings {gallery.shape[1]}. "
            "Embed both with the same model."
        )
    if not len(query) or not len(gallery):
        raise InputError(
            f"There are {len(query):,} queries and {len(gallery):,} gallery items. Pass at least one of each."
        )
    if (query_cameras is None) != (gallery_cameras is None):
        raise InputError("Only one of query_cameras and gallery_cameras is given. Pass both or neither.")
    if not all(0 <= rate <= 1 for rate in far):
        raise InputError(f"far={list(far)} is out of range. Pass fractions from 0 to 1, such as 0.001.")
    if query_cameras is None or gallery_cameras is None:
        query_cameras, gallery_cameras = np.zeros(len(query), int), np.ones(len(gallery), int)
    ground_truth = GroundTruth(
        *_encode_labels(query_ids, gallery_ids, query, gallery, "ids"),
        *_encode_labels(query_cameras, gallery_cameras, query, gallery, "cameras"),
    )
    iter_score_rows = Reranker(query, gallery).iter_score_rows if rerank else partial(iter_cosine_rows, query, gallery)

    query_metrics, genuine_scores = [], []
    for _, match_scores, nonmatch_scores in ground_truth.separate(iter_score_rows()):
        query_metrics.append(_compute_query_metrics(match_scores, nonmatch_scores))
        if len(far):
            genuine_scores.append(match_scores[match_scores.isfinite()])
    average_precision, first_rank, inverse_penalty = np.concatenate(query_metrics, axis=1)
    has_match = ~np.isnan(average_precision)
    if not has_match.any():
        raise InputError(
            f"None of the {len(query):,} queries has a match in the gallery from another camera. "
            "Check that query_ids and gallery_ids use the same labels, and that the cameras are correct."
        )
    rank_counts = np.bincount(first_rank[has_match].astype(int) - 1, minlength=max(len(gallery), MIN_CMC_LENGTH))
    return RetrievalResult(
        mAP=100 * float(average_precision[has_match].mean()),
        cmc=100 * rank_counts.cumsum() / has_match.sum(),
        mINP=100 * float(inverse_penalty[has_match].mean()),
        skipped=int((~has_match).sum()),
        average_precision=100 * average_precision,
        tar=_compute_tar(ground_truth, iter_score_rows(), torch.cat(genuine_scores), far) if len(far) else {},
    )


def _encode_labels(
    query_labels: Values, gallery_labels: Values, query: Tensor, gallery: Tensor, name: str
) -> list[Tensor]:
    """Map the query and gallery labels to common integer codes on the gallery's device. ``DISTRACTOR`` is kept."""
    arrays = (
        as_labels(query_labels, len(query), f"query_{name}"),
        as_labels(gallery_labels, len(gallery), f"gallery_{name}"),
    )
    if (arrays[0].dtype.kind in "iuf") != (arrays[1].dtype.kind in "iuf"):
        raise InputError(f"One of query_{name} and gallery_{name} contains numbers and the other text. Use one type.")
    labels = np.concatenate(arrays)
    codes = np.where(labels == DISTRACTOR, DISTRACTOR, np.unique(labels, return_inverse=True)[1])
    return list(torch.from_numpy(codes).to(gallery.device).split([len(query), len(gallery)]))


class GroundTruth:
    """The gallery items that have each query's identity.

    Args:
        query_ids: ``[Q]`` integer identities. ``DISTRACTOR`` matches nothing.
        gallery_ids: ``[G]`` integer identities.
        query_cameras: ``[Q]`` integer cameras.
        gallery_cameras: ``[G]`` integer cameras.
    """

    def __init__(self, query_ids: Tensor, gallery_ids: Tensor, query_cameras: Tensor, gallery_cameras: Tensor) -> None:
        self.query_cameras, self.gallery_cameras = query_cameras, gallery_cameras
        self.has_identity = query_ids != DISTRACTOR
        sorted_ids, self.gallery_order = gallery_ids.sort()
        self.starts = torch.searchsorted(sorted_ids, query_ids)
        self.counts = (torch.searchsorted(sorted_ids, query_ids, right=True) - self.starts) * self.has_identity

    def separate(self, score_rows: ScoreRows) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Split each query's scores into those of matches and of non-matches.

        Args:
            score_rows: The scores, which are overwritten.

        Yields:
            A slice of the queries, the scores of their matches in descending order, and the ``[rows, G]`` scores of
            their non-matches. Every other element of both is -inf.
        """
        gallery_size = len(self.gallery_order)
        with tqdm(total=len(self.counts), desc="Ranking", unit="query", disable=None, leave=False, delay=2) as progress:
            for block, block_scores in score_rows:
                for chunk in iter_slices(len(block_scores), MAX_SORTED_SCORES // gallery_size):
                    rows, scores = slice(block.start + chunk.start, block.start + chunk.stop), block_scores[chunk]
                    offsets = torch.arange(max(int(self.counts[rows].max()), 1), device=scores.device)
                    columns = self.gallery_order[(self.starts[rows, None] + offsets).clamp_(max=gallery_size - 1)]
                    same_identity = offsets < self.counts[rows, None]
                    is_match = same_identity & (self.gallery_cameras[columns] != self.query_cameras[rows, None])
                    match_scores = scores.gather(1, columns).masked_fill_(~is_match, -torch.inf)
                    scores[same_identity.nonzero()[:, 0], columns[same_identity]] = -torch.inf
                    yield rows, match_scores.sort(descending=True).values, scores
                    progress.update(len(scores))


def _compute_query_metrics(match_scores: Tensor, nonmatch_scores: Tensor) -> np.ndarray:
    """Compute ``[3, Q]``: average precision (NaN without a match), first match's rank and inverse negative penalty."""
    is_match = match_scores.isfinite().cpu().numpy()
    match_numbers = np.arange(1, is_match.shape[1] + 1)
    ranks = match_numbers + count_at_least(nonmatch_scores, match_scores).cpu().numpy()
    precision, match_counts = match_numbers / ranks * is_match, is_match.sum(axis=1)
    average_precision = precision.sum(axis=1) / np.where(match_counts > 0, match_counts, np.nan)
    return np.stack([average_precision, ranks[:, 0], precision[np.arange(len(match_counts)), match_counts - 1]])


def _compute_tar(
    ground_truth: GroundTruth, score_rows: ScoreRows, genuine_scores: Tensor, far: Sequence[float]
) -> dict[float, float]:
    """Compute exact true-accept rates, by counting the impostor pairs that reach each genuine pair's score."""
    impostor_count = int((len(ground_truth.gallery_order) - ground_truth.counts)[ground_truth.has_identity].sum())
    if not impostor_count:
        raise InputError(f"far={list(far)} needs pairs of different identities, but all images have one identity.")
    thresholds = genuine_scores.sort().values[None]
    accept_counts = torch.zeros_like(thresholds, dtype=torch.int64)
    for rows, _, nonmatch_scores in ground_truth.separate(score_rows):
        accept_counts += count_at_least(nonmatch_scores[ground_truth.has_identity[rows]].reshape(1, -1), thresholds)
    rates = accept_counts.cpu().numpy() / impostor_count
    return {float(rate): 100 * float((rates <= rate).mean()) for rate in far}
