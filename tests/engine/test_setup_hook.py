"""The top-level keys amp and compile."""

import json

import pytest
import torch

from ams_mm.checkpoint.model_file import load_model
from ams_mm.models.acceleration import compile_blocks


@pytest.mark.skipif(torch.cuda.is_available(), reason="tests CPU behavior")
@pytest.mark.parametrize(("has_bf16", "precision"), [(True, "bfloat16"), (False, "float32")])
def test_a_cpu_mixes_precision_only_if_it_has_bf16(run_training, tmp_path, monkeypatch, capsys, has_bf16, precision):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bf16)
    options = ["train_cfg.max_epochs=1", "train_dataloader.sampler.steps_per_epoch=2"]
    assert run_training("run", "demo_unseen", "--amp", options=options) == 0
    assert f"in {precision}." in capsys.readouterr().out
    assert json.loads((tmp_path / "run/results.json").read_bytes())["precision"] == precision


def test_each_compiled_block_is_one_graph(tiny_model, monkeypatch):
    graphs, compile = [], torch.compile

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda forward, **_: compile(forward, backend=record_graph, fullgraph=True))
    monkeypatch.setattr("ams_mm.ops.fused.is_available", lambda _: True)
    model, images = load_model(tiny_model), torch.randn(2, 3, 32, 16)
    expected = model(images)
    compile_blocks(model.backbone)
    torch.testing.assert_close(model(images), expected)
    assert 0 < len(graphs) <= 8


def test_blocks_stay_as_they_are_without_a_compiler(tiny_model, monkeypatch):
    monkeypatch.setattr("ams_mm.ops.fused.is_available", lambda _: False)
    backbone = load_model(tiny_model).backbone
    compile_blocks(backbone)
    assert not any("forward" in vars(module) for module in backbone.modules())


@pytest.mark.parametrize(
    ("setting", "status", "compiles"),
    [(True, 0, True), (False, 0, False), ("cpu", 0, not torch.cuda.is_available()), ("gpu", 1, False)],
)
def test_compile_is_on_off_or_for_a_cpu_only(run_training, monkeypatch, setting, status, compiles):
    compiled = []
    monkeypatch.setattr("ams_mm.engine.hooks.reid_setup_hook.compile_blocks", compiled.append)
    assert run_training("run", options=[f"compile={setting}", "train_cfg.max_epochs=1"]) == status
    assert bool(compiled) == compiles
