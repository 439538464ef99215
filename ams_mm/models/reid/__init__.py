"""The top-level Re-ID model."""

from ams_mm.models.reid.reid_model import ReIDModel

__all__ = ["ReIDModel"]
