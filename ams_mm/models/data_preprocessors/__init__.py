"""Data preprocessors."""

from ams_mm.models.data_preprocessors.reid_preprocessor import ReIDPreprocessor

__all__ = ["ReIDPreprocessor"]
