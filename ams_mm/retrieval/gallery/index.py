"""Nearest entries of a gallery: an exact scan of the file, and an index in memory for repeated searches.

The index is derived from the file and never stored, so it cannot retain an erased entry or be loaded from an
untrusted source.
"""

import sqlite3
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ams_mm.errors import import_optional
from ams_mm.retrieval.gallery.filters import LABEL_EXPRESSIONS, Filter
from ams_mm.retrieval.gallery.store import Store
from ams_mm.retrieval.similarity import iter_slices, multiply_fp32

MAX_EXACT_ENTRIES = 50_000
BATCH_ROWS = 4096
TRAINING_ROWS = 10_000
RETAINED_VARIANCE, MIN_COMPONENTS = 0.85, 192
PROBE_COUNT, TARGET_RECALL = 200, 0.99
MIN_SHORTLIST, MAX_SHORTLIST = 500, 32_000


def scan_file(store: Store, queries: Tensor, k: int, where: Filter) -> list[np.ndarray]:
    """Find the nearest entries exactly, in one pass over the file for every 4,096 queries.

    Args:
        store: The gallery's file, inside a transaction.
        queries: ``[N, D]`` unit embeddings on the CPU.
        k: The number of entries for each query.
        where: The entries to consider.

    Returns:
        For each query, the row IDs of up to ``k`` entries.
    """
    row_ids: list[np.ndarray] = []
    for rows in iter_slices(len(queries), 4096):
        top_k = _RunningTopK(queries[rows], k)
        for ids, blobs in _iter_column_batches(store.select("id, embedding", *where.to_sql())):
            top_k.update(torch.tensor(ids), store.decode_embeddings(blobs, queries.shape[1]))
        row_ids.extend(top_k.ids.numpy())
    return row_ids


class MemoryIndex:
    """An index of the file's entries. It is valid until an entry is removed or the entry count has doubled.

    Args:
        store: The gallery's file. Call the constructor and :meth:`sync` inside its transactions.
        dimension: The length of an embedding.

    Raises:
        InputError: If there are more than ``MAX_EXACT_ENTRIES`` entries and FAISS is not installed.
    """

    def __init__(self, store: Store, dimension: int) -> None:
        self.store, self.dimension, self.removal_count = store, dimension, store.read_header().removals
        self.ids, self.times = np.empty(0, np.int64), np.empty(0)
        self.labels = {name: np.empty(0, np.int32) for name in LABEL_EXPRESSIONS}
        self.label_codes: dict[str | None, int] = {}
        self.vectors: _ExactIndex | _QuantizedIndex
        (count,) = store.select("count(*)").fetchone()
        if count <= MAX_EXACT_ENTRIES:
            self.vectors = _ExactIndex(min(2 * count, MAX_EXACT_ENTRIES), dimension)
        else:
            # Multiplicative hashing spreads the sample over all times and cameras, deterministically.
            sample = store.select("id", "1", [TRAINING_ROWS], "ORDER BY id * 2654435761 % 4294967296 LIMIT ?")
            blobs = [blob for (blob,) in store.select_in("embedding", "id", sorted(row_id for (row_id,) in sample))]
            self.vectors = _QuantizedIndex(2 * count, store.decode_embeddings(blobs, dimension))
        self.sync()

    def sync(self) -> bool:
        """Add the rows that were inserted since the last call.

        Returns:
            False if the index is no longer valid and must be rebuilt.
        """
        new_rows = "id > ?", [int(self.ids[-1]) if len(self.ids) else 0]
        (new_count,) = self.store.select("count(*)", *new_rows).fetchone()
        if self.removal_count != self.store.read_header().removals or len(self.ids) + new_count > self.vectors.capacity:
            return False
        if new_count:
            batches, codes = [[self.ids, self.times, *self.labels.values()]], self.label_codes
            columns = ", ".join(["id", "time", "embedding", *LABEL_EXPRESSIONS.values()])
            for ids, times, blobs, *labels in _iter_column_batches(
                self.store.select(columns, *new_rows, "ORDER BY id")
            ):
                self.vectors.add(self.store.decode_embeddings(blobs, self.dimension))
                encoded = [[codes.setdefault(label, len(codes)) for label in column] for column in labels]
                batches.append([np.array(ids), np.array(times, float), *np.array(encoded, np.int32)])
            self.ids, self.times, *label_arrays = map(np.concatenate, zip(*batches, strict=True))
            self.labels = dict(zip(self.labels, label_arrays, strict=True))
        return True

    def find_nearest(self, queries: Tensor, k: int, where: Filter) -> list[np.ndarray]:
        """Find candidates for the nearest entries.

        Args:
            queries: ``[N, D]`` unit embeddings on the CPU.
            k: The number of entries for each query.
            where: The entries to consider.

        Returns:
            For each query, row IDs that include its ``k`` nearest entries; approximately, if the index is quantized.
        """
        masks = [
            np.isin(self.labels[name], [self.label_codes.get(x, -1) for x in values if x is not None], kind="sort")
            for name, values in where.get_labels().items()
        ]
        if where.since is not None:
            masks.append(self.times >= where.since)
        if where.until is not None:
            masks.append(self.times <= where.until)
        mask = np.logical_and.reduce(masks) if masks else None
        batches = (self.vectors.find_nearest(queries[rows], k, mask) for rows in iter_slices(len(queries), 256))
        return [self.ids[indices[indices >= 0]] for batch in batches for indices in batch]


