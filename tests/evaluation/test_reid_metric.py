import numpy as np
import torch

from ams_mm.evaluation.metrics.reid_metric import ReIDMetric
from ams_mm.evaluation.table import format_scores
from ams_mm.structures import Split, Target, Targets


def compute_scores(angles, identities, cameras, targets, **options):
    metric = ReIDMetric(**options)
    metric.dataset_meta = dict(targets=Targets([""] * len(angles), np.array(identities), np.array(cameras), targets))
    radians = torch.tensor(angles).deg2rad()
    metric.process(None, [dict(pred_feature=row) for row in torch.stack([radians.cos(), radians.sin()], dim=1)])
    return metric.evaluate(len(angles)), metric.per_split


def build_split(query, gallery):
    return Split(np.array(query), np.array(gallery))


def test_splits_and_targets_are_averaged_and_tabulated():
    # Image 0's match is image 2. Image 1 is a closer non-match, and image 3 the same identity in the same camera.
    a = Target("a", [build_split([0], [1, 2, 3]), build_split([0, 4], [2, 3])], True, {})
    b = Target("b", [build_split([0], [2])], True, {})
    metrics, per_split = compute_scores([0.0, 10, 20, 1, 90], [1, 2, 1, 1, 3], [0, 1, 1, 0, 0], [a, b])
    assert per_split["a"]["mAP"] == [50, 100]
    assert per_split["a"]["skipped"] == [0, 1]
    assert (metrics["a/mAP"], metrics["a/R1"], metrics["mean/mAP"], metrics["mean/R20"]) == (75, 50, 87.5, 100)

    data = dict(targets=dict(a=dict(notes=["seeded splits"])))
    text = format_scores(dict(metrics=metrics, per_split=per_split, data=data, options=["flip averaging"]))
    assert "75.0 ± 35.4" in text
    assert text.splitlines()[-2:] == ["a: seeded splits", "With flip averaging."]


def test_without_cameras_an_image_matches_its_identity_but_not_itself():
    target = Target("own", [build_split([0, 1, 2], [0, 1, 2])], False, {})
    metrics, _ = compute_scores([0.0, 10, 30], [1, 2, 1], [0, 0, 0], [target])
    assert (metrics["own/mAP"], metrics["own/R1"], metrics["own/skipped"]) == (50, 0, 1)
