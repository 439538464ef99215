"""The first and the last transform of a pipeline."""

from ams_mm.datasets.transforms.formatting import PackReIDInputs
from ams_mm.datasets.transforms.loading import LoadReIDImage

__all__ = ["LoadReIDImage", "PackReIDInputs"]
