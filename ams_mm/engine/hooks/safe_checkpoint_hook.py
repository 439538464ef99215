"""The hook that writes checkpoints."""

import time
from pathlib import Path
from typing import Any

from mmengine.dist import barrier
from mmengine.hooks import Hook

from ams_mm.checkpoint.training_checkpoint import find_latest_checkpoint, list_checkpoints, write_checkpoint
from ams_mm.engine.checkpointing import build_checkpoint
from ams_mm.engine.runner_state import is_iter_based, is_starting_training
from ams_mm.engine.stop_request import StopRequest
from ams_mm.errors import InputError
from ams_mm.registry import HOOKS


@HOOKS.register_module()
class SafeCheckpointHook(Hook):
    """Writes ``iter_N.pth`` atomically, and deletes an old checkpoint only once the new one is complete.

    Besides what the arguments ask for, it writes one after the last iteration and, under ``ReIDRunner``, on SIGTERM
    or SIGINT.

    Args:
        epochs: The interval in epochs.
        steps: The interval in iterations.
        minutes: The interval in minutes.
        keep: The number of checkpoints to keep.

    Attributes:
        stop_request: Records signals while ``ReIDRunner.train`` has entered it.
    """

    priority = "VERY_LOW"  # after the schedulers have stepped

    def __init__(
        self, epochs: int | None = 1, steps: int | None = None, minutes: float | None = 10, keep: int = 2
    ) -> None:
        if keep < 1:
            raise InputError(f"default_hooks.checkpoint.keep={keep} must be 1 or more.")
        self.epochs, self.steps, self.minutes, self.keep = epochs, steps, minutes, keep
        self.stop_request = StopRequest()
        self._is_due = False
        self._last_save_time = time.monotonic()

    def before_run(self, runner: Any) -> None:
        # MMEngine's Runner would look for a last_checkpoint file, which breaks when the directory is moved.
        if is_starting_training(runner) and runner._resume is True and not runner._load_from:
            runner._load_from = (path := find_latest_checkpoint(runner.work_dir)) and str(path)

    def before_train(self, runner: Any) -> None:
        if runner.rank == 0:
            for partial_file in Path(runner.work_dir).glob(".partial-*"):
                partial_file.unlink()

    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        completed_iters, epoch_length = runner.iter + 1, len(runner.train_dataloader)
        intervals = (self.steps, self.epochs and self.epochs * epoch_length, runner.max_iters)
        self._is_due |= any(interval and completed_iters % interval == 0 for interval in intervals)
        self._is_due |= bool(self.minutes and time.monotonic() - self._last_save_time > 60 * self.minutes)
        if is_iter_based(runner) or completed_iters % epoch_length:
            self._save_if_due(runner, completed_iters)

    def after_train_epoch(self, runner: Any) -> None:
        if not is_iter_based(runner):  # only now have the epoch-based schedulers stepped
            self._save_if_due(runner, runner.iter)

    def _save_if_due(self, runner: Any, completed_iters: int) -> None:
        if not runner.optim_wrapper.should_update():  # a checkpoint does not hold accumulated gradients
            return
        signal_number = self.stop_request.poll_signal()
        path = Path(runner.work_dir) / f"iter_{completed_iters}.pth"
        if (self._is_due or signal_number) and runner.rank == 0:
            write_checkpoint(build_checkpoint(runner, completed_iters), path)
            checkpoints = list_checkpoints(runner.work_dir)
            for old_path in checkpoints[: max(0, checkpoints.index(path) + 1 - self.keep)]:
                old_path.unlink()
            self._last_save_time = time.monotonic()
        self._is_due = False
        if signal_number:
            runner.logger.info(f"Stopped after step {completed_iters}. Add --resume to continue from {path}.")
            barrier()
            raise SystemExit(128 + signal_number)
