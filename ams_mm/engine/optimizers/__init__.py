"""Optimizer wrapper constructors."""

from ams_mm.engine.optimizers.grouped_constructor import GroupedConstructor

__all__ = ["GroupedConstructor"]
