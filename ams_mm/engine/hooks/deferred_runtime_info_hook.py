"""The hook that records and checks the losses."""

import math
from typing import Any

import torch
from mmengine.hooks import LoggerHook, RuntimeInfoHook

from ams_mm.engine.runner_state import find_hook
from ams_mm.errors import InputError
from ams_mm.registry import HOOKS

_DEFAULT_INTERVAL = 50


@HOOKS.register_module()
class DeferredRuntimeInfoHook(RuntimeInfoHook):
    """A ``RuntimeInfoHook`` that does not stall a GPU, and stops a run whose loss is not finite.

    The stock hook copies the losses to the host in every iteration. This one leaves them on a GPU until
    ``LoggerHook`` prints or a checkpoint is saved.
    """

    def __init__(self) -> None:
        self._pending: list[tuple[int, dict[str, Any]]] = []

    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        outputs = {name: torch.as_tensor(value).detach() for name, value in (outputs or {}).items()}
        self._pending.append((runner.iter + 1, outputs))
        logger_hook = find_hook(runner, LoggerHook)
        if (
            all(value.is_cpu for value in outputs.values())
            or self.every_n_inner_iters(batch_idx, logger_hook.interval if logger_hook else _DEFAULT_INTERVAL)
            or self.end_of_epoch(runner.train_dataloader, batch_idx)
        ):
            self._flush_losses(runner)

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        self._flush_losses(runner)

    def _flush_losses(self, runner: Any) -> None:
        pending, self._pending = self._pending, []
        for step, outputs in pending:
            for name, tensor in outputs.items():
                if not math.isfinite(value := tensor.item()):
                    raise InputError(
                        f"{name}={value} is not finite at step {step}. Earlier checkpoints are kept. "
                        "Lower optim_wrapper.optimizer.lr, or try --no-amp."
                    )
                runner.message_hub.update_scalar(f"train/{name}", value)
