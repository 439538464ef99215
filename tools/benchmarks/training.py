"""Training throughput through tools/train.py, loading included, on generated crops."""

import argparse
import statistics
import tempfile
from collections.abc import Sequence

from ams_mm.config import apply_data_section, load_config
from tools.benchmarks import plain
from tools.benchmarks.commands import parse_logged_speeds

SOURCES = ["demo_a", "demo_b", "demo_c"]


def main(argv: Sequence[str] | None = None) -> None:
    """Print the throughput of the config, of the config without AMS, and of the plain loop."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="ams_protocol1", help="such as recipes/best_quick (default: %(default)s)")
    parser.add_argument("--batch", type=int, default=128 if plain.ON_GPU else 16)
    parser.add_argument("--steps", type=int, default=25 if plain.ON_GPU else 3, help="iterations in one timed round")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args(argv)
    overrides = {
        "model.pretrained": None,
        "train_dataloader.batch_size": args.batch,
        "train_dataloader.num_workers": plain.WORKER_COUNT,
        "train_dataloader.sampler.images_per_identity": args.batch // 8,
        "train_dataloader.sampler.steps_per_epoch": 1000,  # a job of real length, stopped once it has been timed
        "default_hooks.logger.interval": args.steps,
        "log_processor.window_size": args.steps,
    }
    print(f"Training {args.config}, batch {args.batch}, on {plain.DEVICE}", flush=True)
    speeds = []

    def print_row(name: str, speed: float, memory: float) -> None:
        speeds.append(speed)
        peak = f"  {memory:5.1f} GiB" if plain.ON_GPU else ""
        print(f"{name:18}{speed:8.1f} img/s{peak}  ours is {speeds[0] / speed:.2f}x", flush=True)

    for name, variant in {"ours": {}, "ours without AMS": {"model.plugins.ams": None}}.items():
        with tempfile.TemporaryDirectory() as work_dir:
            arguments = [args.config, "--sources", *SOURCES, "--targets", "--work-dir", work_dir, "--cfg-options"]
            arguments += [f"{key}={value}" for key, value in (overrides | variant).items()]
            rounds = parse_logged_speeds("train", arguments, args.rounds + 1)[1:]
        print_row(name, statistics.median(speed for speed, _ in rounds), rounds[-1][1])
    cfg = apply_data_section(load_config(args.config, {**overrides, "data.sources": SOURCES}))
    print_row("plain loop", *plain.measure_training(cfg, args.steps, args.rounds))


if __name__ == "__main__":
    main()
