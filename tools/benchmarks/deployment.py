"""The start-up time of ``ams embed``, its throughput from files, and the duration of each deployment command."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ams_mm.allocator import configure_allocator
from ams_mm.apis.embedder import Embedder
from ams_mm.parsers.image_paths import find_images
from ams_mm.retrieval import Gallery
from tools.benchmarks.embedding import generate_target
from tools.benchmarks.export import CROP_COUNT, add_model_arguments, build_baseline, prepare_model_file
from tools.benchmarks.timing import measure_seconds, time_interleaved

SECTIONS = ("startup", "throughput", "commands")


def run_python(*arguments: object) -> None:
    """Run a new interpreter, discarding its standard output."""
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def time_command(title: str, *arguments: object) -> None:
    """Print the duration of one ``ams`` command."""
    print(f"{title:<58}{measure_seconds(partial(run_python, '-m', 'ams_mm', *arguments)):6.1f} s", flush=True)


def measure_startup(model: str, directory: Path) -> None:
    """Print the time that a new process takes to embed one crop, against the time it takes to import PyTorch."""
    crop = find_images([generate_target(directory / "one-crop", 1)])[0]
    script = "import sys; from ams_mm import ReIDInferencer; ReIDInferencer(sys.argv[1])(sys.argv[2])"
    commands = {
        "ams embed": ("-m", "ams_mm", "embed", model, crop, "-o", directory / "out.npz"),
        "ReIDInferencer": ("-c", script, model, crop),
    }
    for name, arguments in commands.items():
        functions = {name: partial(run_python, *arguments), "torch": partial(run_python, "-c", "import torch")}
        seconds, torch_seconds = time_interleaved(functions, rounds=3).values()
        ratio = seconds / torch_seconds
        print(f"{name}, one crop: {seconds:.2f} s; import torch {torch_seconds:.2f} s; {ratio:.2f}x", flush=True)


def measure_throughput(model: str, directory: Path, image_count: int) -> None:
    """Print the throughput from files, of the runtime alone on one decoded batch, and of the CPU baseline."""
    embedder = Embedder(model, show_progress=False)
    batch_count = max(image_count // embedder.batch_size, 1)
    paths = find_images([generate_target(directory / "throughput", batch_count * embedder.batch_size)])
    crops = next(embedder.preprocess(paths, embedder.batch_size))["inputs"]
    baseline_name, baseline = build_baseline(model)
    functions = {
        "files": lambda: embedder(paths),
        "decoded": lambda: [embedder.forward({"inputs": crops}) for _ in range(batch_count)],
        "baseline": lambda: baseline(crops[:CROP_COUNT]),
    }
    seconds = time_interleaved(functions, rounds=3)
    file_speed, decoded_speed = len(paths) / seconds["files"], len(paths) / seconds["decoded"]
    baseline_speed = len(crops[:CROP_COUNT]) / seconds["baseline"]
    print(
        f"From files on {embedder.device}: {file_speed:,.0f} img/s; {file_speed / decoded_speed:.0%} of the speed on "
        f"decoded crops; {file_speed / baseline_speed:.2f}x {baseline_name} on the CPU",
        flush=True,
    )


def fill_gallery(path: Path, embedder: Embedder, entry_count: int) -> None:
    """Add random embeddings to a gallery until it has ``entry_count`` entries."""
    rng = np.random.default_rng(0)
    with Gallery(path, embedder.fingerprint) as gallery:
        for start in range(gallery.count(), entry_count, 10_000):
            keys = [str(key) for key in range(start, min(start + 10_000, entry_count))]
            gallery.add(keys, rng.standard_normal((len(keys), embedder.dimensions), dtype=np.float32), keys)


def measure_commands(model: str, directory: Path, image_count: int, entry_count: int, query_count: int) -> None:
    """Print the duration of each command that embeds crops or uses a gallery, start-up included."""
    crops, gallery = generate_target(directory / f"crops-{entry_count}", image_count), directory / f"{entry_count}.db"
    paths, calibration = find_images([crops]), directory / f"{entry_count}.safetensors"
    crops_label, entries_label = f"{image_count:,} crops", f"{entry_count:,} entries"
    time_command(f"embed: {crops_label}", "embed", model, crops, "-o", directory / "out.npz")
    time_command(f"report: {crops_label}", "report", model, "--targets", crops, "-o", directory / "report.html")
    time_command(f"calibrate: {crops_label}", "calibrate", model, "--labelled", crops, "-o", calibration)
    time_command(f"gallery add: {crops_label}", "gallery", "add", model, gallery, crops)
    fill_gallery(gallery, Embedder(model), entry_count)
    time_command(f"gallery info: {entries_label}", "gallery", "info", gallery)
    time_command(f"search: {query_count} queries, {entries_label}", "search", model, gallery, *paths[:query_count])
    identity = Path(paths[0]).parent.name
    time_command(f"gallery remove: one identity, {entries_label}", "gallery", "remove", gallery, "--identity", identity)
    time_command(f"export --int8: {crops_label}", "export", model, "-o", directory / "out.onnx", "--int8", crops)


def main(argv: Sequence[str] | None = None) -> None:
    """Run the requested sections."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument(
        "--images", type=int, default=3000, help="crops in the large directory; throughput uses a third"
    )
    parser.add_argument("--entries", type=int, default=50_000, help="entries in the large gallery")
    args = parser.parse_args(argv)
    configure_allocator()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        model = prepare_model_file(args, directory)
        if "startup" in args.sections:
            measure_startup(model, directory)
        if "throughput" in args.sections:
            measure_throughput(model, directory, args.images // 3)
        if "commands" in args.sections:
            measure_commands(model, directory, CROP_COUNT, CROP_COUNT, 1)
            measure_commands(model, directory, args.images, args.entries, 200)
            time_command("export", "export", model, "-o", directory / "out.onnx")


if __name__ == "__main__":
    main()
