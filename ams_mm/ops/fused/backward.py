"""The backward pass. ``ams_mm.ops.fused`` defines the notation.

Maps are stored by slice here, as [B, C / g, P, g]. The product of each slice of U with the output's gradient then
gives the gradients of the channel gate, the scale and the whitener, so V is not recomputed.
"""

import torch
from torch import Tensor

from ams_mm.ops import inverse_sqrt
from ams_mm.ops.fused import channel_gate
from ams_mm.ops.fused.compilation import compile_pass, materialize
from ams_mm.ops.fused.forward import SavedTensors
from ams_mm.ops.fused.maps import compute_u, compute_y, sum_outer_products, sum_positions, unfold_windows
from ams_mm.ops.fused.parameters import Options, Weights
from ams_mm.ops.reference import EPS


def _split_into_slices(tensor: Tensor, groups: int) -> Tensor:
    return tensor.unflatten(2, (-1, groups)).transpose(1, 2).contiguous()


@compile_pass
def _recompute_u(
    x: Tensor,
    output_grad: Tensor,
    norm_statistics: Tensor,
    spatial_attention: Tensor,
    center: Tensor,
    channel_attention: Tensor,
    groups: int,
    gate_offset: float,
) -> tuple[Tensor, ...]:
    """Return U and the direct gradient of Z by slice, and the sum of the latter over positions."""
    u = compute_u(x, norm_statistics, spatial_attention, center, gate_offset).to(x.dtype)
    direct = output_grad.flatten(1, 2) * (channel_attention[:, None] + gate_offset)
    return _split_into_slices(u, groups), _split_into_slices(direct.to(x.dtype), groups), sum_positions(direct)


@compile_pass
def _backpropagate_channel_gate(
    u: Tensor,
    outer_products: Tensor,
    direct_sum: Tensor,
    u_mean: Tensor,
    whitener: Tensor,
    v_pool: Tensor,
    z_argmax: Tensor,
    attention: Tensor,
    weights: Weights,
    gate_offset: float,
) -> tuple[Tensor, ...]:
    """Return the gradient of W and the small terms of U's. ``outer_products`` [B, C / g, g, g] is directᵀ U."""
    batch_size, slice_count, position_count, groups = u.shape
    column_shape = (batch_size, slice_count, groups, 1)
    direct_v_sum = (outer_products * whitener[:, None]).sum(3).flatten(1)
    # The sigmoid's derivative, divided by the gate that the direct gradient already contains.
    derivative = (1 - attention) * (attention / (attention + gate_offset) if gate_offset else 1)
    logit_grad = (direct_v_sum * weights.weight + direct_sum * weights.bias) * derivative
    grads = channel_gate.backpropagate_attention(logit_grad, direct_sum, direct_v_sum, v_pool, weights, groups)

    weight = weights.weight.view(slice_count, groups, 1)
    mean_grad, max_grad = grads.mean_grad.view(column_shape), grads.max_grad.view(column_shape)
    argmax_rows = u.gather(2, z_argmax.view(column_shape).expand(-1, -1, -1, groups))
    products = outer_products + mean_grad * u_mean.view(batch_size, slice_count, 1, groups) + max_grad * argmax_rows
    whitener_grad = (weight * products).sum(1) * (2 / (slice_count * position_count))
    v_grad_constant = materialize(grads.constant).view(column_shape) / position_count
    u_grad_constant = (v_grad_constant * whitener[:, None]).sum(2).flatten(1)
    scaled_whitener = (weight * whitener[:, None]).to(u.dtype)
    return whitener_grad, scaled_whitener, u_grad_constant, max_grad.to(u.dtype).contiguous(), *grads.weight_grads


