"""The documented import path of ``save_search_picture``."""

from ams_mm.visualization.search_image import save_search_picture

__all__ = ["save_search_picture"]
