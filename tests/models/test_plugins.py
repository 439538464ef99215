import copy

import pytest
import torch
from mmcv.cnn import build_plugin_layer
from mmengine.model import convert_sync_batchnorm, revert_sync_batchnorm
from mmengine.registry import DefaultScope
from mmengine.runner import load_state_dict
from torch import nn

from ams_mm.errors import InputError
from ams_mm.models import Blend, WithPlugins, layers
from ams_mm.models.mmpretrain_compat import build_module, get_mmpretrain_registry
from ams_mm.models.weights import load_state_dict_strict
from tests.small_models import AMS, RESNET, SIZE, build_random_model, build_resnet_cfg, build_vit_cfg, generate_images

IMAGES = generate_images()
WITH_PLUGINS = dict(type="ams_mm.WithPlugins", backbone=RESNET, plugins=dict(ams=AMS), size=SIZE)
CONVERTERS = {
    "torch": nn.SyncBatchNorm.convert_sync_batchnorm,
    "mmengine": convert_sync_batchnorm,
    "reverted": lambda model: revert_sync_batchnorm(convert_sync_batchnorm(model)),
}


def build_classifier(backbone):
    head = dict(type="LinearClsHead", num_classes=3, in_channels=64)
    cfg = dict(type="ImageClassifier", backbone=backbone, neck=dict(type="GlobalAveragePooling"), head=head)
    registry = get_mmpretrain_registry()
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        return registry.build(cfg)


def test_plugins_follow_their_stages_and_keep_the_backbones_keys():
    model, resnet = build_random_model(build_resnet_cfg()), build_module(RESNET)
    resnet.load_state_dict(model.backbone.state_dict())
    resnet.eval()
    plugins = model.plugins["ams"]
    x = resnet.maxpool(resnet.relu(resnet.bn1(resnet.conv1(IMAGES))))
    x = plugins["layer2"].layer(resnet.layer2(plugins["layer1"].layer(resnet.layer1(x))))
    torch.testing.assert_close(model.backbone(IMAGES)[-1], resnet.layer4(resnet.layer3(x)), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("converter", CONVERTERS)
@pytest.mark.parametrize("is_wrapper", [False, True])
def test_a_plugin_after_a_batch_norm_survives_conversion_and_deep_copies(converter, is_wrapper):
    plugins = dict(ams=AMS | dict(after=("bn1", "layer2.0.downsample.1", "layer2")))
    model = build_module(WITH_PLUGINS | dict(plugins=plugins) if is_wrapper else build_resnet_cfg(plugins=plugins))

    def embed(module):
        module.eval()
        return module(IMAGES)[-1]

    expected, keys = embed(model), list(model.state_dict())
    copies = [CONVERTERS[converter](copy.deepcopy(model))]
    model = CONVERTERS[converter](model)
    copies.append(copy.deepcopy(model))
    assert torch.equal(embed(model), expected) and list(model.state_dict()) == keys
    copies.append(copy.deepcopy(model))
    for parameter in model.plugins["ams"]["bn1"].parameters():
        parameter.data.normal_()
    assert not torch.allclose(embed(model), expected)
    assert all(torch.equal(embed(duplicate), expected) for duplicate in copies)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(after=["layer9"]), "no module layer9.*layer4"),
        (dict(after=["layer1.0.relu"]), "runs once"),
        (dict(after=None), r"plugins\.ams\.after is missing"),
        (dict(groups=7), "after layer1.*7"),
    ],
)
def test_invalid_plugins_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        build_module(build_resnet_cfg(plugins=dict(ams=AMS | settings)))


def test_a_plugin_on_tokens_receives_the_patch_grid_and_skips_prefix_tokens():
    model = build_module(build_vit_cfg((64, 32), plugins=dict(ams=AMS | dict(after="vit.blocks.0"))))
    plugin, tokens = model.plugins["ams"]["vit_blocks_0"], torch.randn(2, 5 + 8, 64)
    output = plugin.transform_output(None, None, tokens)
    assert torch.equal(output[:, :5], tokens[:, :5])
    expected = plugin.layer(tokens[:, 5:].mT.reshape(2, 64, 4, 2)).flatten(2).mT
    torch.testing.assert_close(output[:, 5:], expected, atol=1e-4, rtol=1e-4)


