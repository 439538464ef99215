"""Data structures that datasets, models and metrics exchange."""

from ams_mm.structures.crops import stack_crops
from ams_mm.structures.data_sample import ReIDDataSample
from ams_mm.structures.domains import Indices, Sources, Split, Target, Targets

__all__ = ["Indices", "ReIDDataSample", "Sources", "Split", "Target", "Targets", "stack_crops"]
