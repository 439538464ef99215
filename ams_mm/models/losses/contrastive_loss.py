"""The supervised contrastive loss."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ams_mm.registry import MODELS


@MODELS.register_module()
class ContrastiveLoss(nn.Module):
    """Supervised contrastive loss (Khosla et al., arXiv 2004.11362) on the cosines between embeddings.

    Args:
        temperature: The divisor of the cosines before the softmax.
        weight: The factor on the loss.
    """

    def __init__(self, temperature: float = 0.07, weight: float = 1.0) -> None:
        super().__init__()
        self.temperature = temperature
        self.weight = weight

    def forward(self, pooled: Tensor, embeddings: Tensor, labels: Tensor) -> Tensor:
        """Compute the loss.

        Args:
            pooled: Unused.
            embeddings: [B, D] embeddings of any length.
            labels: [B] identity indices.

        Returns:
            The mean over all anchors. An anchor without a positive contributes zero.
        """
        normalized = F.normalize(embeddings)
        is_diagonal = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
        is_positive = (labels[:, None] == labels) & ~is_diagonal
        log_probabilities = (normalized @ normalized.T / self.temperature).masked_fill(is_diagonal, -1e4).log_softmax(1)
        return -self.weight * ((log_probabilities * is_positive).sum(1) / is_positive.sum(1).clamp(min=1)).mean()
