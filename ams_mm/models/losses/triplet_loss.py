"""The batch-hard triplet loss."""

import torch
from torch import Tensor, nn

from ams_mm.registry import MODELS


@MODELS.register_module()
class TripletLoss(nn.Module):
    """Batch-hard triplet loss on the Euclidean distances between pooled features.

    Args:
        margin: The distance by which the nearest negative should exceed the farthest positive.
        weight: The factor on the loss.
    """

    def __init__(self, margin: float = 0.3, weight: float = 1.0) -> None:
        super().__init__()
        self.margin = margin
        self.weight = weight

    def forward(self, pooled: Tensor, embeddings: Tensor, labels: Tensor) -> Tensor:
        """Compute the loss.

        Args:
            pooled: [B, D] features before the head's BatchNorm.
            embeddings: Unused.
            labels: [B] identity indices.

        Returns:
            The mean over the anchors that have both a positive and a negative, or zero if there is none.
        """
        is_same = labels[:, None] == labels
        is_positive = is_same & ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
        with torch.no_grad():
            distances = torch.cdist(pooled, pooled)
            positive_indices = distances.masked_fill(~is_positive, -1).argmax(1)
            negative_indices = distances.masked_fill(is_same, torch.inf).argmin(1)
        # The mined distances are recomputed directly: that is exact, and its gradient at distance zero is zero.
        positive_distances, negative_distances = (
            (pooled - pooled.index_select(0, indices)).norm(dim=1) for indices in (positive_indices, negative_indices)
        )
        is_valid = is_positive.any(1) & ~is_same.all(1)
        hinge = (positive_distances - negative_distances + self.margin).relu()
        return self.weight * (hinge * is_valid).sum() / is_valid.sum().clamp(min=1)
