"""The forward pass. ``ams_mm.ops.fused`` defines the notation."""

from typing import NamedTuple

import torch
from torch import Tensor

from ams_mm.ops import inverse_sqrt
from ams_mm.ops.fused import channel_gate
from ams_mm.ops.fused.compilation import compile_pass, materialize
from ams_mm.ops.fused.maps import (
    compute_u,
    compute_y,
    find_largest_divisor,
    split_into_tiles,
    sum_outer_products,
    sum_positions,
    unfold_windows,
)
from ams_mm.ops.fused.parameters import Options, Weights
from ams_mm.ops.precision import get_covariance_dtype
from ams_mm.ops.reference import EPS


class SavedTensors(NamedTuple):
    """The tensors that the backward pass needs, in addition to x and the parameters."""

    norm_statistics: Tensor  # [B, 4, C]: the scale, the shift, the mean and 1 / standard deviation
    y_pool: Tensor  # [B, 2, H, W]: the mean and the maximum of Y over channels
    spatial_attention: Tensor  # [B, H, W]
    center: Tensor  # [B, C], equal in all slices
    u_mean: Tensor  # [B, C]: the mean of U over positions
    covariance: Tensor  # [B, g, g]
    whitener: Tensor  # [B, g, g]
    v_pool: Tensor  # [B, 2, C]: the mean of V over positions, and V at `z_argmax`
    z_argmax: Tensor  # [B, C]: the position of the maximum of Z
    channel_attention: Tensor  # [B, C]


def _compute_norm_statistics(x: Tensor, weights: Weights) -> Tensor:
    # Moments about a channel's first value suffer little cancellation, and none in a constant crop.
    x = x.flatten(1, 2).to(weights.norm_weight.dtype)
    shifted = x - x[:, :1]
    mean = sum_positions(shifted) / x.shape[1]
    variance = sum_positions(shifted * shifted) / x.shape[1] - mean * mean
    inverse_std = (variance.clamp_min(0) + EPS).rsqrt()
    mean, scale = mean + x[:, 0], inverse_std * weights.norm_weight
    return materialize(torch.stack([scale, weights.norm_bias - mean * scale, mean, inverse_std], 1))


