"""The classification loss."""

import torch.nn.functional as F
from torch import Tensor, nn

from ams_mm.registry import MODELS


@MODELS.register_module()
class IdentityLoss(nn.Module):
    """Cross-entropy with label smoothing. Unlike mmpretrain's, it does not copy the labels to the host.

    Args:
        smoothing: The probability mass that is spread over all identities.
        weight: The factor on the loss.
    """

    def __init__(self, smoothing: float = 0.1, weight: float = 1.0) -> None:
        super().__init__()
        self.smoothing = smoothing
        self.weight = weight

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Compute the loss.

        Args:
            logits: [B, num_identities] classifier outputs.
            labels: [B] identity indices.

        Returns:
            The scalar loss.
        """
        return self.weight * F.cross_entropy(logits, labels, label_smoothing=self.smoothing)
