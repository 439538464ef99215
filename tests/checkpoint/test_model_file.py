import json
import os
import sys
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file

from ams_mm.checkpoint.model_file import load_model, read_model, write_model
from ams_mm.errors import InputError


def test_a_model_file_describes_itself_and_equals_its_checkpoint(tiny_model):
    stored = read_model(tiny_model)
    assert stored.architecture["data_preprocessor"]["size"] == [32, 16]
    assert os.environ["AMS_CACHE"] not in json.dumps(stored.provenance)
    assert not any("classifier" in key for key in stored.weights)
    assert stored.fingerprint == read_model(tiny_model.with_name("iter_80.pth")).fingerprint
    assert stored.fingerprint != read_model(tiny_model.with_name("iter_40.pth")).fingerprint
    assert load_model(tiny_model)(torch.randn(2, 3, 32, 16)).shape == (2, 128)


def test_a_renamed_key_is_named(tiny_model, tmp_path):
    stored = read_model(tiny_model)
    stored.weights["neck.power"] = stored.weights.pop("neck.p")
    write_model(stored, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"Missing keys: neck\.p\. Unexpected keys: neck\.power"):
        load_model(tmp_path / "model.safetensors")


def test_a_checkpoint_that_contains_code_runs_nothing(tmp_path):
    class RunsCode:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "marker"),)

    torch.save(dict(format_version=1, state_dict=RunsCode()), tmp_path / "iter_1.pth")
    with pytest.raises(InputError, match="could run code"):
        load_model(tmp_path / "iter_1.pth")
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    "backbone",
    [
        dict(type="unregistered.Part"),
        dict(type="ResNet", _scope_="unregistered"),
        dict(type="mmpretrain.unregistered.Part"),
        dict(type="mmpretrain.ResNet", depth=18, norm_cfg=dict(type="unregistered.Part")),
        dict(type="mmpretrain.TIMMBackbone", model_name="hf-hub:owner/model"),
        dict(type="TimmViT", name="hf-hub:owner/model"),
    ],
)
def test_an_architecture_cannot_import_or_fetch_anything(tiny_model, tmp_path, monkeypatch, backbone):
    (tmp_path / "unregistered.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("timm.create_model", lambda *_, **__: pytest.fail("reached timm"))
    stored = read_model(tiny_model)
    write_model(replace(stored, architecture=stored.architecture | {"backbone": backbone}), tmp_path / "m.safetensors")
    with pytest.raises(InputError):
        load_model(tmp_path / "m.safetensors")
    assert "unregistered" not in sys.modules


def test_files_from_a_newer_release_ask_for_an_upgrade(tmp_path):
    save_file({}, tmp_path / "new.safetensors", metadata={"ams_mm": json.dumps(dict(format_version=99))})
    torch.save(dict(format_version=99), tmp_path / "new.pth")
    for name in ("new.safetensors", "new.pth"):
        with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
            load_model(tmp_path / name)


@pytest.mark.parametrize("file", ["model.safetensors", "iter_80.pth"])
@pytest.mark.parametrize("corrupt", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b"<html>Not found</html>"])
def test_a_corrupt_file_is_named(tiny_model, tmp_path, file, corrupt):
    (tmp_path / file).write_bytes(corrupt(tiny_model.with_name(file).read_bytes()))
    with pytest.raises(InputError, match=file):
        load_model(tmp_path / file)


@pytest.mark.parametrize("channels", [2**13, 2**40])
def test_an_architecture_far_larger_than_its_file_is_refused(tiny_model, tmp_path, channels):
    stored = read_model(tiny_model)
    stored.architecture["backbone"]["base_channels"] = channels
    write_model(stored, tmp_path / "huge.safetensors")
    with pytest.raises(InputError, match=r"huge\.safetensors describes an architecture that cannot be built"):
        load_model(tmp_path / "huge.safetensors")


def test_an_oversized_header_is_refused_unread(tmp_path):
    (tmp_path / "long.safetensors").write_bytes((2**22 + 1).to_bytes(8, "little"))
    with pytest.raises(InputError, match="over 4,194,304 bytes"):
        load_model(tmp_path / "long.safetensors")
