"""A learning rate schedule that scales with the length of the run."""

import math

from mmengine.optim import OptimWrapper, _ParamScheduler

from ams_mm.registry import PARAM_SCHEDULERS


@PARAM_SCHEDULERS.register_module()
class WarmupCosineLR(_ParamScheduler):
    """A linear warm-up, then cosine annealing.

    Args:
        optimizer: The optimizer wrapper.
        warmup: The fraction of the run that is warm-up.
        start: The first learning rate, as a fraction of the optimizer's.
        floor: The last learning rate, as a fraction of the optimizer's.
        end: The length of the run, which the runner fills in.
        by_epoch: Whether the schedule steps once an epoch, not once an iteration.
    """

    def __init__(
        self, optimizer: OptimWrapper, warmup: float, start: float, floor: float, end: int, by_epoch: bool = False
    ) -> None:
        self.warmup, self.start, self.floor = warmup, start, floor
        super().__init__(optimizer, "lr", end=end, by_epoch=by_epoch)

    def _get_value(self) -> list[float]:
        progress = self.last_step / self.end
        if progress < self.warmup:
            factor = self.start + (1 - self.start) * progress / self.warmup
        else:
            cosine = math.cos(math.pi * (progress - self.warmup) / (1 - self.warmup))
            factor = self.floor + (1 - self.floor) * (1 + cosine) / 2
        return [lr * factor for lr in self.base_values]
