"""Accessors that work on any MMEngine runner, and build nothing."""

from typing import Any

from mmengine.model import is_model_wrapper
from mmengine.optim import BaseOptimWrapper
from mmengine.runner import IterBasedTrainLoop, Runner


def get_unwrapped_model(runner: Runner) -> Any:
    """Return the runner's model without its distributed wrapper."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def is_starting_training(runner: Runner) -> bool:
    """Return whether a ``before_run`` hook was called by ``runner.train``, the only method that builds the optimizer.

    Once training has finished, the loop is past its first iteration.
    """
    return isinstance(runner.optim_wrapper, BaseOptimWrapper) and runner.iter == 0


def is_iter_based(runner: Runner) -> bool:
    """Return whether the training loop has been built and is iteration-based."""
    return isinstance(runner._train_loop, IterBasedTrainLoop)


def get_base_seed(runner: Runner) -> int:
    """Return the seed of rank 0."""
    return int(runner.seed) - (runner.rank if runner._randomness_cfg.get("diff_rank_seed") else 0)


def find_hook[HookType](runner: Runner, hook_class: type[HookType]) -> HookType | None:
    """Return the runner's first hook of a class, or None."""
    return next((hook for hook in runner.hooks if isinstance(hook, hook_class)), None)
