"""Simulation of other cameras."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ams_mm.models.batch_augments.sampling import sample_mask, sample_uniform
from ams_mm.registry import MODELS

_RGB_TO_YCBCR = [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]


@MODELS.register_module()
class CameraStyle(nn.Module):
    """Applies a color cast, a gamma curve, blur, downsampling and JPEG quantization.

    Args:
        probability: The probability of each effect, drawn independently for each image.
        cast: The largest natural logarithm of a channel's gain.
        gamma: The largest natural logarithm of the exponent.
        blur: The largest standard deviation of the Gaussian blur, as a fraction of the image height.
        resolution: The smallest downsampling scale.
        jpeg: The largest quantization step of the lowest frequency; 16 resembles JPEG quality 50.
    """

    to_ycbcr: Tensor
    to_rgb: Tensor
    dct: Tensor
    steps: Tensor

    def __init__(
        self,
        probability: float = 0.5,
        cast: float = 0.15,
        gamma: float = 0.4,
        blur: float = 0.01,
        resolution: float = 0.35,
        jpeg: float = 16.0,
    ) -> None:
        super().__init__()
        self.probability = probability
        self.cast, self.gamma, self.blur, self.resolution, self.jpeg = cast, gamma, blur, resolution, jpeg
        to_ycbcr, frequency = torch.tensor(_RGB_TO_YCBCR), torch.arange(8.0)
        constants = dict(
            to_ycbcr=to_ycbcr,
            to_rgb=to_ycbcr.inverse(),
            dct=F.normalize(torch.cos(frequency[:, None] * (frequency + 0.5) * math.pi / 8)),
            steps=1 + 0.4 * (frequency[:, None] + frequency),
        )
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        def sample_parameter(low: float, high: float, count: int = 1) -> Tensor:
            return sample_uniform(images, low, high, count) * sample_mask(images, self.probability)

        height, width = images.shape[2:]
        images = images.float().mul_(sample_parameter(-self.cast, self.cast, 3).exp() / 255).clamp_(1e-4, 1)
        images.log_().mul_(sample_parameter(-self.gamma, self.gamma).exp()).exp_().mul_(255)
        sigma, scale = sample_parameter(0, self.blur * height), sample_parameter(math.log(self.resolution), 0).exp()
        images = (
            _build_resampling_matrices(height, sigma, scale)
            @ images
            @ _build_resampling_matrices(width, sigma, scale).mT
        )
        return self._compress(images, sample_parameter(0, self.jpeg)).clamp_(0, 255)

    def _compress(self, images: Tensor, step: Tensor) -> Tensor:
        height, width = images.shape[2:]
        padded = F.pad(images, (0, -width % 8, 0, -height % 8), mode="replicate")
        rows, columns = (side // 8 for side in padded.shape[2:])
        row_dct, column_dct = (torch.kron(torch.eye(n, device=images.device), self.dct) for n in (rows, columns))
        steps = step.clamp(min=0.01) * self.steps.repeat(rows, columns)
        spectrum = row_dct @ (self.to_ycbcr @ padded.flatten(2)).view_as(padded) @ column_dct.T
        restored = row_dct.T @ spectrum.div_(steps).round_().mul_(steps) @ column_dct
        return (self.to_rgb @ restored.flatten(2)).view_as(padded)[..., :height, :width].contiguous()


def _build_resampling_matrices(side: int, sigma: Tensor, scale: Tensor) -> Tensor:
    """Return [B, 1, side, side] matrices that blur one axis, downsample it by ``scale`` and upsample it again."""
    positions = torch.arange(side, device=sigma.device) + 0.5
    blur = (-0.5 * ((positions[:, None] - positions) / sigma.clamp(min=0.01)).square()).clamp_(min=-30).softmax(-1)
    # Row i holds the linear interpolation weights between pixel i and each low-resolution sample.
    linear_weights = (1 - (positions[:, None] * scale - positions).abs()).relu()
    return F.normalize(linear_weights, p=1, dim=-1) @ F.normalize(linear_weights.mT, p=1, dim=-1) @ blur
