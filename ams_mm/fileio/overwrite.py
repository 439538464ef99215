"""The rule for output files, and the lock on an output directory.

=========================================  =============  ===============
The output path names                      By default     ``--overwrite``
=========================================  =============  ===============
nothing, or an empty file                  written        written
an earlier output of the same kind         replaced       replaced
any other file, or a write-protected one   refused        replaced
a model, and the output is a model         refused        replaced
a model, and the output is not a model     refused        refused
an input, a directory or a device          refused        refused
=========================================  =============  ===============
"""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ams_mm.errors import InputError
from ams_mm.fileio import FilePath
from ams_mm.fileio.images import split_image_reference
from ams_mm.fileio.output import create_directory
from ams_mm.fileio.signatures import OutputKind, identify_output, write_checksummed_text

__all__ = ["OutputKind", "check_output", "identify_output", "lock_directory", "write_checksummed_text"]

LOCK_FILE_NAME = ".ams_mm.lock"


def check_output(
    path: FilePath,
    kind: OutputKind,
    inputs: Iterable[FilePath | None] = (),
    overwrite: bool | None = None,
    parameter: str = "output",
) -> None:
    """Check that writing ``path`` is possible and destroys nothing. A command calls this before its long work.

    Args:
        path: The output file.
        kind: What will be written to it.
        inputs: The files and image references that the command reads. They are compared by inode, so links and other
            spellings match. None is skipped. The iterable is consumed only if ``path`` exists.
        overwrite: Whether a file that is not an earlier output of this ``kind`` may be replaced. None, for a
            command without ``--overwrite``, is False with an error message that does not suggest the flag.
        parameter: The name of ``path`` in error messages.

    Raises:
        InputError: If the table in this module's docstring refuses the path, or its directory is not writable.
    """
    subject = f"{parameter}={os.fspath(path)!r}"
    resolved_path = Path(os.path.realpath(path))  # also resolves `missing/../name`, which stat() does not
    if os.path.isdir(resolved_path) or os.fspath(path).endswith(os.sep):
        raise InputError(f"{subject} is a directory. Give a file name.")
    _check_writable_directory(Path(path).parent, subject)
    if not resolved_path.exists():
        return
    status = resolved_path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{subject} is not a regular file. Choose another path.")
    for input_path in inputs:
        if input_path is not None and _is_same_file(split_image_reference(input_path)[0], status):
            raise InputError(f"{subject} is the input {input_path}, which is never overwritten. Choose another path.")
    existing_kind = identify_output(resolved_path)
    if existing_kind is OutputKind.MODEL and kind is not OutputKind.MODEL:
        raise InputError(f"{subject} is a model file, which is never overwritten. Choose another path.")
    if overwrite or status.st_size == 0:
        return
    if existing_kind is OutputKind.MODEL:
        cause = "is a finished model"
    elif existing_kind is not kind:
        cause = f"exists and is not {kind.value} written by ams_mm"
    elif not status.st_mode & stat.S_IWUSR:
        cause = "is write-protected"
    else:
        return
    alternative = "move the file" if overwrite is None else "pass --overwrite to replace it"
    raise InputError(f"{subject} {cause}. Choose another path, or {alternative}.")


@contextmanager
def lock_directory(directory: FilePath, parameter: str = "work_dir") -> Iterator[None]:
    """Hold an exclusive lock on an output directory. The operating system releases it when the process ends.

    The lock is not reentrant. In a distributed run, only rank 0 takes it.

    Args:
        directory: The directory, which is created if it is missing.
        parameter: The name of ``directory`` in error messages.

    Raises:
        InputError: If another run holds the lock, or the directory is not writable.
    """
    from filelock import FileLock, Timeout  # imports asyncio, which the other commands do not need

    subject = f"{parameter}={os.fspath(directory)!r}"
    _check_writable_directory(Path(directory), subject)
    create_directory(Path(directory))
    lock = FileLock(Path(directory, LOCK_FILE_NAME))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"{subject} is in use by another run. Wait until it ends, or use another directory.") from None
    try:
        yield
    finally:
        lock.release()


def _check_writable_directory(directory: Path, subject: str) -> None:
    directory = Path(os.path.realpath(directory))
    ancestor = next(path for path in (directory, *directory.parents) if os.path.exists(path))
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK | os.X_OK)):
        raise InputError(f"{subject} cannot be written: {ancestor} is not a writable directory. Choose another path.")


def _is_same_file(path: str, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.stat(path), status)
    except (OSError, ValueError):  # the code that reads a missing input reports it
        return False
