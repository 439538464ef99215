"""Content digests of images, and the compact set of them that a model's provenance stores."""

import base64
import functools
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ams_mm.fileio.images import read_image_file, split_image_reference

#: The capacity of a ``DigestSet``. Serialized, it is about 700 KB.
MAX_STORED_DIGESTS = 2**16
_DTYPE = np.dtype("<u8")
_MAX_DIGEST = 2**64 - 1

type Digests = NDArray[np.uint64]


def compute_digests(references: Iterable[str]) -> Digests:
    """Hash the bytes of each image's file, and its box if it has one.

    Args:
        references: N paths or image references.

    Returns:
        [N] 64-bit digests.

    Raises:
        InputError: If a file cannot be read.
    """
    hash_file = functools.lru_cache(maxsize=4096)(lambda path: hashlib.sha256(read_image_file(path)).digest())
    digests = []
    for path, box in map(split_image_reference, references):
        digests.append((hashlib.sha256(hash_file(path) + repr(box).encode()).digest() if box else hash_file(path))[:8])
    return np.frombuffer(b"".join(digests), _DTYPE)


@dataclass(frozen=True)
class DigestSet:
    """The digests of a set of images, or a uniform sample of them: all those up to ``upper_bound``.

    Attributes:
        digests: Sorted and unique.
        upper_bound: Membership is known only for digests up to this value.
    """

    digests: Digests
    upper_bound: int = _MAX_DIGEST

    @property
    def is_sampled(self) -> bool:
        """Whether some members are not recorded."""
        return self.upper_bound < _MAX_DIGEST

    @classmethod
    def from_images(cls, references: Iterable[str]) -> Self:
        """Hash images, given as paths or image references."""
        return cls(np.unique(compute_digests(references)))

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Read the result of ``to_json``."""
        return cls(np.frombuffer(base64.b64decode(content["digests"]), _DTYPE), int(content["upper_bound"], 16))

    def to_json(self) -> dict[str, Any]:
        """Serialize the smallest ``MAX_STORED_DIGESTS`` digests."""
        stored = self.digests[:MAX_STORED_DIGESTS]
        upper_bound = self.upper_bound if len(stored) == len(self.digests) else int(stored[-1])
        return dict(digests=base64.b64encode(stored.astype(_DTYPE).tobytes()).decode(), upper_bound=f"{upper_bound:x}")

    def compute_checksum(self) -> str:
        """Return a short hash of the whole set."""
        return hashlib.sha256(self.digests.astype(_DTYPE).tobytes()).hexdigest()[:16]

    def merge(self, other: Self) -> Self:
        """Return the union with ``other``."""
        upper_bound, digests = min(self.upper_bound, other.upper_bound), np.union1d(self.digests, other.digests)
        return type(self)(digests[digests <= np.uint64(upper_bound)], upper_bound)

    def contains(self, references: Iterable[str]) -> NDArray[np.bool_]:
        """Return, for each image, whether it is a recorded member."""
        return np.isin(compute_digests(references), self.digests)
