import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ams_mm.retrieval import evaluate, reranking, similarity
from tools.benchmarks.ranking import sort_and_score
from tools.benchmarks.reranking import compute_dense_distances


def generate_clusters(seed, count):
    rng = np.random.default_rng(seed)
    ids = rng.integers(count // 12 + 1, size=count)
    return torch.tensor(rng.normal(size=(count, 16))[ids] + 0.9 * rng.normal(size=(count, 16))).float(), ids


def compute_reference_distances(embeddings, k1=20, k2=6, cosine_weight=0.3):
    """Evaluate the paper's equations with Python sets."""
    unit_embeddings = torch.nn.functional.normalize(embeddings.double()).numpy()
    distance = ((unit_embeddings[:, None] - unit_embeddings) ** 2).sum(axis=2)
    distance /= distance.max(axis=1, keepdims=True)
    order = distance.argsort(axis=1).tolist()

    def find_reciprocal_set(image, k):
        return {neighbor for neighbor in order[image][: k + 1] if image in order[neighbor][: k + 1]}

    encoding = np.zeros_like(distance)
    for image in range(len(embeddings)):
        base = find_reciprocal_set(image, k1)
        half_sets = [find_reciprocal_set(member, round(k1 / 2)) for member in base]
        members = list(base.union(*(half for half in half_sets if len(half & base) > 2 / 3 * len(half))))
        encoding[image, members] = np.exp(-distance[image, members]) / np.exp(-distance[image, members]).sum()
    encoding = np.stack([encoding[neighbors[:k2]].mean(axis=0) for neighbors in order])
    jaccard = [1 - np.minimum(row, encoding).sum(axis=1) / np.maximum(row, encoding).sum(axis=1) for row in encoding]
    return (1 - cosine_weight) * np.stack(jaccard) + cosine_weight * distance


def compute_distances(query, gallery):
    score_rows = reranking.Reranker(query, gallery).iter_score_rows()
    return 1 - torch.cat([scores.clone() for _, scores in score_rows]).cpu().numpy()


@settings(max_examples=15)
@given(st.integers(0, 99), st.integers(1, 70), st.integers(2, 90), st.sampled_from([9, 64, 2048]))
def test_distances_equal_the_reference_for_any_size_and_tiling(seed, query_count, gallery_size, tile_rows):
    embeddings, _ = generate_clusters(seed, query_count + gallery_size)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reranking, "TILE_ROWS", tile_rows)
        patch.setattr(similarity, "BLOCK_ROWS", tile_rows)
        actual = compute_distances(embeddings[:query_count], embeddings[query_count:])
    np.testing.assert_allclose(actual, compute_reference_distances(embeddings)[:query_count, query_count:], atol=1e-5)


def test_each_image_is_encoded_once_if_the_queries_are_the_gallery():
    embeddings, _ = generate_clusters(0, 80)
    actual = compute_distances(embeddings, embeddings.clone())
    np.testing.assert_allclose(actual, compute_reference_distances(embeddings), atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_scores_equal_the_dense_algorithm_and_exceed_plain_ranking(device, monkeypatch):
    monkeypatch.setattr(reranking, "TILE_ROWS", 128)
    embeddings, ids = generate_clusters(1, 400)
    cameras = np.arange(400) % 3
    labels = ids[:60], ids[60:], cameras[:60], cameras[60:]
    query, gallery = embeddings.to(device).split([60, 340])
    result = evaluate(query, gallery, *labels, rerank=True, far=[1])
    expected = sort_and_score(compute_dense_distances(embeddings[:60], embeddings[60:]), labels)
    assert result.mAP == pytest.approx(expected, abs=1e-2)
    assert result.mAP > evaluate(query, gallery, *labels).mAP + 2
    assert result.tar == {1: 100}
