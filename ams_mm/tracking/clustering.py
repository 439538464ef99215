"""Agglomerative clustering of tracks under cannot-link constraints, on a nearest-neighbor graph."""

import heapq

import numpy as np
import torch

from ams_mm.retrieval.reranking import find_nearest_neighbors
from ams_mm.tracking.detections import Floats, Indices
from ams_mm.tracking.pairs import Embeddings
from ams_mm.tracking.threshold import NonMatchModel, select_threshold

NEIGHBOR_COUNT = 16
#: A track with this sum of crop qualities counts half in its centroid; no track counts more than once.
HALF_VOTE_WEIGHT = 2.0
#: Clustering ends when a round merges no more than this fraction of the clusters.
MIN_MERGED_FRACTION = 0.002


def cluster_tracks(
    embeddings: Embeddings, weights: Floats, conflicts: Indices, stranger_cosine: float, threshold: float | None = None
) -> tuple[Indices, float | None]:
    """Merge the clusters whose centroids are most similar, in rounds that each refit the neighbors and the threshold.

    Args:
        embeddings: ``[N, D]`` debiased unit embeddings.
        weights: ``[N]`` sums of crop qualities.
        conflicts: ``[P, 2]`` tracks that must not share a cluster.
        stranger_cosine: The mean cosine of strangers to assume if there are no conflicts.
        threshold: A fixed cosine for every round, or None to derive one for each.

    Returns:
        ``[N]`` cluster labels from 0, and the lowest threshold used, which is None if none could be derived.
    """
    labels = np.arange(len(embeddings))
    sums = embeddings * (weights / (weights + HALF_VOTE_WEIGHT)).astype(np.float32)[:, None]
    thresholds = [] if threshold is None else [threshold]
    while (count := len(sums)) > 1:
        cluster_conflicts = np.unique(np.sort(labels[conflicts]), axis=0)
        pairs, cosines = _find_candidates(sums, cluster_conflicts)
        best_counts = np.bincount(np.unique(pairs, return_index=True)[1] // 2, minlength=len(pairs))
        if threshold is None:
            model = NonMatchModel.fit(sums, cluster_conflicts, stranger_cosine)
            selected = select_threshold(model, best_counts, cosines, count * (count - 1) // 2 - len(cluster_conflicts))
            if selected is None:
                break
            thresholds.append(selected)
        is_selected = (best_counts == 2) & (cosines >= thresholds[-1])
        if not is_selected.any():
            break
        # The threshold holds for mutual best matches. Other pairs merge in the same round only if they are as similar
        # as a typical match; otherwise a person with many tracks would need one round for each.
        is_selected |= cosines >= np.median(cosines[is_selected])
        roots = _merge_greedily(sums, pairs[is_selected], cosines[is_selected], cluster_conflicts, thresholds[-1])
        survivors, new_labels = np.unique(roots, return_inverse=True)
        sums, labels = sums[survivors], new_labels[labels]
        if count - len(sums) <= MIN_MERGED_FRACTION * count:
            break
    return labels, min(thresholds, default=None)


def _find_candidates(sums: Embeddings, conflicts: Indices) -> tuple[Indices, Floats]:
    """Return the pairs of near neighbors that may merge, and their cosines, in descending order."""
    count = len(sums)
    unit = torch.nn.functional.normalize(torch.from_numpy(sums), dim=1)
    cosines, neighbors = (part[:, 1:] for part in find_nearest_neighbors(unit, min(NEIGHBOR_COUNT + 1, count))[:2])
    own = np.arange(count)[:, None]
    codes, first = np.unique(np.minimum(own, neighbors) * count + np.maximum(own, neighbors), return_index=True)
    is_allowed = ~np.isin(codes, conflicts[:, 0] * count + conflicts[:, 1])
    codes, cosines = codes[is_allowed], cosines.ravel()[first[is_allowed]].astype(np.float64)
    order = np.argsort(-cosines, kind="stable")
    return np.stack(np.divmod(codes[order], count), axis=1), cosines[order]


def _merge_greedily(sums: Embeddings, pairs: Indices, cosines: Floats, conflicts: Indices, threshold: float) -> Indices:
    """Merge the most similar pair until none reaches ``threshold``, adding each merged row of ``sums`` to its root."""
    roots = list(range(len(sums)))
    members = [[index] for index in roots]
    opponents: list[set[int]] = [set() for _ in roots]
    for first, second in conflicts.tolist():
        opponents[first].add(second)
        opponents[second].add(first)
    heap = list(zip((-cosines).tolist(), *pairs.T.tolist(), strict=True))  # already sorted
    while heap:
        negated_cosine, *pair = heapq.heappop(heap)
        small, large = sorted((roots[index] for index in pair), key=lambda root: len(members[root]))
        if small == large or not opponents[large].isdisjoint(members[small]):
            continue
        cosine = float(sums[small] @ sums[large] / (np.linalg.norm(sums[small]) * np.linalg.norm(sums[large]) + 1e-12))
        if cosine < -negated_cosine - 1e-4:  # the entry predates a merge
            if cosine >= threshold:
                heapq.heappush(heap, (-cosine, small, large))
            continue
        sums[large] += sums[small]
        opponents[large] |= opponents[small]
        members[large] += members[small]
        for index in members[small]:
            roots[index] = large
    return np.array(roots)
