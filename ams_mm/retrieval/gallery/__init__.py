"""A searchable collection of embeddings in one SQLite file. Only adding and searching import PyTorch."""

from ams_mm.retrieval.gallery.entries import Entry, GalleryInfo, Match, StoredEntry
from ams_mm.retrieval.gallery.filters import Filter
from ams_mm.retrieval.gallery.gallery import Gallery

__all__ = ["Entry", "Filter", "Gallery", "GalleryInfo", "Match", "StoredEntry"]
