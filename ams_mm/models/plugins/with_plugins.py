"""Plugins in the backbone of another project's model."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from ams_mm.errors import InputError
from ams_mm.models.mmpretrain_compat import build_module
from ams_mm.models.plugins.hooks import attach_plugins
from ams_mm.registry import MODELS


@MODELS.register_module()
class WithPlugins:
    """Builds a backbone with plugins attached, for use in another project's model.

    The result is the backbone itself, with one more child, ``plugins``. So its state-dict keys, parameter names,
    attributes and methods are those that checkpoints, optimizer constructors and necks expect.

    Args:
        backbone: The backbone's config.
        plugins: Layer configs by name; see ``attach_plugins``.
        size: An input (height, width) that the backbone accepts, used to measure channel counts.
        init_cfg: Replaces the backbone's ``init_cfg``, if given.
    """

    def __new__(  # type: ignore[misc]
        cls, backbone: dict[str, Any], plugins: dict[str, Any], size: Sequence[int] = (224, 224), init_cfg: Any = None
    ) -> nn.Module:
        module = build_module(backbone if init_cfg is None else {**backbone, "init_cfg": init_cfg})
        if isinstance(getattr(module, "plugins", None), nn.Module):
            raise InputError(f"backbone={backbone['type']!r} already has plugins. List them all in one WithPlugins.")
        module.plugins = attach_plugins(module, plugins, size)
        module.register_load_state_dict_pre_hook(migrate_wrapper_keys)
        return module


def migrate_wrapper_keys(module: nn.Module, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    """Rename the keys that release 0.1 saved, in which ``WithPlugins`` held the backbone as the child ``backbone``.

    Args:
        module: The result of ``WithPlugins``.
        state_dict: The state dict, which is changed in place.
        prefix: The prefix of ``module``'s keys.
    """
    for key in module.state_dict():
        if prefix + key not in state_dict and f"{prefix}backbone.{key}" in state_dict:
            state_dict[prefix + key] = state_dict.pop(f"{prefix}backbone.{key}")
