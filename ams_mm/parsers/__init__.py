"""Benchmark layouts, directories and manifests, parsed into records. Nothing here imports torch."""
