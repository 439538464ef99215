"""The epoch-based training loop."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from mmengine.runner import EpochBasedTrainLoop

from ams_mm.datasets import PKBatchSampler
from ams_mm.registry import LOOPS


@LOOPS.register_module()
class ResumableLoop(EpochBasedTrainLoop):
    """An ``EpochBasedTrainLoop`` that can resume inside an epoch. With ``PKBatchSampler`` it loads no skipped batch."""

    _epoch: int
    _iter: int

    def run_epoch(self) -> None:
        """Run the remaining iterations of the current epoch."""
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        start_index = self._iter % len(self.dataloader)
        batches: Iterable[Any] = self.dataloader
        if isinstance(batch_sampler := self.dataloader.batch_sampler, PKBatchSampler):
            batch_sampler.sampler.set_epoch(self._epoch)
            batch_sampler.start_index = start_index
        else:
            batches = islice(batches, start_index, None)
        for index, batch in enumerate(batches, start=start_index):
            self.run_iter(index, batch)
        self.runner.call_hook("after_train_epoch")
        self._epoch += 1
