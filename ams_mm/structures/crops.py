"""Batches of crops."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ams_mm.errors import InputError
from ams_mm.fileio.images import resize_image


def stack_crops(crops: Sequence[Tensor] | Tensor, size: tuple[int, int]) -> Tensor:
    """Resize crops directly into one batch.

    Args:
        crops: B uint8 [H, W, 3] tensors, of any sizes.
        size: The (height, width) of the result.

    Returns:
        uint8 [B, height, width, 3], on the CPU.

    Raises:
        InputError: If a crop has another dtype or number of channels.
    """
    batch = torch.empty(len(crops), *size, 3, dtype=torch.uint8)
    for crop, output in zip(crops, batch.numpy(), strict=True):
        if resize_image(crop.numpy(force=True), size, output) is not output:  # OpenCV reallocates on a mismatch
            raise InputError(f"A crop must be uint8 [H, W, 3], not {crop.dtype} {list(crop.shape)}.")
    return batch
