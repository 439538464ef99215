"""Generalized-mean pooling."""

import torch
from torch import Tensor, nn

from ams_mm.registry import MODELS


@MODELS.register_module()
class GeM(nn.Module):
    """The generalized mean of each channel, with a learned exponent.

    Args:
        p: The initial exponent.
    """

    def __init__(self, p: float = 3.0) -> None:
        super().__init__()
        self.p = nn.Parameter(torch.tensor([float(p)]))

    def forward(self, x: Tensor) -> Tensor:
        """Pool a [B, C, H, W] feature map into float32 [B, C]."""
        x = x.float().clamp(min=1e-6)
        if self.training:
            return self._compute_mean(x)
        # An exported graph may be run in float16, where x ** 3 overflows from x = 41.
        maxima = x.detach().amax((2, 3), keepdim=True).clamp(min=1e-3)
        return self._compute_mean(x / maxima) * maxima.flatten(1)

    def _compute_mean(self, x: Tensor) -> Tensor:
        # exp(p log x) is several times cheaper than a power with a tensor exponent, especially in the backward pass.
        return (x.log() * self.p).exp().mean((2, 3)).pow(1 / self.p)
