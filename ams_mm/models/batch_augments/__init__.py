"""Augmentations of whole batches on the model's device, with independent draws for each image.

Each takes contiguous [B, 3, H, W] RGB images on the scale 0 to 255, as uint8 or float32, and may overwrite them.
"""

from ams_mm.models.batch_augments.camera_style import CameraStyle
from ams_mm.models.batch_augments.standard import ColourJitter, PadAndCrop, RandomErase, RandomFlip

__all__ = ["CameraStyle", "ColourJitter", "PadAndCrop", "RandomErase", "RandomFlip"]
