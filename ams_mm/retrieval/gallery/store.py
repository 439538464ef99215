"""A gallery's SQLite file: schema, migration, transactions and erasure."""

import sqlite3
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from itertools import batched, chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ams_mm.errors import InputError, check_format_version
from ams_mm.fileio.output import create_directory
from ams_mm.retrieval.gallery.entries import normalize_label

APPLICATION_ID = int.from_bytes(b"AMSG", "big")
LOCK_TIMEOUT_SECONDS = 600
#: SQLite's own wait for a lock cannot be interrupted, so it is short and is repeated from Python.
LOCK_POLL_SECONDS = 0.2
MAX_SQL_PARAMETERS = 900
#: With a rollback journal, a commit survives a power loss only with ``synchronous=EXTRA`` (and macOS: ``fullfsync``).
PRAGMAS = (
    "trusted_schema=OFF",
    "cell_size_check=ON",
    "secure_delete=ON",
    "page_size=32768",
    "synchronous=EXTRA",
    "fullfsync=ON",
)
_VERSION_2_COLUMNS = dict(
    run="TEXT", tracklet="INTEGER", video="TEXT", start_seconds="REAL", end_seconds="REAL", digest="BLOB"
)
#: ``MIGRATIONS[n]`` turns format version n into n + 1. An empty database is version 0.
MIGRATIONS = (
    (
        "CREATE TABLE header (model TEXT NOT NULL, calibration TEXT, dimension INTEGER, "
        "removals INTEGER NOT NULL, erased INTEGER NOT NULL)",
        "CREATE TABLE entries (id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, identity TEXT, camera TEXT, "
        "time REAL, embedding BLOB NOT NULL)",
        "CREATE INDEX labels ON entries (identity, camera, time)",
    ),
    (
        "UPDATE entries SET identity = nfc(identity), camera = nfc(camera) "
        "WHERE identity IS NOT nfc(identity) OR camera IS NOT nfc(camera)",
        *(f"ALTER TABLE entries ADD COLUMN {name} {sql_type}" for name, sql_type in _VERSION_2_COLUMNS.items()),
        "DROP INDEX labels",
        "CREATE INDEX labels ON entries (identity, camera, time, run)",
        "CREATE INDEX tracklets ON entries (run, tracklet) WHERE run NOT NULL",
    ),
)
FORMAT_VERSION = len(MIGRATIONS)
#: The rows of a version 1 file as they would be after migration, so that reading never modifies the file.
_VERSION_1_ENTRIES = (
    "(SELECT id, key, nfc(identity) AS identity, nfc(camera) AS camera, time, embedding, "
    f"{', '.join(f'NULL AS {name}' for name in _VERSION_2_COLUMNS)} FROM entries)"
)


class Header(NamedTuple):
    """The header row. ``removals`` counts the deletions, and ``erased`` those before the last rewrite."""

    model: str
    calibration: str | None
    dimension: int | None
    removals: int
    erased: int


