"""Image loading."""

from typing import Any

from mmcv.transforms import BaseTransform

from ams_mm.fileio.images import load_image
from ams_mm.registry import TRANSFORMS


@TRANSFORMS.register_module()
class LoadReIDImage(BaseTransform):
    """Decode ``img_path`` with the decoder that inference uses.

    Adds ``img``, upright uint8 [H, W, 3] in the BGR order that mmcv's transforms expect, and ``img_shape`` and
    ``ori_shape``. An unreadable file raises ``InputError``.
    """

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        """Add the image to ``results``."""
        image = load_image(results["img_path"])
        results["img"] = image[..., ::-1]  # a view, so that PackReIDInputs restores RGB without a copy
        results["img_shape"] = results["ori_shape"] = image.shape[:2]
        return results
