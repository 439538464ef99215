"""Run the CUDA tests, if there is a GPU, and then the benchmarks of training, embedding and ranking."""

import subprocess
import sys

import torch

from tools.benchmarks.commands import TOOLS_DIR

BENCHMARKS = ("ams_operator", "loading", "training", "embedding", "ranking", "reranking")

if __name__ == "__main__":
    commands = [["pytest", "-q", "-m", "cuda"]] if torch.cuda.is_available() else []
    commands += [[f"tools.benchmarks.{name}"] for name in BENCHMARKS]
    statuses = [subprocess.call([sys.executable, "-m", *command], cwd=TOOLS_DIR.parent) for command in commands]
    sys.exit(any(statuses))