class _RunningTopK:
    """The IDs of each query's ``k`` nearest among the embeddings seen so far, best first."""

    def __init__(self, queries: Tensor, k: int) -> None:
        self.queries, self.k = queries, k
        self.scores, self.ids = queries.new_empty(len(queries), 0), torch.empty(len(queries), 0, dtype=torch.int64)

    def update(self, ids: Tensor, embeddings: np.ndarray) -> None:
        scores = torch.cat([self.scores, multiply_fp32(self.queries, torch.from_numpy(embeddings))], dim=1)
        self.scores, indices = scores.topk(min(self.k, scores.shape[1]))
        self.ids = torch.cat([self.ids, ids.expand(len(scores), -1)], dim=1).gather(1, indices)


class _ExactIndex:
    """A matrix of the fp32 embeddings."""

    def __init__(self, capacity: int, dimension: int) -> None:
        self.capacity, self.size = capacity, 0
        self.matrix = np.empty((capacity, dimension), np.float32)

    def add(self, embeddings: np.ndarray) -> None:
        self.matrix[self.size : self.size + len(embeddings)] = embeddings
        self.size += len(embeddings)

    def find_nearest(self, queries: Tensor, k: int, mask: np.ndarray | None) -> np.ndarray:
        scores = multiply_fp32(torch.from_numpy(self.matrix[: self.size]), queries).T
        if mask is not None:
            scores[:, ~mask] = -torch.inf
        values, indices = scores.topk(min(k, self.size))
        return indices.masked_fill_(values.isinf(), -1).numpy()


class _QuantizedIndex:
    """FAISS scans 4-bit codes of every entry's principal components, then orders a shortlist by 8-bit copies.

    Inverted lists would skip most entries, but their recall is low for high-dimensional embeddings.
    """

    def __init__(self, capacity: int, sample: np.ndarray) -> None:
        self.capacity = capacity
        feature = f"Repeated search of over {MAX_EXACT_ENTRIES:,} entries without exact=True"
        self.faiss = import_optional("faiss", feature, "gallery")
        centered = torch.from_numpy(sample - sample.mean(axis=0))
        variances = torch.linalg.eigvalsh(multiply_fp32(centered.T, centered.T)).flip(0)
        required_components = int((variances.cumsum(0) < RETAINED_VARIANCE * variances.sum()).sum())
        component_count = min(max(required_components, MIN_COMPONENTS), *sample.shape)
        # Three components per code, but at least 64 codes, and at most the 256 whose sum fits the scan's counters.
        code_width = max(min(component_count // 64, 3), -(-component_count // 256))
        code_count = component_count // code_width
        description = f"PCAR{code_count * code_width},PQ{code_count}x4fs,Refine(SQ8)"
        self.index = self.faiss.index_factory(sample.shape[1], description)
        self.index.train(sample)
        self.probes = _RunningTopK(torch.tensor(sample[:: -(-len(sample) // PROBE_COUNT)]), 1 + 10)
        self.shortlist_length, self.tuned_size = MIN_SHORTLIST, 0

    def add(self, embeddings: np.ndarray) -> None:
        self.probes.update(self.index.ntotal + torch.arange(len(embeddings)), embeddings)
        self.index.add(embeddings)

    def find_nearest(self, queries: Tensor, k: int, mask: np.ndarray | None) -> np.ndarray:
        k = min(2 * k + 10, self.index.ntotal)  # exact scores then correct the order of the 8-bit scores
        if self.index.ntotal > 1.25 * self.tuned_size:
            self._tune_shortlist()
        parameters = self.faiss.IndexRefineSearchParameters(
            k_factor=min(self.shortlist_length / min(k, 30), self.index.ntotal / k + 1)
        )
        if mask is not None:
            bitmap = np.packbits(mask, bitorder="little")
            selector = self.faiss.IDSelectorBitmap(bitmap)
            parameters.base_index_params = base_parameters = self.faiss.SearchParameters()
            base_parameters.sel = selector
        return self.index.search(queries.numpy(), k, params=parameters)[1]

    def _tune_shortlist(self) -> None:
        """Double the shortlist until it contains ``TARGET_RECALL`` of the ten true neighbors of the probe entries."""
        neighbors = self.probes.ids[:, 1:].numpy()  # the nearest is the probe itself
        while self.shortlist_length < MAX_SHORTLIST:
            shortlists = self.index.base_index.search(self.probes.queries.numpy(), self.shortlist_length)[1]
            if np.mean([np.isin(*pair) for pair in zip(neighbors, shortlists, strict=True)]) >= TARGET_RECALL:
                break
            self.shortlist_length *= 2
        self.tuned_size = self.index.ntotal


def _iter_column_batches(cursor: sqlite3.Cursor) -> Iterator[list[tuple[Any, ...]]]:
    """Yield the cursor's rows in batches, transposed into columns."""
    with tqdm(desc="Reading the gallery", unit="entry", disable=None, leave=False, delay=2) as progress:
        while rows := cursor.fetchmany(BATCH_ROWS):
            yield list(zip(*rows, strict=True))
            progress.update(len(rows))
