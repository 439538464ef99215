"""Registered metrics."""

from ams_mm.evaluation.metrics.reid_metric import ReIDMetric

__all__ = ["ReIDMetric"]
