"""The retrieval metric."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device
from mmengine.evaluator import BaseMetric

from ams_mm.errors import InputError
from ams_mm.registry import METRICS
from ams_mm.retrieval import RetrievalResult, debias, evaluate
from ams_mm.structures import Split, Target, Targets

RANKS = (1, 5, 10, 20)


@METRICS.register_module()
class ReIDMetric(BaseMetric):
    """Scores every split of every target from one embedding for each image.

    The metrics are named like ``viper/mAP`` and ``mean/R1``, in percent. Targets named ``NAME+shift`` are averaged
    separately, as ``mean+shift``.

    Args:
        rerank: Whether to apply k-reciprocal re-ranking.
        debias: Whether to subtract each camera's mean embedding, which uses the target's images but not its labels.
        far: False-accept rates at which to report the true-accept rate.
        prefix: A prefix for the metrics' names, to tell several instances apart.

    Attributes:
        per_split: After evaluation, ``per_split[target][metric]`` has one value for each split.
        rankings: After evaluation, each target's ``RetrievalResult`` for each split.

    Raises:
        InputError: If a rate in ``far`` is not between 0 and 1.
    """

    def __init__(
        self, rerank: bool = False, debias: bool = False, far: float | Sequence[float] = (), prefix: str | None = None
    ) -> None:
        # "gpu" collects without temporary files, also over gloo. A missing prefix would log a warning.
        super().__init__(collect_device="gpu", prefix="unused")
        self.prefix = prefix
        self.rerank = rerank
        self.debias = debias
        self.far = tuple(far) if isinstance(far, list | tuple) else (far,)
        if not all(isinstance(rate, float) and 0 < rate < 1 for rate in self.far):
            raise InputError(f"far={far} must hold false-accept rates between 0 and 1, such as 0.001.")
        self.per_split: dict[str, dict[str, list[float]]] = {}
        self.rankings: dict[str, list[RetrievalResult]] = {}

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        """Collect the ``pred_feature`` of each data sample."""
        self.results.extend(torch.stack([sample["pred_feature"] for sample in data_samples]).float().cpu().numpy())

    def compute_metrics(self, results: list[np.ndarray]) -> dict[str, float]:
        """Score the targets in ``dataset_meta["targets"]``.

        Args:
            results: One [D] embedding for each image of the targets, in order.

        Returns:
            The metrics, averaged over each target's splits.

        Raises:
            InputError: If the dataset has no test splits, or the embeddings are not those of its images.
        """
        targets: Targets | None = (self.dataset_meta or {}).get("targets")
        if targets is None or len(results) != len(targets.paths):
            raise InputError(
                'ReIDMetric needs every image of a MultiTargetDataset, or of a dataset with split="test". '
                f"It got {len(results):,} embeddings for {len(targets.paths) if targets else 0:,} test images."
            )
        self.per_split, self.rankings = {}, {}
        for target in targets.targets:
            self.rankings[target.name] = [
                score_split(results, targets, target, split, self.debias, rerank=self.rerank, far=self.far)
                for split in target.splits
            ]
            splits = [_summarize_result(result) for result in self.rankings[target.name]]
            self.per_split[target.name] = {key: [scores[key] for scores in splits] for key in splits[0]}
        means = {name: {key: np.mean(v) for key, v in scores.items()} for name, scores in self.per_split.items()}
        groups: dict[str, list[dict[str, Any]]] = {}
        for name, scores in means.items():
            groups.setdefault("mean+shift" if name.endswith("+shift") else "mean", []).append(scores)
        for name, members in groups.items():
            means[name] = {key: np.mean([m[key] for m in members]) for key in members[0] if key != "skipped"}
        return {f"{name}/{key}": float(value) for name, scores in means.items() for key, value in scores.items()}


def _summarize_result(result: RetrievalResult) -> dict[str, float]:
    return {
        "mAP": float(result.mAP),
        **{f"R{rank}": float(result.cmc[rank - 1]) for rank in RANKS},
        "mINP": float(result.mINP),
        **{f"TAR@{rate:g}": float(value) for rate, value in result.tar.items()},
        "skipped": int(result.skipped),
    }


def build_evaluate_args(
    embeddings: Any, targets: Targets, target: Target, split: Split, debiased: bool = False
) -> list[Any]:
    """Build the positional arguments of ``ams_mm.retrieval.evaluate`` for one split.

    Args:
        embeddings: One [D] array for each of ``targets.paths``.
        targets: All targets.
        target: The split's target.
        split: The split.
        debiased: Whether to subtract each camera's mean embedding.

    Returns:
        The query's and the gallery's embeddings, then identities, then cameras.
    """
    rows = np.concatenate([split.query, split.gallery])
    vectors = torch.from_numpy(np.stack([embeddings[row] for row in rows])).to(get_device())
    if debiased:
        vectors = debias(vectors, targets.cameras[rows])
    # Without cameras each image is its own camera, so the camera filter removes only the query itself.
    cameras = targets.cameras[rows] if target.has_cameras else rows
    query_count = len(split.query)
    columns = (vectors, targets.identities[rows], cameras)
    return [side for column in columns for side in (column[:query_count], column[query_count:])]


def score_split(
    embeddings: Any, targets: Targets, target: Target, split: Split, debiased: bool = False, **options: Any
) -> RetrievalResult:
    """Score one split.

    Args:
        embeddings: See ``build_evaluate_args``.
        targets: See ``build_evaluate_args``.
        target: See ``build_evaluate_args``.
        split: See ``build_evaluate_args``.
        debiased: See ``build_evaluate_args``.
        **options: Keyword arguments of ``evaluate``.

    Returns:
        The result of ``evaluate``.
    """
    arguments = build_evaluate_args(embeddings, targets, target, split, debiased)
    try:
        return evaluate(*arguments, **options)
    except InputError as error:
        raise InputError(f"Target {target.name}: {error}") from error
