"""Configs of very small models, and random weights for them."""

import torch

from ams_mm.checkpoint.model_file import StoredModel, write_model
from ams_mm.models.mmpretrain_compat import build_module

SIZE = (32, 16)
RESNET = dict(type="mmpretrain.ResNet", depth=18, stem_channels=8, base_channels=8)
AMS = dict(type="AMS", after=("layer1", "layer2"), groups=4)
BLEND = dict(type="Blend", after=("vit.blocks.1",), layer=dict(type="AMS", groups=4), strength=0.5)


def build_resnet_cfg(**overrides):
    cfg = dict(
        type="ReIDModel",
        data_preprocessor=dict(type="ReIDPreprocessor", size=SIZE),
        backbone=RESNET,
        plugins=dict(ams=AMS),
        neck=dict(type="GeM"),
        head=dict(type="BNNeckHead"),
    )
    return cfg | overrides


def build_vit_cfg(size=SIZE, **overrides):
    cfg = build_resnet_cfg(
        data_preprocessor=dict(type="ReIDPreprocessor", size=size, mean=(128, 120, 110), std=(99, 90, 80)),
        backbone=dict(type="TimmViT", name="test_vit"),
        plugins=None,
        neck=dict(type="TokenNeck"),
    )
    return cfg | overrides


def generate_images(size=SIZE, count=3):
    return torch.randn(count, 3, *size, generator=torch.Generator().manual_seed(0))


def build_random_model(cfg):
    """Build a model in evaluation mode whose biases, scales and running statistics all differ from their defaults."""
    torch.manual_seed(0)
    model = build_module(cfg)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn(parameter.shape) * 0.03)
        images = generate_images(model.data_preprocessor.size, 8)
        for _ in range(2):
            model.train()(images)
    return model.eval()


def save_model(model, directory):
    path = directory / "model.safetensors"
    write_model(StoredModel(model.architecture, model.state_dict(), {}), path)
    return path


def save_random_model(cfg, directory):
    return save_model(build_random_model(cfg), directory)
