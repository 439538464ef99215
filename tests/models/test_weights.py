import argparse
import os

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from mmengine.logging import HistoryBuffer
from safetensors.torch import save_file
from torch import nn

from ams_mm.errors import InputError
from ams_mm.models import TimmViT
from ams_mm.models.hub import strip_revision
from ams_mm.models.mmpretrain_compat import build_module
from ams_mm.models.weights import load_pretrained
from tests.small_models import SIZE, generate_images

COMMIT = "0123456789abcdef" * 2 + "01234567"


@pytest.fixture
def narrow_timm_models(monkeypatch):
    create_model = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda *args, **kw: create_model(*args, **kw, embed_dim=48, depth=2))


def test_torchvision_weights_give_torchvisions_features(tmp_path):
    source, images = torchvision.models.resnet18().eval(), generate_images()
    save_file(source.state_dict(), tmp_path / "weights.safetensors")
    backbone = build_module(dict(type="mmpretrain.ResNet", depth=18))
    load_pretrained(backbone, str(tmp_path / "weights.safetensors"))
    backbone.eval()
    torch.testing.assert_close(backbone(images)[-1], nn.Sequential(*list(source.children())[:-2])(images))
    with pytest.raises(InputError, match=r"Missing keys: layer1\.2\.bn1\.bias"):
        load_pretrained(build_module(dict(type="mmpretrain.ResNet", depth=34)), str(tmp_path / "weights.safetensors"))


@pytest.mark.parametrize("key", [None, "model", "state_dict", "model_state_dict"])
@pytest.mark.parametrize("prefix", ["", "module.", "module.backbone.", "_orig_mod.module."])
def test_checkpoints_of_other_training_scripts_load(tmp_path, key, prefix):
    source, backbone = timm.create_model("test_vit", img_size=32), TimmViT("test_vit", SIZE)
    weights = {prefix + name: value for name, value in source.state_dict().items()}
    metadata = dict(rank1=np.float64(0.9), cmc=np.ones(3), args=argparse.Namespace(lr=1), log=HistoryBuffer([1], [1]))
    content = metadata | ({key: weights} if key else weights)
    torch.save(content, tmp_path / "model.pth.tar")
    assert load_pretrained(backbone, str(tmp_path / "model.pth.tar")) is None
    assert torch.equal(backbone.vit.blocks[0].attn.qkv.weight, source.blocks[0].attn.qkv.weight)


def test_a_checkpoint_with_code_or_without_weights_is_refused(tmp_path):
    class RunsCode:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "marker"),)

    for content, message in ((dict(model={}, extra=RunsCode()), "could run code"), (dict(epoch=3), "keys are: epoch")):
        torch.save(content, tmp_path / "model.pth")
        with pytest.raises(InputError, match=message):
            load_pretrained(nn.Linear(2, 2), str(tmp_path / "model.pth"))
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("source", "revision", "filename", "pinned_source"),
    [
        ("owner/linear", None, "model.safetensors", f"owner/linear@{COMMIT}"),
        ("owner/linear@v1.0", "v1.0", "model.safetensors", f"owner/linear@{COMMIT}"),
        (f"owner/linear@{COMMIT}:a/b.safetensors", COMMIT, "a/b.safetensors", f"owner/linear@{COMMIT}:a/b.safetensors"),
    ],
)
def test_a_hub_revision_is_fetched_and_resolved(tmp_path, monkeypatch, source, revision, filename, pinned_source):
    expected, actual, path = nn.Linear(2, 2), nn.Linear(2, 2), tmp_path / "snapshots" / COMMIT / filename
    path.parent.mkdir(parents=True)
    save_file(expected.state_dict(), path)
    files = {("owner/linear", filename, revision): str(path)}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, file, revision: files[name, file, revision])
    assert load_pretrained(actual, source) == pinned_source
    assert torch.equal(actual.weight, expected.weight)
    assert strip_revision(source) == pinned_source.replace(f"@{COMMIT}", "")
    with pytest.raises(InputError, match="'owner/missing' is not a file"):
        load_pretrained(actual, "owner/missing")


@pytest.mark.parametrize("register_count", [0, 4])
@pytest.mark.usefixtures("narrow_timm_models")
def test_transformers_dinov2_weights_give_its_tokens(tmp_path, register_count):
    transformers = pytest.importorskip("transformers")
    kind = "Dinov2WithRegisters" if register_count else "Dinov2"
    settings = dict(hidden_size=48, num_hidden_layers=2, num_attention_heads=6, image_size=112, initializer_range=0.2)
    settings["patch_size"] = 14
    source = getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**settings)).eval()
    source.save_pretrained(tmp_path)
    torch.save(source.state_dict(), tmp_path / "in_memory.pth")
    images = generate_images((56, 28))
    tokens = source(images).last_hidden_state
    expected = torch.cat([tokens[:, :1], tokens[:, 1 + register_count :]], dim=1)
    for filename in ("model.safetensors", "in_memory.pth"):
        backbone = TimmViT(f"vit_small_patch14_{'reg4_' * bool(register_count)}dinov2", (56, 28)).eval()
        load_pretrained(backbone, str(tmp_path / filename))
        torch.testing.assert_close(backbone(images), expected, atol=1e-4, rtol=1e-4)


def test_timm_position_embeddings_are_resized_bicubically(tmp_path):
    source, backbone = timm.create_model("test_vit", img_size=48), TimmViT("test_vit", (64, 32))
    save_file(source.state_dict(), tmp_path / "vit.safetensors")
    load_pretrained(backbone, str(tmp_path / "vit.safetensors"))
    expected = F.interpolate(source.pos_embed[:, 1:].mT.unflatten(2, (3, 3)), (4, 2), mode="bicubic").flatten(2).mT
    torch.testing.assert_close(backbone.vit.pos_embed, torch.cat([source.pos_embed[:, :1], expected], dim=1))


@pytest.mark.usefixtures("narrow_timm_models")
def test_a_transformer_without_a_class_token_is_refused():
    with pytest.raises(InputError, match="has no class token"):
        TimmViT("vit_wee_patch16_reg1_gap_256", SIZE)
