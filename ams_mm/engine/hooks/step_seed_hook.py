"""The hook that makes random state a function of the iteration."""

from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook

from ams_mm.datasets import PKBatchSampler
from ams_mm.engine.runner_state import get_base_seed
from ams_mm.registry import HOOKS


@HOOKS.register_module()
class StepSeedHook(Hook):
    """Seeds torch from (seed, iteration, rank) before each iteration, so that a checkpoint needs no random state."""

    priority = "HIGHEST"

    def before_train(self, runner: Any) -> None:
        batch_sampler = runner.train_dataloader.batch_sampler
        sampler_cfg = (runner.cfg.get("train_dataloader") or {}).get("sampler") or {}
        if isinstance(batch_sampler, PKBatchSampler) and "seed" not in sampler_cfg:
            batch_sampler.sampler.seed = get_base_seed(runner)  # a resume may have replaced a seed of None

    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        seed = int(np.random.SeedSequence([get_base_seed(runner), runner.iter, runner.rank]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(seed)
