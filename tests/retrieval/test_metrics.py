import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_curve

from ams_mm.errors import InputError
from ams_mm.retrieval import evaluate, metrics, reranking, similarity


def generate_problem(seed, query_count=40, gallery_size=300, identity_count=25, dimension=24):
    rng = np.random.default_rng(seed)
    ids = rng.integers(-1, identity_count, query_count + gallery_size)
    centers = rng.normal(size=(identity_count + 1, dimension))
    embeddings = (centers[ids] + 1.5 * rng.normal(size=(len(ids), dimension))).astype(np.float32)
    cameras = rng.integers(0, 3, len(ids))
    return [part for array in (embeddings, ids, cameras) for part in (array[:query_count], array[query_count:])]


def compute_cosines(query, gallery):
    query, gallery = (x / np.linalg.norm(x.astype(float), axis=1, keepdims=True) for x in (query, gallery))
    return query @ gallery.T


def build_unit_vectors(*angles):
    return np.array([[np.cos(angle), np.sin(angle)] for angle in angles])


def test_known_rankings():
    gallery = build_unit_vectors(0.1, 0.2, 0.3, 0.4)
    result = evaluate(build_unit_vectors(0, 0), gallery, [1, 3], [1, 2, 1, 3])
    assert result.average_precision == pytest.approx([500 / 6, 25])
    assert result.mAP == pytest.approx((500 / 6 + 25) / 2)
    assert result.mINP == pytest.approx((200 / 3 + 25) / 2)
    assert result.cmc[:5].tolist() == [50, 50, 50, 100, 100]


def test_only_the_same_identity_on_the_same_camera_is_excluded():
    result = evaluate(
        build_unit_vectors(0),
        build_unit_vectors(0.1, 0.2, 0.3),
        ["anna"],
        ["anna", "bo", "anna"],
        ["a"],
        ["a", "a", "b"],
    )
    assert result.mAP == 50


@given(st.data())
def test_equals_a_sorted_list_with_ties_distractors_and_any_chunking(data):
    # Signed axes have cosines of exactly -1, 0 and 1, so there are many ties.
    image = st.tuples(st.integers(0, 5), st.integers(-1, 2), st.integers(0, 1))
    queries = [(0, 0, 0), *data.draw(st.lists(image, max_size=6))]
    items = data.draw(st.permutations([(1, 0, 1), *data.draw(st.lists(image, max_size=150))]))
    axes = np.concatenate([np.eye(3), -np.eye(3)])
    expected = []
    for axis, identity, camera in queries:
        ranking = sorted(
            (-axes[axis] @ axes[item_axis], item_identity == identity != -1)
            for item_axis, item_identity, item_camera in items
            if (item_identity, item_camera) != (identity, camera) or item_identity == -1
        )
        expected.append([rank for rank, (_, match) in enumerate(ranking, 1) if match])
    scored = [ranks for ranks in expected if ranks]
    query_axes, query_ids, query_cameras = np.array(queries).T
    gallery_axes, gallery_ids, gallery_cameras = np.array(items).T
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(similarity, "BLOCK_ROWS", data.draw(st.sampled_from([2, 64, 2048])))
        patch.setattr(metrics, "MAX_SORTED_SCORES", data.draw(st.sampled_from([1, 2**24])))
        result = evaluate(
            axes[query_axes], 4 * axes[gallery_axes], query_ids, gallery_ids, query_cameras, gallery_cameras
        )
    assert result.skipped == len(expected) - len(scored)
    assert result.mAP == pytest.approx(
        100 * np.mean([np.mean((np.arange(len(ranks)) + 1) / ranks) for ranks in scored])
    )
    assert result.mINP == pytest.approx(100 * np.mean([len(ranks) / ranks[-1] for ranks in scored]))
    assert result.cmc[:50] == pytest.approx([100 * np.mean([ranks[0] <= k for ranks in scored]) for k in range(1, 51)])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_precision_and_accept_rates_equal_scikit_learn(device, monkeypatch):
    monkeypatch.setattr(similarity, "BLOCK_ROWS", 16)
    arrays = query, gallery, query_ids, gallery_ids, query_cameras, gallery_cameras = generate_problem(0)
    result = evaluate(*(torch.from_numpy(array).to(device) for array in arrays), far=[0, 0.001, 0.01, 0.3, 1])
    scores, same = compute_cosines(query, gallery), query_ids[:, None] == gallery_ids
    is_counted = ~(same & (query_cameras[:, None] == gallery_cameras)) & (query_ids != -1)[:, None]
    rows = zip(same, scores, is_counted, strict=True)
    expected = [
        100 * average_precision_score(labels[mask], row[mask]) if labels[mask].any() else np.nan
        for labels, row, mask in rows
    ]
    np.testing.assert_allclose(result.average_precision, expected, atol=1e-3)
    false_rates, true_rates, _ = roc_curve(same[is_counted], scores[is_counted], drop_intermediate=False)
    assert result.tar == pytest.approx({far: 100 * true_rates[false_rates <= far].max() for far in result.tar})
    assert len(result.tar) == 5


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_training_precision_settings_do_not_reach_the_scores(device):
    query, gallery = (torch.from_numpy(array).to(device) for array in generate_problem(1, dimension=256)[:2])
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device, torch.bfloat16):
            ((_, scores),) = similarity.iter_cosine_rows(query, gallery)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    np.testing.assert_allclose(scores.cpu(), compute_cosines(query.cpu().numpy(), gallery.cpu().numpy()), atol=2e-6)


