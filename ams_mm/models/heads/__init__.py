"""Heads: embeddings and losses from pooled features."""

from ams_mm.models.heads.bn_neck_head import BNNeckHead

__all__ = ["BNNeckHead"]
