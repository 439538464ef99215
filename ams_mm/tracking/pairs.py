"""Pairs of tracks: finding those that share a frame, and comparing their embeddings in bounded memory."""

import numpy as np
from numpy.typing import NDArray

from ams_mm.tracking.detections import Floats, Indices

type Embeddings = NDArray[np.float32]

_CHUNK_PAIRS = 8192


def expand_ranges(starts: Indices, stops: Indices) -> Indices:
    """Return the ``[P, 2]`` pairs (i, j) with ``starts[i] <= j < stops[i]``."""
    counts = (stops - starts).clip(min=0)
    first = np.repeat(np.arange(len(starts)), counts)
    return np.stack([first, np.arange(len(first)) + (starts - counts.cumsum() + counts)[first]], axis=1)


def find_concurrent_pairs(spans: Indices) -> Indices:
    """Return the ``[P, 2]`` index pairs whose inclusive ``[N, 2]`` frame spans intersect, each pair once."""
    order = spans[:, 0].argsort(kind="stable")
    stops = np.searchsorted(spans[order, 0], spans[order, 1], side="right")
    return order[expand_ranges(np.arange(1, len(spans) + 1), stops)]


def compute_pair_cosines(embeddings: Embeddings, pairs: Indices) -> Floats:
    """Return the cosine similarity of each of ``[P, 2]`` pairs of rows. It is 0 for a zero row."""
    cosines = np.zeros(len(pairs))
    for start in range(0, len(pairs), _CHUNK_PAIRS):
        first, second = embeddings[pairs[start : start + _CHUNK_PAIRS].T]
        norms = np.sqrt(np.vecdot(first, first) * np.vecdot(second, second))
        cosines[start : start + _CHUNK_PAIRS] = np.vecdot(first, second) / np.maximum(norms, 1e-12)
    return cosines
