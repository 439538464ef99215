"""Strict loading of stored weights and training state into a runner."""

from pathlib import Path
from typing import Any

from mmengine.hooks import CheckpointHook

from ams_mm.checkpoint.initial_weights import load_initial_weights
from ams_mm.checkpoint.model_file import StoredModel
from ams_mm.checkpoint.training_checkpoint import read_checkpoint
from ams_mm.config.diff import diff_configs
from ams_mm.engine.checkpointing import CHECKPOINT_HOOK_KEYS
from ams_mm.engine.provenance import PARENT_PROVENANCE_KEY, build_provenance
from ams_mm.engine.runner_state import find_hook, get_unwrapped_model, is_iter_based
from ams_mm.errors import InputError, format_truncated_list
from ams_mm.models.weights import load_state_dict_strict


def check_architecture(stored: StoredModel, architecture: dict[str, Any], origin: object, *ignored_keys: str) -> None:
    """Refuse weights that were trained in another architecture.

    Args:
        stored: The weights and their architecture.
        architecture: The architecture that is to load them.
        origin: The file, for the error message.
        *ignored_keys: Top-level keys of the architecture that may differ, besides ``flip_average``.

    Raises:
        InputError: If the architectures differ.
    """
    ignored = dict.fromkeys(("flip_average", *ignored_keys))
    if differences := diff_configs(stored.architecture | ignored, architecture | ignored, "model"):
        raise InputError(
            f"{origin} was trained with {format_truncated_list(differences)}. Use the config that it was trained with."
        )


def load_weights(model: Any, path: str) -> dict[str, Any]:
    """Load the weights of ``load_from`` into a model, whose input size and normalization may differ from the file's.

    Args:
        model: A ``ReIDModel``.
        path: A model file, a checkpoint, or another script's checkpoint with the model's keys.

    Returns:
        The file's provenance, which is empty for another script's checkpoint.

    Raises:
        InputError: If the architectures differ otherwise.
    """
    if (stored := load_initial_weights(model, path)) is None:
        return {}
    check_architecture(stored, model.architecture, path, "data_preprocessor")
    return stored.provenance


def resume_training(runner: Any, path: str) -> None:
    """Restore the weights, optimizer, schedulers and iteration count of a runner that is about to train.

    Args:
        runner: The runner. If its ``randomness.seed`` is None, it takes the checkpoint's.
        path: The checkpoint.

    Raises:
        InputError: If the checkpoint has no training state, or its settings, data or architecture differ.
    """
    checkpoint = read_checkpoint(path)
    if not {"optimizer", "param_schedulers"} <= checkpoint.keys():
        raise InputError(f"resume={path} has no optimizer state. Start a new run from it with --load-from.")
    provenance = checkpoint["provenance"]
    if runner._randomness_cfg.get("seed") is None:
        runner.set_randomness(**{**runner._randomness_cfg, "seed": (provenance.get("recipe") or {}).get("seed")})
    if differences := _diff_provenance(provenance, build_provenance(runner, 0)):
        raise InputError(
            f"resume={path} was trained with {format_truncated_list(differences)}. Resume with its settings, "
            "or start a new run from it with --load-from."
        )
    model = get_unwrapped_model(runner)
    check_architecture(StoredModel.from_checkpoint(checkpoint), model.architecture, path)
    runner.call_hook("after_load_checkpoint", checkpoint=checkpoint)
    load_state_dict_strict(model, checkpoint["state_dict"], path)
    runner.optim_wrapper.load_state_dict(checkpoint["optimizer"])
    for scheduler, state in zip(runner.param_schedulers or (), checkpoint["param_schedulers"], strict=True):
        scheduler.load_state_dict(state)
    runner.message_hub.update_info(PARENT_PROVENANCE_KEY, provenance, resumed=False)
    _restore_checkpoint_hook(runner, checkpoint.get("message_hub", {}).get("runtime_info", {}))
    loop = runner.train_loop
    loop._iter = provenance["steps"]
    loop._epoch = 0 if is_iter_based(runner) else loop.iter // len(loop.dataloader)
    runner.logger.info(f"Resumed from {path}, after step {loop.iter}.")


def _diff_provenance(stored: dict[str, Any], current: dict[str, Any]) -> list[str]:
    if differences := diff_configs(stored.get("recipe"), current["recipe"]):
        return differences
    if "source_digest" not in stored:  # the first release stored only the names of the sources
        return diff_configs(list(stored.get("sources", ())), list(current["sources"]), "sources")
    return [] if stored["source_digest"] == current["source_digest"] else ["other training images"]


def _restore_checkpoint_hook(runner: Any, state: dict[str, Any]) -> None:
    """Restore the state of MMEngine's ``CheckpointHook``. It deletes ``best_ckpt``, so that must be this run's own."""
    if (hook := find_hook(runner, CheckpointHook)) is None:
        return
    directory = Path(hook.out_dir, Path(runner.work_dir).name) if hook.out_dir else Path(runner.work_dir)
    for key, value in state.items():
        if not key.startswith("best_ckpt"):
            if key.startswith(CHECKPOINT_HOOK_KEYS):
                runner.message_hub.update_info(key, value)
        elif Path(value).match("best_*.pth"):
            runner.message_hub.update_info(key, str(directory / Path(value).name))
