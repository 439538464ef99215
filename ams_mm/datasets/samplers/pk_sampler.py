"""Training batches of P identities with K images each."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from mmengine.dist import get_dist_info, sync_random_seed
from torch.utils.data import Sampler

from ams_mm.errors import InputError
from ams_mm.registry import DATA_SAMPLERS


class SeededBatch(list[int]):
    """The indices of a batch, with the seed for its pipeline's random transforms."""

    def __init__(self, indices: Iterable[int], seed: int) -> None:
        super().__init__(indices)
        self.seed = seed


@DATA_SAMPLERS.register_module()
class PKSampler(Sampler[int]):
    """Draws the images of P identities, K for each. ``PKBatchSampler`` supplies the batch size and iterates.

    A batch depends only on the seed and the iteration, so it is the same for any number of processes and after a
    resume. All identities are equally likely. An image repeats in a batch only if its identity has fewer than K.

    Args:
        dataset: A ``BaseDataset`` whose items have ``gt_label`` and, optionally, ``camera`` and ``domain``.
        images_per_identity: K.
        steps_per_epoch: Iterations in an epoch. The default is the number of images over the batch size.
        one_source: Whether a batch's identities come from one dataset, so that its style cannot separate them.
            Datasets are drawn in proportion to their identities; one with fewer than P is filled from the others.
        across_cameras: Whether an identity's images come from as many cameras as possible.
        seed: The same on all ranks. None draws one.
    """

    def __init__(
        self,
        dataset: Any,
        images_per_identity: int,
        steps_per_epoch: int | None = None,
        one_source: bool = False,
        across_cameras: bool = False,
        seed: int | None = None,
    ) -> None:
        self.dataset = dataset
        self.images_per_identity = images_per_identity
        self.steps_per_epoch = steps_per_epoch
        self.one_source = one_source
        self.across_cameras = across_cameras
        self.seed = sync_random_seed() if seed is None else seed
        self.epoch = 0
        self.read_labels()

    @property
    def num_identities(self) -> int:
        """The number of identities that can be drawn."""
        return len(self._indices_by_identity)

    def read_labels(self) -> None:
        """Index the dataset by identity. Call it again after the labels change. Negative labels are never drawn."""
        items = map(self.dataset.get_data_info, range(len(self.dataset)))
        rows = [(item["gt_label"], item.get("camera", 0), item.get("domain", 0)) for item in items]
        labels, self._cameras, domains = map(np.array, zip(*rows, strict=True))
        order = np.argsort(labels, kind="stable")
        order = order[labels[order] >= 0]
        starts = np.unique(labels[order], return_index=True)[1]
        self._indices_by_identity = np.split(order, starts)[1:]
        self._domain_by_identity = domains[order[starts]]

    def set_epoch(self, epoch: int) -> None:
        """Select the epoch that the batch sampler iterates next."""
        self.epoch = epoch

    def sample_batch(self, iteration: int, identity_count: int) -> np.ndarray:
        """Draw one global batch.

        Args:
            iteration: Its index in the whole run.
            identity_count: P.

        Returns:
            [P * K] dataset indices, grouped by identity.
        """
        rng = np.random.default_rng([self.seed, 1, iteration])
        identities = self._sample_identities(identity_count, rng)
        return np.concatenate([self._sample_images(self._indices_by_identity[index], rng) for index in identities])

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[int]:
        raise InputError('PKSampler needs train_dataloader.batch_sampler=dict(type="PKBatchSampler").')

    def _sample_identities(self, count: int, rng: np.random.Generator) -> np.ndarray:
        # Independently for every batch. Without replacement across batches, the identities just learned could never
        # be the target, and the identity loss would train the network against them.
        if not self.one_source:
            return rng.choice(self.num_identities, count, replace=False)
        identities = rng.permutation(self.num_identities)
        is_other_domain = self._domain_by_identity[identities] != self._domain_by_identity[identities[0]]
        return identities[np.argsort(is_other_domain, kind="stable")[:count]]

    def _sample_images(self, indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        count = self.images_per_identity
        if not self.across_cameras:
            return np.resize(rng.choice(indices, min(count, len(indices)), replace=False), count)
        indices = rng.permutation(indices)
        return np.resize(indices[np.argsort(_count_previous_occurrences(self._cameras[indices]), kind="stable")], count)


def _count_previous_occurrences(values: np.ndarray) -> np.ndarray:
    order = np.argsort(values, kind="stable")
    return (np.arange(len(values)) - np.searchsorted(values[order], values[order]))[np.argsort(order)]


@DATA_SAMPLERS.register_module()
class PKBatchSampler(Sampler[list[int]]):
    """Yields this rank's shard of each batch of a ``PKSampler``.

    Args:
        sampler: The ``PKSampler``.
        batch_size: P * K, over all processes.

    Attributes:
        start_index: The index within the epoch of the first batch to yield.
        is_infinite: Whether iteration continues past the end of the epoch, for ``IterBasedTrainLoop``.

    Raises:
        InputError: If ``batch_size`` does not fit K, the number of processes or the number of identities.
    """

    def __init__(self, sampler: PKSampler, batch_size: int) -> None:
        if not isinstance(sampler, PKSampler):
            raise InputError(f"A {type(sampler).__name__} needs train_dataloader.batch_sampler=None.")
        self.sampler, self.batch_size = sampler, batch_size
        self.rank, self.world_size = get_dist_info()
        self.start_index = 0
        self.is_infinite = False
        setting, image_count = f"train_dataloader.batch_size={batch_size}", sampler.images_per_identity
        if image_count < 1 or batch_size < 2 * image_count or batch_size % image_count:
            raise InputError(
                f"{setting} must be a multiple of train_dataloader.sampler.images_per_identity={image_count}, "
                "and at least twice as large."
            )
        if batch_size % self.world_size:
            raise InputError(f"{setting} is not divisible among {self.world_size} processes.")
        if sampler.num_identities < batch_size // image_count:
            raise InputError(
                f"{setting} at {image_count} images each needs {batch_size // image_count} identities, but the sources "
                f"have {sampler.num_identities}. Set it to {sampler.num_identities * image_count} or less."
            )

    def __len__(self) -> int:
        return self.sampler.steps_per_epoch or max(1, len(self.sampler) // self.batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        first = self.sampler.epoch * len(self)
        start = first + self.start_index
        for iteration in itertools.count(start) if self.is_infinite else range(start, first + len(self)):
            batch = self.sampler.sample_batch(iteration, self.batch_size // self.sampler.images_per_identity)
            seed = np.random.SeedSequence([self.sampler.seed, 2, iteration, self.rank]).generate_state(1)[0]
            yield SeededBatch(batch.reshape(self.world_size, -1)[self.rank].tolist(), int(seed))
