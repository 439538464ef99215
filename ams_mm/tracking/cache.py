"""The state that lets an interrupted run resume: SQLite files in the output directory, committed as work proceeds."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ams_mm.errors import InputError

CACHE_DIRECTORY_NAME = ".cache"
#: Part of every key. Increment it when the content of a table changes.
CACHE_VERSION = 1


def compute_cache_key(files: Iterable[Path], *settings: object) -> str:
    """Digest the names, sizes and modification times of ``files``, with JSON-serializable ``settings``."""
    digest = hashlib.sha256(json.dumps([CACHE_VERSION, *settings]).encode())
    for file in files:
        status = file.stat()
        digest.update(os.fsencode(f"{file.name}\0{status.st_size}\0{status.st_mtime_ns}\0"))
    return digest.hexdigest()[:32]


@contextmanager
def open_cache(path: Path, schema: str) -> Iterator[sqlite3.Connection]:
    """Open or create a cache file.

    Args:
        path: The SQLite file.
        schema: The columns of its one table, ``entries``.

    Raises:
        InputError: If the file is damaged or the disk is full.
    """
    path.parent.mkdir(exist_ok=True)
    try:
        with closing(sqlite3.connect(path)) as connection:
            # With a write-ahead log, a commit needs no fsync, and a power loss costs only the last commits.
            connection.executescript(
                "PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
                f"CREATE TABLE IF NOT EXISTS entries ({schema})"
            )
            yield connection
    except sqlite3.DatabaseError as error:
        raise InputError(f"The cache {path} cannot be used ({error}). Free disk space, or delete that file.") from None
