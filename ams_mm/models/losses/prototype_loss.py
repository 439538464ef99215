"""The loss against running identity prototypes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ams_mm.registry import MODELS


@MODELS.register_module()
class PrototypeLoss(nn.Module):
    """Cross-entropy over the cosines with each identity's prototype, a running mean of its embeddings.

    It follows Xiao et al.'s online instance matching (arXiv 1604.01850). A prototype is useful from an identity's
    second batch on, whereas a learned classifier needs many.

    Args:
        channels: The embedding length D.
        num_identities: The number of prototypes.
        temperature: The divisor of the cosines before the softmax.
        momentum: The fraction of a prototype that remains at each update.
        weight: The factor on the loss.
    """

    prototypes: Tensor

    def __init__(
        self, channels: int, num_identities: int, temperature: float = 0.07, momentum: float = 0.5, weight: float = 1.0
    ) -> None:
        super().__init__()
        self.temperature = temperature
        self.momentum = momentum
        self.weight = weight
        self.register_buffer("prototypes", torch.zeros(num_identities, channels))

    def forward(self, pooled: Tensor, embeddings: Tensor, labels: Tensor) -> Tensor:
        """Compute the loss, then update the prototypes of the batch's identities.

        Args:
            pooled: Unused.
            embeddings: [B, D] embeddings of any length.
            labels: [B] identity indices.

        Returns:
            The scalar loss. Identities without a prototype yet are excluded from it.
        """
        normalized = F.normalize(embeddings)
        prototypes = self.prototypes.clone()  # the backward pass needs the values before the update
        is_initialized = prototypes.any(1)
        logits = (normalized @ prototypes.T / self.temperature).masked_fill(~is_initialized, -1e4)
        with torch.no_grad():
            means = F.normalize((labels[:, None] == labels).to(normalized.dtype) @ normalized)
            self.prototypes.index_copy_(0, labels, F.normalize(means.lerp(prototypes[labels], self.momentum)))
        return self.weight * (F.cross_entropy(logits, labels, reduction="none") * is_initialized[labels]).mean()
