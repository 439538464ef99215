"""The report as one HTML page that loads no other file and runs no script."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import to_hex

from ams_mm.evaluation.table import build_score_notes, build_score_rows
from ams_mm.fileio.images import load_image
from ams_mm.models import ReIDModel
from ams_mm.visualization.analysis import MAX_CAMERAS, TargetAnalysis
from ams_mm.visualization.attention import COLORMAP, compute_spatial_attention, overlay_attention
from ams_mm.visualization.charts import build_cmc_chart, build_histogram_chart
from ams_mm.visualization.html_page import encode_data_uri, render_template

THUMBNAIL_SIZE = (160, 80)
#: With fewer expected false accepts, the page marks the threshold as unreliable.
MIN_FALSE_ACCEPT_COUNT = 10
#: The camera table's color scale spans at least this many mAP points, so that it does not exaggerate differences.
MIN_COLOR_RANGE = 20


def build_target_section(analysis: TargetAnalysis, model: ReIDModel, far: float) -> dict[str, Any]:
    """Compute the template context of one target's section.

    Args:
        analysis: The scored target.
        model: The model whose attention maps are shown.
        far: The false-accept rate per pair at which the threshold is drawn.

    Returns:
        The ``section`` variable of report_figures.html.
    """
    paths, records = analysis.targets.paths, analysis.target.records
    histogram = analysis.compute_pair_histogram()
    operating_point = histogram.find_operating_point(far)
    best_queries, worst_queries = analysis.select_example_queries()
    rankings = best_queries + worst_queries
    query_indices = [ranking.query_index for ranking in rankings]
    image_indices = {*query_indices, *(image.image_index for ranking in rankings for image in ranking.ranked_images)}
    thumbnails = {index: load_image(paths[index], THUMBNAIL_SIZE) for index in sorted(image_indices)}
    gates = []
    for gate in compute_spatial_attention(model, [paths[index] for index in query_indices]):
        minimum, maximum = np.percentile(gate.maps, (1, 99))
        overlay_uris = [
            encode_data_uri(overlay_attention(thumbnails[index], attention, minimum, maximum))
            for index, attention in zip(query_indices, gate.maps, strict=True)
        ]
        gates.append(dict(gate._asdict(), minimum=minimum, maximum=maximum, overlay_uris=overlay_uris))
    return dict(
        target=analysis.target,
        cmc_chart=build_cmc_chart(analysis.split_results),
        skipped_count=analysis.split_results[0].skipped,
        histogram_chart=build_histogram_chart(histogram, operating_point.threshold if operating_point else None),
        match_count=int(histogram.match_counts.sum()),
        non_match_count=int(histogram.non_match_counts.sum()),
        operating_point=operating_point,
        is_threshold_unreliable=histogram.non_match_counts.sum() * far < MIN_FALSE_ACCEPT_COUNT,
        camera_table=_build_camera_table(analysis) if analysis.target.has_cameras else None,
        best_queries=best_queries,
        worst_queries=worst_queries,
        images={
            index: dict(record=records[paths[index]], file_name=Path(paths[index]).name, uri=encode_data_uri(pixels))
            for index, pixels in thumbnails.items()
        },
        gates=gates,
    )


def render_report_page(
    results: dict[str, Any], model_summary: Mapping[str, str], sections: Sequence[dict[str, Any]], far: float
) -> str:
    """Render the report. All text is escaped.

    Args:
        results: The scores, in the structure of results.json.
        model_summary: The labels and values shown under the title.
        sections: The result of :func:`build_target_section` for each target.
        far: The false-accept rate with which the sections were built.

    Returns:
        The HTML document.
    """
    return render_template(
        "report_page.html",
        rows=build_score_rows(results),
        notes=build_score_notes(results),
        model_summary=model_summary,
        sections=sections,
        far=far,
        gradient_stops=", ".join(to_hex(color) for color in COLORMAP(np.linspace(0, 1, 8))),
        version=results["versions"]["ams_mm"],
    )


def _build_camera_table(analysis: TargetAnalysis) -> dict[str, Any]:
    targets, table = analysis.targets, analysis.compute_camera_table()
    image_indices = np.concatenate([np.append(split.query, split.gallery) for split in analysis.target.splits])
    cameras, first_indices = np.unique(targets.cameras[image_indices], return_index=True)
    names = {
        camera: analysis.target.records[targets.paths[image_index]].camera or "none"
        for camera, image_index in zip(cameras, image_indices[first_indices], strict=True)
    }
    rows, columns = (
        np.argsort([names[camera].rjust(16) for camera in axis_cameras])  # padded, so that c2 sorts before c10
        for axis_cameras in (table.query_cameras, table.gallery_cameras)
    )
    maximum = np.nanmax(table.mAP, initial=MIN_COLOR_RANGE)
    cells = np.where(np.isnan(table.mAP), None, table.mAP)  # type: ignore[call-overload]
    return dict(
        columns=[names[camera] for camera in table.gallery_cameras[columns]],
        rows=[(names[table.query_cameras[row]], cells[row, columns]) for row in rows],
        maximum=maximum,
        minimum=np.nanmin(table.mAP, initial=maximum - MIN_COLOR_RANGE),
        camera_limit=MAX_CAMERAS if len(cameras) > MAX_CAMERAS else None,
    )
