"""The BN-neck head of Luo et al. (arXiv 1903.07071)."""

from typing import Any

import torch
from mmengine.dist import all_gather, get_dist_info
from torch import Tensor, nn

from ams_mm.errors import InputError
from ams_mm.models.mmpretrain_compat import build_module, build_module_dict
from ams_mm.registry import MODELS


@MODELS.register_module()
class BNNeckHead(nn.Module):
    """A BatchNorm without bias maps pooled features to embeddings. A classifier after it serves training only.

    Args:
        in_channels: The length of a pooled feature, which ``ReIDModel`` measures.
        num_identities: The number of classes. With None, ``ReIDSetupHook`` takes it from the training data.
        identity_loss: The config of a loss that is called with (logits, labels).
        metric_losses: Named configs of losses that are called with (pooled, embeddings, labels) of all ranks. A
            constructor that has a ``channels`` or ``num_identities`` parameter receives it.

    Raises:
        InputError: If a metric loss is named ``identity``.
    """

    def __init__(
        self,
        in_channels: int,
        num_identities: int | None = None,
        identity_loss: dict[str, Any] | None = None,
        metric_losses: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if (metric_losses or {}).get("identity") is not None:
            raise InputError("model.head.metric_losses.identity has the name of the cross-entropy loss. Rename it.")
        self.out_channels = in_channels
        self.num_identities: int | None = None
        self._identity_loss_cfg = identity_loss or dict(type="IdentityLoss")
        self._metric_loss_cfgs = metric_losses
        self.norm = nn.BatchNorm1d(in_channels)
        self.norm.bias.requires_grad_(False)
        if num_identities is not None:
            self.build_classifier(num_identities)

    def build_classifier(self, num_identities: int) -> None:
        """Create the classifier and the losses for ``num_identities`` classes, on the CPU."""
        self.num_identities = num_identities
        self.classifier = nn.Linear(self.out_channels, num_identities, bias=False)
        nn.init.normal_(self.classifier.weight, std=0.001)
        self.identity_loss = build_module(self._identity_loss_cfg)
        self.metric_losses = build_module_dict(
            self._metric_loss_cfgs, channels=self.out_channels, num_identities=num_identities
        )

    def forward(self, pooled: Tensor) -> Tensor:
        """Map [B, C] pooled features to [B, C] embeddings, which are not yet L2-normalized."""
        return self.norm(pooled)

    def loss(self, pooled: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Compute the losses.

        Args:
            pooled: [B, C] features of this rank.
            labels: [B] identities.

        Returns:
            ``loss_identity``, and ``loss_NAME`` for each metric loss.

        Raises:
            InputError: If the classifier has not been built.
        """
        if self.num_identities is None:
            raise InputError("model.head.num_identities=None. Set it, or add ReIDSetupHook to default_hooks.")
        embeddings = self(pooled)
        losses = {"loss_identity": self.identity_loss(self.classifier(embeddings), labels)}
        global_batch = [_gather_with_gradient(shard) for shard in (pooled, embeddings, labels)]
        return losses | {f"loss_{name}": loss(*global_batch) for name, loss in self.metric_losses.items()}


def _gather_with_gradient(shard: Tensor) -> Tensor:
    """Concatenate the rows of all ranks.

    Each rank then computes the same loss, but backpropagates into its own rows only. Data parallelism averages
    gradients that should be summed, so this rank's gradient is multiplied by the world size.
    """
    rank, world_size = get_dist_info()
    if world_size == 1:
        return shard
    shards = all_gather(shard.detach())
    if shard.requires_grad:
        shards[rank] = shard.detach() + (shard - shard.detach()) * world_size
    return torch.cat(shards)
