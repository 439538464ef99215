"""The Re-ID model and its modules.

Importing this package registers all of them but ``ReIDModel`` and ``ReIDPreprocessor``. Those two need
``mmengine.model``, which is slow to import, so they are imported on first access or on the registry's first lookup.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ams_mm.models import batch_augments
from ams_mm.models.backbones.timm_vit import TimmViT
from ams_mm.models.heads.bn_neck_head import BNNeckHead
from ams_mm.models.layers import AMS
from ams_mm.models.losses import ContrastiveLoss, IdentityLoss, PrototypeLoss, TripletLoss
from ams_mm.models.necks import GeM, TokenNeck
from ams_mm.models.plugins import Blend, WithPlugins
from ams_mm.registry import MODELS

if TYPE_CHECKING:
    from ams_mm.models.data_preprocessors import ReIDPreprocessor
    from ams_mm.models.reid import ReIDModel

MODELS.register_module(module=AMS)

_LAZY_SUBPACKAGES = {"ReIDModel": "reid", "ReIDPreprocessor": "data_preprocessors"}

__all__ = [
    "AMS",
    "BNNeckHead",
    "Blend",
    "ContrastiveLoss",
    "GeM",
    "IdentityLoss",
    "PrototypeLoss",
    "ReIDModel",
    "ReIDPreprocessor",
    "TimmViT",
    "TokenNeck",
    "TripletLoss",
    "WithPlugins",
    "batch_augments",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY_SUBPACKAGES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_SUBPACKAGES[name]}"), name)
