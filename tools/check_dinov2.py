"""Compare the DINOv2-small backbone with transformers' implementation, from both published forms of its weights.

It needs transformers, timm, and both models from the Hugging Face hub or its cache.
"""

import sys

import torch
from transformers import Dinov2Model

from ams_mm.models.backbones.timm_vit import TimmViT
from ams_mm.models.weights import load_pretrained

SOURCES = ("timm/vit_small_patch14_dinov2.lvd142m", "facebook/dinov2-small")
SIZE = (196, 70)
TOLERANCE = 1e-3


@torch.no_grad()
def main() -> int:
    """Print the largest token difference for each source, and return 1 if one exceeds ``TOLERANCE``."""
    images = torch.randn(4, 3, *SIZE, generator=torch.Generator().manual_seed(0))
    expected = Dinov2Model.from_pretrained("facebook/dinov2-small")(images).last_hidden_state
    differences = []
    for source in SOURCES:
        backbone = TimmViT(name="vit_small_patch14_dinov2", size=SIZE).eval()
        load_pretrained(backbone, source)
        differences.append((backbone(images) - expected).abs().max())
        print(f"{source}: tokens of up to {expected.abs().max():.1f} differ by at most {differences[-1]:.1e}")
    return 0 if max(differences) < TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
