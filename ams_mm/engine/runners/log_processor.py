"""The log processor."""

import sys
from typing import Any

import torch
from mmengine.runner import LogProcessor

from ams_mm.datasets import PKBatchSampler
from ams_mm.engine.runner_state import is_iter_based
from ams_mm.registry import LOG_PROCESSORS


@LOG_PROCESSORS.register_module()
class ReIDLogProcessor(LogProcessor):
    """A ``LogProcessor`` that adds the throughput and, on a CPU, the peak resident memory in MiB.

    It takes the arguments of ``LogProcessor``, and counts in iterations under an iteration-based loop.
    """

    by_epoch: bool

    def get_log_after_iter(self, runner: Any, batch_idx: int, mode: str) -> tuple[dict[str, Any], str]:
        """Return the scalars and the log line after an iteration."""
        self.by_epoch &= not is_iter_based(runner)
        scalars, line = super().get_log_after_iter(runner, batch_idx, mode)
        if mode != "train" or "train/time" not in runner.message_hub.log_scalars:
            return scalars, line
        if not torch.cuda.is_available() and sys.platform == "linux":
            import resource

            scalars["memory"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            line += f"  memory: {scalars['memory']}"
        batch_sampler = runner.train_dataloader.batch_sampler
        batch_size = batch_sampler.batch_size * (1 if isinstance(batch_sampler, PKBatchSampler) else runner.world_size)
        scalars["images_per_second"] = batch_size / runner.message_hub.get_scalar("train/time").mean(self.window_size)
        return scalars, f"{line}  {scalars['images_per_second']:.1f} img/s"

    def get_log_after_epoch(
        self, runner: Any, batch_idx: int, mode: str, with_non_scalar: bool = False
    ) -> tuple[dict[str, Any], str]:
        """Return the scalars and the log line after validation or testing."""
        scalars, line = super().get_log_after_epoch(runner, batch_idx, mode, with_non_scalar)
        if f"{mode}/time" not in runner.message_hub.log_scalars:
            return scalars, line
        seconds = runner.message_hub.get_scalar(f"{mode}/time").mean(batch_idx) * batch_idx
        return scalars, f"{line}  {len(self._get_cur_loop(runner, mode).dataloader.dataset) / seconds:.1f} img/s"
