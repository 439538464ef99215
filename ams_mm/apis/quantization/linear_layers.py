"""Int8 linear layers for transformers.

A few channels of a transformer's activations are far larger than the rest, and would leave those only a few levels.
So each input channel is rescaled, with the inverse scale in the weights (SmoothQuant, arXiv 2211.10438), and each
weight's rounding error is compensated by the weights that are rounded after it (GPTQ, arXiv 2210.17323).
"""

from typing import Any

import torch
from torch import Tensor, nn

from ams_mm.apis.quantization.calibration import MAX_WEIGHT_LEVEL, find_layers, observe_inputs
from ams_mm.models.backbones.folded_vit import FoldedBlock

_MAX_ACTIVATION_LEVEL = 255
#: The exponents of a channel's range in its scale, after a norm and elsewhere. At 1 all ranges become equal.
_NORM_EXPONENT, _DEFAULT_EXPONENT = 0.8, 0.6
#: The ridge on the input covariance, relative to its mean variance.
_DAMPING = 0.01
_ROUNDING_BLOCK_SIZE = 32


@torch.no_grad()
def quantize_linear_layers(network: nn.Module, backbone: nn.Module, samples: Tensor) -> None:
    """Replace a backbone's linear layers by int8 ones, in place. The network can then only be exported.

    Args:
        network: The whole network.
        backbone: Its backbone.
        samples: Inputs of ``network`` from which the activation statistics are measured.
    """
    layers = find_layers(backbone, nn.Linear)
    statistics = {layer: _InputStatistics(layer.in_features) for layer in layers.values()}
    observe_inputs(network, samples, statistics, lambda layer, inputs: statistics[layer].update(inputs))
    blocks = [module for module in backbone.modules() if isinstance(module, FoldedBlock)]
    input_norms = {layer: norm for block in blocks for layer, norm in block.get_input_norms().items()}
    for name, layer in layers.items():
        if statistics[layer].row_count:  # a parent may read a layer's weight without calling it
            backbone.set_submodule(name, Int8Linear(layer, statistics.pop(layer), input_norms.get(layer)))


class _InputStatistics:
    """The per-channel range, the sum and the second moments of a layer's inputs."""

    def __init__(self, channels: int) -> None:
        self.minima, self.maxima = torch.full((channels,), torch.inf), torch.full((channels,), -torch.inf)
        self.sums, self.products = torch.zeros(channels), torch.zeros(channels, channels)
        self.row_count = 0

    def update(self, inputs: Tensor) -> None:
        rows = inputs.reshape(-1, len(self.sums))
        self.minima, self.maxima = self.minima.minimum(rows.amin(0)), self.maxima.maximum(rows.amax(0))
        self.sums += rows.sum(0)
        self.products.addmm_(rows.T, rows)
        self.row_count += len(rows)


class Int8Linear(nn.Module):
    """A linear layer that exports as ``QuantizeLinear`` and ``DequantizeLinear`` nodes around a ``MatMul``.

    Args:
        layer: The float layer.
        statistics: The statistics of its inputs.
        input_norm: A norm whose output only ``layer`` reads. The channel scales are then folded into it, in place.
    """

    input_scales: Tensor | None
    bias: Tensor

    def __init__(self, layer: nn.Linear, statistics: _InputStatistics, input_norm: nn.LayerNorm | None) -> None:
        super().__init__()
        weight, minima, maxima = layer.weight, statistics.minima, statistics.maxima
        shift = torch.zeros_like(minima) if input_norm is None else (minima + maxima) / 2
        minima, maxima = (minima - shift).clamp(max=0), (maxima - shift).clamp(min=0)
        ranges = _raise_small_values(maxima - minima)
        if input_norm is None:
            # A channel that the samples rarely activate is not amplified, since other images would saturate it.
            scales = ranges.clamp(min=ranges.median()) ** _DEFAULT_EXPONENT
        else:
            scales = ranges**_NORM_EXPONENT / _raise_small_values(weight.abs().amax(0)) ** (1 - _NORM_EXPONENT)
            input_norm.weight = nn.Parameter(input_norm.weight / scales, False)
            input_norm.bias = nn.Parameter((input_norm.bias - shift) / scales, False)
        lowest = (minima / scales).min()
        input_step = _raise_small_values((maxima / scales).max() - lowest) / _MAX_ACTIVATION_LEVEL

        mean = statistics.sums / statistics.row_count
        covariance = (statistics.products / statistics.row_count - mean.outer(mean)) / scales.outer(scales)
        weight_steps = _raise_small_values((weight * scales).abs().amax(1)) / MAX_WEIGHT_LEVEL
        levels = round_with_error_feedback((weight * scales).T / weight_steps, covariance)
        # The bias is set so that the mean input gives exactly the float layer's output.
        bias = layer(mean) - ((mean - shift) / scales) @ levels * weight_steps

        self.register_buffer("input_scales", 1 / scales if input_norm is None else None)
        self.register_buffer("input_step", input_step)
        self.register_buffer("input_zero_point", (-lowest / input_step).round().to(torch.uint8))
        self.register_buffer("weight", levels.to(torch.int8))
        self.register_buffer("weight_steps", weight_steps)
        self.register_buffer("weight_zero_points", torch.zeros(len(weight_steps), dtype=torch.int8))
        self.register_buffer("bias", bias)

    def forward(self, x: Tensor) -> Tensor:
        """Record the layer's ONNX nodes. Outside an export, the result is meaningless."""
        if self.input_scales is not None:
            x = x * self.input_scales
        levels = _record_node("QuantizeLinear", x, self.input_step, self.input_zero_point, dtype=torch.uint8)
        x = _record_node("DequantizeLinear", levels, self.input_step, self.input_zero_point)
        return x @ _record_node("DequantizeLinear", self.weight, self.weight_steps, self.weight_zero_points) + self.bias


def round_with_error_feedback(weights: Tensor, covariance: Tensor) -> Tensor:
    """Round weights to integers so that the error of ``x @ weights`` is small for inputs with a given covariance.

    Args:
        weights: [I, O] weights in units of the quantization step.
        covariance: The [I, I] covariance of ``x``.

    Returns:
        [I, O] whole numbers within ±``MAX_WEIGHT_LEVEL``.
    """
    order = covariance.diag().argsort(descending=True, stable=True)
    weights, covariance = weights[order].contiguous(), covariance[order][:, order].double()
    covariance.diagonal().add_(_DAMPING * covariance.diag().mean() + 1e-12)
    factor = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(covariance)), upper=True)
    feedback = (factor / factor.diag()[:, None]).float()  # row i regresses input i on the later inputs
    errors = torch.empty_like(weights)
    for start in range(0, len(weights), _ROUNDING_BLOCK_SIZE):
        stop = min(start + _ROUNDING_BLOCK_SIZE, len(weights))
        for index in range(start, stop):
            levels = weights[index].round().clamp_(-MAX_WEIGHT_LEVEL, MAX_WEIGHT_LEVEL)
            errors[index], weights[index] = weights[index] - levels, levels
            weights[index + 1 : stop].addr_(feedback[index, index + 1 : stop], errors[index], alpha=-1)
        weights[stop:].addmm_(feedback[start:stop, stop:].T, errors[start:stop], alpha=-1)
    return weights[order.argsort()]


def _raise_small_values(values: Tensor) -> Tensor:
    """Give dead channels a positive range, so that dividing by it is safe."""
    return values.clamp(min=1e-4 * float(values.max()) + 1e-12)


def _record_node(op_type: str, *inputs: Any, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.onnx.ops.symbolic(op_type, inputs, dtype=dtype, shape=inputs[0].shape)
