"""Time ``evaluate`` beside a full distance matrix, argsort and scoring, and measure the peak memory of each."""

import argparse
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ams_mm.retrieval import DISTRACTOR, evaluate
from ams_mm.retrieval.similarity import iter_slices, multiply_fp32
from tools.benchmarks.timing import measure_seconds

#: Queries, gallery items, identities, distractors and cameras.
SIZES = {
    "small": (300, 2_000, 100, 200, 6),
    "market": (3_368, 15_913, 750, 2_798, 6),
    "market500k": (3_368, 515_913, 750, 502_798, 6),
    "msmt17": (11_659, 82_161, 3_060, 0, 15),
}


def generate_embeddings(ids: np.ndarray, cameras: np.ndarray, dim: int, noise: float) -> Tensor:
    """Generate unit embeddings with a shared mean, camera offsets, identity clusters and a decaying spectrum."""
    generator = torch.Generator().manual_seed(0)
    spectrum = normalize(1 / (torch.arange(dim) + 40.0), dim=0)
    basis = torch.linalg.qr(torch.randn(dim, dim, generator=generator)).Q * spectrum
    centers = torch.randn(ids.max() + 1, dim, generator=generator)
    shared_mean = 0.6 * torch.randn(dim, generator=generator)
    offsets = shared_mean + 0.3 * torch.randn(cameras.max() + 1, dim, generator=generator)
    embeddings = torch.empty(len(ids), dim)
    for rows in iter_slices(len(ids), 1024):
        identity_centers, is_distractor = centers[ids[rows]], torch.from_numpy(ids[rows] == DISTRACTOR)
        identity_centers[is_distractor] = torch.randn(int(is_distractor.sum()), dim, generator=generator)
        difficulty = noise * (0.5 + torch.rand(len(identity_centers), 1, generator=generator))
        deviations = difficulty * torch.randn(identity_centers.shape, generator=generator)
        latent = identity_centers + offsets[cameras[rows]] + deviations
        embeddings[rows] = normalize(multiply_fp32(latent, basis))
    return embeddings


def sort_and_score(distances: np.ndarray, labels: Sequence[np.ndarray]) -> float:
    """Compute mAP from a full argsort. Scoring costs two table lookups per pair, as in a compiled loop."""
    query_ids, gallery_ids, query_cameras, gallery_cameras = labels
    precisions = []
    for order, identity, camera in zip(np.argsort(distances, axis=1), query_ids, query_cameras, strict=True):
        indices = np.flatnonzero((gallery_ids == identity).take(order))
        is_excluded = gallery_cameras[order[indices]] == camera
        ranks = (indices + 1 - is_excluded.cumsum())[~is_excluded]
        if len(ranks):
            precisions.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
    return 100 * float(np.mean(precisions))


def evaluate_full_matrix(query: Tensor, gallery: Tensor, labels: Sequence[np.ndarray]) -> float:
    return sort_and_score((1 - normalize(query) @ normalize(gallery).T).cpu().numpy(), labels)


def evaluate_blockwise(query: Tensor, gallery: Tensor, labels: Sequence[np.ndarray]) -> float:
    return evaluate(query, gallery, *labels).mAP


Implementation = Callable[[Tensor, Tensor, Sequence[np.ndarray]], float]


def get_peak_memory_gib() -> float:
    """Return the peak resident memory of this process."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20)


def measure_implementation(implementation: Implementation, size: str, dim: int, device: str) -> tuple[float, ...]:
    """Measure wall seconds, CPU seconds, the process's peak GiB, the embeddings' GiB, peak GPU GiB, and mAP."""
    query_count, gallery_size, identity_count, distractor_count, camera_count = SIZES[size]
    rng = np.random.default_rng(0)
    ids, cameras = (rng.integers(count, size=query_count + gallery_size) for count in (identity_count, camera_count))
    ids[len(ids) - distractor_count :] = DISTRACTOR
    embeddings = generate_embeddings(ids, cameras, dim, noise=1.7).to(device)
    labels = [part for array in (ids, cameras) for part in (array[:query_count], array[query_count:])]
    # A small call loads the kernels.
    implementation(embeddings[:32], embeddings[:64], [ids[:32], ids[:64], np.zeros(32), np.ones(64)])
    scores, start = [], time.process_time()
    wall_seconds = measure_seconds(
        lambda: scores.append(implementation(embeddings[:query_count], embeddings[query_count:], labels))
    )
    gpu_gib = torch.cuda.max_memory_allocated() / 2**30 if embeddings.is_cuda else 0
    cpu_seconds = time.process_time() - start
    return wall_seconds, cpu_seconds, get_peak_memory_gib(), embeddings.nbytes / 2**30, gpu_gib, scores[0]


def compare_implementations(
    implementations: Mapping[str, Implementation],
    argv: Sequence[str] | None,
    description: str,
    sizes: list[str],
    oversized: set[str],
) -> None:
    """Run each implementation in its own process. The first is the baseline, skipped at ``oversized`` sizes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--size", nargs="+", choices=SIZES, default=sizes)
    parser.add_argument("--dim", type=int, default=2048)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args(argv)
    print(f"{args.device}, {torch.get_num_threads()} threads, {args.dim} dimensions; peak GiB is the whole process's")
    print(f"{'size':12}{'method':13}{'seconds':>8}{'CPU s':>8}{'peak GiB':>10}{'input':>7}{'GPU':>7}{'mAP':>9}  speed")
    for size in args.size:
        wall_times = []
        for name, implementation in list(implementations.items())[size in oversized :]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
                wall_seconds, cpu, peak, input_gib, gpu, score = pool.submit(
                    measure_implementation, implementation, size, args.dim, args.device
                ).result()
            wall_times.append(wall_seconds)
            speed = f"  {wall_times[0] / wall_seconds:.1f}x" if len(wall_times) > 1 else ""
            memory = f"{peak:10.2f}{input_gib:7.2f}{gpu:7.2f}"
            print(f"{size:12}{name:13}{wall_seconds:8.2f}{cpu:8.2f}{memory}{score:9.4f}{speed}", flush=True)


def main(argv: Sequence[str] | None = None) -> None:
    implementations = {"full matrix": evaluate_full_matrix, "ams_mm": evaluate_blockwise}
    compare_implementations(implementations, argv, __doc__, ["msmt17", "market500k"], {"market500k"})


if __name__ == "__main__":
    main()
