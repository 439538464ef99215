"""Reading of the MAT files that hold the annotations of some benchmarks."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ams_mm.errors import InputError


@contextmanager
def open_mat_file(file: Path) -> Iterator[dict[str, Any]]:
    """Yield the file's variables. Damage, or a structure other than the block expects, raises an ``InputError``."""
    from scipy.io.matlab import MatReadError, loadmat  # Slow to import, and most layouts have no MAT file.

    try:
        yield loadmat(str(file))
    except (MatReadError, NotImplementedError, OSError, zlib.error, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{file} is not the published file ({error}). Copy it again from the release.") from None
