"""Person re-identification on cameras the model never saw."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from ams_mm.compat import apply_patches
from ams_mm.config.builtin import BUILTIN_CONFIG_DIR

if TYPE_CHECKING:
    from ams_mm.apis.inferencer import ReIDInferencer
    from ams_mm.apis.track import MultiCameraTracker

__version__ = "0.2.0"
__all__ = ["MultiCameraTracker", "ReIDInferencer", "__version__"]
_LAZY_MODULES = dict(MultiCameraTracker="ams_mm.apis.track", ReIDInferencer="ams_mm.apis.inferencer")

apply_patches()
# A config anywhere inherits a built-in one with _base_ = "{{$AMS_CONFIGS:}}/recipes/quick.py".
os.environ["AMS_CONFIGS"] = BUILTIN_CONFIG_DIR.as_posix()


def __getattr__(name: str) -> object:
    """Import a public class on first use, so that importing the package does not load PyTorch."""
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name]), name)
