"""The robustness test: a copy of each target in which one camera has a different style."""

from dataclasses import replace

import numpy as np

from ams_mm.structures import Split, Targets

# Distortions that CameraStyle never applies in training: channel crosstalk, haze, vignetting and sensor noise.
_CROSSTALK = np.array([[0.80, 0.25, 0.05], [0.10, 0.75, 0.10], [0.05, 0.20, 0.55]], dtype=np.float32)
_HAZE, _HAZE_COLOR = 0.25, np.array([170, 180, 160], dtype=np.float32)
_VIGNETTE, _NOISE_STD = 0.15, 3.0


def add_shifted_targets(targets: Targets) -> tuple[Targets, frozenset[int]]:
    """Add a copy ``NAME+shift`` of each target that has cameras. The camera with the most queries is shifted.

    Args:
        targets: The original targets.

    Returns:
        The extended targets, and the indices of the images to pass through ``shift_style``.
    """
    original_indices = list(range(len(targets.paths)))
    copies = []
    for target in (target for target in targets.targets if target.has_cameras):
        indices = np.unique(np.concatenate([side for split in target.splits for side in (split.query, split.gallery)]))
        camera = np.bincount(np.concatenate([targets.cameras[split.query] for split in target.splits])).argmax()
        shifted = indices[targets.cameras[indices] == camera]
        index_map = np.arange(len(targets.paths))
        index_map[shifted] = len(original_indices) + np.arange(len(shifted))
        original_indices += shifted.tolist()
        splits = [Split(index_map[split.query], index_map[split.gallery]) for split in target.splits]
        copies.append(replace(target, name=f"{target.name}+shift", splits=splits, info={}, records={}, description=""))
    extended = Targets(
        [targets.paths[index] for index in original_indices],
        targets.identities[original_indices],
        targets.cameras[original_indices],
        [*targets.targets, *copies],
    )
    return extended, frozenset(range(len(targets.paths), len(original_indices)))


def shift_style(image: np.ndarray) -> np.ndarray:
    """Apply the fixed distortions. The image's content seeds the noise.

    Args:
        image: uint8 RGB, [H, W, 3].

    Returns:
        The distorted image, with the same shape and dtype.
    """
    y_squared, x_squared = (np.linspace(-1, 1, length, dtype=np.float32) ** 2 for length in image.shape[:2])
    gain = 1 - _VIGNETTE * (y_squared[:, None, None] + x_squared[:, None])
    distorted = ((1 - _HAZE) * (image @ _CROSSTALK.T) + _HAZE * _HAZE_COLOR) * gain
    noise = np.random.default_rng(int(image.sum())).standard_normal(image.shape, dtype=np.float32)
    return (distorted + _NOISE_STD * noise).round().clip(0, 255).astype(np.uint8)
