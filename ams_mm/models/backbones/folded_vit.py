"""An inference-only form of ``TimmViT`` that does not import timm."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_QUICK_GELU_SCALE = 1.702


class ViTSettings(NamedTuple):
    """What the weights of a vision transformer do not show."""

    depth: int
    head_count: int
    norm_eps: float = 1e-6
    quick_gelu: bool = False


#: The timm architectures that ``FoldedViT`` implements.
VIT_SETTINGS = {
    "test_vit": ViTSettings(6, 2),
    "vit_small_patch14_dinov2": ViTSettings(12, 6),
    "vit_small_patch14_reg4_dinov2": ViTSettings(12, 6),
    "vit_base_patch14_dinov2": ViTSettings(12, 12),
    "vit_base_patch14_reg4_dinov2": ViTSettings(12, 12),
    "vit_large_patch14_dinov2": ViTSettings(24, 16),
    "vit_large_patch14_reg4_dinov2": ViTSettings(24, 16),
    "vit_base_patch16_clip_224": ViTSettings(12, 12, 1e-5),
    "vit_base_patch16_clip_quickgelu_224": ViTSettings(12, 12, 1e-5, quick_gelu=True),
}


class FoldedViT(nn.Module):
    """Computes ``TimmViT``'s output with every constant factor folded into a linear layer.

    Args:
        name: A key of ``VIT_SETTINGS``.
        size: The input (height, width).
        weights: ``TimmViT``'s state dict.
        packed_dtype: If given, the linear layers are oneDNN primitives of this dtype, float32 or bfloat16, and the
            module runs on the CPU only. The residual stream stays in float32.

    Raises:
        KeyError: If ``weights`` has a missing or an unexpected key, or position embeddings for another size.
    """

    prefix_tokens: Tensor
    patch_positions: Tensor

    def __init__(
        self, name: str, size: Sequence[int], weights: Mapping[str, Tensor], packed_dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        factory = _LayerFactory(weights, VIT_SETTINGS[name], packed_dtype)
        kernel = factory.pop_weight("patch_embed.proj.weight")
        self.grid = (size[0] // kernel.shape[2], size[1] // kernel.shape[3])
        is_clip = "vit.norm_pre.weight" in weights
        bias = torch.zeros(len(kernel)) if is_clip else factory.pop_weight("patch_embed.proj.bias")
        self.patch_projection = factory.build_linear(kernel.permute(0, 2, 3, 1).flatten(1), bias)
        prefix_tokens, positions = factory.pop_weight("cls_token"), factory.pop_weight("pos_embed")
        if "vit.reg_token" in weights:
            prefix_tokens = torch.cat([prefix_tokens, factory.pop_weight("reg_token")], dim=1)
        else:
            prefix_tokens, positions = prefix_tokens + positions[:, :1], positions[:, 1:]
        if positions.shape[1] != self.grid[0] * self.grid[1]:
            raise KeyError("vit.pos_embed")
        self.register_buffer("prefix_tokens", prefix_tokens)
        self.register_buffer("patch_positions", positions)
        self.input_norm = factory.pop_norm("norm_pre") if is_clip else nn.Identity()
        blocks = nn.Sequential(*(FoldedBlock(factory, f"blocks.{index}") for index in range(factory.settings.depth)))
        self.vit = nn.ModuleDict({"blocks": blocks})  # plugins name their targets vit.blocks.N
        self.output_norm = factory.pop_norm("norm")
        if factory.weights:
            raise KeyError(min(factory.weights))

    def forward(self, images: Tensor) -> Tensor:
        """Map [B, 3, H, W] images to [B, L, C] tokens: the class token, then the patches, without registers."""
        pixels = images.permute(0, 2, 3, 1).unflatten(1, (self.grid[0], -1))
        patches = pixels.unflatten(3, (self.grid[1], -1)).transpose(2, 3).flatten(3).flatten(1, 2)
        prefix_tokens = self.prefix_tokens.expand(images.shape[0], -1, -1)
        tokens = torch.cat([prefix_tokens, self.patch_positions + self.patch_projection(patches)], dim=1)
        tokens = self.output_norm(self.vit["blocks"](self.input_norm(tokens)))
        prefix_length = prefix_tokens.shape[1]
        return tokens if prefix_length == 1 else torch.cat([tokens[:, :1], tokens[:, prefix_length:]], dim=1)


def supports_plugins(plugins: Mapping[str, Any]) -> bool:
    """Return whether all the plugins in an architecture follow whole blocks, which ``FoldedViT`` preserves."""
    target_lists = [[cfg["after"]] if isinstance(cfg["after"], str) else cfg["after"] for cfg in plugins.values()]
    return all(name.removeprefix("vit.blocks.").isdigit() for names in target_lists for name in names)


class _LayerFactory:
    """Builds layers from a state dict, removing each entry that it uses."""

    def __init__(self, weights: Mapping[str, Tensor], settings: ViTSettings, packed_dtype: torch.dtype | None) -> None:
        self.weights = dict(weights)
        self.settings = settings
        self.packed_dtype = packed_dtype

    def pop_weight(self, name: str) -> Tensor:
        return self.weights.pop(f"vit.{name}").float()

    def pop_layer_scale(self, name: str) -> Tensor:
        return self.weights.pop(f"vit.{name}.gamma", torch.ones(1)).float()

    def pop_norm(self, name: str) -> nn.LayerNorm:
        weight, bias = self.pop_weight(f"{name}.weight"), self.pop_weight(f"{name}.bias")
        norm = nn.LayerNorm(len(weight), self.settings.norm_eps)
        norm.weight, norm.bias = nn.Parameter(weight, False), nn.Parameter(bias, False)
        return norm

    def pop_linear(
        self, name: str, output_scale: Tensor, input_scale: float = 1, activation: str = "none"
    ) -> nn.Module:
        weight, bias = self.pop_weight(f"{name}.weight"), self.pop_weight(f"{name}.bias")
        return self.build_linear(weight * (output_scale[:, None] * input_scale), bias * output_scale, activation)

    def build_linear(self, weight: Tensor, bias: Tensor, activation: str = "none") -> nn.Module:
        if self.packed_dtype is not None:
            return _PackedLinear(weight.to(self.packed_dtype), bias.to(self.packed_dtype), activation)
        linear = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
        linear.weight, linear.bias = nn.Parameter(weight, False), nn.Parameter(bias, False)
        return nn.Sequential(linear, {"none": nn.Identity, "gelu": _ExportableGELU, "swish": nn.SiLU}[activation]())


class FoldedBlock(nn.Module):
    """A pre-norm transformer block."""

    def __init__(self, factory: _LayerFactory, name: str) -> None:
        super().__init__()
        self.head_count = factory.settings.head_count
        self.attention_norm = factory.pop_norm(f"{name}.norm1")
        channels = self.attention_norm.normalized_shape[0]
        query_scale = torch.tensor([(channels / self.head_count) ** -0.5, 1, 1]).repeat_interleave(channels)
        self.qkv = factory.pop_linear(f"{name}.attn.qkv", query_scale)
        self.projection = factory.pop_linear(f"{name}.attn.proj", factory.pop_layer_scale(f"{name}.ls1"))
        self.mlp_norm = factory.pop_norm(f"{name}.norm2")
        # QuickGELU is swish(1.702 x) / 1.702.
        activation, scale = ("swish", _QUICK_GELU_SCALE) if factory.settings.quick_gelu else ("gelu", 1.0)
        self.expansion = factory.pop_linear(f"{name}.mlp.fc1", torch.tensor([scale]), activation=activation)
        self.reduction = factory.pop_linear(f"{name}.mlp.fc2", factory.pop_layer_scale(f"{name}.ls2"), 1 / scale)

    def get_input_norms(self) -> dict[nn.Module, nn.LayerNorm]:
        """Map each unpacked linear layer that is the only reader of a norm's output to that norm."""
        return {next(self.qkv.children()): self.attention_norm, next(self.expansion.children()): self.mlp_norm}

    def forward(self, tokens: Tensor) -> Tensor:
        """Map float32 [B, L, C] tokens to the same shape."""
        qkv = self.qkv(self.attention_norm(tokens)).unflatten(2, (3, self.head_count, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4).contiguous().unbind()
        attended = (query @ key.mT).softmax(-1) @ value
        tokens = tokens + self.projection(attended.transpose(1, 2).flatten(2))
        return tokens + self.reduction(self.expansion(self.mlp_norm(tokens)))


class _ExportableGELU(nn.GELU):
    """GELU that exports its operations in the order which ONNX Runtime fuses into one kernel."""

    def forward(self, x: Tensor) -> Tensor:
        return x * (torch.erf(x / 2**0.5) + 1) * 0.5 if torch.compiler.is_exporting() else super().forward(x)


class _PackedLinear(nn.Module):
    """A linear layer and its activation as one oneDNN primitive, with weights that are reordered only once."""

    def __init__(self, weight: Tensor, bias: Tensor, activation: str) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight)
        self.bias = bias
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.bias.dtype)
        return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, self.activation, [], "none")

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy and pickle through dense weights, since PyTorch cannot serialize oneDNN's layout."""
        return type(self), (self.weight.to_dense(self.bias.dtype), self.bias, self.activation)
