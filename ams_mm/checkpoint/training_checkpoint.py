"""Training checkpoints, ``WORK_DIR/iter_N.pth``: tensors and plain data only."""

import io
import re
from pathlib import Path
from typing import Any

import torch

from ams_mm.errors import InputError, check_format_version
from ams_mm.fileio import FilePath
from ams_mm.fileio.output import write_atomically
from ams_mm.models.weights import read_tensors

FORMAT_VERSION = 1
_REQUIRED_KEYS = ("architecture", "provenance", "state_dict")


def list_checkpoints(work_dir: FilePath, unit: str = "iter") -> list[Path]:
    """List a directory's checkpoints.

    Args:
        work_dir: The directory.
        unit: "iter" for ``iter_N.pth``, or "epoch" for the ``epoch_N.pth`` of MMEngine's ``CheckpointHook``.

    Returns:
        The paths, by increasing N.
    """
    paths = (path for path in Path(work_dir).glob(f"{unit}_*.pth") if re.fullmatch(rf"{unit}_\d+", path.stem))
    return sorted(paths, key=lambda path: int(path.stem.removeprefix(f"{unit}_")))


def find_latest_checkpoint(work_dir: FilePath) -> Path | None:
    """Return the directory's checkpoint with the most iterations, or None if it has none."""
    paths = [path for unit in ("iter", "epoch") for path in list_checkpoints(work_dir, unit)[-1:]]
    if len(paths) > 1:
        return max(paths, key=lambda path: read_checkpoint(path)["provenance"]["steps"])
    return paths[0] if paths else None


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    """Write a checkpoint atomically.

    Args:
        checkpoint: Tensors and plain data.
        path: The file.
    """
    buffer = io.BytesIO()  # on a full disk torch.save raises an unspecific RuntimeError; a plain write raises ENOSPC
    torch.save({"format_version": FORMAT_VERSION, **checkpoint}, buffer)
    with write_atomically(path) as partial_path:
        partial_path.write_bytes(buffer.getbuffer())


def read_checkpoint(path: FilePath) -> dict[str, Any]:
    """Read a checkpoint without running any code in it.

    Args:
        path: The file.

    Returns:
        ``architecture``, ``provenance``, ``state_dict`` and, unless they were left out, ``optimizer`` and
        ``param_schedulers``.

    Raises:
        InputError: If the file is damaged, unsafe, incomplete or of a newer format.
    """
    checkpoint = read_tensors(path)
    check_format_version(path, checkpoint.get("format_version"), FORMAT_VERSION)
    if missing_keys := [key for key in _REQUIRED_KEYS if not isinstance(checkpoint.get(key), dict)]:
        raise InputError(f"{path} is not a complete checkpoint: it has no {missing_keys[0]}.")
    return checkpoint
