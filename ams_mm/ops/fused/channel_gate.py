"""The steps on per-channel tensors, from the pool of V to the channel attention and back."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ams_mm.ops.fused.parameters import Weights
from ams_mm.ops.reference import compute_channel_attention


class ChannelGateGrads(NamedTuple):
    """The gradient of V is ``weight * (direct + max_grad at the argmax) + constant / P``, after centering.

    The direct gradient of Z is the part that does not pass through the pool: the output's gradient times the gate.
    """

    mean_grad: Tensor  # [B, C]: of the mean of Z over positions
    max_grad: Tensor  # [B, C]: of the maximum of Z over positions
    constant: Tensor  # [B, C]
    weight_grads: tuple[Tensor, ...]  # of `weight`, `bias`, `squeeze` and `expand`


def compute_attention(v_pool: Tensor, weights: Weights) -> Tensor:
    """Compute the channel attention.

    Args:
        v_pool: The mean of V over positions, and V at the argmax of Z, [B, 2, C].
        weights: The parameters.

    Returns:
        The attention [B, C].
    """
    z_pool = torch.addcmul(weights.bias, v_pool, weights.weight)
    return compute_channel_attention(z_pool, weights.squeeze, weights.expand)


def backpropagate_attention(
    logit_grad: Tensor, direct_sum: Tensor, direct_v_sum: Tensor, v_pool: Tensor, weights: Weights, groups: int
) -> ChannelGateGrads:
    """Backpropagate through the channel attention's MLP, and the scale and shift of the whitening.

    Args:
        logit_grad: The gradient of the attention before its sigmoid, [B, C].
        direct_sum: The sum over positions of Z's direct gradient, [B, C].
        direct_v_sum: The sum over positions of that gradient times V, [B, C].
        v_pool: The input of :func:`compute_attention`.
        weights: The parameters.
        groups: The number of groups.

    Returns:
        The per-channel terms of V's gradient, and the gradients of four parameters.
    """
    z_pool = torch.addcmul(weights.bias, v_pool, weights.weight)
    hidden = F.linear(z_pool, weights.squeeze).relu()
    hidden_grad = (logit_grad @ weights.expand).unsqueeze(1) * (hidden > 0)
    pool_grad = hidden_grad @ weights.squeeze
    mean_grad, max_grad = pool_grad.unbind(1)
    z_grad_sum = direct_sum + pool_grad.sum(1)
    weight_grads = (
        (direct_v_sum + (pool_grad * v_pool).sum(1)).sum(0),
        z_grad_sum.sum(0),
        hidden_grad.flatten(0, 1).T @ z_pool.flatten(0, 1),
        logit_grad.T @ hidden.sum(1),
    )
    group_mean = (weights.weight * z_grad_sum).unflatten(1, (-1, groups)).mean(1, keepdim=True)
    constant = (weights.weight * mean_grad).unflatten(1, (-1, groups)) - group_mean
    return ChannelGateGrads(mean_grad, max_grad, constant.flatten(1), weight_grads)
