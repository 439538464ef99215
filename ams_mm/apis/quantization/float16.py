"""Simulation of a runtime that executes a float32 graph in float16."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def simulate_float16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Round every float32 weight and intermediate value of a graph to float16.

    Converting the graph's types would not show an overflow on a CPU, where ONNX Runtime computes most float16
    operators in float32.

    Args:
        model: A float32 graph with ``value_info``.

    Returns:
        A copy with the same inputs and outputs.
    """
    simulation = onnx.ModelProto()
    simulation.CopyFrom(model)
    graph = simulation.graph
    for weight in graph.initializer:
        if weight.data_type == TensorProto.FLOAT:
            rounded = numpy_helper.to_array(weight).astype(np.float16).astype(np.float32)
            weight.CopyFrom(numpy_helper.from_array(rounded, weight.name))
    float_names = {value.name for value in graph.value_info if value.type.tensor_type.elem_type == TensorProto.FLOAT}
    graph.ClearField("node")
    for node in model.graph.node:
        graph.node.append(node)
        copied_outputs = graph.node[-1].output
        for index, name in enumerate(node.output):
            if name in float_names:
                copied_outputs[index] = f"{name}/float32"
                graph.node.append(
                    helper.make_node("Cast", [f"{name}/float32"], [f"{name}/half"], to=TensorProto.FLOAT16)
                )
                graph.node.append(helper.make_node("Cast", [f"{name}/half"], [name], to=TensorProto.FLOAT))
    return simulation
