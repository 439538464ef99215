"""The score table of a test."""

import statistics
from typing import Any


def format_mean_std(values: list[float], digits: int = 1) -> str:
    """Format the mean and, if there are several values, their sample standard deviation."""
    mean = f"{statistics.fmean(values):.{digits}f}"
    return f"{mean} ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else mean


def build_score_rows(results: dict[str, Any]) -> list[list[str]]:
    """Build the cells of the score table.

    Args:
        results: The content of ``results.json``.

    Returns:
        The header, one row for each target, the means, and the score before training if there is one.
    """
    metrics, per_split = results["metrics"], results["per_split"]
    columns = [key for key in next(iter(per_split.values())) if key != "skipped"]
    rows = [["Target", *columns, "Splits", "Skipped queries"]]
    for name, scores in per_split.items():
        cells = [format_mean_std(scores[key]) for key in columns]
        rows.append([name, *cells, str(len(scores["mAP"])), f"{metrics[f'{name}/skipped']:g}"])
    mean_names = [name for name in ("mean", "mean+shift") if f"{name}/mAP" in metrics and len(per_split) > 1]
    rows += [[name, *(f"{metrics[f'{name}/{key}']:.1f}" for key in columns), "", ""] for name in mean_names]
    if untrained := results.get("untrained"):
        rows.append(["untrained", *(f"{untrained[f'mean/{key}']:.1f}" for key in columns), "", ""])
    return rows


def build_score_notes(results: dict[str, Any]) -> list[str]:
    """List what a reader of ``results.json`` must know to compare its scores: each target's notes, and the options."""
    notes = [f"{name}: {note}" for name, info in results["data"]["targets"].items() for note in info.get("notes", ())]
    return notes + [f"With {option}." for option in results["options"]]


def format_scores(results: dict[str, Any]) -> str:
    """Format the content of ``results.json`` as an aligned table, followed by its notes."""
    rows = build_score_rows(results)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
    return "\n".join([lines[0], "-" * len(lines[0]), *lines[1:], *build_score_notes(results)])
