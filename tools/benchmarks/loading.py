"""Loading and augmenting 128×64 JPEGs on one core, beside the PIL pipeline with the same four augmentations."""

import argparse
from collections.abc import Sequence
from typing import Any

import cv2
import torch
from torch.utils.data import default_collate

from ams_mm.allocator import configure_allocator
from ams_mm.config import load_config
from ams_mm.datasets import collate_crops
from ams_mm.datasets.samplers.pk_sampler import SeededBatch
from ams_mm.registry import DATASETS, MODELS
from tools.benchmarks import plain
from tools.benchmarks.timing import time_interleaved


def main(argv: Sequence[str] | None = None) -> None:
    """Print the throughput of each pipeline."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=2, default=[384, 128])
    args = parser.parse_args(argv)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    configure_allocator()
    dataset, indices = DATASETS.build(load_config("demo").train_dataloader.dataset), SeededBatch(range(128), seed=0)
    images = plain.PILDataset(dataset.sources.paths, args.size, training=True)
    cfg = load_config("ams_protocol1", {"model.data_preprocessor.size": args.size}).model.data_preprocessor
    cpu_preprocessor, device_preprocessor = MODELS.build(cfg), MODELS.build(cfg).to(plain.DEVICE)

    def load_batch() -> dict[str, Any]:
        return collate_crops(dataset.__getitems__(indices), tuple(args.size))

    functions = {
        "PIL pipeline": lambda: default_collate([images[index] for index in indices]),
        "ours, all on the CPU": lambda: cpu_preprocessor(load_batch(), training=True),
        "ours, loader only": load_batch,
    }
    if plain.ON_GPU:
        functions["ours, GPU augments"] = lambda: device_preprocessor(load_batch(), training=True)
    timings = time_interleaved(functions, rounds=9)
    torch.set_num_threads(thread_count)
    print(f"Loading and augmenting at {args.size[0]}×{args.size[1]}, one core")
    for name, seconds in timings.items():
        print(f"{name:24}{len(indices) / seconds:8.0f} img/s  {timings['PIL pipeline'] / seconds:5.1f}x")


if __name__ == "__main__":
    main()
