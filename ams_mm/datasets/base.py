"""The base class of the Re-ID datasets."""

import random
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import Any

import numpy as np
import torch
from mmengine.dataset import BaseDataset

from ams_mm.datasets.samplers.pk_sampler import SeededBatch
from ams_mm.registry import TRANSFORMS

type Transform = dict[str, Any] | Callable[..., Any]


class BaseReIDDataset(BaseDataset):
    """A ``BaseDataset`` whose items have ``img_path``, ``gt_label`` and ``camera``.

    Args:
        pipeline: Transforms, from ``LoadReIDImage`` to ``PackReIDInputs``. A type is looked up in ams_mm, mmcv and
            mmpretrain, in this order, whatever the default scope is.
        **kwargs: Arguments of ``BaseDataset``.
    """

    def __init__(self, pipeline: Sequence[Transform] = (), **kwargs: Any) -> None:
        super().__init__(pipeline=[_resolve_transform_type(transform) for transform in pipeline], **kwargs)

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """Load a batch. Random transforms draw from the batch's seed, so they are the same in any worker."""
        if isinstance(indices, SeededBatch):
            random.seed(indices.seed)
            np.random.seed(indices.seed)
            torch.default_generator.manual_seed(indices.seed)
        return [self[index] for index in indices]


def build_data_list(paths: Iterable[str], labels: np.ndarray, cameras: np.ndarray) -> list[dict[str, Any]]:
    """Build the data list of a Re-ID dataset.

    Args:
        paths: N image paths.
        labels: [N] identities.
        cameras: [N] camera indices.

    Returns:
        N dicts with ``img_path``, ``gt_label`` and ``camera``.
    """
    rows = zip(paths, labels.tolist(), cameras.tolist(), strict=True)
    return [dict(img_path=path, gt_label=label, camera=camera) for path, label, camera in rows]


def _resolve_transform_type(transform: Transform) -> Transform:
    if not isinstance(transform, dict) or not isinstance(name := transform.get("type"), str) or "_scope_" in transform:
        return transform
    transform_class = TRANSFORMS.get(name) or import_module("mmpretrain.registry").TRANSFORMS.get(name)
    return {**transform, "type": transform_class or name}
