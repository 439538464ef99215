"""The fused forward and backward passes as one autograd function."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ams_mm.ops.fused.backward import run_backward
from ams_mm.ops.fused.forward import SavedTensors, run_forward
from ams_mm.ops.fused.parameters import Options, Weights
from ams_mm.ops.precision import get_accumulation_dtype


def _normalize_strides(tensor: Tensor) -> Tensor:
    """Return ``tensor`` detached and with contiguous strides, also for size 1: compiled code is keyed on strides."""
    tensor = tensor.detach().contiguous()
    return tensor.view(-1).view(tensor.shape) if 1 in tensor.shape else tensor


def _convert_to_nhwc(tensor: Tensor) -> Tensor:
    return _normalize_strides(tensor.permute(0, 2, 3, 1))


def _view_as_nchw(tensor: Tensor, x: Tensor) -> Tensor:
    return tensor.view(x.shape).permute(0, 3, 1, 2).detach()


class _FusedAMS(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, options: Options, x: Tensor, *parameters: Tensor) -> Tensor:
        x, weights = _convert_to_nhwc(x), Weights(*map(_normalize_strides, parameters))
        with torch.autocast(x.device.type, enabled=False):
            output, saved = run_forward(x, weights, options)
        ctx.save_for_backward(x, *weights, *saved)
        ctx.options = options
        return _view_as_nchw(output, x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        x, *tensors = ctx.saved_tensors
        weight_count = len(Weights._fields)
        weights, saved = Weights(*tensors[:weight_count]), SavedTensors(*tensors[weight_count:])
        with torch.autocast(x.device.type, enabled=False):
            x_grad, weight_grads = run_backward(_convert_to_nhwc(output_grad), x, saved, weights, ctx.options)
        return None, _view_as_nchw(x_grad, x), *weight_grads


@torch._disable_dynamo  # torch.compiler.disable, with the import deferred to the first call
def apply_ams(x: Tensor, weights: Weights, groups: int, residual: bool, solver: str) -> Tensor:
    """Apply instance normalization, the spatial gate, group whitening and the channel gate.

    Args:
        x: A non-empty feature map [B, C, H, W].
        weights: The parameters.
        groups: The number of groups, a divisor of C.
        residual: Whether a gate is 1 + attention instead of the attention.
        solver: "exact" or "five_steps".

    Returns:
        A channels-last tensor with the shape and dtype of ``x``.
    """
    if len(x) == 1:  # torch.compile would specialize on a batch size of 1
        return apply_ams(x.expand(2, -1, -1, -1), weights, groups, residual, solver)[:1]
    dtype = get_accumulation_dtype(x)
    return _FusedAMS.apply(Options(groups, float(residual), solver), x, *(weight.to(dtype) for weight in weights))
