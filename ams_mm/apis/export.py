"""Export of a trained model as one ONNX file, checked against PyTorch."""

import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from ams_mm import __version__
from ams_mm.apis.quantization.calibration import find_layers
from ams_mm.apis.quantization.linear_layers import quantize_linear_layers
from ams_mm.apis.runtimes import onnx as runtime
from ams_mm.apis.trackers import TrackerReID
from ams_mm.errors import InputError, import_optional
from ams_mm.fileio import FilePath
from ams_mm.fileio.images import load_image
from ams_mm.fileio.output import write_atomically
from ams_mm.fileio.overwrite import OutputKind, check_output
from ams_mm.models.acceleration import fold_transformer
from ams_mm.models.data_preprocessors.reid_preprocessor import IMAGENET_MEAN, IMAGENET_STD
from ams_mm.synthetic.pedestrians import draw_person, sample_person

OPSET = 18
CHECKED_BATCH_SIZES = (1, 2, 7, 64)
MIN_COSINE, MIN_INT8_COSINE = 0.9999, 0.85
MIN_INT8_CROPS, MAX_INT8_CROPS = 32, 256
#: The (mean, std) that the caller applies when the graph does the normalization itself.
_UNIT_RANGE = (0.0, 0.0, 0.0), (255.0, 255.0, 255.0)
_FLOAT16_BATCH_SIZE = 7


class ExportCheck(NamedTuple):
    """The smallest cosines between an exported file's embeddings and those of float32 PyTorch.

    Attributes:
        cosines: By batch size.
        float16_cosine: With every value rounded to float16; NaN if that overflows, and None for an int8 file.
    """

    cosines: dict[int, float]
    float16_cosine: float | None


def export_onnx(
    model: FilePath,
    output: FilePath,
    int8_crops: Sequence[str] | None = None,
    normalize_in_graph: bool = False,
    overwrite: bool = False,
) -> ExportCheck:
    """Write a model as ONNX.

    Args:
        model: A ``model.safetensors`` or a training checkpoint.
        output: The ``.onnx`` file.
        int8_crops: Images like those that the file will embed. If given, the backbone is quantized with their ranges.
        normalize_in_graph: Whether the file takes pixels divided by 255, rather than ImageNet-normalized ones.
        overwrite: Whether a file that is not an earlier export may be replaced.

    Returns:
        The results of the file's check.

    Raises:
        InputError: If a library is missing, ``output`` may not be written, there are too few crops, or the file
            fails its check. Nothing is written then.
    """
    runtime.import_onnxruntime("`ams export`")
    onnx, _ = (import_optional(name, "`ams export`", "export") for name in ("onnx", "onnxscript"))
    from ams_mm.apis.quantization.float16 import simulate_float16

    if int8_crops is not None and len(int8_crops) < MIN_INT8_CROPS:
        raise InputError(f"--int8 needs at least {MIN_INT8_CROPS} crops to measure ranges, not {len(int8_crops)}.")
    check_output(output, OutputKind.EXPORT, [model, *(int8_crops or ())], overwrite)
    mean, std = _UNIT_RANGE if normalize_in_graph else (IMAGENET_MEAN, IMAGENET_STD)
    network = TrackerReID(model, mean, std).to(memory_format=torch.contiguous_format)
    is_int8 = int8_crops is not None

    with tqdm(total=3, desc="Exporting", unit="step", leave=False, disable=None) as progress, _suppress_logs():
        crops = _draw_crops(network.size) if int8_crops is None else _load_crops(int8_crops, network.size)
        samples = build_network_input(crops, mean, std)
        check_samples = samples[torch.arange(max(CHECKED_BATCH_SIZES)) % len(samples)]
        expected = torch.cat([network(batch) for batch in check_samples.split(8)]).numpy()
        progress.update()

        fold_transformer(network.model)
        graphs = _trace_int8(network, samples, model) if is_int8 else [_trace(network, samples, model)]
        progress.update()

        results = [(graph, _measure_cosines(graph, check_samples, expected, CHECKED_BATCH_SIZES)) for graph in graphs]
        graph, cosines = max(results, key=lambda result: min(result[1].values()))
        min_cosine = MIN_INT8_COSINE if is_int8 else MIN_COSINE
        if failed_sizes := [size for size, cosine in cosines.items() if not cosine >= min_cosine]:
            fix = "Export it without --int8" if is_int8 else "Check the model with `ams test`"
            raise InputError(
                f"The export of {model} differs from PyTorch at batch size {failed_sizes[0]}: cosine "
                f"{cosines[failed_sizes[0]]:.5f}, under {min_cosine}. Nothing was written. {fix}."
            )
        float16_cosine = None
        if not is_int8:
            float16_cosines = _measure_cosines(simulate_float16(graph), check_samples, expected, [_FLOAT16_BATCH_SIZE])
            float16_cosine = float16_cosines[_FLOAT16_BATCH_SIZE]
    metadata = _build_metadata(network, "int8" if is_int8 else "float32", mean, std)
    onnx.helper.set_model_props(graph, {runtime.METADATA_KEY: json.dumps(metadata)})
    graph.producer_name, graph.producer_version = "ams_mm", __version__
    with write_atomically(output) as temporary_path:
        temporary_path.write_bytes(graph.SerializeToString())
    return ExportCheck(cosines, float16_cosine)


