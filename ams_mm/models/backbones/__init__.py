"""Backbones that mmpretrain does not provide."""

from ams_mm.models.backbones.folded_vit import FoldedViT
from ams_mm.models.backbones.timm_vit import TimmViT

__all__ = ["FoldedViT", "TimmViT"]
