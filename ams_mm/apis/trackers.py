"""Adapters to the Re-ID interfaces of BoxMOT and mmdet. Neither library is imported."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor, nn

from ams_mm.apis.image_inputs import check_pixel_coordinates, read_rgb_image
from ams_mm.apis.inferencer import ReIDInferencer
from ams_mm.apis.runtimes import Embeddings
from ams_mm.checkpoint.model_file import build_model, read_model
from ams_mm.errors import InputError
from ams_mm.fileio import FilePath
from ams_mm.models.acceleration import fold_batch_norms
from ams_mm.models.data_preprocessors.reid_preprocessor import IMAGENET_MEAN, IMAGENET_STD
from ams_mm.registry import MODELS


class BoxMOTReID(ReIDInferencer):
    """An inferencer to pass as ``reid_model`` to a BoxMOT tracker."""

    def get_features(self, boxes: ArrayLike, image: np.ndarray) -> Embeddings:
        """Embed a tracker's boxes. A box that overlaps no pixel is given the nearest one, so that tracking continues.

        Args:
            boxes: In pixels, [N, 4] (left, top, right, bottom). Oriented boxes, as [N, 5] (center x, center y, width,
                height, angle in radians) or [N, 8] corner points, are replaced by their bounding boxes.
            image: The uint8 BGR frame.

        Returns:
            float32 [N, D] finite embeddings of unit length.

        Raises:
            InputError: If the boxes have another shape or are normalized to 0..1.
        """
        frame = read_rgb_image(image, "bgr")
        height, width = frame.shape[:2]
        corners = _convert_to_corners(np.asarray(boxes, np.float64))
        if (corners % 1).any():
            check_pixel_coordinates(corners, height, width)
        starts = np.floor(corners[:, :2]).clip(0, [width - 1, height - 1])
        ends = corners[:, 2:].clip(starts + 1, [width, height])
        return self(frame, np.hstack([starts, ends]), channel_order="rgb")


@MODELS.register_module()
class TrackerReID(nn.Module):
    """The ``reid`` module of an mmdet tracker, in float32. ``train`` and ``init_weights`` leave it unchanged.

    Args:
        checkpoint_path: A ``model.safetensors`` or a training checkpoint. A model file may not set an argument of
            this name, so it cannot use this class to read another file.
        input_mean: The channel means that the caller has subtracted, on the scale 0 to 255.
        input_std: The channel standard deviations that the caller has divided by.
    """

    scale: Tensor
    shift: Tensor

    def __init__(
        self,
        checkpoint_path: FilePath,
        input_mean: tuple[float, ...] = IMAGENET_MEAN,
        input_std: tuple[float, ...] = IMAGENET_STD,
    ) -> None:
        super().__init__()
        stored = read_model(checkpoint_path)
        self.model, self.fingerprint = build_model(stored, checkpoint_path), stored.fingerprint
        fold_batch_norms(self.model)
        preprocessor = self.model.data_preprocessor
        self.size = preprocessor.size
        mean, std = (torch.tensor(values, dtype=torch.float32).view(3, 1, 1) for values in (input_mean, input_std))
        self._renormalizes = not (mean.equal(preprocessor.mean) and std.equal(preprocessor.std))
        self.register_buffer("scale", std / preprocessor.std, persistent=False)
        self.register_buffer("shift", (mean - preprocessor.mean) / preprocessor.std, persistent=False)
        self.requires_grad_(False).eval()

    @property
    def head(self) -> nn.Module:
        """The model's head, from whose ``out_channels`` trackers read the embedding length."""
        return self.model.head

    def train(self, mode: bool = True) -> "TrackerReID":
        """Stay in evaluation mode."""
        return super().train(False)

    def forward(self, images: Tensor, mode: str = "tensor") -> Tensor:
        """Embed crops.

        Args:
            images: Normalized RGB [N, 3, H, W] crops of any size.
            mode: Ignored; mmdet passes "tensor".

        Returns:
            [N, D] embeddings of unit length.
        """
        if images.shape[2:] != self.size:
            reduced_size = [min(sides) for sides in zip(images.shape[2:], self.size, strict=True)]
            images = F.interpolate(F.interpolate(images, reduced_size, mode="area"), self.size, mode="bilinear")
        return self.model(images * self.scale + self.shift if self._renormalizes else images)


def _convert_to_corners(boxes: np.ndarray) -> np.ndarray:
    """Return finite [N, 4] (left, top, right, bottom) bounding boxes of the forms that ``get_features`` accepts."""
    if boxes.size == 0:
        return np.zeros((0, 4))
    boxes = np.nan_to_num(np.atleast_2d(boxes)).clip(-1e9, 1e9)
    if boxes.ndim != 2 or boxes.shape[1] not in (4, 5, 8):
        raise InputError(f"boxes must have shape [N, 4], or [N, 5] or [N, 8] if oriented, not {list(boxes.shape)}.")
    if boxes.shape[1] == 5:
        centers, sides, angles = boxes[:, :2], np.abs(boxes[:, 2:4]), boxes[:, 4:]
        extents = sides * np.abs(np.cos(angles)) + sides[:, ::-1] * np.abs(np.sin(angles))
        return np.hstack([centers - extents / 2, centers + extents / 2]).round(6)
    points = boxes.reshape(len(boxes), -1, 2)
    return np.hstack([points.min(axis=1), points.max(axis=1)])
