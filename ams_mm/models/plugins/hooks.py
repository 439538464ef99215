"""Forward hooks that run a layer after a module of a backbone."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ams_mm.errors import InputError, format_truncated_list
from ams_mm.models.mmpretrain_compat import build_module

_HOOK_LOCK = threading.Lock()


def run_probe_image(module: nn.Module, size: Sequence[int]) -> Any:
    """Run a module on one fixed noise image, without updating its running statistics.

    Args:
        module: A module on the CPU that takes [B, 3, H, W] images.
        size: The image's (height, width).

    Returns:
        The module's output.
    """
    was_training = module.training
    module.eval()
    with torch.no_grad():
        output = module(torch.randn(1, 3, *size, generator=torch.Generator().manual_seed(0)))
    module.train(was_training)
    return output


class PluginModule(nn.Module):
    """Owns a layer that transforms the output of one module of a backbone.

    The hooks are bound methods, so those of a deep copy use the copy's weights.

    Args:
        layer: A module that maps [B, C, H, W] to the same shape.
        target_name: The name of the backbone's module that the layer follows.
        grid: For [B, L, C] tokens, the (rows, columns) of the patches, which are the last tokens and reach the layer
            as a feature map. None for a feature map.
    """

    def __init__(self, layer: nn.Module, target_name: str, grid: tuple[int, int] | None) -> None:
        super().__init__()
        self.layer = layer
        self.target_name = target_name
        self.grid = grid

    def attach(self, backbone: nn.Module) -> None:
        """Register the hooks on ``backbone``."""
        self._hook_target(backbone)
        if isinstance(backbone.get_submodule(self.target_name), _BatchNorm):
            # SyncBN conversion and reversion replace the target by a new module without hooks.
            backbone.register_forward_pre_hook(self._hook_target)

    def transform_output(self, module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        """Apply the layer to the target's ``output``. This is the forward hook."""
        if self.grid is None:
            return self.layer(output)
        prefix_length = output.shape[1] - self.grid[0] * self.grid[1]
        patches = output[:, prefix_length:].unflatten(1, self.grid).contiguous().permute(0, 3, 1, 2)
        return torch.cat([output[:, :prefix_length], self.layer(patches).permute(0, 2, 3, 1).flatten(1, 2)], dim=1)

    def _hook_target(self, backbone: nn.Module, inputs: Any = None) -> None:
        target = backbone.get_submodule(self.target_name)
        hooks = target._forward_hooks.values()
        if self.transform_output not in hooks:
            with _HOOK_LOCK:  # two threads may run the first forward pass at once
                if self.transform_output not in hooks:
                    target.register_forward_hook(self.transform_output)


class PluginContainer(nn.ModuleDict):
    """Holds each plugin's ``PluginModule`` objects, by plugin name and then by target name."""

    def forward(self, x: Any) -> Any:
        """Return ``x``. The plugins run in hooks, but an ``nn.Sequential`` parent calls all its children."""
        return x


def attach_plugins(backbone: nn.Module, plugins: Mapping[str, Any] | None, size: Sequence[int]) -> PluginContainer:
    """Build layers and hook them into a backbone, whose own parameters and keys stay unchanged.

    Args:
        backbone: Any module that takes [B, 3, H, W] images.
        plugins: Layer configs by name; None disables one. A config's ``after`` names the backbone's modules that the
            layer follows, one instance each. The layer is given ``channels``.
        size: The (height, width) of the probe image with which ``channels`` is measured.

    Returns:
        The container that owns the layers. The caller must register it as a submodule.

    Raises:
        InputError: If ``after`` is missing or names an unsuitable module, or a layer rejects its arguments.
    """
    container = PluginContainer()
    for name, cfg in (plugins or {}).items():
        if cfg is None:
            continue
        layer_cfg = dict(cfg)
        after = layer_cfg.pop("after", None)
        if not after:
            raise InputError(f"plugins.{name}.after is missing. Name the backbone's modules, such as ('layer1',).")
        container[name] = instances = nn.ModuleDict()
        target_names = [after] if isinstance(after, str) else after
        try:
            for target_name, shape in _measure_output_shapes(backbone, target_names, size).items():
                instances[target_name.replace(".", "_")] = _attach_layer(backbone, layer_cfg, target_name, shape)
        except InputError as error:
            raise InputError(f"plugins.{name}: {error}") from error
    return container


def _attach_layer(backbone: nn.Module, cfg: dict[str, Any], target_name: str, shape: Sequence[int]) -> PluginModule:
    grid = getattr(backbone, "grid", None) if len(shape) == 3 else None
    if grid is None and len(shape) != 4:
        raise InputError(f"after={target_name!r} returns neither a [B, C, H, W] feature map nor patch tokens.")
    try:
        plugin = PluginModule(build_module(cfg, channels=shape[-1] if grid else shape[1]), target_name, grid)
    except InputError as error:
        raise InputError(f"after {target_name}: {error}") from error
    plugin.attach(backbone)
    return plugin


def _measure_output_shapes(backbone: nn.Module, names: Sequence[str], size: Sequence[int]) -> dict[str, Sequence[int]]:
    modules = dict(backbone.named_modules())
    if unknown_names := [name for name in names if name not in modules]:
        child_names = format_truncated_list(dict(backbone.named_children()), limit=12)
        raise InputError(
            f"the backbone has no module {format_truncated_list(unknown_names)}. Its top level has {child_names}."
        )
    shapes: dict[nn.Module, list[Sequence[int]]] = {modules[name]: [] for name in names}
    handles = [
        module.register_forward_hook(lambda module, _, output: shapes[module].append(getattr(output, "shape", ())))
        for module in shapes
    ]
    run_probe_image(backbone, size)
    for handle in handles:
        handle.remove()
    if invalid_names := [name for name in names if len(shapes[modules[name]]) != 1]:
        raise InputError(
            f"`after` must name a module that runs once per forward pass, not {format_truncated_list(invalid_names)}."
        )
    return {name: shapes[modules[name]][0] for name in names}
