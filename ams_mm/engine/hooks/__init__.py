"""Hooks. Each works under MMEngine's ``Runner`` as well as under ``ReIDRunner``."""

from ams_mm.engine.hooks.data_check_hook import DataCheckHook
from ams_mm.engine.hooks.deferred_runtime_info_hook import DeferredRuntimeInfoHook
from ams_mm.engine.hooks.model_file_hook import ModelFileHook
from ams_mm.engine.hooks.reid_setup_hook import ReIDSetupHook
from ams_mm.engine.hooks.safe_checkpoint_hook import SafeCheckpointHook
from ams_mm.engine.hooks.step_seed_hook import StepSeedHook

__all__ = [
    "DataCheckHook",
    "DeferredRuntimeInfoHook",
    "ModelFileHook",
    "ReIDSetupHook",
    "SafeCheckpointHook",
    "StepSeedHook",
]
