"""Int8 convolutions, through ONNX Runtime's quantizer."""

from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from torch import Tensor, nn

from ams_mm.apis.quantization.calibration import BATCH_SIZE, MAX_WEIGHT_LEVEL, find_layers, observe_inputs


@torch.no_grad()
def correct_convolution_biases(network: nn.Module, backbone: nn.Module, samples: Tensor) -> None:
    """Round a backbone's convolution weights as the quantizer will, and cancel the mean error in their biases.

    Inputs that follow a ReLU have a large mean, so much of the rounding error is a constant offset per channel.

    Args:
        network: The whole network.
        backbone: Its backbone, which is changed in place.
        samples: Inputs of ``network``.
    """
    input_sums: dict[nn.Conv2d, Tensor] = defaultdict(lambda: torch.zeros(()))

    def accumulate(conv: nn.Conv2d, inputs: Tensor) -> None:
        input_sums[conv] = input_sums[conv] + inputs.sum(0, keepdim=True)

    convs = [conv for conv in find_layers(backbone, nn.Conv2d).values() if conv.bias is not None]
    observe_inputs(network, samples, convs, accumulate)
    for conv, input_sum in input_sums.items():
        steps = conv.weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-20) / MAX_WEIGHT_LEVEL
        rounded = (conv.weight / steps).round() * steps
        conv.bias += conv._conv_forward(input_sum / len(samples), conv.weight - rounded, None).mean((0, 2, 3))
        conv.weight.copy_(rounded)


def quantize_convolutions(model: onnx.ModelProto, samples: np.ndarray, clip_outliers: bool) -> onnx.ModelProto:
    """Quantize a graph's convolutions and the operators that connect them. AMS, the neck and the head stay in float32.

    Args:
        model: The float graph.
        samples: Its inputs, from which the activation ranges are measured.
        clip_outliers: Whether each range is the mean of the batches' ranges rather than their union. That leaves
            more levels for common values, but distorts unusual images.

    Returns:
        The quantized graph.
    """
    shapes = {weight.name: weight.dims for weight in model.graph.initializer}
    nodes: list[onnx.NodeProto] = []
    quantized_outputs: set[str] = set()
    for node in model.graph.node:
        is_convolution = node.op_type == "Conv" and shapes[node.input[1]][0] > 1  # AMS's spatial gate has one filter
        if is_convolution or (node.op_type in ("Add", "Relu", "MaxPool") and node.input[0] in quantized_outputs):
            nodes.append(node)
            quantized_outputs.update(node.output)
    with TemporaryDirectory() as directory:
        float_path, int8_path = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
        onnx.save(model, float_path)
        quantize_static(
            float_path,
            int8_path,
            _BatchReader(model.graph.input[0].name, samples),
            per_channel=True,
            reduce_range=True,  # to MAX_WEIGHT_LEVEL
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            op_types_to_quantize=sorted({node.op_type for node in nodes}),
            nodes_to_quantize=[node.name for node in nodes],
            extra_options=dict(CalibMovingAverage=clip_outliers),
        )
        return onnx.load(int8_path)


class _BatchReader(CalibrationDataReader):
    def __init__(self, input_name: str, samples: np.ndarray) -> None:
        starts = range(0, len(samples), BATCH_SIZE)
        self._batches = ({input_name: samples[start : start + BATCH_SIZE]} for start in starts)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._batches, None)
