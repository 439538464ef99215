"""MMEngine's runner, with safe checkpoints, exact resume and CPU process groups."""

import copy
import itertools
import logging
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import master_only
from mmengine.logging import MMLogger
from mmengine.model import convert_sync_batchnorm
from mmengine.runner import BaseLoop, Runner
from torch import nn
from torch.utils.data import DataLoader

from ams_mm.checkpoint.training_checkpoint import find_latest_checkpoint, write_checkpoint
from ams_mm.config import apply_data_section, check_top_level_keys
from ams_mm.config.data_section import AFFECTED_KEYS
from ams_mm.datasets import PKBatchSampler
from ams_mm.engine.checkpointing import build_checkpoint
from ams_mm.engine.environment import get_default_worker_count, init_process_group, init_worker
from ams_mm.engine.hooks import SafeCheckpointHook
from ams_mm.engine.provenance import PARENT_PROVENANCE_KEY
from ams_mm.engine.restoring import load_weights, resume_training
from ams_mm.engine.runner_state import find_hook, get_unwrapped_model, is_starting_training
from ams_mm.fileio.output import write_text
from ams_mm.fileio.overwrite import lock_directory
from ams_mm.registry import DATASETS, MODEL_WRAPPERS, RUNNERS

_RUN_COUNTER = itertools.count()


