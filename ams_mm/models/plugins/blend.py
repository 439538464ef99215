"""A learned interpolation between features and their normalized form."""

from typing import Any

import torch
from torch import Tensor, nn

from ams_mm.models.mmpretrain_compat import build_module
from ams_mm.registry import MODELS


@MODELS.register_module()
class Blend(nn.Module):
    """Mixes a normalization layer into pretrained features: ``x + strength * (restyled - x)``.

    ``restyled`` is the layer's output, rescaled to the running mean and standard deviation of each input channel. It
    replaces an image's style with the average training style, so later blocks keep their input distribution.

    Args:
        channels: The number of input channels.
        layer: The config of the normalization layer, which is given ``channels``.
        strength: The initial value of the learned per-channel strength. At 0 the module is the identity.
    """

    # These names are state-dict keys.
    centre: Tensor
    gain: Tensor
    batches: Tensor

    def __init__(self, channels: int, layer: dict[str, Any], strength: float = 0.0) -> None:
        super().__init__()
        self.layer = build_module(layer, channels=channels)
        self.strength = nn.Parameter(torch.full((channels,), float(strength)))
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("gain", torch.ones(channels))
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        """Map [B, C, H, W] features to the same shape and dtype."""
        normalized = self.layer(x)
        if self.training:
            self._update_statistics(x.detach().float(), normalized.detach().float())
        scale, shift, input_weight = self.strength * self.gain, self.strength * self.centre, 1 - self.strength
        return (x * input_weight[:, None, None] + normalized * scale[:, None, None] + shift[:, None, None]).to(x.dtype)

    def _update_statistics(self, x: Tensor, normalized: Tensor) -> None:
        self.batches += 1
        momentum = self.batches.reciprocal().clamp(min=0.01)
        means = x.mean((2, 3), keepdim=True)
        self.centre.lerp_(means.mean(0).flatten(), momentum)
        variance_ratio = (x - means).square().mean((0, 2, 3)) / (normalized.square().mean((0, 2, 3)) + 1e-5)
        self.gain.lerp_(variance_ratio.sqrt(), momentum)
