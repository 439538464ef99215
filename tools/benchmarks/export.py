"""The speed, cosine and mAP of each CPU runtime, against a plain float32 PyTorch model.

The baseline of a transformer is timm's model of the same name and input size, without AMS.
"""

import argparse
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from ams_mm.allocator import configure_allocator
from ams_mm.apis.embedder import Embedder
from ams_mm.apis.export import MIN_INT8_CROPS, build_network_input, export_onnx
from ams_mm.checkpoint.model_file import StoredModel, load_model, write_model
from ams_mm.config import load_config
from ams_mm.datasets.targets import load_targets
from ams_mm.evaluation.metrics.reid_metric import score_split
from ams_mm.fileio.images import load_image
from ams_mm.models import AMS
from ams_mm.models.acceleration import get_autocast_dtype
from ams_mm.models.mmpretrain_compat import build_module
from ams_mm.parsers.catalog import open_listing
from ams_mm.structures import Targets
from tools.benchmarks.timing import time_interleaved

#: Maps uint8 RGB [N, H, W, 3] crops to [N, D] embeddings.
EmbedFunction = Callable[[np.ndarray], np.ndarray]
BATCH_SIZE = 16
CROP_COUNT = 64


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that ``prepare_model_file`` reads."""
    parser.add_argument("model", nargs="?", help="a model.safetensors (default: random weights for --config)")
    parser.add_argument("--config", default="recipes/best_quick", help="default: %(default)s")


def prepare_model_file(args: argparse.Namespace, directory: Path) -> str:
    """Return the given model file, or write one with random weights into ``directory``."""
    if args.model:
        return args.model
    torch.manual_seed(0)
    model = build_module(load_config(args.config).model)
    path = directory / "model.safetensors"
    write_model(StoredModel(model.architecture, model.state_dict(), {}), path)  # type: ignore[arg-type]
    return str(path)


def build_baseline(model_path: str) -> tuple[str, EmbedFunction]:
    """Return the name and the function of the float32 model that speeds are relative to."""
    model = load_model(model_path).to(memory_format=torch.contiguous_format)
    backbone_cfg, size = model.architecture["backbone"], model.data_preprocessor.size
    if backbone_cfg["type"] == "TimmViT":
        import timm

        name, network = "timm fp32", timm.create_model(backbone_cfg["name"], img_size=size, num_classes=0)
    else:
        name, network = "PyTorch fp32, NCHW", model
        for module in model.modules():
            if isinstance(module, AMS):
                module.backend = "reference"
    network.requires_grad_(False).eval()
    return name, lambda crops: torch.cat([network(x) for x in build_network_input(crops).split(BATCH_SIZE)]).numpy()


def iter_runtimes(
    model_path: str, names: Sequence[str], int8_crops: list[str], directory: Path
) -> Iterator[tuple[str, EmbedFunction]]:
    """Yield the name and the function of each requested runtime. A file is exported only when its row is due."""
    if "pytorch" in names:
        yield "ams embed --no-amp", _load_embedder(model_path, amp=False)
        if get_autocast_dtype("cpu"):
            yield "ams embed, bf16", _load_embedder(model_path)
    for precision in (name for name in ("int8", "fp32") if name in names):
        path = str(directory / f"{precision}.onnx")
        export_onnx(model_path, path, int8_crops if precision == "int8" else None)
        yield f"ONNX Runtime {precision}", _load_embedder(path)
        if find_spec("openvino"):
            for hint in ("f32", "bf16") if get_autocast_dtype("cpu") else ("f32",):
                yield f"OpenVINO {precision}, {hint}", _load_openvino(path, hint)


def format_scores(embed: EmbedFunction, targets: Targets, size: tuple[int, int]) -> str:
    """Return each target's mAP, averaged over its splits, and their mean."""
    path_batches = (targets.paths[start : start + CROP_COUNT] for start in range(0, len(targets.paths), CROP_COUNT))
    embeddings = np.concatenate([embed(_load_crops(paths, size)) for paths in path_batches])
    scores = {
        target.name: statistics.fmean(score_split(embeddings, targets, target, split).mAP for split in target.splits)
        for target in targets.targets
    }
    scores["mean"] = statistics.fmean(scores.values())
    return "".join(f"  {name} {score:.2f}" for name, score in scores.items())


def _load_embedder(path: str, amp: bool = True) -> EmbedFunction:
    return partial(Embedder(path, "cpu", amp, show_progress=False), channel_order="rgb")


def _load_openvino(path: str, precision: str) -> EmbedFunction:
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    from openvino import Core

    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": precision}
    compiled = Core().compile_model(path, "CPU", {**settings, "ENABLE_HYPER_THREADING": True})
    return lambda crops: np.concatenate([compiled(x.numpy())[0] for x in build_network_input(crops).split(BATCH_SIZE)])


def _load_crops(paths: Sequence[str], size: tuple[int, int]) -> np.ndarray:
    return np.stack([load_image(path, size) for path in paths])


def main(argv: Sequence[str] | None = None) -> None:
    """Print one row for each runtime."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    runtime_names = ("pytorch", "int8", "fp32")
    parser.add_argument("--runtimes", nargs="+", choices=runtime_names, default=runtime_names)
    parser.add_argument("--crops", help="the dataset that calibrates int8 (default: the fewest demo crops allowed)")
    parser.add_argument("--targets", nargs="+", help="also score each runtime on these, which takes minutes")
    parser.add_argument("--rounds", type=int, default=5, help="timed passes over the crops (default: %(default)s)")
    parser.add_argument("--data-root")
    args = parser.parse_args(argv)
    configure_allocator()
    records = open_listing(args.crops or "demo_unseen", args.data_root).records
    int8_crops = [record.path for record in (records if args.crops else records[:MIN_INT8_CROPS])]
    targets = load_targets(args.targets or ["demo_unseen"], args.data_root)

    with tempfile.TemporaryDirectory() as directory:
        model_path = prepare_model_file(args, Path(directory))
        baseline_name, baseline = build_baseline(model_path)
        model = load_model(model_path)
        size = model.data_preprocessor.size
        crops = _load_crops(targets.paths[:: len(targets.paths) // CROP_COUNT][:CROP_COUNT], size)
        with torch.no_grad():
            expected = model(model.data_preprocessor({"inputs": torch.from_numpy(crops)})["inputs"]).numpy()
        print(f"{CROP_COUNT} crops at {size[0]}x{size[1]}, {torch.get_num_threads()} threads; against {baseline_name}")
        print(f"{'':<23}{'img/s':>7}{'baseline':>10}{'ratio':>8}{'min cosine':>12}", flush=True)
        for name, embed in iter_runtimes(model_path, args.runtimes, int8_crops, Path(directory)):
            functions = {name: partial(embed, crops), baseline_name: partial(baseline, crops)}
            speed, baseline_speed = (
                CROP_COUNT / seconds for seconds in time_interleaved(functions, args.rounds).values()
            )
            row = f"{name:<23}{speed:7.1f}{baseline_speed:10.1f}{speed / baseline_speed:7.2f}x"
            row += f"{(embed(crops) * expected).sum(axis=1).min():12.5f}"
            print(row + (format_scores(embed, targets, size) if args.targets else ""), flush=True)


if __name__ == "__main__":
    main()
