"""The hook that fits the model, the data and the device to each other."""

import copy
from functools import partial
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import BaseLoop

from ams_mm.datasets import InferenceBatchSampler, MultiTargetDataset, PKBatchSampler, collate_crops
from ams_mm.engine.runner_state import get_unwrapped_model, is_iter_based, is_starting_training
from ams_mm.errors import InputError
from ams_mm.models.acceleration import compile_blocks, get_autocast_dtype, get_inference_batch_size, set_workload_size
from ams_mm.registry import HOOKS


@HOOKS.register_module()
class ReIDSetupHook(Hook):
    """Passes on the settings that MMEngine's runner does not.

    - The classifier gets the number of identities in the training data, unless ``model.head.num_identities`` is set.
    - The data loaders get the model's input size, and the test loaders a batch size that suits the device.
    - The top-level keys ``amp`` and ``compile`` are applied to the backbone.
    """

    priority = "HIGHEST"  # other hooks, such as EMAHook, copy the model in before_run

    def __init__(self) -> None:
        self._compiles_blocks = False

    def before_run(self, runner: Any) -> None:
        if runner.cfg.get("data"):
            raise InputError(
                "The config has a data section, which MMEngine's Runner does not read. Use RUNNERS.build(cfg), "
                "or call ams_mm.config.apply_data_section(cfg) first."
            )
        model = get_unwrapped_model(runner)
        if "amp" in runner.cfg:
            model.autocast_dtype = get_autocast_dtype(get_device()) if runner.cfg.amp else None
        for loop in (runner._train_loop, runner._val_loop, runner._test_loop):
            if isinstance(loop, BaseLoop):
                _configure_dataloader(loop.dataloader, model.data_preprocessor.size)
        if is_starting_training(runner):
            _configure_training(runner, model)
            self._read_compile_setting(runner)

    def before_train(self, runner: Any) -> None:
        dataloader, model = runner.train_dataloader, get_unwrapped_model(runner)
        batch_sampler = dataloader.batch_sampler
        is_pk = isinstance(batch_sampler, PKBatchSampler)
        if is_iter_based(runner):  # the loop started its iterator before the data loader was set up
            if is_pk:
                batch_sampler.is_infinite = True
            dataloader._iterator = None
            runner.train_loop.dataloader_iterator = type(runner.train_loop.dataloader_iterator)(dataloader)
        images_per_step = batch_sampler.batch_size // (runner.world_size if is_pk else 1)
        set_workload_size(model, runner.max_iters * images_per_step, training=True)
        if self._compiles_blocks:
            compile_blocks(model.backbone)

    def before_test(self, runner: Any) -> None:
        image_count = len(runner.test_dataloader.dataset) // runner.world_size
        set_workload_size(get_unwrapped_model(runner), image_count, training=False)

    def _read_compile_setting(self, runner: Any) -> None:
        """Take over ``compile``, unless it is a dict. MMEngine would compile the whole step, whose graph breaks."""
        setting = runner.cfg.get("compile") or False
        if isinstance(setting, dict):
            return
        if setting not in (False, True, "cpu"):
            raise InputError(f"compile={setting!r} must be True, False, 'cpu' or a dict of torch.compile's arguments.")
        self._compiles_blocks = setting in (True, get_device())
        runner.cfg.compile = False


def _configure_dataloader(dataloader: Any, input_size: tuple[int, int]) -> None:
    if getattr(dataloader.collate_fn, "func", dataloader.collate_fn) is collate_crops:
        dataloader.collate_fn = partial(collate_crops, size=input_size)
    if isinstance(dataloader.dataset, MultiTargetDataset):
        dataloader.dataset.input_size = input_size
    if isinstance(dataloader.batch_sampler, InferenceBatchSampler) and dataloader.batch_sampler.is_automatic:
        dataloader.batch_sampler.batch_size = get_inference_batch_size(input_size, get_device())


def _configure_training(runner: Any, model: Any) -> None:
    """Add the classifier, and rebuild what the runner has built from the model's parameters."""
    lacks_classifier, needs_loss_scaling = model.head.num_identities is None, model.autocast_dtype == torch.float16
    if not (lacks_classifier or needs_loss_scaling):
        return
    if not runner.cfg.get("optim_wrapper"):
        raise InputError("runner.cfg has no optim_wrapper. Use Runner.from_cfg, or set model.head.num_identities.")
    if lacks_classifier:
        torch.manual_seed(runner.seed + 1)  # an iteration-based loop has already drawn from the generator
        model.head.build_classifier(_count_identities(runner.train_dataloader.dataset))
        model.to(get_device())
        if is_model_wrapper(runner.model):
            runner.model = runner.wrap_model(runner.cfg.get("model_wrapper_cfg"), model)
    optim_wrapper_cfg = copy.deepcopy(runner.cfg.optim_wrapper)
    if needs_loss_scaling:
        optim_wrapper_cfg.update(type="AmpOptimWrapper", dtype="float16")
    runner.optim_wrapper = runner.build_optim_wrapper(optim_wrapper_cfg)
    runner.param_schedulers = copy.deepcopy(runner.cfg.get("param_scheduler"))
    runner.scale_lr(runner.optim_wrapper, runner.auto_scale_lr)
    if runner.param_schedulers is not None:
        runner.param_schedulers = runner.build_param_scheduler(runner.param_schedulers)


def _count_identities(dataset: Any) -> int:
    if "num_identities" in dataset.metainfo:
        return dataset.metainfo["num_identities"]
    return 1 + max(int(dataset.get_data_info(index)["gt_label"]) for index in range(len(dataset)))
