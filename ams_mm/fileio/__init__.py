"""Atomic output, overwrite checks and decoding. Nothing here imports torch."""

import os

type FilePath = str | os.PathLike[str]
