"""The operations of AMS in plain PyTorch. Call them with autocast disabled."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ams_mm.ops.inverse_sqrt import SOLVERS
from ams_mm.ops.precision import get_accumulation_dtype, get_covariance_dtype
from ams_mm.ops.tracing import is_exporting

EPS = 1e-5


def normalize_instances(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Standardize each channel of each image, then scale and shift it.

    Args:
        x: The feature map [B, C, H, W].
        weight: The scale [C].
        bias: The shift [C].

    Returns:
        A tensor with the shape and dtype of ``x``.
    """
    dtype = get_accumulation_dtype(x)
    # With one group per channel, group_norm equals instance_norm and also accepts empty batches and 1 x 1 maps.
    # Only its CPU kernel computes float32 statistics for half precision, and only NCHW has a fast backward pass.
    source = (x if x.is_cpu else x.to(dtype)).contiguous()
    return torch.group_norm(source, x.shape[1], weight.to(dtype), bias.to(dtype), EPS).to(x.dtype)


def _compute_covariance(rows: Tensor) -> Tensor:
    if is_exporting():  # an export may run in float16, where the sums would overflow before the division
        rows = rows * rows.shape[2] ** -0.5
        return torch.bmm(rows, rows.mT)
    return torch.bmm(rows, rows.mT) / rows.shape[2]


def whiten_groups(x: Tensor, weight: Tensor, bias: Tensor, groups: int, solver: str) -> Tensor:
    """Decorrelate the groups ``channel % groups`` of each image, then scale and shift each channel.

    Args:
        x: The feature map [B, C, H, W].
        weight: The scale [C].
        bias: The shift [C].
        groups: The number of groups, a divisor of C.
        solver: A key of ``SOLVERS``.

    Returns:
        A tensor with the shape and dtype of ``x``.
    """
    grouped = x.flatten(2).unflatten(1, (-1, groups)).transpose(1, 2)
    rows = grouped.contiguous().flatten(2).to(get_covariance_dtype(x))
    rows = rows - rows.mean(2, keepdim=True)
    whitener = SOLVERS[solver](_compute_covariance(rows), EPS)
    weight, bias = (vector.view(-1, groups).T.unsqueeze(2).to(rows.dtype) for vector in (weight, bias))
    whitened = torch.addcmul(bias, torch.bmm(whitener, rows).view(grouped.shape), weight)
    return whitened.to(x.dtype).transpose(1, 2).reshape(x.shape)


def pool_mean_and_max(x: Tensor, dim: int) -> Tensor:
    """Reduce a dimension to its mean and its maximum. Of tied maxima, the first receives the gradient.

    Args:
        x: A tensor [B, ...].
        dim: The dimension to reduce.

    Returns:
        The means and the maxima, stacked as dimension 1, in the accumulation dtype.
    """
    return torch.stack([x.mean(dim), x.max(dim).values], 1).to(get_accumulation_dtype(x))


def compute_spatial_attention(pooled: Tensor, kernel: Tensor) -> Tensor:
    """Compute CBAM's spatial attention.

    Args:
        pooled: The mean and the maximum over channels, [B, 2, H, W].
        kernel: The convolution weight [1, 2, K, K], with K odd.

    Returns:
        The attention [B, 1, H, W], between 0 and 1.
    """
    return F.conv2d(pooled, kernel.to(pooled.dtype), padding=kernel.shape[-1] // 2).sigmoid()


def compute_channel_attention(pooled: Tensor, squeeze: Tensor, expand: Tensor) -> Tensor:
    """Compute CBAM's channel attention.

    Args:
        pooled: The mean and the maximum over positions, [B, 2, C].
        squeeze: The weight of the MLP's first layer, [hidden, C].
        expand: The weight of its second layer, [C, hidden].

    Returns:
        The attention [B, C], between 0 and 1.
    """
    hidden = F.linear(pooled, squeeze.to(pooled.dtype)).relu().sum(1)
    return F.linear(hidden, expand.to(pooled.dtype)).sigmoid()