class Store:
    """One connection, which a lock serializes between threads.

    It uses a rollback journal, because a write-ahead log would keep deleted rows in a second file. Call the methods
    that read or write rows inside :meth:`transaction`.

    Args:
        path: The gallery's file.
        fingerprints: The (model, calibration) with which to create the gallery if the file is missing or empty.

    Raises:
        InputError: If the file is missing, is not a gallery, or has a newer format.
    """

    def __init__(self, path: Path, fingerprints: tuple[str, str | None] | None) -> None:
        self.path = path
        if fingerprints:
            create_directory(path.parent)
        elif not path.exists():
            raise InputError(f"There is no gallery at {path}. Check the path, or add entries to create it.")
        self._lock = threading.RLock()
        self._version = 0
        with self._translate_errors():
            self.connection = _connect(path)
        try:
            for pragma in PRAGMAS:
                self._execute_with_retry(f"PRAGMA {pragma}")
            if fingerprints:
                self._create_if_empty(fingerprints)
            self._validate_schema()
            for pragma in ("journal_mode=DELETE", f"mmap_size={2**40}"):
                self._execute_with_retry(f"PRAGMA {pragma}")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close the connection."""
        with self._lock:
            self.connection.close()

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[None]:
        """Run a block atomically, on a consistent view. The file lock is acquired first, and Ctrl-C aborts the wait.

        Args:
            write: Whether the block writes. A file of an older format is then migrated in the same transaction.

        Raises:
            InputError: If the wait exceeds ``LOCK_TIMEOUT_SECONDS``, or the file is damaged or cannot be written.
        """
        with self._begin(write):
            check_format_version(self.path, self._version, FORMAT_VERSION)
            if write:
                self._migrate()
            yield

    def select(
        self, columns: str, condition: str = "1", parameters: Sequence[Any] = (), clauses: str = ""
    ) -> sqlite3.Cursor:
        """Query the entries, which have the columns of the current format in every file.

        Args:
            columns: The SQL after ``SELECT``.
            condition: The SQL after ``WHERE``.
            parameters: The values of the placeholders.
            clauses: Any ``GROUP BY``, ``ORDER BY`` or ``LIMIT`` clauses.

        Returns:
            A cursor over the rows.
        """
        table = _VERSION_1_ENTRIES if self._version == 1 else "entries"
        return self.connection.execute(f"SELECT {columns} FROM {table} WHERE {condition} {clauses}", parameters)

    def select_in(self, columns: str, column: str, values: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
        """Yield ``columns`` of the entries whose ``column`` is in ``values``, of which there may be any number."""
        for batch in batched(values, MAX_SQL_PARAMETERS):
            yield from self.select(columns, f"{column} IN ({format_placeholders(batch)})", batch)

    def insert(self, columns: Sequence[str], rows: Iterator[Sequence[Any]]) -> int:
        """Insert the ``rows`` of ``columns`` whose key is new, and return their number."""
        statement = f"INSERT INTO entries ({', '.join(columns)}) VALUES ({format_placeholders(columns)})"
        return self.connection.executemany(f"{statement} ON CONFLICT DO NOTHING", rows).rowcount

    def delete(self, condition: str, parameter_rows: Sequence[Sequence[Any]]) -> int:
        """Delete the entries that satisfy ``condition`` with any of ``parameter_rows``, and return their number."""
        count = self.connection.executemany(f"DELETE FROM entries WHERE {condition}", parameter_rows).rowcount
        if count:
            self.connection.execute("UPDATE header SET removals = removals + 1")
        return count

    def read_header(self) -> Header:
        """Read and validate the header row."""
        row = self.connection.execute("SELECT * FROM header").fetchone()
        if row is None or not all(map(isinstance, row, (str, str | None, int | None, int, int))):
            raise self._build_damage_error("its header is not valid")
        return Header(*row)

    def decode_embeddings(self, blobs: Sequence[bytes], dimension: int) -> np.ndarray:
        """Decode and validate stored embeddings as fp32 ``[len(blobs), dimension]``."""
        if not all(isinstance(blob, bytes) and len(blob) == 4 * dimension for blob in blobs):
            raise self._build_damage_error("an embedding has the wrong size")
        matrix = np.frombuffer(bytearray().join(blobs), "<f4").reshape(len(blobs), dimension)
        if not np.isfinite(matrix).all():
            raise self._build_damage_error("an embedding is not finite")
        return matrix

    def erase_deleted_rows(self) -> None:
        """Rewrite the file if rows were deleted since the last rewrite. Call it outside a transaction.

        Deletion zeroes a row, but only a rewrite removes the copies that SQLite left in unused parts of pages.

        Raises:
            InputError: If the rewrite fails. The next call repeats it.
        """
        with self.transaction():
            header = self.read_header()
        if header.erased >= header.removals:
            return
        try:
            self._execute_with_retry("VACUUM")
        except InputError as error:
            raise InputError(
                f"{error}\nThe entries are deleted, but their bytes may remain in the file until a removal succeeds."
            ) from error
        with self.transaction(write=True):
            self.connection.execute("UPDATE header SET erased = max(erased, ?)", [header.removals])

    @contextmanager
    def _begin(self, write: bool) -> Iterator[None]:
        # A writer takes the exclusive lock at once, so that neither a statement nor the commit waits later.
        with self._lock, self._translate_errors(), self.connection:
            self._execute_with_retry("BEGIN EXCLUSIVE" if write else "BEGIN")
            (self._version,) = self._execute_with_retry("PRAGMA user_version")[0]  # takes a reader's shared lock
            yield

    def _execute_with_retry(self, statement: str) -> list[Any]:
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        with self._lock, self._translate_errors():
            while True:
                try:
                    return self.connection.execute(statement).fetchall()
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise

    def _create_if_empty(self, fingerprints: tuple[str, str | None]) -> None:
        with self._begin(write=True):
            if self._version == 0 and not _read_schema(self.connection):
                self._migrate()
                self.connection.execute("INSERT INTO header VALUES (?, ?, NULL, 0, 0)", fingerprints)
                self.connection.execute(f"PRAGMA application_id={APPLICATION_ID}")

    def _migrate(self) -> None:
        for statements in MIGRATIONS[self._version :]:
            self._version += 1
            for statement in (*statements, f"PRAGMA user_version={self._version}"):
                self.connection.execute(statement)

    def _validate_schema(self) -> None:
        with self._begin(write=False):
            if self.connection.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
                raise self._build_damage_error("ams_mm did not write it")
            check_format_version(self.path, self._version, FORMAT_VERSION)
            # Triggers, views and generated columns are executable, so any other schema is refused.
            if _read_schema(self.connection) != _build_expected_schema(self._version):
                raise self._build_damage_error("its tables were altered")

    def _build_damage_error(self, cause: object) -> InputError:
        return InputError(f"{self.path} is not a gallery, or is damaged ({cause}). Check the path, or build it again.")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise InputError(
                f"The gallery {self.path} cannot be used: {error}. "
                "It must be a file that is writable, on a disk with free space, and not kept locked by another process."
            ) from error
        except sqlite3.ProgrammingError:
            raise
        except sqlite3.DatabaseError as error:
            raise self._build_damage_error(error) from error
        except UnicodeEncodeError as error:
            raise InputError(
                f"{error.object!r} is not valid Unicode, so a gallery cannot store it. Rename it."
            ) from error


def format_placeholders(values: Collection[object]) -> str:
    """Return one SQL placeholder for each value, separated by commas."""
    return ",".join("?" * len(values))


def _connect(path: Path | str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=LOCK_POLL_SECONDS, isolation_level=None, check_same_thread=False)
    connection.create_function("nfc", 1, normalize_label, deterministic=True)
    return connection


def _read_schema(connection: sqlite3.Connection) -> set[str]:
    return {sql for (sql,) in connection.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL")}


@cache
def _build_expected_schema(version: int) -> set[str]:
    with closing(_connect(":memory:")) as connection:
        for statement in chain.from_iterable(MIGRATIONS[:version]):
            connection.execute(statement)
        return _read_schema(connection)
