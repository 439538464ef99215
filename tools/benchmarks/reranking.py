"""Time k-reciprocal re-ranking beside the dense algorithm, scoring included, and measure the peak memory of each."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ams_mm.retrieval import evaluate
from ams_mm.retrieval.reranking import K1, K2, LAMBDA
from tools.benchmarks.ranking import compare_implementations, sort_and_score


def compute_dense_distances(query: Tensor, gallery: Tensor) -> np.ndarray:
    """Compute Zhong et al.'s distance on dense N x N matrices, with a partial sort and an inverted index."""
    images = normalize(torch.cat([query, gallery]))
    distance = (images @ images.T).mul_(-2).add_(2).cpu().numpy()
    distance /= distance.max(axis=1, keepdims=True)
    nearest = torch.from_numpy(distance).topk(min(K1 + 1, len(images)), largest=False).indices.numpy()

    def find_reciprocal_set(image: int, k: int) -> np.ndarray:
        neighbors = nearest[image, : k + 1]
        return neighbors[(nearest[neighbors, : k + 1] == image).any(axis=1)]

    encoding = np.zeros_like(distance)
    for image in range(len(images)):
        members = find_reciprocal_set(image, K1)
        sets = [members]
        for member in members:
            candidates = find_reciprocal_set(member, round(K1 / 2))
            if 3 * len(np.intersect1d(candidates, members, assume_unique=True)) > 2 * len(candidates):
                sets.append(candidates)
        expanded = np.unique(np.concatenate(sets))
        weights = np.exp(-distance[image, expanded])
        encoding[image, expanded] = weights / weights.sum()
    averaged = np.empty_like(encoding)
    for image in range(len(images)):
        averaged[image] = encoding[nearest[image, :K2]].mean(axis=0)
    postings = [np.flatnonzero(column) for column in averaged.T]
    overlap = np.zeros_like(distance[: len(query)])
    for image, row in enumerate(overlap):
        for column in np.flatnonzero(averaged[image]):
            row[postings[column]] += np.minimum(averaged[image, column], averaged[postings[column], column])
    return ((1 - LAMBDA) * (1 - overlap / (2 - overlap)) + LAMBDA * distance[: len(query)])[:, len(query) :]


def evaluate_dense(query: Tensor, gallery: Tensor, labels: Sequence[np.ndarray]) -> float:
    return sort_and_score(compute_dense_distances(query, gallery), labels)


def evaluate_sparse(query: Tensor, gallery: Tensor, labels: Sequence[np.ndarray]) -> float:
    return evaluate(query, gallery, *labels, rerank=True).mAP


def main(argv: Sequence[str] | None = None) -> None:
    compare_implementations(
        {"dense": evaluate_dense, "ams_mm": evaluate_sparse},
        argv,
        __doc__,
        ["market", "msmt17"],
        {"msmt17", "market500k"},
    )


if __name__ == "__main__":
    main()
