"""The public interface of a gallery. The methods that take embeddings import PyTorch when they are called."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ams_mm.errors import InputError
from ams_mm.fileio import FilePath
from ams_mm.retrieval.gallery.entries import (
    ENTRY_FIELDS,
    Entry,
    GalleryInfo,
    Match,
    StoredEntry,
    as_texts,
    name_entry_fields,
    normalize_label,
)
from ams_mm.retrieval.gallery.filters import IDENTITY_SCOPE, Filter, check_identities_unambiguous, diagnose_filter
from ams_mm.retrieval.gallery.store import Store

if TYPE_CHECKING:
    from ams_mm.retrieval.gallery.searcher import Searcher
    from ams_mm.retrieval.similarity import Values

NO_FILTER = Filter()
PAGE_ROWS = 10_000


class Gallery:
    """Embeddings with a unique key and optional labels, searched by cosine similarity.

    Any number of threads and processes may use one gallery on a local disk. Each write is atomic and durable, and each
    call sees the earlier writes of others. Close the gallery, or use it in a ``with`` block.

    Args:
        path: The gallery's file.
        model: Any text that identifies the model. Only the methods that take embeddings require it.
        calibration: ``Calibration.debiasing_fingerprint`` if the embeddings are debiased.
        create: Whether to create the gallery if there is none at ``path``.

    Raises:
        InputError: If the file is missing or is not a gallery, or was built with another model or calibration.
    """

    def __init__(
        self, path: FilePath, model: str | None = None, calibration: str | None = None, *, create: bool = False
    ) -> None:
        self.path, self._model = Path(path), model
        self._store = Store(self.path, (model, calibration) if create and model is not None else None)
        self._searcher: Searcher | None = None
        with self._store.transaction():
            header = self._store.read_header()
        for name, stored, given in (("model", header.model, model), ("calibration", header.calibration, calibration)):
            if model is not None and stored != given:
                self.close()
                raise InputError(
                    f"The gallery {self.path} was built with another {name} ({stored or 'none'}, not "
                    f"{given or 'none'}), so scores are not comparable. Use the same {name}, or build a new gallery."
                )

    def __enter__(self) -> "Gallery":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the file and the index."""
        self._store.close()
        self._searcher = None

    def add(
        self,
        keys: Sequence[FilePath],
        embeddings: "Values",
        identities: Sequence[object] | None = None,
        cameras: Sequence[object] | None = None,
        times: Sequence[float | None] | None = None,
    ) -> int:
        """Insert entries. A key that is already stored keeps its entry; :meth:`upsert` replaces it.

        Args:
            keys: One unique name per entry, such as the crop's absolute path.
            embeddings: ``[N, D]``, already debiased if the gallery has a calibration. Stored at unit length.
            identities: Stored as text; None where unknown.
            cameras: Stored as text; None where unknown.
            times: Numbers on any one scale, such as POSIX seconds; None where unknown.

        Returns:
            The number of new entries.

        Raises:
            InputError: If a key is stored with another identity, or the embeddings do not fit. Nothing is added.
        """
        from ams_mm.retrieval.similarity import as_labels, normalize_rows

        matrix = normalize_rows(embeddings).cpu().numpy()
        columns = [
            [None] * len(matrix) if values is None else as_labels(values, len(matrix), name, object)
            for name, values in dict(keys=keys, identities=identities, cameras=cameras, times=times).items()
        ]
        key_texts, identity_texts, camera_texts = map(as_texts, columns[:3])
        identity_texts = list(map(normalize_label, identity_texts))
        labels = identity_texts, map(normalize_label, camera_texts), np.array(columns[3], float).tolist()
        with self._store.transaction(write=True):
            added = self._insert_rows(ENTRY_FIELDS[:4], zip(key_texts, *labels, strict=True), matrix)
            if added < len(matrix):
                stored = dict(self._store.select_in("key, identity", "key", key_texts))
                for key, identity in zip(key_texts, identity_texts, strict=True):
                    if identity not in (None, stored[key]):
                        raise InputError(
                            f"{self.path} stores {key} with identity={stored[key]!r}, not {identity!r}. "
                            "Remove that entry first to change its identity."
                        )
        return added

    def upsert(self, records: Sequence[StoredEntry]) -> None:
        """Insert entries, and replace those that have the same keys.

        Args:
            records: The entries, with distinct keys. Their embeddings are as in :meth:`add`.

        Raises:
            InputError: If the embeddings do not fit. Nothing is changed.
        """
        from ams_mm.retrieval.similarity import normalize_rows

        if not records:
            return
        entries, embeddings, digests = zip(*records, strict=True)
        matrix, get_values = normalize_rows(np.stack(embeddings)).numpy(), attrgetter(*ENTRY_FIELDS[3:])
        rows = (
            (entry.key, normalize_label(entry.identity), normalize_label(entry.camera), *get_values(entry), digest)
            for entry, digest in zip(entries, digests, strict=True)
        )
        with self._store.transaction(write=True):
            self._store.delete("key = ?", [[entry.key] for entry in entries])
            self._insert_rows([*ENTRY_FIELDS, "digest"], rows, matrix)

    def find_entries(self, keys: Iterable[FilePath]) -> dict[str, StoredEntry]:
        """Look up entries by key.

        Args:
            keys: The keys.

        Returns:
            The entry, embedding and image digest of each key that is stored.
        """
        with self._store.transaction():
            rows = list(self._store.select_in(", ".join([*ENTRY_FIELDS, "embedding", "digest"]), "key", as_texts(keys)))
            matrix = self._store.decode_embeddings([row[-2] for row in rows], self._store.read_header().dimension or 0)
        return {
            row[0]: StoredEntry(Entry(**name_entry_fields(row[:-2])), embedding, row[-1])
            for row, embedding in zip(rows, matrix, strict=True)
        }

    def list_keys(self, where: Filter = NO_FILTER) -> list[str]:
        """Return the keys of the entries that pass the filter ``where``."""
        with self._store.transaction():
            return [key for (key,) in self._store.select("key", *where.to_sql())]

    def iter_entries(self, where: Filter = NO_FILTER) -> Iterator[Entry]:
        """Read entries in pages, so that a slow consumer does not block writers.

        Args:
            where: The entries to read.

        Yields:
            The entries, in the order of insertion.
        """
        (condition, parameters), columns, last_id = where.to_sql(), ", ".join(["id", *ENTRY_FIELDS]), 0
        while True:
            with self._store.transaction():
                page = f"{condition} AND id > ?", [*parameters, last_id], f"ORDER BY id LIMIT {PAGE_ROWS}"
                rows = self._store.select(columns, *page).fetchall()
            if not rows:
                return
            yield from (Entry(**name_entry_fields(row[1:])) for row in rows)
            last_id = rows[-1][0]

    def remove(
        self,
        *,
        identities: Iterable[object] | None = None,
        keys: Iterable[FilePath] | None = None,
        where: Filter | None = None,
    ) -> int:
        """Erase entries, and rewrite the file so that none of their bytes remain in it.

        The rewrite needs free space of up to twice the file's size, so remove many entries per call. If it is
        interrupted, the next call completes it. Backups, and blocks that the file system has freed, are not erased.

        Args:
            identities: Erase the entries with any of these identities.
            keys: Also erase the entries with any of these keys.
            where: Erase only entries that pass this filter; all of those if ``identities`` and ``keys`` are None.

        Returns:
            The number of erased entries.

        Raises:
            InputError: If an identity number belongs to several tracking runs and ``where`` selects no run.
        """
        selection = where or NO_FILTER
        condition, parameters = selection.to_sql()
        identity_texts = [] if identities is None else list(map(normalize_label, as_texts(identities)))
        with self._store.transaction(write=True):
            check_identities_unambiguous(self._store, selection)
            check_identities_unambiguous(self._store, replace(selection, identities=identity_texts))
            removed = sum(
                self._store.delete(f"{column} = ? AND {condition}", [[value, *parameters] for value in values])
                for column, values in dict(identity=identity_texts, key=[] if keys is None else as_texts(keys)).items()
            )
            if where is not None and identities is None and keys is None:
                removed = self._store.delete(condition, [parameters])
            if removed:
                self._searcher = None
        self._store.erase_deleted_rows()
        return removed

    def count(self, where: Filter = NO_FILTER) -> int:
        """Count the entries that pass the filter ``where``: the ``gallery_size`` for ``Calibration.threshold``."""
        with self._store.transaction():
            return self._store.select("count(*)", *where.to_sql()).fetchone()[0]

    def check_filter(self, where: Filter) -> None:
        """Check that a filter from a user is meaningful, so that an empty search result means "no match".

        Args:
            where: The filter.

        Raises:
            InputError: If it, or one of its labels, selects nothing; the message gives the closest stored values.
                Also if an identity number belongs to several tracking runs and no run is selected.
        """
        with self._store.transaction():
            check_identities_unambiguous(self._store, where)
            if message := diagnose_filter(self._store, where):
                raise InputError(message)

    def get_info(self) -> GalleryInfo:
        """Return the fingerprints, counts and time span."""
        store = self._store
        with store.transaction():
            model, calibration, dimension, *_ = store.read_header()
            identity_count = f"count(DISTINCT identity || char(0) || {IDENTITY_SCOPE})"
            totals = store.select(f"count(*), {identity_count}, min(time), max(time)").fetchone()
            cameras = dict(store.select("camera, count(*)", "camera NOT NULL", (), "GROUP BY camera"))
            runs = dict(store.select("run, count(DISTINCT tracklet)", "run NOT NULL", (), "GROUP BY run"))
        entries, identities, earliest, latest = totals
        file_bytes = self.path.stat().st_size
        return GalleryInfo(
            model, calibration, dimension, entries, identities, cameras, runs, earliest, latest, file_bytes
        )

    def search(
        self,
        queries: "Values",
        k: int = 10,
        *,
        where: Filter = NO_FILTER,
        threshold: float | None = None,
        exact: bool = False,
    ) -> list[list[Match]]:
        """Find the entries that are most similar to each query.

        The first search of an open gallery scans the file and is exact, so a one-off job should pass all its queries
        at once. The second builds an index in memory, which later searches update. It is exact up to 50,000 entries.
        Above that it needs the ``gallery`` extra, takes about 1.2 bytes per dimension and entry, and may miss a
        neighbor. Scores are always exact.

        Args:
            queries: ``[N, D]`` embeddings, debiased in the same way as the entries.
            k: The largest number of matches for a query. A tracklet counts once, with its best entry.
            where: The entries to consider. :meth:`check_filter` detects a filter that selects none.
            threshold: The lowest score to return, so that an empty list means "no match".
            exact: Whether to scan the file even if an earlier search has run.

        Returns:
            For each query, its matches, best first.

        Raises:
            InputError: If ``k`` is below 1, or the queries do not fit the gallery.
        """
        from ams_mm.retrieval.gallery.searcher import Searcher
        from ams_mm.retrieval.similarity import normalize_rows

        unit_queries = normalize_rows(queries, "query embeddings").cpu()
        if k < 1:
            raise InputError(f"k={k} is out of range. Request at least 1 match.")
        with self._store.transaction():
            self._check_dimension(unit_queries.shape[1])
            self._searcher = searcher = self._searcher or Searcher(self._store)
            results = searcher.find_matches(unit_queries, k, where, exact)
        return [[match for match in matches if threshold is None or match.score >= threshold] for matches in results]

    def _insert_rows(self, columns: Sequence[str], rows: Iterable[Sequence[object]], matrix: np.ndarray) -> int:
        self._check_dimension(matrix.shape[1])
        self._store.connection.execute("UPDATE header SET dimension = ? WHERE dimension IS NULL", [matrix.shape[1]])
        blobs = map(bytes, matrix.astype("<f4", copy=False))
        return self._store.insert(
            [*columns, "embedding"], ((*row, blob) for row, blob in zip(rows, blobs, strict=True))
        )

    def _check_dimension(self, dimension: int) -> None:
        if self._model is None:
            raise InputError(f"The gallery {self.path} was opened without a model. Pass model= to add or search.")
        stored = self._store.read_header().dimension
        if stored not in (None, dimension):
            raise InputError(
                f"The gallery {self.path} has embeddings of {stored} dimensions, not {dimension}. Use its own model."
            )