@pytest.mark.parametrize("rerank", [False, True])
@pytest.mark.parametrize(("query_count", "gallery_size", "dimension"), [(1, 9, 7), (5, 67, 2048), (3, 2101, 515)])
def test_constant_embeddings_score_the_worst_in_any_order(query_count, gallery_size, dimension, rerank):
    embedding = torch.randn(dimension, generator=torch.Generator().manual_seed(0))
    for index in (0, gallery_size // 2, gallery_size - 1):
        ids = np.arange(gallery_size) == index
        query, gallery = embedding.expand(query_count, -1), embedding.expand(gallery_size, -1)
        result = evaluate(query, gallery, [1] * query_count, 1 * ids, rerank=rerank)
        assert result.mAP == pytest.approx(100 / gallery_size)


@pytest.mark.parametrize("rerank", [False, True])
@pytest.mark.parametrize("gallery_size", [9, 67, 200])
def test_identical_rows_tie_if_the_kernel_rounds_its_partial_tile_differently(monkeypatch, gallery_size, rerank):
    def multiply_with_partial_tile(left, right):
        products = (left[:, None] * right).sum(dim=2)
        products[:, len(right) // 64 * 64 :] *= 1 - 2**-22
        return products

    for module, block_rows in ((similarity, "BLOCK_ROWS"), (reranking, "TILE_ROWS")):
        monkeypatch.setattr(module, "multiply_fp32", multiply_with_partial_tile)
        monkeypatch.setattr(module, block_rows, 128)
    for index in (0, gallery_size - 1):
        ids = 1 * (np.arange(gallery_size) == index)
        result = evaluate(torch.ones(5, 8), torch.ones(gallery_size, 8), [1] * 5, ids, rerank=rerank)
        assert result.mAP == pytest.approx(100 / gallery_size)


def test_skipped_queries_are_counted_and_a_gallery_of_eight_has_rank_fifty():
    result = evaluate(np.eye(8)[:4], np.eye(8), [0, 20, 21, -1], [0, 1, 2, -1, 4, 5, 6, 7])
    assert (result.mAP, result.skipped) == (100, 3)
    assert np.isnan(result.average_precision).tolist() == [False, True, True, True]
    assert result.cmc[[9, 19, 49]].tolist() == [100, 100, 100]


def test_any_floating_type_and_layout_gives_the_same_score_and_is_left_unchanged():
    query, gallery, *labels = generate_problem(2)
    query, gallery = query.astype(np.float16), gallery.astype(np.float16)
    original = gallery.copy()
    expected = evaluate(query, gallery, *labels).mAP
    assert evaluate(query.astype(float)[:, ::-1], gallery[:, ::-1], *labels).mAP == pytest.approx(expected)
    tensor = torch.tensor(gallery.T.copy(), dtype=torch.float32, requires_grad=True).T
    assert evaluate(query.tolist(), tensor, *labels).mAP == pytest.approx(expected)
    assert np.array_equal(gallery, original)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(query=[[1, 0], [np.nan, 0]]), r"query embeddings contain NaN.*row 1"),
        (dict(gallery=[[np.inf, 0], [0, 1]]), r"gallery embeddings contain NaN.*row 0"),
        (dict(gallery=[[np.nan, 0], [0, 1]], rerank=True), "gallery embeddings contain NaN"),
        (dict(gallery=np.eye(2, 3)), "same model"),
        (dict(query=[1.0, 0.0]), r"shape \[2\]"),
        (dict(query=np.zeros((0, 2))), "0 queries"),
        (dict(gallery_ids=[0]), "gallery_ids has shape"),
        (dict(gallery_ids=["0", "1"]), "one type"),
        (dict(gallery_ids=[5, 6]), "None of the 2 queries"),
        (dict(query_cameras=[0, 0]), "both or neither"),
        (dict(far=[5]), "fractions"),
        (dict(query_ids=[0, 0], gallery_ids=[0, 0], far=[0.1]), "one identity"),
    ],
)
def test_invalid_input_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        evaluate(**dict(query=np.eye(2), gallery=np.eye(2), query_ids=[0, 1], gallery_ids=[0, 1]) | change)
