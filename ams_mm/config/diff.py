"""Comparison of configs."""

from typing import Any


def diff_configs(stored: Any, current: Any, prefix: str = "") -> list[str]:
    """List the settings in which two configs differ. A missing key equals None.

    Args:
        stored: The config that a file records, in JSON types.
        current: The config in use, in JSON types.
        prefix: The dotted key of both.

    Returns:
        One ``KEY=STORED (here CURRENT)`` for each difference.
    """
    if isinstance(stored, dict) and isinstance(current, dict):
        return [
            difference
            for key in sorted(stored.keys() | current.keys())
            for difference in diff_configs(stored.get(key), current.get(key), f"{prefix}.{key}".lstrip("."))
        ]
    return [] if stored == current else [f"{prefix}={stored} (here {current})"]
