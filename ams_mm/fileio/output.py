"""Atomic and durable output files."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ams_mm.fileio import FilePath


@contextmanager
def write_atomically(target: FilePath) -> Iterator[Path]:
    """Write a file that appears whole or not at all, and that survives a power loss once the block has ended.

    Args:
        target: The destination. Missing parent directories are created, and an existing file's permissions are kept.

    Yields:
        A hidden path beside ``target``, with its suffix. It replaces ``target`` if the block succeeds.
    """
    target = Path(target)
    create_directory(target.parent)
    temporary_path = target.with_name(f".partial-{uuid.uuid4().hex[:12]}-{target.name[-50:]}")
    try:
        yield temporary_path
        sync_path(temporary_path)
        if target.is_file():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
        sync_path(target.parent)
    except OSError as error:
        if error.errno == errno.ENOSPC or str(error.filename) == str(temporary_path):  # write() reports no file name
            error.filename = str(target)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(target: FilePath, text: str) -> None:
    """Write ``text`` to ``target`` as UTF-8, with :func:`write_atomically`."""
    with write_atomically(target) as temporary_path:
        temporary_path.write_bytes(text.encode())


def create_directory(directory: Path) -> None:
    """Create ``directory`` and its missing parents, and flush their directory entries to disk."""
    missing_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    for path in missing_directories:
        sync_path(path.parent)


def sync_path(path: Path) -> None:
    """Flush a file's content, or a directory's entries, to disk."""
    is_directory = path.is_dir()
    if is_directory and os.name == "nt":  # Windows cannot open a directory
        return
    descriptor = os.open(path, os.O_RDONLY if is_directory else os.O_RDWR)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if not (is_directory and error.errno == errno.EINVAL):  # SMB and some FUSE mounts cannot sync a directory
            raise
    finally:
        os.close(descriptor)


def escape_csv_cell(cell: str) -> str:
    """Prefix an apostrophe to a cell that a spreadsheet would evaluate as a formula, or that starts with one."""
    return "'" + cell if cell.startswith(("=", "+", "-", "@", "'")) else cell
