"""Ranking, scoring and searching embeddings, without OpenMMLab.

The names that need PyTorch are imported on first use, so that listing and erasing a gallery does not load it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ams_mm.retrieval.gallery import Entry, Filter, Gallery, GalleryInfo, Match

if TYPE_CHECKING:
    from ams_mm.retrieval.calibration import Calibration
    from ams_mm.retrieval.debiasing import debias
    from ams_mm.retrieval.metrics import DISTRACTOR, RetrievalResult, evaluate

__all__ = [
    "DISTRACTOR",
    "Calibration",
    "Entry",
    "Filter",
    "Gallery",
    "GalleryInfo",
    "Match",
    "RetrievalResult",
    "debias",
    "evaluate",
]

_LAZY_MODULES = dict(
    Calibration="calibration", debias="debiasing", DISTRACTOR="metrics", RetrievalResult="metrics", evaluate="metrics"
)


def __getattr__(name: str) -> object:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
