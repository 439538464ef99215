"""The paper's four augmentations."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ams_mm.models.batch_augments.sampling import sample_mask, sample_uniform
from ams_mm.registry import MODELS


@MODELS.register_module()
class RandomFlip(nn.Module):
    """Flips images horizontally.

    Args:
        probability: The probability that an image is flipped.
    """

    def __init__(self, probability: float = 0.5) -> None:
        super().__init__()
        self.probability = probability

    def forward(self, images: Tensor) -> Tensor:
        count = len(images)
        indices = torch.arange(count, device=images.device) + count * sample_mask(images, self.probability).flatten()
        return torch.cat([images, images.flip(3)]).index_select(0, indices)


@MODELS.register_module()
class PadAndCrop(nn.Module):
    """Pads images with black and crops them back to size at a random offset.

    Args:
        padding: The padding on each side, in pixels.
    """

    def __init__(self, padding: int = 10) -> None:
        super().__init__()
        self.padding = padding

    def forward(self, images: Tensor) -> Tensor:
        count, channels, height, width = images.shape
        padded = F.pad(images, [self.padding] * 4)
        _, plane_stride, row_stride, _ = padded.stride()
        top, left = torch.randint(2 * self.padding + 1, (2, count, 1, 1), device=images.device)
        planes = torch.arange(count * channels, device=images.device).view(count, channels, 1)
        starts = planes * plane_stride + (top + torch.arange(height, device=images.device)) * row_stride + left
        # Copying whole rows out of a view of all possible rows is far cheaper than gathering pixels.
        return padded.flatten().unfold(0, width, 1).index_select(0, starts.flatten()).view(images.shape)


@MODELS.register_module()
class ColourJitter(nn.Module):
    """Scales brightness, contrast and saturation by random factors.

    Args:
        brightness: The largest deviation of the brightness factor from 1.
        contrast: The largest deviation of the contrast factor from 1.
        saturation: The largest deviation of the saturation factor from 1.
    """

    def __init__(self, brightness: float = 0.15, contrast: float = 0.15, saturation: float = 0.1) -> None:
        super().__init__()
        self.deviations = (brightness, contrast, saturation)

    def forward(self, images: Tensor) -> Tensor:
        brightness, contrast, saturation = (
            sample_uniform(images, max(0, 1 - deviation), 1 + deviation) for deviation in self.deviations
        )
        images = images.float().mul_(brightness).clamp_(max=255)
        red, green, blue = images.split(1, dim=1)
        gray = (red * 0.299).add_(green, alpha=0.587).add_(blue, alpha=0.114)
        mean_gray = gray.mean((2, 3), keepdim=True)
        gray.mul_(contrast * (1 - saturation)).add_(mean_gray * (1 - contrast))
        return torch.addcmul(gray, images, contrast * saturation, out=images).clamp_(0, 255)


@MODELS.register_module()
class RandomErase(nn.Module):
    """Fills a rectangle with the ImageNet mean color (Zhong et al., arXiv 1708.04896).

    The first of ten sampled rectangles that fits in the image is used.

    Args:
        probability: The probability that an image is erased.
        area: The range of the rectangle's area, as a fraction of the image's.
        ratio: The range of the rectangle's height divided by its width.
    """

    fill_color: Tensor

    def __init__(
        self,
        probability: float = 0.5,
        area: tuple[float, float] = (0.02, 1 / 3),
        ratio: tuple[float, float] = (0.3, 3.3),
    ) -> None:
        super().__init__()
        self.probability = probability
        self.area = area
        self.log_ratio = (math.log(ratio[0]), math.log(ratio[1]))
        self.register_buffer("fill_color", torch.tensor([124.0, 116.0, 104.0]).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        area = sample_uniform(images, *self.area, count=10) * (height * width)
        ratio = sample_uniform(images, *self.log_ratio, count=10).exp()
        box_heights, box_widths = (area * ratio).sqrt().round(), (area / ratio).sqrt().round()
        is_valid, first_valid = ((box_heights < height) & (box_widths < width)).float().max(1, keepdim=True)
        rows = _sample_interval_mask(
            images, box_heights.gather(1, first_valid) * is_valid * sample_mask(images, self.probability), height
        )
        columns = _sample_interval_mask(images, box_widths.gather(1, first_valid), width)
        return images.float().lerp_(self.fill_color, rows.transpose(2, 3) * columns)


def _sample_interval_mask(images: Tensor, length: Tensor, side: int) -> Tensor:
    """Return [B, 1, 1, side] masks, each with ``length`` consecutive ones at a random offset."""
    start = (sample_uniform(images, 0, 1) * (side - length + 1)).floor()
    positions = torch.arange(side, device=images.device)
    return ((positions >= start) & (positions < start + length)).float()
