"""Runtimes that turn batches of crops into embeddings. Each imports only the libraries that it needs."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Embeddings = NDArray[np.float32]


class Runtime(Protocol):
    """A loaded model.

    Attributes:
        size: The input (height, width).
        dimensions: The embedding length D.
        fingerprint: The digest that galleries and calibrations store.
        provenance: How the model was trained.
        device: Such as "cpu" or "cuda:0".
        batch_size: The batch size at which the runtime is about fastest.
        decode_thread_count: How many threads should decode its inputs.
    """

    size: tuple[int, int]
    dimensions: int
    fingerprint: str
    provenance: dict[str, Any]
    device: str
    batch_size: int
    decode_thread_count: int

    def embed(self, crops: Any, job_size: int) -> Embeddings:
        """Embed one batch.

        Args:
            crops: uint8 RGB [B, H, W, 3], as an array or a CPU tensor.
            job_size: The total number of images that have been or are known to be embedded, which decides
                whether compiling saves time.

        Returns:
            [B, D] embeddings of unit length.
        """