@compile_pass
def _backpropagate_norm(
    x: Tensor,
    u_grad: Tensor,
    u_grad_constant: Tensor,
    norm_statistics: Tensor,
    y_pool: Tensor,
    attention: Tensor,
    weights: Weights,
    gate_offset: float,
) -> tuple[Tensor, ...]:
    """Return the gradients of x and of the first three weights. U's is ``u_grad`` + ``u_grad_constant`` [B, C]."""
    batch_size, height, width, channel_count = x.shape
    position_count = height * width
    u_grad = u_grad.transpose(1, 2).flatten(2) + u_grad_constant[:, None]
    y = compute_y(x, norm_statistics)
    logit_grad = materialize((u_grad * y).sum(2).view_as(attention) * attention * (1 - attention))
    windows = unfold_windows(logit_grad, weights.kernel.shape[-1])[:, None]
    flipped_kernel = materialize(weights.kernel[0].flip(1, 2))[:, None, None]
    pool_grad = materialize((windows * flipped_kernel).sum((4, 5))).view(batch_size, 2, -1, 1)
    kernel_grad = (windows * y_pool[..., None, None]).sum((2, 3)).sum(0, keepdim=True).flip(2, 3)

    # The margin is needed because Y may be rounded differently than in the pass that computed its maximum.
    y_max = y_pool[:, 1].reshape(batch_size, -1, 1)
    index = materialize(torch.arange(channel_count, dtype=y.dtype, device=x.device))
    is_max = y >= materialize(y_max - y_max.abs() * (4 * torch.finfo(y.dtype).eps))
    y_argmax = torch.where(is_max, index, channel_count).amin(2, keepdim=True)
    y_grad = u_grad * (attention.view(batch_size, -1, 1) + gate_offset) + pool_grad[:, 0] * (1 / channel_count)
    y_grad = y_grad + torch.where(index == y_argmax, pool_grad[:, 1], 0)

    scale, _, mean, inverse_std = norm_statistics.unbind(1)
    centered = x.flatten(1, 2) - mean[:, None]
    bias_grad, weight_grad = sum_positions(y_grad), sum_positions(y_grad * centered) * inverse_std
    intercept, slope = materialize(bias_grad / position_count), materialize(weight_grad * inverse_std / position_count)
    x_grad = (y_grad - intercept[:, None] - centered * slope[:, None]) * scale[:, None]
    return x_grad.to(x.dtype).contiguous(), weight_grad.sum(0), bias_grad.sum(0), kernel_grad


def run_backward(
    output_grad: Tensor, x: Tensor, saved: SavedTensors, weights: Weights, options: Options
) -> tuple[Tensor, Weights]:
    """Run the backward pass, with autograd and autocast disabled.

    Args:
        output_grad: The contiguous gradient of the output, [B, H, W, C].
        x: The input of the forward pass.
        saved: The tensors that the forward pass returned.
        weights: The parameters of the forward pass.
        options: The constants of the forward pass.

    Returns:
        The gradients of ``x``, as [B, P, C], and of the parameters.
    """
    groups, gate_offset, solver = options
    u_inputs = (saved.norm_statistics, saved.spatial_attention, saved.center)
    u, direct, direct_sum = _recompute_u(x, output_grad, *u_inputs, saved.channel_attention, groups, gate_offset)
    batch_size, slice_count = u.shape[:2]
    outer_products = sum_outer_products(direct, u)
    gate_inputs = (saved.whitener.to(direct_sum.dtype), saved.v_pool, saved.z_argmax, saved.channel_attention)
    whitener_grad, scaled_whitener, u_grad_constant, max_grad, *channel_grads = _backpropagate_channel_gate(
        u, outer_products, direct_sum, saved.u_mean, *gate_inputs, weights, gate_offset
    )
    whitener_grad = whitener_grad.to(saved.whitener.dtype)
    if solver == "exact":
        covariance_grad = inverse_sqrt.backpropagate_newton_schulz(saved.whitener, whitener_grad)
    else:
        covariance_grad = inverse_sqrt.backpropagate_five_steps(saved.covariance, EPS, whitener_grad)

    # dU = (dV - mean dV) W + U 2 dS / N. The terms that are equal at all positions are in `u_grad_constant`.
    direct.scatter_add_(2, saved.z_argmax.view(batch_size, slice_count, 1, groups), max_grad.mT)
    u_grad = torch.bmm(direct.flatten(0, 1), scaled_whitener.flatten(0, 1)).view_as(u)
    u_grad.flatten(1, 2).baddbmm_(u.flatten(1, 2), covariance_grad.to(x.dtype))
    del u, direct
    x_grad, *spatial_grads = _backpropagate_norm(
        x, u_grad, u_grad_constant, saved.norm_statistics, saved.y_pool, saved.spatial_attention, weights, gate_offset
    )
    return x_grad, Weights(*spatial_grads, *channel_grads)
