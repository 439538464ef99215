"""Testing of a model file, with the results written as an HTML report."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ams_mm import __version__
from ams_mm.apis.inferencer import ReIDInferencer
from ams_mm.datasets.leakage import label_leakage
from ams_mm.datasets.targets import load_targets
from ams_mm.errors import InputError
from ams_mm.evaluation.metrics.reid_metric import ReIDMetric
from ams_mm.fileio import FilePath
from ams_mm.fileio.output import write_text
from ams_mm.fileio.overwrite import OutputKind, check_output
from ams_mm.parsers.catalog import DatasetSpec
from ams_mm.visualization.analysis import TargetAnalysis
from ams_mm.visualization.report_page import build_target_section, render_report_page


def write_report(
    model: FilePath,
    targets: Sequence[DatasetSpec],
    output: FilePath,
    data_root: str | None = None,
    far: float = 0.001,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Test a model and write one self-contained page, which contains images from the targets.

    How the labels of user data were read is printed to stderr.

    Args:
        model: A model file or a training checkpoint.
        targets: Benchmark names, paths or dataset specs.
        output: The ``.html`` file to write.
        data_root: The directory that contains the benchmarks.
        far: The false-accept rate per pair at which the histograms show a threshold.
        overwrite: Whether a file that is not an earlier report may be replaced. An input never is.

    Returns:
        The scores, in the structure of results.json.

    Raises:
        InputError: If an argument, the model or a target is invalid, or ``output`` may not be written.
    """
    if not 0 < far < 1:
        raise InputError(f"--far={far:g} is not a false-accept rate between 0 and 1. Use a value such as 0.001.")
    if Path(output).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"output={str(output)!r} is not an HTML file name. End it in .html.")
    data = load_targets(targets, data_root)
    for target in data.targets:
        if target.description:
            print(target.description, file=sys.stderr)
    inputs = [model, *(target.info["path"] for target in data.targets), *data.paths]
    check_output(output, OutputKind.REPORT, inputs, overwrite)
    inferencer = ReIDInferencer(model)
    label_leakage(data, inferencer.provenance)
    embeddings = inferencer(data.paths)
    metric = ReIDMetric()
    metric.dataset_meta = dict(targets=data)
    results = dict(
        metrics=metric.compute_metrics(list(embeddings)),
        per_split=metric.per_split,
        options=["flip averaging"] if inferencer.model.flip_average else [],
        data=dict(targets={target.name: target.info for target in data.targets}),
        versions=dict(ams_mm=__version__),
    )
    sections = [
        build_target_section(
            TargetAnalysis(embeddings, data, target, metric.rankings[target.name]), inferencer.model, far
        )
        for target in tqdm(data.targets, "Analyzing", unit="target", disable=None)
    ]
    write_text(output, render_report_page(results, _summarize_model(inferencer), sections, far))
    return results


def _summarize_model(inferencer: ReIDInferencer) -> dict[str, str]:
    backbone = inferencer.model.architecture["backbone"]
    backbone_name = backbone.get("name") or f"{backbone['type'].rpartition('.')[2]} {backbone.get('depth', '')}".strip()
    return {
        "Model": Path(*Path(inferencer.origin).parts[-2:]).as_posix(),
        "Backbone": backbone_name,
        "Input": "{} × {}".format(*inferencer.size),
        "Embedding": f"{inferencer.dimensions:,} values",
        "Precision": inferencer.model.precision,
        "Fingerprint": inferencer.fingerprint[:12],
    }
