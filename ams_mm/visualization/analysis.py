"""Analysis of one target's scores: similarity histograms, mAP per camera pair, and the best and worst queries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ams_mm.errors import InputError
from ams_mm.evaluation.metrics.reid_metric import build_evaluate_args, score_split
from ams_mm.retrieval import RetrievalResult
from ams_mm.retrieval.metrics import GroundTruth
from ams_mm.retrieval.similarity import iter_cosine_rows
from ams_mm.structures import Indices, Split, Target, Targets

#: The lower edges of the histogram bins of cosine similarity. The last bin holds the value 1.
BIN_EDGES = np.linspace(-1, 1, 20_001)
MAX_CAMERAS = 16
EXAMPLE_QUERY_COUNT, TOP_K = 4, 10


class OperatingPoint(NamedTuple):
    """A similarity threshold, and the fractions of matching and non-matching pairs that reach it."""

    threshold: float
    true_accept_rate: float
    false_accept_rate: float


@dataclass(frozen=True)
class PairHistogram:
    """The numbers of matching and non-matching query-gallery pairs in each bin of ``BIN_EDGES``."""

    match_counts: Indices
    non_match_counts: Indices

    def find_operating_point(self, far: float) -> OperatingPoint | None:
        """Find the lowest bin edge whose false-accept rate is at most ``far``.

        Args:
            far: The false-accept rate per pair.

        Returns:
            The operating point, or None if no edge has that rate or there is no non-matching pair.
        """
        true_accept_rates, false_accept_rates = (
            counts[::-1].cumsum()[::-1] / (counts.sum() or 1) for counts in (self.match_counts, self.non_match_counts)
        )
        if not self.non_match_counts.any() or false_accept_rates[-1] > far:
            return None
        index = (false_accept_rates <= far).argmax()
        return OperatingPoint(*(float(values[index]) for values in (BIN_EDGES, true_accept_rates, false_accept_rates)))


class CameraTable(NamedTuple):
    """``mAP[i, j]``, in percent, is that of the queries of ``query_cameras[i]`` against ``gallery_cameras[j]``.

    It is NaN where no query has a match.
    """

    query_cameras: Indices
    gallery_cameras: Indices
    mAP: np.ndarray


class RankedImage(NamedTuple):
    """A gallery image in one query's ranking. ``rank`` starts at 1."""

    image_index: int
    rank: int
    score: float
    is_match: bool


class QueryRanking(NamedTuple):
    """A query's first ``TOP_K`` gallery images, followed by its first match if that is ranked lower."""

    query_index: int
    average_precision: float
    ranked_images: list[RankedImage]
    match_count: int


