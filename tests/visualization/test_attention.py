import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from ams_mm.models import ReIDModel
from ams_mm.visualization.attention import compute_spatial_attention, overlay_attention

RESNET = dict(type="mmpretrain.ResNet", depth=18, stem_channels=8, base_channels=8)


@pytest.fixture
def paths(tmp_path):
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(2, 64, 32, 3), dtype=np.uint8)):
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
    return [str(tmp_path / f"{index}.png") for index in range(2)]


def build_model(plugin, backbone=RESNET, neck="GeM"):
    preprocessor, head = dict(type="ReIDPreprocessor", size=(64, 32)), dict(type="BNNeckHead")
    return ReIDModel(preprocessor, backbone, dict(type=neck), head, dict(ams=plugin)).eval()


def test_maps_match_the_gate_equations_with_the_fused_backend(paths):
    model = build_model(dict(type="AMS", after=("layer1",), groups=4, backend="fused"))
    layer, inputs = model.plugins.ams.layer1.layer, []
    layer.register_forward_pre_hook(lambda _, arguments: inputs.extend(arguments))
    (gate,) = compute_spatial_attention(model, paths)
    normalized = F.instance_norm(inputs[0])
    logits = F.conv2d(
        torch.stack([normalized.mean(1), normalized.amax(1)], 1), layer.normalise.spatial_gate.conv.weight, padding=3
    )
    np.testing.assert_allclose(gate.maps, logits.sigmoid()[:, 0].detach(), atol=1e-4)
    assert (gate.name, gate.strength, layer.backend) == ("layer1", None, "fused")
    assert not layer.normalise.spatial_gate._forward_hooks


def test_flip_averaging_does_not_change_the_maps(paths):
    model = build_model(dict(type="AMS", after=("layer1",), groups=4))
    (unflipped_gate,) = compute_spatial_attention(model, paths)
    model.flip_average = True
    (gate,) = compute_spatial_attention(model, paths)
    np.testing.assert_allclose(gate.maps, unflipped_gate.maps, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "expected_names"),
    [(dict(in_attention="ca"), []), (dict(gw_attention="sa"), ["layer2, IN", "layer2, whitening"])],
)
def test_each_spatial_gate_is_named(paths, options, expected_names):
    model = build_model(dict(type="AMS", after=("layer2",), groups=4, **options))
    assert [gate.name for gate in compute_spatial_attention(model, paths)] == expected_names


def test_transformer_maps_have_the_shape_of_the_patch_grid(paths):
    pytest.importorskip("timm")
    plugin = dict(type="Blend", after=("vit.blocks.1",), layer=dict(type="AMS", groups=4), strength=0.25)
    (gate,) = compute_spatial_attention(
        build_model(plugin, dict(type="TimmViT", name="vit_tiny_patch16_224"), "TokenNeck"), paths
    )
    assert (gate.name, gate.maps.shape, gate.strength) == ("vit_blocks_1", (2, 4, 2), 0.25)


def test_overlay_is_brightest_at_the_attention_maximum():
    attention = np.full((4, 2), 0.4)
    attention[0, 1] = 0.6
    brightness = overlay_attention(np.full((40, 20, 3), 255, np.uint8), attention, 0.4, 0.6).sum(axis=2)
    row, column = np.unravel_index(brightness.argmax(), brightness.shape)
    assert row < 10 <= column
