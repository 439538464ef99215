"""The part of a model config that a model file stores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from mmengine import registry as root

from ams_mm.registry import MODELS

#: By type or scope, the arguments that affect only training, speed or the initial value of a stored weight.
#: Any other argument is stored, because a user's module may give the same name another meaning.
_TRAINING_ARGUMENTS = {
    "AMS": {"backend"},
    "Blend": {"strength"},
    "BNNeckHead": {"identity_loss", "metric_losses", "num_identities"},
    "TimmViT": {"drop_path"},
    "mmpretrain": {"drop_path_rate", "frozen_stages", "norm_eval", "with_cp", "zero_init_residual", "pretrained"},
}


def extract_architecture(cfg: Any) -> Any:
    """Reduce a model config to the settings that determine what its weights compute.

    Args:
        cfg: A model config, or any value inside one.

    Returns:
        A copy in plain JSON types. An argument set to None is kept, since its default may be something else.
    """
    if isinstance(cfg, list | tuple | range):
        return [extract_architecture(item) for item in cfg]
    if isinstance(cfg, np.ndarray | np.generic):
        return cfg.tolist()
    if not isinstance(cfg, Mapping):
        return cfg
    settings = dict(cfg)
    if isinstance(settings.get("plugins"), Mapping):
        settings["plugins"] = {name: plugin for name, plugin in settings["plugins"].items() if plugin is not None}
    if isinstance(settings.get("type"), str | type):
        settings["type"] = _get_type_name(settings)
        owner = settings["type"].removeprefix("ams_mm.").partition(".")[0]
        for name in ("_scope_", "init_cfg", *_TRAINING_ARGUMENTS.get(owner, ())):
            settings.pop(name, None)
    return {name: extract_architecture(value) for name, value in settings.items()}


def _get_type_name(cfg: Mapping[str, Any]) -> str:
    """Return a name that resolves to the same class without ``_scope_``; ``cfg`` may hold a name or a class."""
    name, scope = cfg["type"], cfg.get("_scope_")
    if isinstance(name, type):
        names = {value: key for registry in (root.MODELS, MODELS) for key, value in registry.module_dict.items()}
        name, scope = names.get(name, name.__name__), name.__module__.partition(".")[0]
    return f"mmpretrain.{name}" if scope == "mmpretrain" and "." not in name else name