@compile_pass
def _normalize_and_gate(x: Tensor, weights: Weights, groups: int, gate_offset: float) -> tuple[Tensor, ...]:
    """Return U + ``center_error``, that error [B, 1, g], and the first five ``SavedTensors``."""
    batch_size, height, width, channel_count = x.shape
    norm_statistics = _compute_norm_statistics(x, weights)
    y = compute_y(x, norm_statistics)
    y_pool = materialize(torch.stack([y.mean(2), y.amax(2)], 1)).unflatten(2, (height, width))
    windows = unfold_windows(y_pool, weights.kernel.shape[-1])
    attention = materialize((windows * weights.kernel[0, :, None, None]).sum(5).sum((1, 4)).sigmoid())

    # The mean of Y is its bias, so the estimate's error is below one standard deviation and causes no cancellation.
    group_bias = weights.norm_bias.view(-1, groups).mean(0).repeat(channel_count // groups)
    center_estimate = materialize((attention.mean((1, 2))[:, None] + gate_offset) * group_bias)
    u = compute_u(x, norm_statistics, attention, center_estimate, gate_offset)
    u_mean = sum_positions(u).view(batch_size, -1, groups) / (height * width)
    center_error = u_mean.mean(1, keepdim=True)
    center, u_mean = center_estimate.view_as(u_mean) + center_error, u_mean - center_error
    return u.to(x.dtype), center_error, norm_statistics, y_pool, attention, center.flatten(1), u_mean.flatten(1)


def _sum_rounded_grams(parts: Tensor, rounded_grams: Tensor) -> Tensor:
    """Sum the Gram matrices [B, parts, g, g] of ``parts``, which were rounded to bfloat16.

    The rounding can make a small eigenvalue negative. For images with one, a second product computes the residual.
    """
    gram = rounded_grams.float().sum(1)
    margin = torch.linalg.matrix_norm(gram, keepdim=True) * torch.finfo(rounded_grams.dtype).eps
    for index in torch.linalg.cholesky_ex(gram - margin * torch.eye(gram.shape[1])).info.nonzero()[:, 0].tolist():
        gram[index] += torch.baddbmm(rounded_grams[index], parts[index].mT, parts[index], beta=-1).float().sum(0)
    return gram


def _compute_covariance(rows: Tensor, center_error: Tensor) -> Tensor:
    batch_size, row_count, groups = rows.shape
    parts = rows.view(batch_size, find_largest_divisor(row_count, max(row_count // 1024, 1)), -1, groups)
    if rows.itemsize > 2:
        parts = parts.to(get_covariance_dtype(parts))
    grams = sum_outer_products(parts, parts)
    gram = _sum_rounded_grams(parts, grams) if grams.dtype == torch.bfloat16 else grams.sum(1)
    dtype = get_covariance_dtype(gram)
    gram, center_error = gram.to(dtype), center_error.to(dtype)
    return torch.baddbmm(gram, center_error.mT, center_error, beta=1 / row_count, alpha=-1)


@compile_pass
def _scale_and_gate(
    v: Tensor, center_error: Tensor, whitener: Tensor, weights: Weights, gate_offset: float
) -> tuple[Tensor, ...]:
    """Return the output and the last three ``SavedTensors``. ``v`` [B, P, C] is V + ``center_error`` W."""
    position_count, channel_count = v.shape[1:]
    map_dtype, v = v.dtype, v.to(whitener.dtype)
    v_error = (center_error.mT * whitener).sum(1).repeat(1, channel_count // whitener.shape[1])
    sign = materialize(torch.where(weights.weight < 0, -1, 1).to(v.dtype))

    # The argmax is a minimum over floating-point indices, because that reduction is vectorized.
    index = split_into_tiles(materialize(torch.arange(position_count, dtype=v.dtype, device=v.device))[None, :, None])
    signed_v = split_into_tiles(v * sign)
    tile_max = signed_v.amax(2)
    tile_argmax = torch.where(signed_v == tile_max[:, :, None], index, position_count - 1).amin(2)
    signed_max = tile_max.amax(1)
    z_argmax = torch.where(tile_max == signed_max[:, None], tile_argmax, position_count - 1).amin(1)

    v_pool = materialize(torch.stack([sum_positions(v) / position_count, signed_max * sign], 1) - v_error[:, None])
    attention = channel_gate.compute_attention(v_pool, weights)
    scale = materialize((attention + gate_offset) * weights.weight)
    shift = materialize((attention + gate_offset) * (weights.bias - v_error * weights.weight))
    output = v * scale[:, None] + shift[:, None]
    return output.to(map_dtype), v_pool, z_argmax.long(), attention


def run_forward(x: Tensor, weights: Weights, options: Options) -> tuple[Tensor, SavedTensors]:
    """Run the forward pass, with autograd and autocast disabled.

    Args:
        x: A contiguous feature map [B, H, W, C], with B >= 2.
        weights: The contiguous parameters, in the accumulation dtype.
        options: The constants of the call.

    Returns:
        The output [B, P, C], and the tensors for the backward pass.
    """
    groups, gate_offset, solver = options
    u, center_error, *spatial_tensors = _normalize_and_gate(x, weights, groups, gate_offset)
    rows = u.view(len(x), -1, groups)
    covariance = _compute_covariance(rows, center_error)
    whitener = inverse_sqrt.SOLVERS[solver](covariance, EPS)
    v = torch.bmm(rows, whitener.to(x.dtype)).view_as(u)
    del u, rows
    output, *channel_tensors = _scale_and_gate(v, center_error, whitener.to(center_error.dtype), weights, gate_offset)
    return output, SavedTensors._make([*spatial_tensors, covariance, whitener, *channel_tensors])
