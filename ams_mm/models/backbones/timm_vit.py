"""timm's vision transformers as backbones."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ams_mm.errors import InputError, import_optional
from ams_mm.models.backbones.transformers_dinov2 import convert_transformers_dinov2
from ams_mm.registry import MODELS


@MODELS.register_module()
class TimmViT(nn.Module):
    """A timm ``VisionTransformer`` with a frozen patch projection. Plugins follow ``vit.blocks.N``.

    Args:
        name: A timm architecture with a class token, such as ``vit_small_patch14_dinov2``.
        size: The input (height, width), which ``ReIDModel`` passes on from its preprocessor.
        drop_path: The stochastic depth rate of the last block.

    Attributes:
        grid: The (rows, columns) of the patches.
    """

    vit: Any

    def __init__(self, name: str, size: Sequence[int], drop_path: float = 0.0) -> None:
        super().__init__()
        timm = import_optional("timm", "TimmViT", "vit")
        if name not in timm.list_models(module="vision_transformer"):
            raise InputError(f"backbone.name={name!r} is not a timm vision transformer. Try vit_small_patch14_dinov2.")
        self.vit = timm.create_model(name, img_size=tuple(size), num_classes=0, drop_path_rate=drop_path)
        if self.vit.cls_token is None:
            raise InputError(f"backbone.name={name!r} has no class token. Try vit_small_patch14_dinov2.")
        self.grid: tuple[int, int] = self.vit.patch_embed.grid_size
        patch_size = self.vit.patch_embed.patch_size
        if size[0] % patch_size[0] or size[1] % patch_size[1]:
            raise InputError(f"size={tuple(size)} must be a multiple of {name}'s patch size, {patch_size}.")
        self.vit.patch_embed.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        """Map [B, 3, H, W] images to [B, L, C] tokens: the class token, then the patches, without registers."""
        # On a CPU, plain matrix products are faster than the flash kernel at these sequence lengths.
        for block in self.vit.blocks:
            block.attn.fused_attn = images.is_cuda
        tokens = self.vit.forward_features(images)
        return torch.cat([tokens[:, :1], tokens[:, self.vit.num_prefix_tokens :]], dim=1)

    def adapt_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Convert a pretrained state dict to this module's keys and input size.

        Args:
            weights: A state dict from timm, DINOv2, CLIP or transformers' DINOv2.

        Returns:
            The converted state dict, without a classifier.
        """
        from timm.models.vision_transformer import checkpoint_filter_fn

        weights = convert_transformers_dinov2({key: value.float() for key, value in weights.items()})
        weights = checkpoint_filter_fn(weights, self.vit, antialias=self._uses_antialiasing)
        return {f"vit.{key}": value for key, value in weights.items() if not key.startswith("head.")}

    def resize_position_embeddings(self, embeddings: Tensor, source_size: Sequence[int]) -> Tensor:
        """Interpolate position embeddings that were trained at another input size.

        Args:
            embeddings: The [1, L, C] value of ``vit.pos_embed`` in a model of this architecture.
            source_size: That model's input (height, width).

        Returns:
            The embeddings for this module's grid, or ``embeddings`` if they do not belong to ``source_size``.
        """
        from timm.layers import resample_abs_pos_embed

        source_grid = [side // patch for side, patch in zip(source_size, self.vit.patch_embed.patch_size, strict=True)]
        prefix_length = 0 if self.vit.no_embed_class else self.vit.num_prefix_tokens
        if embeddings.shape[1] != prefix_length + source_grid[0] * source_grid[1]:
            return embeddings
        return resample_abs_pos_embed(
            embeddings, list(self.grid), source_grid, prefix_length, antialias=self._uses_antialiasing
        )

    def count_blocks_above(self, parameter: str) -> int:
        """Count the blocks between a parameter and the output, for layer-wise learning-rate decay.

        Args:
            parameter: The parameter's name in this module, such as ``vit.blocks.3.norm1.weight``.

        Returns:
            0 for the final norm, 1 for the last block, and one more than the depth for the input embeddings.
        """
        _, child_name, *descendant_names = parameter.split(".")
        if child_name == "blocks":
            return len(self.vit.blocks) - int(descendant_names[0])
        return 0 if child_name == "norm" else len(self.vit.blocks) + 1

    @property
    def _uses_antialiasing(self) -> bool:
        """DINOv2 resizes position embeddings with antialiasing only in its models with registers."""
        return self.vit.reg_token is not None
