"""Collation of packed crops."""

from collections.abc import Sequence
from typing import Any

from ams_mm.registry import FUNCTIONS
from ams_mm.structures import stack_crops


@FUNCTIONS.register_module()
def collate_crops(items: Sequence[dict[str, Any]], size: tuple[int, int] | None = None) -> dict[str, Any]:
    """Collate the outputs of ``PackReIDInputs``.

    Args:
        items: B packed crops.
        size: The (height, width) to resize to, in the worker process. ``ReIDSetupHook`` sets the model's. With None,
            the data preprocessor resizes instead, with the same result.

    Returns:
        ``inputs``, as one [B, H, W, 3] tensor or, without a ``size``, as a list; and ``data_samples``.
    """
    crops = [item["inputs"] for item in items]
    return dict(
        inputs=stack_crops(crops, size) if size else crops, data_samples=[item["data_samples"] for item in items]
    )
