"""Camera debiasing that stays sound when a site shows very few people."""

from dataclasses import replace

import numpy as np
import torch

from ams_mm.retrieval.debiasing import CameraOffsets
from ams_mm.retrieval.similarity import normalize_rows
from ams_mm.tracking.detections import Indices
from ams_mm.tracking.pairs import Embeddings, compute_pair_cosines

#: The assumed cosine of two strangers before debiasing, and the number of observed pairs that it is worth.
PRIOR_STRANGER_COSINE, PRIOR_PAIR_COUNT = 0.3, 0.5
#: Two tracks count as one person above this level, on a scale from the cosine of strangers (0) to equality (1).
SAME_PERSON_LEVEL = 0.35
MAX_COMPARED_TRACKS = 1024


def fit_camera_offsets(unit: torch.Tensor, cameras: np.ndarray, conflicts: Indices) -> tuple[CameraOffsets, float]:
    """Fit the camera offsets, and scale them down by the number of people in the site.

    The mean of one person's tracks is that person, and subtracting it would leave only noise. Embeddings alone cannot
    tell such a site from a strongly biased one, but tracks that share a frame show how similar strangers are.

    Args:
        unit: ``[N, D]`` unit embeddings of one or more tracks.
        cameras: ``[N]`` camera labels.
        conflicts: ``[P, 2]`` tracks that share a frame.

    Returns:
        The offsets, which are zero if the tracks show one person, and the cosine that strangers keep after them.
    """
    cosines = compute_pair_cosines(unit.numpy(), conflicts)
    stranger_cosine = (cosines.sum() + PRIOR_PAIR_COUNT * PRIOR_STRANGER_COSINE) / (len(cosines) + PRIOR_PAIR_COUNT)
    sample = unit[:: -(-len(unit) // MAX_COMPARED_TRACKS)]
    is_same_person = (sample @ sample.T > stranger_cosine + SAME_PERSON_LEVEL * (1 - stranger_cosine)).fill_diagonal_(
        True
    )
    strength = (1 - float(is_same_person.float().mean())) ** 2
    residual = max(stranger_cosine, 0) * (1 - strength) ** 2
    fitted = CameraOffsets.fit(unit, cameras)
    return replace(fitted, offsets=strength * fitted.offsets), residual / (residual + 1 - stranger_cosine)


def debias_tracks(sums: Embeddings, cameras: np.ndarray, conflicts: Indices) -> tuple[Embeddings, float]:
    """Apply ``fit_camera_offsets`` to ``[N, D]`` sums, and return unit embeddings in place of the offsets."""
    unit = normalize_rows(sums)
    offsets, stranger_cosine = fit_camera_offsets(unit, cameras, conflicts)
    return offsets.subtract_(unit, cameras).numpy(), stranger_cosine
