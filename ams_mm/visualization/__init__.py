"""Figures, HTML pages and annotated video."""
