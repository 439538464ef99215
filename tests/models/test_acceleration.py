import copy

import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn

from ams_mm.models import TimmViT, acceleration
from ams_mm.models.backbones.folded_vit import VIT_SETTINGS, FoldedViT
from tests.small_models import BLEND, build_random_model, build_resnet_cfg, build_vit_cfg, generate_images

IMAGES = generate_images()
NEEDS_BF16 = pytest.mark.skipif(not acceleration.get_autocast_dtype("cpu"), reason="needs a CPU with bfloat16")


def test_folding_removes_the_backbones_batch_norms_and_keeps_the_output():
    model = build_random_model(build_resnet_cfg())
    expected = model(IMAGES)
    acceleration.prepare_for_inference(model, "cpu", amp=False)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in model.modules())
    torch.testing.assert_close(model(IMAGES), expected, atol=1e-4, rtol=0)


def test_folding_is_undone_where_a_convolution_has_a_second_consumer():
    class BranchingBackbone(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 8, 1), nn.BatchNorm2d(8)

        def forward(self, x):
            x = self.conv(x)
            return self.norm(x) + x

    model = build_random_model(build_resnet_cfg(backbone=dict(type=BranchingBackbone), plugins=None))
    expected = model(IMAGES)
    acceleration.fold_batch_norms(model)
    assert torch.equal(model(IMAGES), expected)


@pytest.mark.parametrize("name", VIT_SETTINGS)
def test_folded_vit_equals_timm(name, monkeypatch):
    """Each architecture keeps its head count, norms and activation, but is made narrow."""
    create_model = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda *args, **kwargs: create_model(*args, **kwargs, embed_dim=48))
    size = (32, 48) if "patch14" not in name else (28, 42)
    torch.manual_seed(0)
    backbone, images = TimmViT(name, size).requires_grad_(False).eval(), generate_images(size)
    for parameter in backbone.parameters():
        parameter.add_(torch.randn(parameter.shape) * 0.1)
    folded = FoldedViT(name, size, backbone.state_dict())
    assert folded.output_norm.eps == backbone.vit.norm.eps
    packed = FoldedViT(
        name, size, backbone.state_dict(), torch.float32 if torch.backends.mkldnn.is_available() else None
    )
    for module in (folded, packed, copy.deepcopy(packed)):
        torch.testing.assert_close(module(images), backbone(images), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("amp", "min_cosine"), [(False, 0.99999), pytest.param(True, 0.999, marks=NEEDS_BF16)])
@pytest.mark.parametrize("after", ["vit.blocks.1", "vit.blocks.1.mlp"])
def test_a_prepared_transformer_and_its_copy_keep_the_plugins(after, amp, min_cosine):
    model = build_random_model(build_vit_cfg(plugins=dict(ams=BLEND | dict(after=after))))
    expected = model(IMAGES)
    acceleration.prepare_for_inference(model, "cpu", amp)
    for module in (model, copy.deepcopy(model)):
        assert (module(IMAGES) * expected).sum(1).min() > min_cosine


@pytest.mark.parametrize("channels", [2, 3, 4, 7])
def test_a_narrow_strided_convolution_has_the_right_gradients(channels):
    conv = nn.Conv2d(channels, 8, 1, stride=(2, 3)).to(memory_format=torch.channels_last)
    acceleration.rewrite_narrow_strided_convs(conv)
    assert conv.stride == (1, 1)
    x = torch.randn(16, channels, 15, 8).contiguous(memory_format=torch.channels_last).requires_grad_()
    expected = F.conv2d(x.double(), conv.weight.double(), conv.bias.double(), (2, 3)).float()
    actual_gradients, expected_gradients = (
        torch.autograd.grad(output.square().mean(), [x, conv.weight]) for output in (conv(x), expected)
    )
    torch.testing.assert_close(actual_gradients, expected_gradients)


def test_tf32_is_disabled_and_restored():
    assert torch.backends.cudnn.allow_tf32
    with acceleration.disable_tf32():
        assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32
    assert torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32


def test_bfloat16_support_is_queried_on_the_requested_gpu(monkeypatch):
    current_index = [0]

    def exchange_device(index):
        previous_index, current_index[0] = current_index[0], index
        return previous_index

    monkeypatch.setattr(torch.cuda, "_exchange_device", exchange_device)
    monkeypatch.setattr(torch.cuda, "_maybe_exchange_device", exchange_device)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: current_index == [1])
    assert [acceleration.get_autocast_dtype(f"cuda:{index}") for index in (0, 1)] == [torch.float16, torch.bfloat16]