@RUNNERS.register_module()
class ReIDRunner(Runner):
    """A ``Runner`` for Re-ID configs. It takes the same arguments, and adds:

    - Checkpoints that are written atomically and loaded strictly, as plain data.
    - A resume that refuses changed settings, and a lock on the work directory.
    - Process groups on CPUs, and a number of data loader workers that suits the device.
    - The ``data`` section, and an error for a top-level key that nothing reads.
    """

    _has_loaded: bool

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if isinstance(cfg := kwargs.get("cfg"), Config):
            check_top_level_keys(cfg)
            if "data" in cfg:
                cfg = apply_data_section(copy.deepcopy(cfg))
                kwargs |= {key: copy.deepcopy(cfg.get(key)) for key in AFFECTED_KEYS} | dict(cfg=cfg)
        # Loggers and message hubs are singletons by name, and MMEngine's default names repeat within a second.
        kwargs["experiment_name"] = f"{kwargs.get('experiment_name') or 'run'}{next(_RUN_COUNTER) or ''}"
        super().__init__(*args, **kwargs)
        self._set_console_level(kwargs.get("log_level", "INFO") if self.rank == 0 else logging.ERROR)

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        """Set up the process, with a process group that also works without a GPU."""
        init_process_group(self.launcher, **env_cfg.get("dist_cfg", {}))
        super().setup_env(env_cfg)

    def build_logger(self, log_level: int | str = "INFO", log_file: str | None = None, **kwargs: Any) -> MMLogger:
        """Build the logger. The environment and the config go to the log file only."""
        self.logger = super().build_logger(log_level, log_file, **kwargs)
        self._set_console_level(logging.WARNING)
        return self.logger

    def _set_console_level(self, level: int | str) -> None:
        for handler in self.logger.handlers:
            if not isinstance(handler, logging.FileHandler):
                handler.setLevel(level)
                handler.setFormatter(logging.Formatter("%(message)s"))

    @master_only
    def dump_config(self) -> None:
        """Write the config to the log directory. The work directory may hold the original."""
        write_text(Path(self.log_dir) / "config.py", self.cfg.pretty_text)

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        """Move the model to the device and, for distributed training, wrap it."""
        if not self.distributed:
            return super().wrap_model(model_wrapper_cfg, model)
        model = model.to(get_device())
        if self._train_loop is None:
            return model
        cfg = dict(
            type="MMDistributedDataParallel", find_unused_parameters=self.cfg.get("find_unused_parameters", False)
        )
        if torch.cuda.is_available():
            cfg["device_ids"] = [int(os.environ["LOCAL_RANK"])]
            if implementation := self.cfg.get("sync_bn"):
                model = convert_sync_batchnorm(model, implementation)
        return MODEL_WRAPPERS.build({**cfg, **(model_wrapper_cfg or {}), "module": model})

    @staticmethod
    def build_dataloader(dataloader: Any, seed: int | None = None, diff_rank_seed: bool = False) -> DataLoader:
        """Build a data loader. ``num_workers``, ``pin_memory`` and ``persistent_workers`` default to the device's."""
        if isinstance(dataloader, dict):
            cfg = dict(dataloader)
            dataset = DATASETS.build(cfg["dataset"]) if isinstance(cfg["dataset"], dict) else cfg["dataset"]
            if cfg.get("num_workers") is None:
                cfg["num_workers"] = get_default_worker_count(len(dataset))
            cfg["persistent_workers"] = cfg.get("persistent_workers", True) and cfg["num_workers"] > 0
            cfg["dataset"] = _ByReference(dataset)
            dataloader = dict(pin_memory=torch.cuda.is_available(), worker_init_fn=dict(type=init_worker)) | cfg
        return Runner.build_dataloader(dataloader, seed, diff_rank_seed)

    def build_train_loop(self, loop: Any) -> BaseLoop:
        """Build the training loop. ``ResumableLoop`` stands in for its base class, which resumes only whole epochs."""
        if isinstance(loop, dict) and (loop.get("type") == "EpochBasedTrainLoop" or loop.get("by_epoch")):
            loop = {key: value for key, value in loop.items() if key != "by_epoch"} | dict(type="ams_mm.ResumableLoop")
        return super().build_train_loop(loop)

    def scale_lr(self, optim_wrapper: Any, auto_scale_lr: dict[str, Any] | None = None) -> None:
        """Apply ``auto_scale_lr``. The batch size of ``PKBatchSampler`` already counts all processes."""
        if auto_scale_lr and isinstance(self.train_dataloader.batch_sampler, PKBatchSampler):
            auto_scale_lr = {k: v * self.world_size if k == "base_batch_size" else v for k, v in auto_scale_lr.items()}
        super().scale_lr(optim_wrapper, auto_scale_lr)

    def train(self) -> nn.Module:
        """Train, holding the work directory's lock. SIGTERM and SIGINT save a checkpoint and stop."""
        with ExitStack() as stack:
            if self.rank == 0:
                stack.enter_context(lock_directory(self.work_dir))
            if hook := find_hook(self, SafeCheckpointHook):
                stack.enter_context(hook.stop_request)
            return super().train()

    def _init_model_weights(self) -> None:
        if not (self._find_resume_checkpoint() or self._load_from):  # else pretrained weights are not needed
            super()._init_model_weights()

    def _find_resume_checkpoint(self) -> str | Path | None:
        if isinstance(self._resume, str) or not self._resume:
            return self._resume or None
        is_checkpoint = str(self._load_from).endswith(".pth")
        return find_latest_checkpoint(self.work_dir) or (self._load_from if is_checkpoint else None)

    def load_or_resume(self) -> None:
        """Resume from ``resume`` if it is a path or the work directory has a checkpoint; else load ``load_from``."""
        if self._has_loaded:
            return
        checkpoint = self._find_resume_checkpoint()
        if checkpoint and is_starting_training(self):
            self.resume(str(checkpoint))
        elif checkpoint or self._load_from:
            self.load_checkpoint(str(checkpoint or self._load_from))

    def resume(self, filename: str, *_: Any, **__: Any) -> None:
        """Restore the whole training state from a checkpoint. Changed settings raise ``InputError``.

        Called before ``train``, it takes effect once that has built the classifier and the optimizer.
        """
        if not is_starting_training(self):
            self._resume: bool | str = os.fspath(filename)
            return
        resume_training(self, filename)
        self._has_loaded = True

    def load_checkpoint(self, filename: str, *_: Any, **__: Any) -> None:
        """Load a file's weights, except the classifier's. A mismatch raises ``InputError``."""
        provenance = load_weights(get_unwrapped_model(self), filename)
        self.message_hub.update_info(PARENT_PROVENANCE_KEY, provenance, resumed=False)
        self._has_loaded = True

    @master_only
    def save_checkpoint(
        self,
        out_dir: str,
        filename: str,
        file_client_args: None = None,
        save_optimizer: bool = True,
        save_param_scheduler: bool = True,
        meta: dict[str, Any] | None = None,
        by_epoch: bool = True,
        backend_args: None = None,
    ) -> None:
        """Write a checkpoint atomically to a local directory. The arguments are those of ``Runner.save_checkpoint``."""
        completed_iters = meta["iter"] if meta and "iter" in meta else self.iter + (0 if by_epoch else 1)
        checkpoint = build_checkpoint(self, completed_iters, save_optimizer, save_param_scheduler)
        write_checkpoint(checkpoint, Path(out_dir, filename))


class _ByReference:
    """Passes an object through ``copy.deepcopy``, which ``Runner.build_dataloader`` applies to its config."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __deepcopy__(self, memo: dict[int, Any]) -> object:
        return self.value
