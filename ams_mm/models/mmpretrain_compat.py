"""Building modules from configs, whatever the caller's default scope and from any thread."""

import inspect
import threading
import warnings
from collections.abc import Callable
from typing import Any

from mmengine.registry import DefaultScope, Registry
from mmengine.utils import manager
from torch import nn

from ams_mm.registry import MODELS

#: Constructors import mmpretrain, timm and torchvision, whose circular imports fail when threads interleave them.
_BUILD_LOCK = threading.RLock()


def get_mmpretrain_registry() -> Registry:
    """Import mmpretrain's models and return their registry."""
    with _BUILD_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Fail to import ``MultiScaleDeformableAttention``")
        warnings.filterwarnings("ignore", category=SyntaxWarning)  # mmpretrain's, when it is first byte-compiled
        from mmpretrain.registry import MODELS as registry
        from mmpretrain.utils import dependency

        if dependency.WITH_MULTIMODAL and dependency.satisfy_requirement("transformers>=4.56"):
            dependency.WITH_MULTIMODAL = False  # those models import names that transformers has removed
        registry.import_from_location()
    return registry


def get_registered_class(name: str) -> Callable[..., nn.Module] | None:
    """Look up a type in this project's model registry only.

    Args:
        name: A type name, with or without the ``ams_mm.`` prefix.

    Returns:
        The class, or None if the name is not registered here.
    """
    key = name.removeprefix("ams_mm.")
    if key not in MODELS.module_dict:
        with _BUILD_LOCK:
            MODELS.import_from_location()
    return MODELS.module_dict.get(key)


def build_module(cfg: dict[str, Any], **default_args: Any) -> nn.Module:
    """Build a registered module. The caller's default scope is left unchanged.

    A type without a scope is looked up in this project first, and then in the caller's default scope.

    Args:
        cfg: The module's config.
        **default_args: Values for the arguments that ``cfg`` omits.

    Returns:
        The module.
    """
    args = default_args | dict(cfg)
    scope = args.pop("_scope_", None)
    with _BUILD_LOCK:
        if module_class := _get_module_class(cfg):
            del args["type"]
            return module_class(**args)
        if scope == "mmpretrain" or str(cfg.get("type")).startswith("mmpretrain."):
            scope = get_mmpretrain_registry().scope  # its backbones build their layers through the default scope
        if scope is None:
            return MODELS.build(args)
        # The default scope is process-wide. Every read of it takes this lock, so no other thread sees the change.
        with manager._lock, DefaultScope.overwrite_default_scope(scope):
            return MODELS.build(args)


def build_with_default_args(cfg: dict[str, Any], **default_args: Any) -> nn.Module:
    """Build a module, passing only those defaults that its constructor names.

    Args:
        cfg: The module's config. Another project's type receives no defaults.
        **default_args: Candidate values for the arguments that ``cfg`` omits.

    Returns:
        The module.
    """
    module_class = _get_module_class(cfg)
    parameters = inspect.signature(module_class).parameters if module_class else ()
    return build_module(cfg, **{name: value for name, value in default_args.items() if name in parameters})


def build_module_dict(cfgs: dict[str, dict[str, Any] | None] | None, **default_args: Any) -> nn.ModuleDict:
    """Build named modules in order.

    Args:
        cfgs: Configs by name. A value of None disables an inherited entry.
        **default_args: Passed to ``build_with_default_args`` for each module.

    Returns:
        The modules by name.
    """
    return nn.ModuleDict(
        {name: build_with_default_args(cfg, **default_args) for name, cfg in (cfgs or {}).items() if cfg is not None}
    )


def _get_module_class(cfg: dict[str, Any]) -> Callable[..., nn.Module] | None:
    """Return the class that ``cfg`` holds or names in this project, or None for another project's type."""
    module_type = cfg.get("type")
    if not isinstance(module_type, str):
        return module_type
    return get_registered_class(module_type) if cfg.get("_scope_") in (None, "ams_mm") else None
