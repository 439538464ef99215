"""Search of an open gallery: choice of the index, exact scores, and one match per tracklet."""

import numpy as np
from torch import Tensor

from ams_mm.retrieval.gallery.entries import ENTRY_FIELDS, Match, name_entry_fields
from ams_mm.retrieval.gallery.filters import Filter
from ams_mm.retrieval.gallery.index import MemoryIndex, scan_file
from ams_mm.retrieval.gallery.store import Store


class Searcher:
    """The state that consecutive searches of one gallery share.

    Args:
        store: The gallery's file.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._index: MemoryIndex | None = None
        #: The removal count and last row ID at the previous search. They change with any change of the entries.
        self._revision: tuple[int, int] | None = None
        self._max_tracklet_size = 1

    def find_matches(self, queries: Tensor, k: int, where: Filter, exact: bool) -> list[list[Match]]:
        """Find the best entries for each query. Call it inside a transaction.

        Args:
            queries: ``[N, D]`` unit embeddings on the CPU.
            k: The largest number of matches for a query. A tracklet counts once, with its best entry.
            where: The entries to consider.
            exact: Whether to scan the file even if an earlier search has run.

        Returns:
            For each query, its matches, best first.
        """
        (last_id,) = self._store.select("max(id)").fetchone()
        if last_id is None or not len(queries):
            return [[] for _ in queries]
        is_first_search = self._revision is None
        if (revision := (self._store.read_header().removals, last_id)) != self._revision:
            sizes = self._store.select("count(*)", "run NOT NULL", (), "GROUP BY run, tracklet")
            self._max_tracklet_size, self._revision = max((size for (size,) in sizes), default=1), revision
        # Even if they fill the k - 1 largest tracklets, this many entries reach a k-th tracklet.
        entry_count = (k - 1) * self._max_tracklet_size + 1
        if exact or is_first_search:
            row_ids = scan_file(self._store, queries, entry_count, where)
        else:
            row_ids = self._sync_index(queries.shape[1]).find_nearest(queries, entry_count, where)
        return [self._rank_entries(query, ids, k) for query, ids in zip(queries.numpy(), row_ids, strict=True)]

    def _sync_index(self, dimension: int) -> MemoryIndex:
        index, self._index = self._index, None  # an interrupted update must not leave a partial index
        if index is None or not index.sync():
            del index
            index = MemoryIndex(self._store, dimension)
        self._index = index
        return index

    def _rank_entries(self, query: np.ndarray, row_ids: np.ndarray, k: int) -> list[Match]:
        rows = list(self._store.select_in(", ".join(["embedding", *ENTRY_FIELDS]), "id", row_ids.tolist()))
        scores = (self._store.decode_embeddings([row[0] for row in rows], len(query)) * query).sum(axis=1).tolist()
        best_matches: dict[object, Match] = {}
        for score, row in sorted(zip(scores, rows, strict=True), key=lambda pair: (-pair[0], pair[1][1])):
            match = Match(**name_entry_fields(row[1:]), score=score)
            best_matches.setdefault(match.key if match.run is None else (match.run, match.tracklet), match)
            if len(best_matches) == k:
                break
        return list(best_matches.values())
