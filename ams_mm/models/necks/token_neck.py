"""Pooling of transformer tokens."""

import torch
from torch import Tensor, nn

from ams_mm.registry import MODELS


@MODELS.register_module()
class TokenNeck(nn.Module):
    """Concatenates the class token and the mean of the patch tokens."""

    def forward(self, tokens: Tensor) -> Tensor:
        """Pool [B, L, C] tokens, the class token first, into float32 [B, 2C]."""
        return torch.cat([tokens[:, 0].float(), tokens[:, 1:].float().mean(1)], dim=1)
