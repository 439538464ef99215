"""Time a warm gallery search beside brute force on a matrix in memory, and measure its recall."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from ams_mm.retrieval import Filter, Gallery
from ams_mm.retrieval.similarity import iter_slices
from tools.benchmarks.ranking import generate_embeddings, get_peak_memory_gib
from tools.benchmarks.timing import measure_seconds, time_interleaved

QUERIES, TIMED_QUERIES, K = 200, 20, 10


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000, help="entries, about ten per identity")
    parser.add_argument("--dim", type=int, default=512)
    args = parser.parse_args(argv)
    rng = np.random.default_rng(0)
    ids, cameras = rng.integers(args.size // 10, size=args.size + QUERIES), rng.integers(15, size=args.size + QUERIES)
    entries, queries = generate_embeddings(ids, cameras, args.dim, noise=1.0).split([args.size, QUERIES])
    keys = [str(row) for row in range(args.size)]
    timed_queries = queries[:TIMED_QUERIES]

    with (
        tempfile.TemporaryDirectory() as directory,
        Gallery(Path(directory, "gallery.db"), "model", create=True) as gallery,
    ):

        def measure_recall(where: Filter, excluded: np.ndarray) -> float:
            hit_count = 0
            for batch in queries.split(TIMED_QUERIES):
                expected = (batch @ entries.T).masked_fill_(torch.from_numpy(excluded), -1).topk(K).indices.tolist()
                for expected_rows, matches in zip(expected, gallery.search(batch, K, where=where), strict=True):
                    hit_count += len({int(match.key) for match in matches}.intersection(expected_rows))
            return hit_count / QUERIES / K

        def add_entries() -> None:
            for rows in iter_slices(args.size, 50_000):
                gallery.add(keys[rows], entries[rows], ids[rows].tolist(), cameras[rows].tolist())

        print(f"{args.size:,} entries of {args.dim} dimensions, {torch.get_num_threads()} threads")
        print(
            f"{'add':36}{measure_seconds(add_entries):9.2f} s, {gallery.get_info().file_bytes / 2**30:.2f} GiB on disk"
        )
        for step in ("first search (exact, from the file)", "second search (builds the index)"):
            print(f"{step:36}{measure_seconds(lambda: gallery.search(queries[:1])):9.2f} s", flush=True)
        one_camera = Filter(cameras=["0"])
        times = time_interleaved(
            {
                "brute force, torch": lambda: [(entries @ query).topk(K) for query in timed_queries],
                "brute force, NumPy": lambda: [
                    np.argpartition(entries.numpy() @ q, -K)[-K:] for q in timed_queries.numpy()
                ],
                "warm search": lambda: [gallery.search(query[None], K) for query in timed_queries],
                "warm search of one camera": lambda: [
                    gallery.search(q[None], K, where=one_camera) for q in timed_queries
                ],
            },
            rounds=3,
        )
        brute_force_seconds = min(time for name, time in times.items() if name.startswith("brute"))
        for name, time in times.items():
            print(f"{name:36}{1000 * time / TIMED_QUERIES:9.2f} ms a query, {brute_force_seconds / time:.1f}x")
        print(f"{f'recall@{K}':36}{measure_recall(Filter(), np.zeros(args.size, bool)):9.3f}")
        print(f"{f'recall@{K} in one camera':36}{measure_recall(one_camera, cameras[: args.size] != 0):9.3f}")
        print(f"{'summarize':36}{measure_seconds(gallery.get_info):9.2f} s")
        print(f"{'remove one identity':36}{measure_seconds(lambda: gallery.remove(identities=[ids[0]])):9.2f} s")
        print(f"{'peak memory, with the matrix':36}{get_peak_memory_gib():9.2f} GiB")


if __name__ == "__main__":
    main()
