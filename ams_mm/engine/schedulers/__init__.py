"""Parameter schedulers."""

from ams_mm.engine.schedulers.warmup_cosine import WarmupCosineLR

__all__ = ["WarmupCosineLR"]
