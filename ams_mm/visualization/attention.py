"""Extraction of AMS's spatial attention maps, and their overlay on the crops."""

from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ams_mm.fileio.images import Pixels, load_image
from ams_mm.models import ReIDModel
from ams_mm.models.layers import AMS
from ams_mm.models.layers.gates import SpatialGate
from ams_mm.models.plugins import Blend, PluginModule

COLORMAP = matplotlib.colormaps["inferno"]


class GateAttention(NamedTuple):
    """The output of one spatial gate.

    Attributes:
        name: The backbone module after which the gate is attached, and its branch if the layer has two gates.
        maps: The attention, of shape (B, H, W), from 0 to 1.
        strength: The mean absolute strength of the enclosing ``Blend``, or None without one.
    """

    name: str
    maps: np.ndarray
    strength: float | None


def compute_spatial_attention(model: ReIDModel, paths: Sequence[str]) -> list[GateAttention]:
    """Run a model on crops and record the output of its spatial gates.

    Args:
        model: A model in evaluation mode. Its hooks and backends are restored afterwards.
        paths: The crops' paths or image references.

    Returns:
        One entry for each spatial gate, in execution order.
    """
    gate_labels: dict[nn.Module, tuple[str, float | None]] = {}
    for module_name, plugin in model.named_modules():
        if isinstance(plugin, PluginModule):
            strength = float(plugin.layer.strength.detach().abs().mean()) if isinstance(plugin.layer, Blend) else None
            plugin_gates = {name: gate for name, gate in plugin.named_modules() if isinstance(gate, SpatialGate)}
            for name, gate in plugin_gates.items():
                operation = (", whitening" if ".whiten." in name else ", IN") if len(plugin_gates) > 1 else ""
                gate_labels[gate] = (module_name.rpartition(".")[2] + operation, strength)
    results: list[GateAttention] = []

    def record_attention(gate: nn.Module, _: object, attention: Tensor) -> None:
        maps = attention[: len(paths), 0]  # flip averaging appends the flipped crops to the batch
        results.append(GateAttention(gate_labels[gate][0], maps.float().cpu().numpy(), gate_labels[gate][1]))

    crops = torch.from_numpy(np.stack([load_image(path, model.data_preprocessor.size) for path in paths]))
    backends = {layer: layer.backend for layer in model.modules() if isinstance(layer, AMS)}
    handles = [gate.register_forward_hook(record_attention) for gate in gate_labels]
    try:
        for layer in backends:
            layer.backend = "reference"  # the fused operator never calls the gate
        with torch.no_grad():
            model(model.data_preprocessor({"inputs": crops})["inputs"])
    finally:
        for handle in handles:
            handle.remove()
        for layer, backend in backends.items():
            layer.backend = backend
    return results


def overlay_attention(crop: Pixels, attention: np.ndarray, minimum: float, maximum: float) -> Pixels:
    """Blend a color-mapped attention map with the grayscale crop.

    Args:
        crop: RGB pixels of shape (H, W, 3).
        attention: A 2-D map of any size.
        minimum: The attention value of the colormap's darkest color.
        maximum: The attention value of its brightest color.

    Returns:
        RGB pixels of the crop's shape.
    """
    normalized = (attention - minimum) / max(maximum - minimum, 1e-6)
    upsampled = Image.fromarray(normalized.astype(np.float32)).resize(crop.shape[1::-1], Image.Resampling.BICUBIC)
    colors = COLORMAP(np.asarray(upsampled), bytes=True)[..., :3]
    return (0.5 * colors + 0.6 * crop.mean(axis=2, keepdims=True)).clip(max=255).astype(np.uint8)
