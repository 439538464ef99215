"""Conversion between a runner's state and a checkpoint."""

from typing import Any

import torch
from mmengine.runner import Runner

from ams_mm.checkpoint.training_checkpoint import FORMAT_VERSION
from ams_mm.engine.provenance import build_provenance
from ams_mm.engine.runner_state import get_base_seed, get_unwrapped_model, is_iter_based
from ams_mm.errors import InputError

#: Prefixes of the message hub entries in which MMEngine's ``CheckpointHook`` keeps its state.
CHECKPOINT_HOOK_KEYS = ("best_score", "best_ckpt", "keep_ckpt_ids")


def build_checkpoint(
    runner: Runner, completed_iters: int, save_optimizer: bool = True, save_param_scheduler: bool = True
) -> dict[str, Any]:
    """Collect a runner's state, and call its ``before_save_checkpoint`` hooks.

    Args:
        runner: A runner that is training.
        completed_iters: The number of iterations so far.
        save_optimizer: Whether to include the optimizer's state.
        save_param_scheduler: Whether to include the schedulers' state.

    Returns:
        Tensors and plain data only.

    Raises:
        InputError: If a loss or a weight is not finite.
    """
    checkpoint: Any = dict(meta=dict(iter=completed_iters), state_dict=dict(get_unwrapped_model(runner).state_dict()))
    if save_optimizer:
        checkpoint["optimizer"] = runner.optim_wrapper.state_dict()  # type: ignore[union-attr]
    if save_param_scheduler:
        checkpoint["param_schedulers"] = [scheduler.state_dict() for scheduler in runner.param_schedulers or ()]
    complete_checkpoint(checkpoint, runner)
    runner.call_hook("before_save_checkpoint", checkpoint=checkpoint)
    if not torch.stack([value.isfinite().all() for value in checkpoint["state_dict"].values()]).all():
        raise InputError(f"The weights are not finite after step {completed_iters}. Lower optim_wrapper.optimizer.lr.")
    return checkpoint


def complete_checkpoint(checkpoint: dict[str, Any], runner: Runner) -> None:
    """Make a checkpoint readable by ``read_checkpoint`` and by MMEngine's ``Runner.resume``, in place.

    It adds the format version, architecture and provenance, and reduces ``meta`` and ``message_hub`` to plain data.

    Args:
        checkpoint: Has ``state_dict`` and ``meta["iter"]``.
        runner: The runner that it comes from.
    """
    completed_iters = checkpoint["meta"]["iter"]
    epoch = 0 if is_iter_based(runner) else completed_iters // len(runner.train_dataloader)
    dataset_meta = getattr(runner.train_dataloader.dataset, "metainfo", None)
    hook_state = {k: v for k, v in runner.message_hub.runtime_info.items() if k.startswith(CHECKPOINT_HOOK_KEYS)}
    checkpoint.update(
        format_version=FORMAT_VERSION,
        architecture=get_unwrapped_model(runner).architecture,
        provenance=build_provenance(runner, completed_iters),
        meta=dict(epoch=epoch, iter=completed_iters, seed=get_base_seed(runner), dataset_meta=dataset_meta),
        message_hub=dict(log_scalars={}, runtime_info=hook_state, resumed_keys=dict.fromkeys(hook_state, True)),
    )
