"""Camera debiasing: subtract each camera's mean embedding (Song, Park and Lee, arXiv 2502.10195).

The mean over a few identities describes them more than the camera, so each mean is shrunk by the fraction that
sampling explains (James-Stein). Identities are counted without labels, from the number of near-duplicate crops.
"""

import unicodedata
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ams_mm.retrieval.similarity import Values, as_labels, iter_slices, multiply_fp32, normalize_rows

MAX_COMPARED_CROPS = 1024
#: The smallest squared distance that is assumed between the unit embeddings of two identities.
MIN_SEPARATION = 0.05
#: Shrinkage decays above this identity count, where residual bias harms a ranking more than sampling noise does.
FULL_SHRINKAGE_IDENTITIES = 10


@dataclass(frozen=True, eq=False)
class CameraOffsets:
    """The vector to subtract from the unit embeddings of each camera.

    Attributes:
        cameras: The camera names.
        offsets: ``[len(cameras) + 1, D]``. The last row is the offset that all cameras share, and applies to any
            other camera.
        identity_counts: For each camera, a low estimate of the identities in its crops. Similar ones count as one.
    """

    cameras: tuple[str, ...]
    offsets: Tensor
    identity_counts: tuple[float, ...]

    @classmethod
    def fit(cls, unit_embeddings: Tensor, cameras: Values) -> "CameraOffsets":
        """Estimate the offsets.

        Args:
            unit_embeddings: ``[N, D]`` embeddings of unit length, with N >= 1.
            cameras: ``[N]`` camera labels, compared as text.

        Returns:
            The offsets, on the embeddings' device.
        """
        names, codes = np.unique(_normalize_names(cameras, len(unit_embeddings)), return_inverse=True)
        order = torch.from_numpy(codes.argsort(kind="stable")).to(unit_embeddings.device)
        camera_rows = order.split(np.bincount(codes).tolist())
        means = torch.stack([_compute_mean(unit_embeddings, rows) for rows in camera_rows])
        # Mean squared distances between crops. The camera with the largest best estimates that between identities.
        max_camera_spread = 2 * (1 - float(means.square().sum(dim=1).min()))
        total_spread = 2 * (1 - float(unit_embeddings.mean(dim=0).square().sum()))
        separation = max(max_camera_spread, total_spread / 4, MIN_SEPARATION)
        counts = means.new_tensor([_estimate_identity_count(unit_embeddings, rows, separation) for rows in camera_rows])
        variance = separation / 2 / max(1 - 1 / float(counts.max()), 0.5)

        shared_offset = _shrink_mean((means * counts[:, None]).sum(dim=0) / counts.sum(), counts.sum(), variance)
        offsets = shared_offset + _shrink_mean(means - shared_offset, counts[:, None], variance)
        return cls(tuple(names.tolist()), torch.cat([offsets, shared_offset[None]]), tuple(counts.tolist()))

    def subtract_(self, unit_embeddings: Tensor, cameras: Values) -> Tensor:
        """Debias embeddings in place.

        Args:
            unit_embeddings: ``[N, D]`` embeddings of unit length.
            cameras: ``[N]`` camera labels, compared as text.

        Returns:
            ``unit_embeddings``, again of unit length.
        """
        indices = {name: index for index, name in enumerate(_normalize_names(self.cameras, len(self.cameras)))}
        names = _normalize_names(cameras, len(unit_embeddings))
        offset_rows = torch.tensor([indices.get(name, -1) for name in names], device=unit_embeddings.device)
        offsets = self.offsets.to(unit_embeddings.device)
        for rows in iter_slices(len(unit_embeddings), 4096):
            unit_embeddings[rows] = functional.normalize(unit_embeddings[rows] - offsets[offset_rows[rows]], dim=1)
        return unit_embeddings


def debias(embeddings: Values, cameras: Values) -> Tensor:
    """Normalize embeddings, subtract the shrunk mean of their cameras, and normalize again.

    A camera with a single identity gets only the offset that all cameras share.

    Args:
        embeddings: ``[N, D]``. Pass the queries and the gallery together.
        cameras: ``[N]`` camera labels, compared as text.

    Returns:
        A new ``[N, D]`` fp32 tensor on the embeddings' device.

    Raises:
        InputError: If an embedding is not finite, or the shapes disagree.
    """
    unit_embeddings = normalize_rows(embeddings)
    if not len(unit_embeddings):
        return unit_embeddings
    return CameraOffsets.fit(unit_embeddings, cameras).subtract_(unit_embeddings, cameras)


def _normalize_names(cameras: Values, count: int) -> list[str]:
    """Convert camera labels to text in Unicode normal form C, in which equivalent spellings are equal."""
    return [unicodedata.normalize("NFC", name) for name in as_labels(cameras, count, "cameras").astype(str).tolist()]


def _compute_mean(embeddings: Tensor, rows: Tensor) -> Tensor:
    return torch.stack([embeddings[chunk].sum(dim=0) for chunk in rows.split(4096)]).sum(dim=0) / len(rows)


def _estimate_identity_count(unit_embeddings: Tensor, rows: Tensor, separation: float) -> float:
    """Estimate the effective sample size of ``rows``: the crop count over the near-duplicates per crop."""
    sample = unit_embeddings[rows[:: -(-len(rows) // MAX_COMPARED_CROPS)]]
    is_duplicate = (2 - 2 * multiply_fp32(sample, sample) < separation / 2).fill_diagonal_(True)
    return len(sample) ** 2 / int(is_duplicate.sum())


def _shrink_mean(mean: Tensor, identity_count: Tensor, variance: float) -> Tensor:
    """Remove the fraction of ``mean`` that the ``variance`` between identities explains; all of it for one identity."""
    explained = variance / identity_count / mean.square().sum(dim=-1, keepdim=True).clamp(min=1e-12)
    explained = explained * (FULL_SHRINKAGE_IDENTITIES / identity_count).clamp(max=1)
    return mean * (1 - explained).clamp(min=0) * (1 - 1 / identity_count)