def build_network_input(
    crops: np.ndarray, mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD
) -> Tensor:
    """Normalize uint8 RGB [N, H, W, 3] crops to the float32 [N, 3, H, W] input of an export or a ``TrackerReID``."""
    return torch.from_numpy(runtime.normalize_crops(crops, mean, std))


def _load_crops(paths: Sequence[str], size: tuple[int, int]) -> np.ndarray:
    indices = np.random.default_rng(0).permutation(len(paths))[:MAX_INT8_CROPS].tolist()
    return np.stack([load_image(paths[index], size) for index in indices])


def _draw_crops(size: tuple[int, int]) -> np.ndarray:
    rng = np.random.default_rng(0)
    crops = np.empty((max(CHECKED_BATCH_SIZES), *size, 3), np.uint8)
    for crop in crops:
        pixels, mask = draw_person(sample_person(rng), rng, size)
        background = rng.uniform(40, 180, 3) + rng.uniform(0, 40, crop.shape)
        crop[:] = background + (pixels - background) * mask[..., None]
    return crops


def _trace_int8(network: TrackerReID, samples: Tensor, origin: FilePath) -> list[Any]:
    """Quantize the backbone's linear layers or convolutions, whichever hold more weights; return candidate graphs."""
    from ams_mm.apis.quantization.convolutions import correct_convolution_biases, quantize_convolutions

    backbone = network.model.backbone
    linear_weight_count, conv_weight_count = (
        sum(layer.weight.numel() for layer in find_layers(backbone, layer_type).values())
        for layer_type in (nn.Linear, nn.Conv2d)
    )
    if linear_weight_count > conv_weight_count:
        quantize_linear_layers(network, backbone, samples)
        return [_trace(network, samples, origin)]
    correct_convolution_biases(network, backbone, samples)
    graph = _trace(network, samples, origin)
    return [quantize_convolutions(graph, samples.numpy(), clip_outliers) for clip_outliers in (False, True)]


def _trace(network: TrackerReID, samples: Tensor, origin: FilePath) -> Any:
    try:
        program = torch.onnx.export(
            network,
            (samples[:2],),
            input_names=[runtime.INPUT_NAME],
            output_names=[runtime.OUTPUT_NAME],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise InputError(f"{origin} has a layer that PyTorch cannot export to ONNX: {cause}") from error
    assert program is not None
    model = program.model_proto
    for message in (model.graph, *model.graph.node):
        message.ClearField("metadata_props")  # stack traces, which hold local paths
    return model


def _build_metadata(
    network: TrackerReID, precision: str, mean: Sequence[float], std: Sequence[float]
) -> dict[str, Any]:
    return dict(
        format_version=runtime.FORMAT_VERSION,
        model=network.fingerprint,
        precision=precision,
        input=dict(
            name=runtime.INPUT_NAME,
            layout="NCHW",
            channel_order="RGB",
            size=network.size,
            resize="to size, ignoring the aspect ratio: by area to shrink, bilinearly to enlarge",
            normalise="(pixels from 0 to 255 - mean) / std, by the caller",
            mean=mean,
            std=std,
        ),
        output=dict(name=runtime.OUTPUT_NAME, dimensions=network.head.out_channels, length=1, similarity="dot product"),
    )


def _measure_cosines(graph: Any, samples: Tensor, expected: np.ndarray, batch_sizes: Sequence[int]) -> dict[int, float]:
    session = runtime.create_session(graph.SerializeToString())
    outputs = {size: session.run(None, {runtime.INPUT_NAME: samples[:size].numpy()})[0] for size in batch_sizes}
    return {size: float((actual * expected[:size]).sum(axis=1).min()) for size, actual in outputs.items()}


@contextmanager
def _suppress_logs() -> Iterator[None]:
    """Hide the exporter's and the quantizer's warnings. The check decides whether the file is correct."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(previous_level)