def test_a_classifier_checkpoint_loads_into_a_classifier_with_plugins_which_then_trains():
    plain = build_classifier(RESNET)
    classifier = build_classifier(WITH_PLUGINS | dict(backbone=RESNET | dict(type="ResNet")))
    missing_keys, unexpected_keys = classifier.load_state_dict(plain.state_dict(), strict=False)
    assert not unexpected_keys and missing_keys and all(key.startswith("backbone.plugins.") for key in missing_keys)
    assert dict(plain.named_parameters()).keys() < dict(classifier.named_parameters()).keys()
    classifier(IMAGES).square().sum().backward()
    assert all(
        parameter.grad.abs().sum() > 0
        for parameter in classifier.backbone.plugins["ams"]["layer1"].layer.whiten.norm.parameters()
    )


@pytest.mark.parametrize("is_inner", [False, True])
def test_with_plugins_loads_pretrained_weights_through_init_cfg(tmp_path, is_inner):
    source = build_classifier(RESNET)
    torch.save(dict(state_dict=source.state_dict()), tmp_path / "classifier.pth")
    settings = dict(init_cfg=dict(type="Pretrained", checkpoint=str(tmp_path / "classifier.pth"), prefix="backbone"))
    classifier = build_classifier(WITH_PLUGINS | (dict(backbone=RESNET | settings) if is_inner else settings))
    classifier.init_weights()
    actual = classifier.backbone.state_dict()
    assert all(torch.equal(actual[key], value) for key, value in source.backbone.state_dict().items())


@pytest.mark.parametrize(
    "load",
    [
        nn.Module.load_state_dict,
        lambda model, weights: load_state_dict(model, weights, strict=True),
        lambda model, weights: load_state_dict_strict(model, weights, "old.pth"),
    ],
)
def test_state_dicts_of_the_former_wrapper_load(load):
    source, target = build_classifier(WITH_PLUGINS).eval(), build_classifier(WITH_PLUGINS).eval()
    weights = {
        f"backbone.{key}" if key.startswith("backbone.") and ".plugins." not in key else key: value
        for key, value in source.state_dict().items()
    }
    assert "backbone.backbone.conv1.weight" in weights
    load(target, weights)
    assert torch.equal(target(IMAGES), source(IMAGES))


def test_with_plugins_accepts_a_sequential_backbone():
    def build_backbone():
        return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU())

    backbone = WithPlugins(dict(type=build_backbone), dict(ams=AMS | dict(after="0")), SIZE)
    expected = backbone.plugins["ams"]["0"].layer(backbone[0].forward(IMAGES)).relu()
    torch.testing.assert_close(backbone(IMAGES), expected)


def test_mmcv_builds_ams_as_a_plugin_layer():
    name, layer = build_plugin_layer(dict(type="ams_mm.AMS", groups=4), postfix=1, in_channels=32)
    assert name == "ams1" and isinstance(layer, layers.AMS)
    assert layer(torch.randn(2, 32, 4, 4)).shape == (2, 32, 4, 4)


def test_a_blend_starts_as_the_identity_and_has_a_gradient():
    blend, x = Blend(8, dict(type="AMS", groups=2)), torch.randn(4, 8, 5, 3)
    output = blend(x)
    assert torch.equal(output, x)
    output.square().sum().backward()
    assert blend.strength.grad.abs().min() > 0


def test_a_full_blend_gives_every_image_the_mean_statistics():
    blend = Blend(2, dict(type="AMS", structure="in", in_attention="none"), strength=1)
    noise = torch.randn(1, 2, 6, 6)
    noise = (noise - noise.mean((2, 3), keepdim=True)) / noise.std((2, 3), keepdim=True, correction=0)
    output = blend(torch.cat([noise * 1 + 10, noise * 7 + 20]))
    torch.testing.assert_close(output, (noise * 5 + 15).expand(2, -1, -1, -1), atol=1e-3, rtol=0)
