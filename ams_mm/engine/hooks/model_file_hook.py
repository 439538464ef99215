"""The hook that writes model files and protects earlier runs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.dist import barrier
from mmengine.hooks import Hook

from ams_mm.checkpoint.model_file import StoredModel, read_model, write_model
from ams_mm.checkpoint.training_checkpoint import find_latest_checkpoint
from ams_mm.config.diff import diff_configs
from ams_mm.engine.checkpointing import build_checkpoint, complete_checkpoint
from ams_mm.engine.runner_state import get_unwrapped_model, is_iter_based, is_starting_training
from ams_mm.errors import InputError, format_truncated_list
from ams_mm.registry import HOOKS

MODEL_FILE_NAME, BEST_MODEL_FILE_NAME = "model.safetensors", "best.safetensors"


@HOOKS.register_module()
class ModelFileHook(Hook):
    """Writes ``model.safetensors`` after training and, with validation, ``best.safetensors`` at the highest mAP.

    It refuses a work directory that holds another run, and never replaces a finished model. It also completes the
    checkpoints of MMEngine's ``CheckpointHook``, so that they load as plain data and serve as models.
    """

    priority = "VERY_LOW"

    def before_run(self, runner: Any) -> None:
        if not is_starting_training(runner):
            return
        work_dir = Path(runner.work_dir)
        checkpoint = find_latest_checkpoint(work_dir)
        model_files = (work_dir / name for name in (MODEL_FILE_NAME, BEST_MODEL_FILE_NAME))
        existing_file = checkpoint or next(filter(Path.exists, model_files), None)
        if isinstance(runner._resume, str):
            is_continuation = Path(runner._resume).resolve().parent == work_dir.resolve()
        else:
            is_continuation = bool(runner._resume and checkpoint)
        if existing_file and not is_continuation:
            fix = "Add --resume to continue that run, or choose" if checkpoint else "Choose"
            raise InputError(f"work_dir={work_dir} already holds {existing_file.name}. {fix} another --work-dir.")

    def before_train(self, runner: Any) -> None:
        path = Path(runner.work_dir) / MODEL_FILE_NAME
        if path.exists():
            differences = diff_configs(read_model(path).architecture, get_unwrapped_model(runner).architecture, "model")
            if runner.iter < runner.max_iters:
                differences.append(f"all its steps (resuming at {runner.iter})")
            if differences:
                raise InputError(
                    f"{path} is a finished model with {format_truncated_list(differences)}, and is never replaced. "
                    "Pass the checkpoint to --resume, with another --work-dir."
                )
        elif runner.val_loop is not None and _is_validation_step(runner):
            runner.val_loop.run()  # the resumed run may have ended between its checkpoint and its validation

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if "format_version" not in checkpoint:
            complete_checkpoint(checkpoint, runner)

    def after_val_epoch(self, runner: Any, metrics: Any = None) -> None:
        path, score = Path(runner.work_dir) / BEST_MODEL_FILE_NAME, (metrics or {}).get("mean/mAP")
        is_training = getattr(runner._train_loop, "iter", 0) > 0 and not path.with_name(MODEL_FILE_NAME).exists()
        if score is None or runner.rank != 0 or not is_training:
            return
        if not path.exists() or score > read_model(path).provenance["val_mAP"]:
            stored = _build_stored_model(runner)
            write_model(replace(stored, provenance={**stored.provenance, "val_mAP": score}), path)

    def after_train(self, runner: Any) -> None:
        path = Path(runner.work_dir) / MODEL_FILE_NAME
        if runner.rank == 0 and not path.exists():
            write_model(_build_stored_model(runner), path)
            runner.logger.info(f"Wrote {path}")
        barrier()


def _build_stored_model(runner: Any) -> StoredModel:
    return StoredModel.from_checkpoint(build_checkpoint(runner, runner.iter, False, False))


def _is_validation_step(runner: Any) -> bool:
    unit = 1 if is_iter_based(runner) else len(runner.train_dataloader)
    is_scheduled = runner.iter % (unit * runner.val_interval) == 0 or runner.iter == runner.max_iters
    return is_scheduled and runner.iter >= unit * max(runner.val_begin, 1)
