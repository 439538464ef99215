"""Embedding image files into a NumPy archive."""

import zipfile
from collections.abc import Sequence

import numpy as np
from numpy.lib import format as npy

from ams_mm.apis.embedder import Embedder
from ams_mm.fileio import FilePath
from ams_mm.fileio.output import write_atomically
from ams_mm.fileio.overwrite import OutputKind, check_output


def write_embeddings(embedder: Embedder, paths: Sequence[str], output: FilePath, overwrite: bool = False) -> None:
    """Write an archive of ``paths``, ``model`` (the fingerprint) and ``embeddings``, one batch at a time.

    Args:
        embedder: The model.
        paths: Image paths or image references.
        output: The ``.npz`` file.
        overwrite: Whether a file that is not an earlier archive of embeddings may be replaced.

    Raises:
        InputError: If ``output`` may not be written or an image is unreadable. No file is left behind.
    """
    check_output(output, OutputKind.EMBEDDINGS, [embedder.origin, *paths], overwrite)
    header = dict(descr=np.dtype(np.float32).str, fortran_order=False, shape=(len(paths), embedder.dimensions))
    with write_atomically(output) as temporary_path:
        with temporary_path.open("wb") as stream:
            np.savez(stream, paths=np.array(paths, dtype=str), model=embedder.fingerprint)
        with (
            zipfile.ZipFile(temporary_path, "a") as archive,
            archive.open("embeddings.npy", "w", force_zip64=True) as member,
        ):
            npy.write_array_header_1_0(member, header)
            for embeddings in embedder.stream(paths):
                member.write(embeddings.tobytes())
