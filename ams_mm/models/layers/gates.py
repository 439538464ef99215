"""The two attention gates of CBAM (Woo et al., 2018)."""

import torch
from torch import Tensor, nn

from ams_mm.ops import reference

KERNEL_SIZE = 7
REDUCTION_RATIO = 16


class SpatialGate(nn.Module):
    """Spatial attention: a convolution over the mean and the maximum of the channels."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, KERNEL_SIZE, padding=KERNEL_SIZE // 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """Return the attention [B, 1, H, W] of ``x`` [B, C, H, W], between 0 and 1."""
        with torch.autocast(x.device.type, enabled=False):
            return reference.compute_spatial_attention(reference.pool_mean_and_max(x, 1), self.conv.weight)


class ChannelGate(nn.Module):
    """Channel attention: an MLP over the mean and the maximum of the positions.

    Args:
        channels: The number of input channels, C.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = max(channels // REDUCTION_RATIO, 1)
        self.squeeze = nn.Linear(channels, hidden_channels, bias=False)
        self.expand = nn.Linear(hidden_channels, channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """Return the attention [B, C, 1, 1] of ``x`` [B, C, H, W], between 0 and 1."""
        with torch.autocast(x.device.type, enabled=False):
            pooled = reference.pool_mean_and_max(x.flatten(2), 2)
            attention = reference.compute_channel_attention(pooled, self.squeeze.weight, self.expand.weight)
        return attention[:, :, None, None]
