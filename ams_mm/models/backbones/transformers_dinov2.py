"""Conversion of DINOv2 checkpoints in the format of Hugging Face transformers."""

import re

import torch
from torch import Tensor

_KEY_SUBSTITUTIONS = (
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.", ""),
    (r"^encoder\.layer\.", "blocks."),
    (r"^layernorm", "norm"),
    (r"^classifier", "head"),
    (r"attention\.(output\.dense|o_proj)", "attn.proj"),
    (r"attention\.(?:attention\.)?(?=(?:query|key|value|[qkv]_proj)\.)(\w)\w*", r"attn.\1"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"weights_in", "w12"),
    (r"weights_out", "w3"),
)


def convert_transformers_dinov2(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename transformers' DINOv2 weights to the keys of the original release, which timm reads.

    Args:
        weights: Any state dict.

    Returns:
        The converted state dict, or ``weights`` if it is not in transformers' DINOv2 format.
    """
    if not any(key.endswith(".layer_scale1.lambda1") for key in weights):
        return weights
    converted = {"mask_token": torch.empty(0)}  # timm recognizes the original format by this key, and drops it
    for key, value in weights.items():
        key = re.sub(r"^dinov2\w*\.", "", key)
        for pattern, replacement in _KEY_SUBSTITUTIONS:
            key = re.sub(pattern, replacement, key)
        converted[key] = value
    for query_key in [key for key in converted if ".attn.q." in key]:
        keys = [query_key.replace(".q.", f".{name}.") for name in "qkv"]
        if all(key in converted for key in keys):
            converted[query_key.replace(".q.", ".qkv.")] = torch.cat([converted.pop(key) for key in keys])
    return converted
