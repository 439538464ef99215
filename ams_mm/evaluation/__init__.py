"""Scores over several targets and splits, and their tables."""
