"""Directories of derived images that are built once, outside the data root."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from ams_mm.fileio.output import create_directory, sync_path


def get_cached_directory(name: str, write_files: Callable[[Path], None]) -> Path:
    """Return a directory of the cache, building it on first use.

    When two processes build it concurrently, both use the directory of the first to finish.

    Args:
        name: The directory's path relative to ``$AMS_CACHE``, or by default to ``~/.cache/ams_mm``.
        write_files: Writes the content into the empty directory that it is given.

    Returns:
        The absolute path of the complete directory.
    """
    target = Path(os.environ.get("AMS_CACHE") or "~/.cache/ams_mm").expanduser().absolute() / name
    if not target.is_dir():
        try:
            populate_directory(target, write_files)
        except OSError:
            if not target.is_dir():
                raise
    return target


def populate_directory(target: Path, write_files: Callable[[Path], None]) -> None:
    """Create a directory that appears complete or not at all, also after a power loss.

    Args:
        target: The destination, which must be missing or empty.
        write_files: Writes the content into a hidden directory, which is then renamed to ``target``.
    """
    create_directory(target.parent)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as temporary_root:
        temporary_directory = Path(temporary_root, target.name)
        temporary_directory.mkdir()
        write_files(temporary_directory)
        for path in (*temporary_directory.rglob("*"), temporary_directory):
            sync_path(path)
        temporary_directory.rename(target)
        sync_path(target.parent)
