import math

import pytest
import torch
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope

from ams_mm.config import load_config
from ams_mm.engine.schedulers import WarmupCosineLR
from ams_mm.errors import InputError
from ams_mm.registry import MODELS

VIT = dict(
    type="ReIDModel",
    data_preprocessor=dict(type="ReIDPreprocessor", size=(64, 32)),
    backbone=dict(type="TimmViT", name="vit_tiny_patch16_224"),
    neck=dict(type="TokenNeck"),
    head=dict(type="BNNeckHead", num_identities=3),
)


def build_param_groups(model, constructor="GroupedConstructor", **paramwise_cfg):
    optimizer = dict(type="AdamW", lr=1, weight_decay=0.1)
    with DefaultScope.overwrite_default_scope("ams_mm"):
        wrapper = build_optim_wrapper(
            model, dict(constructor=constructor, optimizer=optimizer, paramwise_cfg=paramwise_cfg)
        )
    return wrapper.optimizer.param_groups


def get_settings(groups):
    return {p: (group["lr"], group["weight_decay"]) for group in groups for p in group["params"] if p.requires_grad}


def test_the_papers_schedule():
    settings = load_config("ams_protocol1").param_scheduler
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=3.5e-4)
    scheduler, learning_rates = WarmupCosineLR(optimizer, settings.warmup, settings.start, settings.floor, end=600), []
    for _ in range(600):
        learning_rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    expected = [3.5e-5, 3.5e-4 * 0.55, 3.5e-4, 7.7e-7 + (3.5e-4 - 7.7e-7) * (1 + math.cos(math.pi / 5)) / 2, 7.7e-7]
    assert [learning_rates[step] for step in (0, 50, 100, 200, 599)] == pytest.approx(expected, rel=0.005)


def test_layer_decay_and_multipliers_make_few_groups():
    model = MODELS.build(VIT)
    groups = build_param_groups(model, lr_mult=dict(classifier=10), layer_decay=0.5, decay_vectors=False)
    settings, vit = get_settings(groups), model.backbone.vit
    assert settings[model.head.classifier.weight] == (10, 0.1)
    assert settings[vit.blocks[11].mlp.fc1.weight] == (0.5, 0.1)
    assert settings[vit.blocks[0].mlp.fc1.bias] == (0.5**12, 0)
    assert settings[vit.pos_embed] == (0.5**13, 0)
    assert vit.patch_embed.proj.weight not in settings and len(groups) < len(settings) / 4


def test_stock_paramwise_keys_give_the_settings_of_the_stock_constructor():
    model = MODELS.build(VIT)
    rules = dict(custom_keys={"attn": dict(lr_mult=0.1), "blocks.3.attn": dict(decay_mult=0)}, norm_decay_mult=0.5)
    groups = build_param_groups(model, **rules)
    assert get_settings(groups) == get_settings(build_param_groups(model, "DefaultOptimWrapperConstructor", **rules))
    assert len(groups) == 4
    with pytest.raises(InputError, match=r"custom_key is unknown\. Did you mean custom_keys"):
        build_param_groups(model, custom_key={})
