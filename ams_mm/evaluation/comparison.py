"""Tables that compare configs over seeds."""

import csv
import io
import re
import statistics
from collections.abc import Mapping
from typing import Any

from ams_mm.evaluation.table import build_score_notes, format_mean_std
from ams_mm.fileio.output import escape_csv_cell

_LATEX_ESCAPES = str.maketrans(
    {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"Δ": r"$\Delta$", "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {character: f"\\{character}" for character in "&%$#_{}"}
)


class Comparison:
    """Each config's mAP and rank-1 on every target, over seeds.

    Args:
        results: The content of results.json for each (config name, seed).
        baseline: The config whose mean mAP is subtracted, seed by seed, in the columns marked Δ.

    Attributes:
        values: ``values[config_name][column]`` holds one value for each seed, in percent.
        columns: The column names: the targets, then the means, then the differences.
        notes: For each config, the sentences that qualify its scores, such as test options and leakage.
    """

    def __init__(self, results: Mapping[tuple[str, int], dict[str, Any]], baseline: str | None = None) -> None:
        self.values: dict[str, dict[str, list[float]]] = {}
        self.notes: dict[str, set[str]] = {}
        for (config_name, seed), result in results.items():
            metrics = result["metrics"]
            scores = {key.replace("/", " "): value for key, value in metrics.items() if key.endswith(("/mAP", "/R1"))}
            baseline_result = results.get((baseline, seed)) if baseline and config_name != baseline else None
            if baseline_result and baseline_result["per_split"].keys() == result["per_split"].keys():
                for key in ("mean/mAP", "mean+shift/mAP"):
                    if key in metrics and key in baseline_result["metrics"]:
                        scores[f"Δ {key.replace('/', ' ')}"] = metrics[key] - baseline_result["metrics"][key]
            for column, value in scores.items():
                self.values.setdefault(config_name, {}).setdefault(column, []).append(value)
            self.notes.setdefault(config_name, set()).update(build_score_notes(result))
        columns = dict.fromkeys(column for row in self.values.values() for column in row)
        self.columns = sorted(columns, key=lambda column: (column.startswith("Δ"), column.startswith("mean")))

    def format_markdown(self) -> str:
        """Return a Markdown table of mean ± standard deviation, followed by the notes."""
        header, *rows = [f"| {' | '.join(map(_escape_markdown, row))} |" for row in self._build_rows()]
        notes = [f"\n{_escape_markdown(note)}" for note in self._build_footnotes()]
        return "\n".join([header, "|---" + "|--:" * (len(self.columns) + 1) + "|", *rows, *notes]) + "\n"

    def format_latex(self) -> str:
        """Return the same table for LaTeX's booktabs package."""
        header, *rows = [
            " & ".join(cell.translate(_LATEX_ESCAPES) for cell in row) + r" \\" for row in self._build_rows()
        ]
        preamble = r"\begin{tabular}{l" + "r" * (len(self.columns) + 1) + "}"
        notes = [rf"\par {note.translate(_LATEX_ESCAPES)}" for note in self._build_footnotes()]
        lines = [preamble, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", *notes]
        return "\n".join(lines) + "\n"

    def format_csv(self) -> str:
        """Return a CSV table with numeric cells: each mean is followed by its standard deviation."""
        stream = io.StringIO()
        writer = csv.writer(stream)
        headers = [column.replace("Δ", "difference in") + suffix for column in self.columns for suffix in ("", " sd")]
        writer.writerow(["config", "seeds", *map(escape_csv_cell, headers), "options"])
        for config_name, row in self.values.items():
            cells = []
            for values in (row.get(column, []) for column in self.columns):
                cells.append(f"{statistics.fmean(values):.3f}" if values else "")
                cells.append(f"{statistics.stdev(values):.3f}" if len(values) > 1 else "")
            notes = escape_csv_cell(" ".join(sorted(self.notes[config_name])))
            writer.writerow([escape_csv_cell(config_name), len(row["mean mAP"]), *cells, notes])
        return stream.getvalue()

    def _build_rows(self) -> list[list[str]]:
        rows = [["Config", "Seeds", *self.columns]]
        for config_name, row in self.values.items():
            cells = [format_mean_std(row[column]) if column in row else "" for column in self.columns]
            rows.append([config_name, str(len(row["mean mAP"])), *cells])
        return rows

    def _build_footnotes(self) -> list[str]:
        return sorted(f"{config_name}: {note}" for config_name, notes in self.notes.items() for note in notes)


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\|<>*`\[\]&]", r"\\\g<0>", text)
