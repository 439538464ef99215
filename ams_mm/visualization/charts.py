"""Chart geometry, in percent of the plot area from its top left corner. CSS sets the size and the colors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from ams_mm.evaluation.metrics.reid_metric import RANKS
from ams_mm.retrieval import RetrievalResult
from ams_mm.visualization.analysis import BIN_EDGES, PairHistogram

MIN_BAR_COUNT, MAX_BAR_COUNT = 20, 60
_TICK_STEPS = (1, 2, 5, 10)


class Chart(NamedTuple):
    """The content of one SVG chart.

    Attributes:
        x_ticks: (position, label) pairs.
        y_ticks: (position, label) pairs.
        polylines: The SVG ``points`` attribute for each CSS class.
        annotations: (x, y, label) triples.
    """

    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    polylines: dict[str, str]
    annotations: list[tuple[float, float, str]]


def build_cmc_chart(split_results: Sequence[RetrievalResult]) -> Chart:
    """Build the chart of the cumulative matching characteristic.

    Args:
        split_results: The result of each split.

    Returns:
        The mean curve, inside a band from the minimum to the maximum over the splits.
    """
    curves = 100 - np.stack([result.cmc[: RANKS[-1]] for result in split_results])
    x, mean = np.linspace(0, 100, RANKS[-1]), curves.mean(axis=0)
    band = _format_points([*x, *x[::-1]], [*curves.min(axis=0), *curves.max(axis=0)[::-1]])
    return Chart(
        x_ticks=[(x[rank - 1], str(rank)) for rank in (1, *range(5, RANKS[-1] + 1, 5))],
        y_ticks=[(100 - tick, f"{tick}%") for tick in range(0, 101, 25)],
        polylines=dict(band=band, curve=_format_points(x, mean)),
        annotations=[(x[rank - 1], mean[rank - 1], f"{100 - mean[rank - 1]:.1f}") for rank in RANKS],
    )


def build_histogram_chart(histogram: PairHistogram, threshold: float | None) -> Chart:
    """Build the similarity histograms, over the range that contains pairs.

    Args:
        histogram: The pair counts. Matches and non-matches are each normalized to 100%.
        threshold: The cosine similarity to annotate, if any.

    Returns:
        One step polyline for each kind of pair.
    """
    nonempty_bins = np.flatnonzero(histogram.match_counts + histogram.non_match_counts)
    bar_count = int(np.clip(1.5 * np.sqrt(histogram.match_counts.sum()), MIN_BAR_COUNT, MAX_BAR_COUNT))
    bins_per_bar = -(-(nonempty_bins[-1] + 2 - nonempty_bins[0]) // bar_count)
    edge_indices = np.arange(nonempty_bins[0], nonempty_bins[-1] + 1 + bins_per_bar, bins_per_bar)
    edges = BIN_EDGES[0] + edge_indices * (BIN_EDGES[1] - BIN_EDGES[0])
    percentages = {
        css_class: 100 * np.add.reduceat(counts, edge_indices[:-1]) / (counts.sum() or 1)
        for css_class, counts in {"non-match": histogram.non_match_counts, "match": histogram.match_counts}.items()
    }
    x_ticks = MaxNLocator(8, steps=_TICK_STEPS).tick_values(edges[0], edges[-1])
    y_ticks = MaxNLocator(4, steps=_TICK_STEPS).tick_values(0, max(values.max() for values in percentages.values()))

    def scale_x(scores: ArrayLike) -> np.ndarray:
        return np.interp(np.asarray(scores, float), edges[[0, -1]], (0, 100))

    return Chart(
        x_ticks=[
            (float(scale_x(tick)), f"{round(tick, 6) + 0:g}") for tick in x_ticks if edges[0] <= tick <= edges[-1]
        ],
        y_ticks=[(100 - 100 * tick / y_ticks[-1], f"{tick:g}%") for tick in y_ticks],
        polylines={
            css_class: _format_points(
                scale_x(edges).repeat(2), [100, *(100 - 100 * values / y_ticks[-1]).repeat(2), 100]
            )
            for css_class, values in percentages.items()
        },
        annotations=[] if threshold is None else [(float(scale_x(threshold)), 0, f"{threshold:.4f}")],
    )


def _format_points(x_values: ArrayLike, y_values: ArrayLike) -> str:
    return " ".join(f"{x:.2f},{y:.2f}" for x, y in np.column_stack([x_values, y_values]))
