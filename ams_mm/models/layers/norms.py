"""The two normalizations of AMS. Both process each image independently and have no running statistics."""

import torch
from torch import Tensor, nn

from ams_mm.errors import InputError
from ams_mm.ops import reference


class _AffineNorm(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))


class InstanceNorm(_AffineNorm):
    """Instance normalization with a learned scale and shift per channel.

    Args:
        channels: The number of input channels, C.
    """

    def forward(self, x: Tensor) -> Tensor:
        """Normalize ``x`` [B, C, H, W] to a tensor of the same shape and dtype."""
        with torch.autocast(x.device.type, enabled=False):
            return reference.normalize_instances(x, self.weight, self.bias)


class GroupWhitening(_AffineNorm):
    """ZCA whitening between the groups ``channel % groups``, with a learned scale and shift per channel.

    Args:
        channels: The number of input channels, C.
        groups: The number of groups.
        solver: "exact", or "five_steps" for the partial whitening of Huang et al.

    Raises:
        InputError: If ``groups`` is not a divisor of ``channels``.
    """

    def __init__(self, channels: int, groups: int = 64, solver: str = "exact") -> None:
        super().__init__(channels)
        if type(groups) is not int or groups < 1 or channels % groups:
            divisors = ", ".join(str(count) for count in range(1, min(channels, 256) + 1) if channels % count == 0)
            raise InputError(f"AMS groups={groups!r} does not divide {channels} channels. Use one of {divisors}.")
        self.groups = groups
        self.solver = solver

    def forward(self, x: Tensor) -> Tensor:
        """Whiten ``x`` [B, C, H, W] to a tensor of the same shape and dtype."""
        with torch.autocast(x.device.type, enabled=False):
            return reference.whiten_groups(x, self.weight, self.bias, self.groups, self.solver)

    def extra_repr(self) -> str:
        return f"groups={self.groups}, solver={self.solver!r}"
