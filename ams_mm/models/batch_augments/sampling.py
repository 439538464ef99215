"""Per-image random numbers, drawn on the batch's device."""

import torch
from torch import Tensor


def sample_uniform(images: Tensor, low: float, high: float, count: int = 1) -> Tensor:
    """Draw uniform numbers for each image.

    Args:
        images: The batch, which gives B and the device.
        low: The lower bound.
        high: The upper bound.
        count: How many numbers to draw per image.

    Returns:
        A float32 [B, count, 1, 1] tensor.
    """
    return torch.empty(len(images), count, 1, 1, device=images.device).uniform_(low, high)


def sample_mask(images: Tensor, probability: float) -> Tensor:
    """Select each image independently.

    Args:
        images: The batch, which gives B and the device.
        probability: The probability that an image is selected.

    Returns:
        A boolean [B, 1, 1, 1] tensor.
    """
    return sample_uniform(images, 0, 1) < probability
