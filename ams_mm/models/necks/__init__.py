"""Necks pool a backbone's output into one float32 vector per image."""

from ams_mm.models.necks.gem import GeM
from ams_mm.models.necks.token_neck import TokenNeck

__all__ = ["GeM", "TokenNeck"]
