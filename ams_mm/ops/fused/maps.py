"""Expressions on feature maps that the forward and backward passes share."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ams_mm.ops.fused.compilation import materialize

MAX_TILE_SIZE = 32


def find_largest_divisor(number: int, limit: int) -> int:
    """Return the largest divisor of ``number`` that is at most ``limit``."""
    return max([divisor for divisor in range(1, limit + 1) if number % divisor == 0])


def split_into_tiles(tensor: Tensor) -> Tensor:
    """View [B, P, C] as [B, tiles, tile size, C]. Reducing each tile first reads memory almost sequentially."""
    position_count = tensor.shape[1]
    tile_size = find_largest_divisor(position_count, MAX_TILE_SIZE)
    return tensor.unflatten(1, (-1, tile_size if tile_size >= 8 else position_count))


def sum_positions(tensor: Tensor) -> Tensor:
    """Sum [B, P, C] to [B, C]."""
    return split_into_tiles(tensor).sum(2).sum(1)


def compute_y(x: Tensor, norm_statistics: Tensor) -> Tensor:
    """Return Y as [B, P, C], from ``x`` [B, H, W, C] and the ``norm_statistics`` of ``SavedTensors``."""
    return x.flatten(1, 2) * norm_statistics[:, 0:1] + norm_statistics[:, 1:2]


def compute_u(x: Tensor, norm_statistics: Tensor, attention: Tensor, center: Tensor, gate_offset: float) -> Tensor:
    """Return U as [B, P, C], from the spatial ``attention`` [B, H, W] and a ``center`` [B, C]."""
    return compute_y(x, norm_statistics) * (attention.flatten(1)[:, :, None] + gate_offset) - center[:, None]


def unfold_windows(planes: Tensor, size: int) -> Tensor:
    """Return the zero-padded convolution windows [..., H, W, size, size] of ``planes`` [..., H, W]."""
    return materialize(F.pad(planes, [size // 2] * 4)).unfold(-2, size, 1).unfold(-2, size, 1)


def sum_outer_products(left: Tensor, right: Tensor) -> Tensor:
    """Return leftᵀ right for [B, parts, rows, g] tensors. Sums of bfloat16 are rounded to bfloat16 at the end."""
    batch_shape, left, right = left.shape[:2], left.flatten(0, 1).mT, right.flatten(0, 1)
    if left.is_cuda and left.itemsize == 2:
        return torch.bmm(left, right, out_dtype=torch.float32).unflatten(0, batch_shape)
    if left.dtype == torch.float16:  # the sums would overflow
        left, right = left.float(), right.float()
    return torch.bmm(left, right).unflatten(0, batch_shape)
