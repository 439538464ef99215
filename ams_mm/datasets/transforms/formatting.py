"""Packing of pipeline results into model inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmcv.transforms import BaseTransform

from ams_mm.errors import InputError
from ams_mm.registry import TRANSFORMS
from ams_mm.structures import ReIDDataSample


@TRANSFORMS.register_module()
class PackReIDInputs(BaseTransform):
    """Pack a BGR ``img`` and its labels for ``ReIDPreprocessor``.

    The result has ``inputs``, uint8 RGB [H, W, 3] at the image's own size, and ``data_samples``, a ``ReIDDataSample``.

    Args:
        meta_keys: Keys of the pipeline's results to copy into the data sample's metainfo, such as ``img_path``.
    """

    def __init__(self, meta_keys: Sequence[str] = ()) -> None:
        self.meta_keys = meta_keys

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        """Pack ``results``."""
        image = np.ascontiguousarray(_convert_to_rgb(results))
        data_sample = ReIDDataSample()
        for key in ("gt_label", "camera"):
            if key in results:
                data_sample.set_field(results[key], key)
        if self.meta_keys:
            data_sample.set_metainfo({key: results[key] for key in self.meta_keys if key in results})
        return {"inputs": torch.from_numpy(image), "data_samples": data_sample}


def _convert_to_rgb(results: dict[str, Any]) -> np.ndarray:
    image = results["img"]
    if "img_norm_cfg" in results or not isinstance(image, np.ndarray):
        raise InputError(
            "PackReIDInputs needs img as a BGR array on the scale 0 to 255. Remove normalization and tensor "
            "conversion from the pipeline: model.data_preprocessor does both."
        )
    if image.dtype != np.uint8:
        image = image.round().clip(0, 255).astype(np.uint8)
    return image[..., ::-1] if image.shape[2:] == (3,) else np.atleast_3d(image).repeat(3, axis=2)
