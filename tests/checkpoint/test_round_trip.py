"""A stored model is the model that was trained."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from ams_mm.checkpoint.initial_weights import load_initial_weights
from ams_mm.checkpoint.model_file import load_model
from ams_mm.errors import InputError
from ams_mm.models import GeM
from ams_mm.models.mmpretrain_compat import build_module
from ams_mm.registry import MODELS
from tests.small_models import (
    AMS,
    BLEND,
    RESNET,
    SIZE,
    build_random_model,
    build_resnet_cfg,
    build_vit_cfg,
    generate_images,
    save_model,
)

IMAGES = generate_images()
MOBILENET = dict(type="mmpretrain.MobileNetV2", widen_factor=0.25, out_indices=(1,))
#: A model that uses each registered type which a model file can hold, with arguments other than the defaults.
CONFIGS = {
    "GeM": build_resnet_cfg(neck=dict(type=GeM, p=np.float32(2))),
    "TimmViT TokenNeck": build_vit_cfg(backbone=dict(type="ams_mm.TimmViT", name="test_vit", drop_path=0.1)),
    "Blend": build_vit_cfg(plugins=dict(ams=BLEND | dict(strength=1.0), disabled=None)),
    "AMS": build_resnet_cfg(plugins=dict(backend=AMS | dict(backend="reference"), strength=AMS)),
    "WithPlugins": build_resnet_cfg(backbone=dict(type="WithPlugins", backbone=RESNET, plugins=dict(ams=AMS, no=None))),
    "ReIDModel ReIDPreprocessor BNNeckHead": build_resnet_cfg(
        data_preprocessor=dict(type="ReIDPreprocessor", size=SIZE, mean=(1, 2, 3), std=(4, 5, 6)), flip_average=True
    ),
    "mmpretrain": build_resnet_cfg(
        backbone=RESNET | dict(type="ResNet", _scope_="mmpretrain", frozen_stages=1),
        neck=dict(type="mmpretrain.GeneralizedMeanPooling", p=2.0),
    ),
    "None": build_resnet_cfg(backbone=MOBILENET | dict(act_cfg=None), plugins=None),
}


class Scale(nn.Module):
    """A user's plugin whose arguments have the names of training settings but are not stored as weights."""

    def __init__(self, channels, strength=1.0, drop_path=0.0, limit=0.5):
        super().__init__()
        self.strength, self.offset, self.limit = strength, drop_path, limit

    def forward(self, x):
        return (x * self.strength + self.offset).clamp(-100, self.limit)


@pytest.fixture(scope="module", autouse=True)
def registered_scale():
    MODELS.register_module(module=Scale)
    yield
    del MODELS.module_dict["Scale"]


def check_round_trip(cfg, directory):
    model = build_random_model(cfg)
    loaded = load_model(save_model(model, directory))
    crops = {"inputs": (IMAGES * 50 + 128).permute(0, 2, 3, 1).byte()}
    expected, actual = (module(module.data_preprocessor(crops)["inputs"]) for module in (model, loaded))
    assert torch.equal(actual, expected) and loaded.architecture == model.architecture


def test_the_configs_cover_every_registered_inference_module():
    names = {
        name
        for name, module_class in MODELS.module_dict.items()
        if module_class.__module__.startswith("ams_mm.models.")
        and module_class.__module__.split(".")[2] not in ("losses", "batch_augments")
    }
    assert names <= set(" ".join(CONFIGS).split())


@pytest.mark.parametrize("name", CONFIGS)
def test_a_saved_model_gives_the_same_embeddings(name, tmp_path):
    check_round_trip(CONFIGS[name], tmp_path)


AMS_SETTINGS = dict(
    structure=st.sampled_from(["in_gw", "gw_in", "in+gw", "in", "gw"]),
    in_attention=st.sampled_from(["none", "casa"]),
    gate=st.just("plain"),
    solver=st.just("five_steps"),
)
SCALE_SETTINGS = dict(strength=st.floats(0.5, 2), drop_path=st.floats(0, 1), limit=st.none())


@settings(max_examples=10)
@given(
    layer=st.fixed_dictionaries(dict(type=st.just("AMS"), groups=st.sampled_from([2, 8])), optional=AMS_SETTINGS),
    strength=st.floats(0, 1),
    scale=st.fixed_dictionaries(dict(type=st.just("Scale"), after=st.just("vit.blocks.2")), optional=SCALE_SETTINGS),
)
def test_any_plugin_arguments_survive_saving(tmp_path_factory, layer, strength, scale):
    plugins = dict(blend=BLEND | dict(layer=layer, strength=strength), scale=scale)
    check_round_trip(build_vit_cfg(plugins=plugins), tmp_path_factory.mktemp("model"))


def test_initial_weights_from_another_input_size_have_resized_position_embeddings(tmp_path):
    source, target = build_random_model(build_vit_cfg((64, 32))), build_module(build_vit_cfg((32, 64)))
    assert load_initial_weights(target, save_model(source, tmp_path)).architecture == source.architecture
    grid = source.backbone.vit.pos_embed[:, 1:].mT.unflatten(2, (4, 2))
    expected = F.interpolate(grid, (2, 4), mode="bicubic").flatten(2).mT
    torch.testing.assert_close(target.backbone.vit.pos_embed[:, 1:], expected)
    assert torch.equal(target.head.norm.weight, source.head.norm.weight)


def test_initial_weights_may_come_from_another_training_script(tmp_path):
    source, target = build_random_model(build_resnet_cfg()), build_module(build_resnet_cfg()).eval()
    torch.save(dict(model=nn.ModuleDict(dict(module=source)).state_dict(), mAP=np.float32(1)), tmp_path / "best.pth")
    assert load_initial_weights(target, tmp_path / "best.pth") is None
    assert torch.equal(target(IMAGES), source(IMAGES))
    with pytest.raises(InputError, match=r"(?s)load_from=.*best\.pth.*Missing keys: backbone\.vit"):
        load_initial_weights(build_module(build_vit_cfg()), tmp_path / "best.pth")
