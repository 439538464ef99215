"""The data sample of one crop."""

from mmengine.structures import BaseDataElement
from torch import Tensor


class ReIDDataSample(BaseDataElement):
    """The annotations and the prediction for one crop.

    Labels are Python integers, because a tensor for each label is slow to send from a worker process.

    Attributes:
        gt_label: The identity, from 0. A distractor has -1.
        camera: The camera index.
        pred_feature: The L2-normalized embedding, [D]. Set by ``mode="predict"``.
    """

    gt_label: int
    camera: int
    pred_feature: Tensor
