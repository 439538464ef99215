"""Conversion of uint8 crops into network inputs, on the model's device."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.model import BaseDataPreprocessor
from torch import Tensor

from ams_mm.errors import InputError
from ams_mm.models.mmpretrain_compat import build_module_dict
from ams_mm.registry import MODELS
from ams_mm.structures import stack_crops

#: RGB on the scale 0 to 255. Trackers use the same normalization.
IMAGENET_MEAN, IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
MAX_SIDE = 2048
#: A CPU processes a batch in chunks of about this many pixels, which stay in its cache between operations.
_CPU_CHUNK_PIXELS = 2**18


@MODELS.register_module()
class ReIDPreprocessor(BaseDataPreprocessor):
    """Moves crops to the device, augments them in training, and normalizes them.

    Args:
        size: The model's input (height, width).
        mean: Each RGB channel's mean, on the scale 0 to 255.
        std: Each RGB channel's standard deviation.
        augmentations: Named configs of batch augmentations, which are applied in order.

    Attributes:
        settings: The config that a model file stores, without the augmentations.

    Raises:
        InputError: If ``size`` is not two integers from 1 to ``MAX_SIDE``.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        size: Sequence[int],
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        augmentations: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(non_blocking=True)
        sides = size if isinstance(size, list | tuple) else ()
        if len(sides) != 2 or not all(type(side) is int and 0 < side <= MAX_SIDE for side in sides):
            raise InputError(f"size={size} must be (height, width), each from 1 to {MAX_SIDE} pixels.")
        self.size = (size[0], size[1])
        self.settings = dict(type=type(self).__name__, size=list(size), mean=list(mean), std=list(std))
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(3, 1, 1), persistent=False)
        self.augmentations = build_module_dict(augmentations)

    @torch.no_grad()
    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        """Preprocess a batch.

        Args:
            data: ``inputs`` is uint8 RGB: one [B, H, W, 3] tensor, or a list of [H, W, 3] tensors. Crops of another
                size than ``size`` are resized on the CPU.
            training: Whether to apply the augmentations.

        Returns:
            ``data`` with ``inputs`` as float32 [B, 3, height, width] in channels-last memory.
        """
        crops = data["inputs"]
        if not isinstance(crops, Tensor) or crops.shape[1:3] != self.size:
            crops = stack_crops(crops, self.size)
        crops = self.cast_data(crops)
        inputs = torch.empty(crops.shape, dtype=torch.float32, device=crops.device)
        chunk_size = max(1, len(crops) if crops.is_cuda else _CPU_CHUNK_PIXELS // (self.size[0] * self.size[1]))
        # Rows of interleaved channels vectorize, whereas a last axis of length 3 does not.
        shift, scale = (values.flatten().repeat(crops.shape[2]) for values in (-self.mean / self.std, 1 / self.std))
        with torch.autocast(crops.device.type, enabled=False):
            for source, target in zip(crops.split(chunk_size), inputs.split(chunk_size), strict=True):
                if training and self.augmentations:
                    torch.stack(self._augment_crops(source).float().unbind(1), dim=3, out=target)
                else:
                    target.copy_(source)
                torch.addcmul(shift, target.flatten(2), scale, out=target.flatten(2))
        return {**data, "inputs": inputs.permute(0, 3, 1, 2)}

    def _augment_crops(self, crops: Tensor) -> Tensor:
        images = torch.stack(crops.unbind(3), dim=1)
        for augmentation in self.augmentations.values():
            images = augmentation(images)
        return images
