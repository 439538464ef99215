"""Selecting the layers to quantize and observing their inputs."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ams_mm.models.plugins import PluginContainer

#: Weights get seven bits: with eight, x86 processors without VNNI saturate the 16-bit sum of two products.
MAX_WEIGHT_LEVEL = 64
BATCH_SIZE = 16


def find_layers(backbone: nn.Module, layer_type: type[nn.Module]) -> dict[str, Any]:
    """Find the layers of a backbone that may be quantized.

    Args:
        backbone: The backbone.
        layer_type: The layers' type. Of its subclasses, only MMCV's wrappers of the same name match.

    Returns:
        The layers by name, except for those of plugins.
    """
    containers = [module for module in backbone.modules() if isinstance(module, PluginContainer)]
    excluded = {module for container in containers for module in container.modules()}
    layers = {name: m for name, m in backbone.named_modules() if isinstance(m, layer_type) and m not in excluded}
    return {name: layer for name, layer in layers.items() if type(layer).__name__ == layer_type.__name__}


@torch.no_grad()
def observe_inputs(
    network: nn.Module, samples: Tensor, layers: Iterable[nn.Module], observer: Callable[[Any, Tensor], None]
) -> None:
    """Run a network on samples, in batches.

    Args:
        network: The network.
        samples: Its inputs.
        layers: Modules inside it.
        observer: Called with one of ``layers`` and its input, each time that layer runs.
    """
    handles = [layer.register_forward_pre_hook(lambda layer, inputs: observer(layer, inputs[0])) for layer in layers]
    for batch in samples.split(BATCH_SIZE):
        network(batch)
    for handle in handles:
        handle.remove()
