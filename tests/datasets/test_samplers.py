from collections import Counter
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ams_mm.datasets import PKBatchSampler, PKSampler
from ams_mm.errors import InputError

IMAGE_COUNTS = st.lists(st.integers(1, 9), min_size=4, max_size=20)


class ArrayDataset:
    def __init__(self, labels, cameras=None, domains=None):
        self.labels = labels
        self.cameras = labels * 0 if cameras is None else cameras
        self.domains = labels * 0 if domains is None else domains

    def __len__(self):
        return len(self.labels)

    def get_data_info(self, index):
        return dict(gt_label=self.labels[index], camera=self.cameras[index], domain=self.domains[index])


def build_shuffled_dataset(image_counts):
    return ArrayDataset(np.random.default_rng(0).permutation(np.repeat(np.arange(len(image_counts)), image_counts)))


def build_camera_dataset(cameras_by_identity, domain_by_identity):
    labels = np.repeat(np.arange(len(cameras_by_identity)), [len(cameras) for cameras in cameras_by_identity])
    return ArrayDataset(labels, np.concatenate(cameras_by_identity), np.array(domain_by_identity)[labels])


def build_batch_sampler(dataset, batch_size, k, steps=6, seed=0, rank=0, world_size=1, **options):
    with mock.patch("ams_mm.datasets.samplers.pk_sampler.get_dist_info", return_value=(rank, world_size)):
        return PKBatchSampler(PKSampler(dataset, k, steps, seed=seed, **options), batch_size)


@given(IMAGE_COUNTS, st.integers(2, 4), st.integers(1, 5), st.integers(0, 99))
def test_batches_hold_p_identities_with_k_images_and_no_needless_repeat(image_counts, p, k, seed):
    dataset = build_shuffled_dataset(image_counts)
    batches = build_batch_sampler(dataset, p * k, k, seed=seed)
    assert len(list(batches)) == len(batches) == 6
    for batch in batches:
        assert list(Counter(dataset.labels[batch]).values()) == [k] * p
        assert len(set(batch)) == sum(min(k, image_counts[label]) for label in set(dataset.labels[batch]))


@given(IMAGE_COUNTS, st.sampled_from([2, 3, 4, 6]), st.integers(0, 20))
def test_ranks_shard_the_batches_of_one_process_from_any_step(image_counts, world_size, start):
    dataset = build_shuffled_dataset(image_counts)
    expected = list(build_batch_sampler(dataset, 12, 3, steps=24))[start : start - start % 6 + 6]
    ranks = [build_batch_sampler(dataset, 12, 3, rank=rank, world_size=world_size) for rank in range(world_size)]
    for batch_sampler in ranks:
        batch_sampler.sampler.set_epoch(start // 6)
        batch_sampler.start_index = start % 6
    assert [np.concatenate(shards).tolist() for shards in zip(*ranks, strict=True)] == expected


def test_identities_are_drawn_uniformly_and_independently_and_seeds_differ():
    dataset = build_shuffled_dataset([1, 9] * 6)
    batches = build_batch_sampler(dataset, 8, 2, steps=900)
    identities = [set(dataset.labels[batch]) for batch in batches]
    assert all(250 < sum(label in drawn for drawn in identities) < 350 for label in range(12))
    assert np.mean([len(a & b) for a, b in pairwise(identities)]) == pytest.approx(4 * 4 / 12, abs=0.1)
    assert list(batches) != list(build_batch_sampler(dataset, 8, 2, steps=900, seed=1))


def test_negative_labels_are_never_drawn_and_labels_may_have_gaps():
    dataset = ArrayDataset(np.array([-1, 7, 7, -1, 3, 3]))
    assert {index for batch in build_batch_sampler(dataset, 4, 2) for index in batch} == {1, 2, 4, 5}


@pytest.mark.parametrize(
    ("batch_size", "k", "world_size", "message"),
    [(64, 4, 1, "needs 16 identities, but the sources have 5"), (10, 4, 1, "=10 .*=4"), (8, 4, 3, "=8 .* 3 processes")],
)
def test_impossible_batches_are_refused_with_the_numbers(batch_size, k, world_size, message):
    with pytest.raises(InputError, match=message):
        build_batch_sampler(build_shuffled_dataset([4] * 5), batch_size, k, world_size=world_size)


@given(st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=8), min_size=2, max_size=6), st.integers(1, 5))
def test_the_images_of_an_identity_span_as_many_cameras_as_possible(cameras_by_identity, k):
    dataset = build_camera_dataset(cameras_by_identity, [0] * len(cameras_by_identity))
    for batch in build_batch_sampler(dataset, 2 * k, k, steps=4, across_cameras=True):
        for indices in np.reshape(batch, (2, k)):
            (label,) = set(dataset.labels[indices])
            assert len(set(dataset.cameras[indices])) == min(k, len(set(cameras_by_identity[label])))
            assert len(set(indices)) == min(k, len(cameras_by_identity[label]))


def test_batches_from_one_source_keep_the_identities_uniform():
    dataset = build_camera_dataset([[0, 1]] * 12, [0] * 8 + [1] * 4)
    batches = list(build_batch_sampler(dataset, 6, 2, steps=1200, one_source=True))
    assert all(len(set(dataset.domains[batch])) == 1 for batch in batches)
    assert np.bincount(np.concatenate(batches)) == pytest.approx(300, rel=0.2)


def test_a_source_too_small_for_a_batch_is_filled_from_another():
    dataset = build_camera_dataset([[0, 1]] * 6, [0] * 4 + [1] * 2)
    batches = build_batch_sampler(dataset, 6, 2, steps=50, one_source=True)
    assert {tuple(dataset.domains[batch][::2]) for batch in batches} == {(0, 0, 0), (1, 1, 0)}
