import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from ams_mm.evaluation.metrics.reid_metric import score_split
from ams_mm.structures import Split, Target, Targets
from ams_mm.visualization.analysis import BIN_EDGES, MAX_CAMERAS, TOP_K, PairHistogram, TargetAnalysis
from ams_mm.visualization.charts import build_cmc_chart, build_histogram_chart


def build_analysis(cameras=3, splits=1, constant=False):
    """Build noisy identities with distractors, one query without a match, and queries that are also in the gallery."""
    rng = np.random.default_rng(0)
    identities = np.concatenate([[30], np.arange(200) % 25, [-1] * 20])
    embeddings = rng.normal(size=(31, 16))[identities] + 1.3 * rng.normal(size=(len(identities), 16))
    embeddings = np.ones_like(embeddings) if constant else embeddings
    embeddings = (embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)).astype(np.float32)
    trials = [Split(np.arange(40 * index, 40 * index + 40), np.arange(len(identities))) for index in range(splits)]
    target = Target("t", trials, cameras > 1, {})
    targets = Targets([""] * len(identities), identities, rng.integers(cameras, size=len(identities)), [target])
    return TargetAnalysis(
        embeddings, targets, target, [score_split(embeddings, targets, target, split) for split in trials]
    )


def iter_scored_pairs(analysis, query):
    """Yield (score, is_match, image index) for each gallery image that the camera filter keeps."""
    identities, cameras, embeddings = analysis.targets.identities, analysis.targets.cameras, analysis.embeddings
    for image in analysis.target.splits[0].gallery:
        is_match = identities[image] == identities[query]
        if not (is_match and (cameras[image] == cameras[query] if analysis.target.has_cameras else image == query)):
            yield float(embeddings[query] @ embeddings[image]), is_match, image


@pytest.mark.parametrize("cameras", [1, 3])
def test_threshold_is_the_lowest_within_the_false_accept_rate(cameras):
    analysis = build_analysis(cameras)
    scores, is_match, _ = map(
        np.array, zip(*(pair for query in range(40) for pair in iter_scored_pairs(analysis, query)), strict=True)
    )
    counts = analysis.compute_pair_histogram()
    assert (counts.match_counts.sum(), counts.non_match_counts.sum()) == (is_match.sum(), (~is_match).sum())
    operating_point = counts.find_operating_point(0.01)
    assert operating_point.false_accept_rate == pytest.approx((scores[~is_match] >= operating_point.threshold).mean())
    assert operating_point.true_accept_rate == pytest.approx((scores[is_match] >= operating_point.threshold).mean())
    assert operating_point.false_accept_rate <= 0.01 < (scores[~is_match] >= operating_point.threshold - 1e-4).mean()


def test_camera_pairs_match_scikit_learn():
    analysis = build_analysis(splits=2)
    cameras, expected = analysis.targets.cameras, np.full((3, 3), np.nan)
    for row, column in np.argwhere(~np.eye(3, dtype=bool)):
        query_pairs = [
            [pair for pair in iter_scored_pairs(analysis, query) if cameras[pair[2]] == column]
            for query in range(80)
            if cameras[query] == row
        ]
        query_pairs = [np.array(pairs) for pairs in query_pairs if any(pair[1] for pair in pairs)]
        expected[row, column] = 100 * np.mean([average_precision_score(pair[:, 1], pair[:, 0]) for pair in query_pairs])
    np.testing.assert_allclose(analysis.compute_camera_table().mAP, expected)


def test_camera_table_keeps_the_most_frequent_cameras():
    analysis = build_analysis(cameras=40)
    table, image_counts = analysis.compute_camera_table(), np.bincount(analysis.targets.cameras)
    assert table.mAP.shape == (MAX_CAMERAS, MAX_CAMERAS)
    assert image_counts[table.gallery_cameras].min() >= np.delete(image_counts, table.gallery_cameras).max()


@pytest.mark.parametrize(("cameras", "constant"), [(1, False), (3, False), (3, True)])
def test_example_rankings_match_a_reference_sort(cameras, constant):
    analysis = build_analysis(cameras, constant=constant)
    best, worst = analysis.select_example_queries()
    precision = analysis.split_results[0].average_precision
    assert (best[0].average_precision, worst[0].average_precision) == (np.nanmax(precision), np.nanmin(precision))
    for ranking in best + worst:
        ranked = sorted(iter_scored_pairs(analysis, ranking.query_index), key=lambda pair: (-pair[0], pair[1]))
        matches = [rank for rank, pair in enumerate(ranked, 1) if pair[1]]
        ranks = sorted({*range(1, TOP_K + 1), matches[0]})
        assert [(ranked_image.rank, ranked_image.is_match) for ranked_image in ranking.ranked_images] == [
            (rank, ranked[rank - 1][1]) for rank in ranks
        ]
        assert constant or [ranked_image.image_index for ranked_image in ranking.ranked_images] == [
            ranked[rank - 1][2] for rank in ranks
        ]
        assert ranking.match_count == len(matches)


def parse_points(polyline):
    return np.array([point.split(",") for point in polyline.split()], float)


@pytest.mark.parametrize("bin_index", [0, 12_345, len(BIN_EDGES) - 1])
def test_a_histogram_of_one_value_stays_inside_its_plot(bin_index):
    counts = np.bincount([bin_index], minlength=len(BIN_EDGES))
    chart = build_histogram_chart(PairHistogram(counts, counts), None)
    assert parse_points(chart.polylines["match"]).tolist() == [[0, 100], [0, 0], [100, 0], [100, 100]]


def test_no_threshold_when_non_matches_score_one():
    counts = np.bincount([len(BIN_EDGES) - 1])
    assert PairHistogram(counts, counts).find_operating_point(0.5) is None


def test_the_cmc_curve_is_the_mean_of_the_splits():
    first, second = split_results = build_analysis(splits=2).split_results
    heights = 100 - parse_points(build_cmc_chart(split_results).polylines["curve"])[:, 1]
    np.testing.assert_allclose(heights, (first.cmc + second.cmc)[:20] / 2, atol=0.01)