@dataclass(frozen=True)
class TargetAnalysis:
    """One scored target. Image indices refer to ``targets.paths``.

    Attributes:
        embeddings: One row for each of ``targets.paths``, of shape (N, D).
        targets: All the test images.
        target: The target to analyze.
        split_results: The result of each of the target's splits.
    """

    embeddings: np.ndarray
    targets: Targets
    target: Target
    split_results: Sequence[RetrievalResult]

    def compute_pair_histogram(self) -> PairHistogram:
        """Count every scored pair of the first split, in bounded memory."""
        query, gallery, ground_truth = self._prepare_split(self.target.splits[0])
        bin_count = len(BIN_EDGES)
        histograms = np.zeros((2, bin_count), np.int64)
        for _, *scores_by_kind in ground_truth.separate(iter_cosine_rows(query, gallery)):
            for histogram, scores in zip(histograms, scores_by_kind, strict=True):
                # Bins are shifted by 1, so that bin 0 collects the -inf padding.
                bins = scores.add_(1).mul_((bin_count - 1) / 2).add_(1).clamp_(0, bin_count).int()
                histogram += torch.bincount(bins.flatten(), minlength=bin_count + 1)[1:].cpu().numpy()
        return PairHistogram(*histograms)

    def compute_camera_table(self) -> CameraTable:
        """Compute the mAP over all splits, for the ``MAX_CAMERAS`` most frequent query and gallery cameras."""
        cameras, splits = self.targets.cameras, self.target.splits
        query_cameras = _select_frequent_cameras(np.concatenate([cameras[split.query] for split in splits]))
        gallery_cameras = _select_frequent_cameras(np.concatenate([cameras[split.gallery] for split in splits]))
        precision_sums, query_counts = np.zeros((2, len(query_cameras), len(gallery_cameras)))
        for split in splits:
            for column, camera in enumerate(tqdm(gallery_cameras, "Camera pairs", leave=False, delay=1, disable=None)):
                camera_split = Split(split.query, split.gallery[cameras[split.gallery] == camera])
                try:
                    precisions = score_split(self.embeddings, self.targets, self.target, camera_split).average_precision
                except InputError:  # this camera has no match for any query
                    continue
                is_scored = (cameras[split.query] == query_cameras[:, None]) & ~np.isnan(precisions)
                precision_sums[:, column] += np.where(is_scored, precisions, 0).sum(axis=1)
                query_counts[:, column] += is_scored.sum(axis=1)
        mean_precisions = precision_sums / np.where(query_counts > 0, query_counts, np.nan)
        return CameraTable(query_cameras, gallery_cameras, mean_precisions)

    def select_example_queries(self) -> tuple[list[QueryRanking], list[QueryRanking]]:
        """Select the first split's queries with the highest and the lowest average precision.

        Returns:
            The best and the worst ``EXAMPLE_QUERY_COUNT`` queries. No identity is in a list twice, and no query is in
            both lists.
        """
        split, result = self.target.splits[0], self.split_results[0]
        precisions = result.average_precision
        order = np.argsort(-precisions, kind="stable")[: len(precisions) - result.skipped]
        middle = (len(order) + 1) // 2
        identities = self.targets.identities[split.query]
        best_rows, worst_rows = (
            rows[np.sort(np.unique(identities[rows], return_index=True)[1])][:EXAMPLE_QUERY_COUNT]
            for rows in (order[:middle], order[middle:][::-1])
        )
        selected_rows = np.concatenate([best_rows, worst_rows])
        ranked_galleries = self._rank_gallery(Split(split.query[selected_rows], split.gallery))
        rankings = [
            QueryRanking(int(split.query[row]), float(precisions[row]), ranked_images, match_count)
            for row, (ranked_images, match_count) in zip(selected_rows, ranked_galleries, strict=True)
        ]
        return rankings[: len(best_rows)], rankings[len(best_rows) :]

    def _rank_gallery(self, split: Split) -> Iterator[tuple[list[RankedImage], int]]:
        """Yield each query's ranked images and its number of matches."""
        query, gallery, ground_truth = self._prepare_split(split)
        similarities = torch.cat([scores.clone() for _, scores in iter_cosine_rows(query, gallery)]).cpu().numpy()
        # Given column indices instead of scores, ``separate`` returns the matching and the non-matching columns.
        column_indices = torch.arange(len(gallery), dtype=torch.float64, device=gallery.device).repeat(len(query), 1)
        for rows, *columns_by_kind in ground_truth.separate(iter([(slice(0, len(query)), column_indices)])):
            for scores, *padded_columns in zip(similarities[rows], *columns_by_kind, strict=True):
                matches, non_matches = (columns[columns.isfinite()].long().cpu().numpy() for columns in padded_columns)
                columns = np.concatenate([non_matches, matches])  # a tie ranks the non-match first
                order = np.argsort(-scores[columns], kind="stable")
                is_match, columns = order >= len(non_matches), columns[order]
                ranked_images = [
                    RankedImage(
                        int(split.gallery[columns[index]]),
                        index + 1,
                        float(scores[columns[index]]),
                        bool(is_match[index]),
                    )
                    for index in sorted({*range(min(TOP_K, len(order))), int(is_match.argmax())})
                ]
                yield ranked_images, len(matches)

    def _prepare_split(self, split: Split) -> tuple[Tensor, Tensor, GroundTruth]:
        query, gallery, *labels = build_evaluate_args(self.embeddings, self.targets, self.target, split)
        return query, gallery, GroundTruth(*(torch.as_tensor(values, device=gallery.device) for values in labels))


def _select_frequent_cameras(cameras: Indices) -> Indices:
    unique_cameras, counts = np.unique(cameras, return_counts=True)
    return np.sort(unique_cameras[np.argsort(-counts, kind="stable")[:MAX_CAMERAS]])
