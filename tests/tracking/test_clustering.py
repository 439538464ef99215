from itertools import combinations

import numpy as np
import pytest

from ams_mm.tracking.clustering import cluster_tracks
from ams_mm.tracking.threshold import NonMatchModel


def simulate_tracks(people, dimensions, noise, seed=0):
    """Return unit embeddings of the people's tracks, and the pairs of strangers within two positions of each other."""
    rng = np.random.default_rng(seed)
    embeddings = rng.standard_normal((people.max() + 1, dimensions))[people]
    embeddings += noise * rng.standard_normal(embeddings.shape)
    pairs = [(i, j) for i in range(len(people)) for j in (i + 1, i + 2) if j < len(people) and people[i] != people[j]]
    return (embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)).astype(np.float32), np.array(pairs)


def cluster_equally_weighted(embeddings, conflicts, threshold=None):
    return cluster_tracks(embeddings, np.ones(len(embeddings)), conflicts, 0, threshold)


@pytest.mark.parametrize("seed", range(5))
def test_fixed_threshold_leaves_no_pair_that_could_merge(seed):
    embeddings, conflicts = simulate_tracks(np.arange(40) % 10, dimensions=8, noise=0.7, seed=seed)
    labels, threshold = cluster_equally_weighted(embeddings, conflicts, 0.6)
    forbidden = {frozenset(pair) for pair in labels[conflicts].tolist()}
    assert threshold == 0.6
    assert all(len(pair) == 2 for pair in forbidden)
    for pair in combinations(set(labels.tolist()), 2):
        first, second = (embeddings[labels == label].mean(axis=0) for label in pair)
        assert frozenset(pair) in forbidden or first @ second < 0.6 * np.linalg.norm(first) * np.linalg.norm(second)


def test_derived_threshold_suits_models_that_no_fixed_one_does():
    people = np.tile(np.arange(60), 3)
    models = [simulate_tracks(people, dimensions=1024, noise=1.5), simulate_tracks(people, dimensions=32, noise=0.2)]

    def is_correct(model, threshold):
        labels, _ = cluster_equally_weighted(*model, threshold)
        combination_count = len(set(zip(labels, people, strict=True)))
        false_merges, false_splits = combination_count - len(set(labels)), combination_count - 60
        return false_merges + false_splits <= 1  # the threshold accepts a chance merge one time in ten

    assert all(is_correct(model, None) for model in models)
    assert not any(all(is_correct(model, value) for model in models) for value in np.arange(0.1, 1, 0.1))


def test_people_with_more_tracks_than_neighbors_stay_whole():
    people = np.tile(np.arange(4), 150)
    labels, _ = cluster_equally_weighted(*simulate_tracks(people, dimensions=64, noise=0.5))
    assert len(set(labels)) == len(set(zip(labels, people, strict=True))) == 4


def test_false_match_rate_predicts_unseen_pairs_of_strangers():
    embeddings, conflicts = simulate_tracks(np.arange(1500), dimensions=48, noise=0)
    model = NonMatchModel.fit(embeddings, conflicts, 0)
    cosines = (embeddings @ embeddings.T)[np.triu_indices(len(embeddings), 3)]
    rates = np.array([3e-2, 1e-2, 3e-3])
    assert np.log(model.compute_false_match_rate(np.quantile(cosines, 1 - rates)) / rates) == pytest.approx(0, abs=0.7)
