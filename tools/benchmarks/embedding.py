"""Embedding throughput through tools/test.py, loading and compiling included, and the mAP beside the plain loop's."""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from ams_mm.checkpoint.model_file import StoredModel, load_model, write_model
from ams_mm.config import load_config
from ams_mm.datasets.targets import load_targets
from ams_mm.evaluation.metrics.reid_metric import score_split
from ams_mm.registry import MODELS
from tools.benchmarks import plain
from tools.benchmarks.commands import parse_logged_speeds


def generate_target(directory: Path, image_count: int) -> str:
    """Fill a directory with copies of the demo's test crops, in one subdirectory for each identity, and return it."""
    demo = load_targets(["demo_unseen"], None)
    for index in range(image_count):
        repetition, row = divmod(index, len(demo.paths))
        path = directory / f"{repetition}_{demo.identities[row]}" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        jpeg = Path(demo.paths[row]).read_bytes()
        comment = b"\xff\xfe\x00\x0a%08d" % repetition  # byte-identical copies would be excluded from the test
        path.write_bytes(jpeg[:2] + comment + jpeg[2:])
    return str(directory)


def main(argv: Sequence[str] | None = None) -> None:
    """Print the throughput and the mAP of tools/test.py and of the plain loop."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="ams_protocol1", help="such as recipes/best_quick (default: %(default)s)")
    parser.add_argument("--model", help="trained with that config (default: random weights)")
    parser.add_argument("--targets", nargs="+", help="default: generated crops")
    parser.add_argument("--images", type=int, default=40000 if plain.ON_GPU else 3000, help="how many to generate")
    args = parser.parse_args(argv)
    print(f"Embedding with {args.config}, on {plain.DEVICE}", flush=True)
    with tempfile.TemporaryDirectory() as work_dir:
        model_path = args.model or f"{work_dir}/model.safetensors"
        if not args.model:
            model = MODELS.build(load_config(args.config).model)
            write_model(StoredModel(model.architecture, model.state_dict(), {}), model_path)
        specs = args.targets or [generate_target(Path(work_dir, "crops"), args.images)]
        arguments = [args.config, model_path, "--targets", *specs, "--work-dir", work_dir]
        [(speed, _)] = parse_logged_speeds("test", arguments, 1)
        score = json.loads(Path(work_dir, "results.json").read_bytes())["metrics"]["mean/mAP"]
        print(f"ours        {speed:8.1f} img/s  mAP {score:.2f}", flush=True)

        targets, model = load_targets(specs, None), load_model(model_path).to(plain.DEVICE)
        start_time = time.perf_counter()
        embeddings = plain.embed_images(model, targets.paths).numpy()
        plain_speed = len(embeddings) / (time.perf_counter() - start_time)
    plain_score = statistics.fmean(
        statistics.fmean(score_split(embeddings, targets, target, split).mAP for split in target.splits)
        for target in targets.targets
    )
    print(f"plain loop  {plain_speed:8.1f} img/s  mAP {plain_score:.2f}  ours is {speed / plain_speed:.2f}x")


if __name__ == "__main__":
    main()
