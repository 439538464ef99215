import json
import shutil
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ams_mm.apis.train import load_training_config
from ams_mm.checkpoint.model_file import read_model
from ams_mm.cli import main
from ams_mm.engine.runners import ResumableLoop
from ams_mm.synthetic.domains import generate_domain

FIXTURES = Path(__file__).parents[1] / "fixtures"


def read_results(directory):
    return json.loads((directory / "results.json").read_bytes())


def test_the_demo_learns_and_keeps_dumps_off_the_console(tmp_path, capsys):
    options = ["train_cfg.max_epochs=3", "train_dataloader.sampler.steps_per_epoch=20"]
    assert main(["train", "demo", "--work-dir", str(tmp_path), "--cfg-options", *options]) == 0
    scores, console = read_results(tmp_path), capsys.readouterr().out
    assert scores["metrics"]["mean/mAP"] > scores["untrained"]["mean/mAP"] + 10
    assert all(
        word in console for word in ("[3][20/20]", "loss_triplet:", "lr:", "eta:", "memory:", "img/s", "untrained")
    )
    log = next(tmp_path.glob("*/*.log")).read_text(encoding="utf-8")
    for dump in ("System environment", "optim_wrapper"):
        assert dump in log and dump not in console
    assert "Failed to search registry" not in log


@pytest.mark.parametrize("file", ["model.safetensors", "iter_80.pth"])
def test_testing_needs_neither_sources_nor_pretrained_weights(tiny_config, tiny_model, tmp_path, file):
    command = ["test", tiny_config, str(tiny_model.with_name(file)), "--work-dir", str(tmp_path)]
    assert main([*command, "--sources", "msmt17", "--cfg-options", "model.pretrained=missing.pth"]) == 0
    assert read_results(tmp_path)["metrics"] == pytest.approx(read_results(tiny_model.parent)["metrics"], abs=0.05)
    assert read_results(tmp_path)["options"] == []


@pytest.mark.parametrize("flag", ["flip", "rerank", "debias"])
def test_each_evaluation_option_changes_the_score_and_is_labelled(tiny_config, tiny_model, tmp_path, capsys, flag):
    assert main(["test", tiny_config, str(tiny_model), "--work-dir", str(tmp_path), f"--{flag}", "--far", "0.01"]) == 0
    scores = read_results(tmp_path)
    assert scores["metrics"]["mean/mAP"] != read_results(tiny_model.parent)["metrics"]["mean/mAP"]
    assert 1 < scores["metrics"]["mean/TAR@0.01"] < 100
    [label] = scores["options"]
    assert flag in label.replace("-", "") and label in capsys.readouterr().out


@pytest.mark.parametrize(
    ("option", "message"),
    [("model.backbone.depth=34", "backbone.layer1.2"), ("model.plugins.ams.groups=4", "groups=8 (here 4)")],
)
def test_a_model_of_another_architecture_is_refused(tiny_config, tiny_model, tmp_path, capsys, option, message):
    assert main(["test", tiny_config, str(tiny_model), "--work-dir", str(tmp_path), "--cfg-options", option]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "results.json").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--cfg-options", "model.neck.q=2"], "sets q, which GeM does not have"),
        (["--cfg-options", "optim_wrapper.optimizer.rate=2"], "sets rate, which Adam does not have"),
        (["--cfg-options", "model.neck.type=Gem"], "type=Gem"),
        (["--cfg-options", "model.pretrained=nowhere.pth"], "nowhere.pth is not a file"),
        (["demo_unseen", "--cfg-options", "test_evaluator.rernk=True"], "sets rernk"),
        (["--cfg-options", "model.head.metric_losses.identity.type=TripletLoss"], "name of the cross-entropy"),
        (["--cfg-options", "model.head.metric_losses.triplet.margn=1"], "sets margn"),
        (["viper", "--data-root", "nowhere"], "viper"),
        (["demo_unseen", "--sources", "demo_unseen:use=all"], "are also training images"),
    ],
)
def test_config_errors_are_named_before_training(run_training, tmp_path, capsys, arguments, message):
    assert run_training("run", *arguments) == 1
    console = capsys.readouterr()
    assert message in console.err and len(console.err.splitlines()) <= 2
    assert "Epoch" not in console.out


def test_a_damaged_test_image_is_found_before_training(run_training, tmp_path, capsys):
    damaged = next(shutil.copytree(generate_domain("demo_unseen"), tmp_path / "own").glob("query/*.jpg"))
    damaged.write_bytes(damaged.read_bytes()[:900])
    assert run_training("run", str(tmp_path / "own")) == 1
    console = capsys.readouterr()
    assert damaged.name in console.err and "Epoch" not in console.out


def test_fine_tuning_starts_from_a_model_file_with_other_identities(run_training, tiny_model, tmp_path):
    arguments = ["--sources", "demo_b", "demo_c", "--load-from", str(tiny_model)]
    assert (
        run_training("run", *arguments, options=["optim_wrapper.optimizer.lr=1e-7", "model.pretrained=missing.pth"])
        == 0
    )
    tuned, original = read_model(tmp_path / "run/model.safetensors"), read_model(tiny_model)
    assert tuned.provenance["recipe"]["identities"] == 100
    key = "backbone.conv1.weight"
    torch.testing.assert_close(tuned.weights[key], original.weights[key], atol=1e-5, rtol=0)


def test_held_out_identities_choose_a_model_and_tensorboard_shows_the_run(run_training, tmp_path):
    options = ["train_cfg.max_epochs=3", "visualizer.vis_backends.0.type=TensorboardVisBackend"]
    assert run_training("run", "--holdout", "10", options=options) == 0
    events = EventAccumulator(str(next(tmp_path.glob("run/*/vis_data")))).Reload()
    best, peak = read_model(tmp_path / "run/best.safetensors"), max(events.Scalars("val/mAP"), key=lambda e: e.value)
    assert (best.provenance["steps"], best.provenance["val_mAP"]) == (peak.step, pytest.approx(peak.value))
    assert best.provenance["recipe"]["identities"] == 40
    assert [event.step for event in events.Scalars("loss")] == [6, 12, 18]


@pytest.mark.cuda
@pytest.mark.parametrize("bf16", [True, False], ids=["bf16", "fp16"])
def test_a_gpu_step_never_waits_for_the_device_and_the_run_resumes(run_training, tmp_path, monkeypatch, bf16):
    run_iter = ResumableLoop.run_iter

    def run_iter_without_sync(loop, *arguments):
        torch.cuda.set_sync_debug_mode("error" if loop.iter in (2, 3) else "default")
        run_iter(loop, *arguments)

    monkeypatch.setattr(ResumableLoop, "run_iter", run_iter_without_sync)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: bf16)
    options = ["model.data_preprocessor.augmentations.camera.type=CameraStyle", "train_dataloader.num_workers=1"]
    try:
        assert run_training("run", "demo_unseen", "--amp", options=options) == 0
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert read_results(tmp_path / "run")["precision"] == ("bfloat16" if bf16 else "float16")
    assert run_training("resumed", "--amp", "--resume", str(tmp_path / "run/iter_6.pth"), options=options) == 0


def test_an_untrained_model_is_not_tested_by_mistake(tiny_config, tmp_path, capsys):
    assert main(["test", tiny_config, str(tmp_path / "model.safetensors"), "--work-dir", str(tmp_path)]) == 1
    assert "model.safetensors is not a file" in capsys.readouterr().err
    assert not (tmp_path / "results.json").exists()


def test_a_model_file_is_tested_without_a_config(tiny_model, tmp_path):
    assert main(["test", str(tiny_model), "--targets", "demo_unseen", "--work-dir", str(tmp_path)]) == 0
    actual, expected = read_results(tmp_path), read_results(tiny_model.parent)
    assert actual["metrics"] == pytest.approx(expected["metrics"], abs=0.05 if actual["precision"] == "float32" else 3)
    assert (actual["config"], actual["model"]) == (expected["config"], expected["model"])


@pytest.mark.parametrize("config", [["demo"], []])
def test_fine_tuning_takes_the_architecture_from_the_file(tmp_path, config):
    source = FIXTURES / "model-vit-v1.safetensors"
    options = ["train_cfg.max_epochs=1", "train_dataloader.sampler.steps_per_epoch=1", "compile=False"]
    arguments = ["--load-from", str(source), "--sources", "demo_a", "--targets", "--work-dir", str(tmp_path)]
    assert main(["train", *config, *arguments, "--cfg-options", *options]) == 0
    assert read_model(tmp_path / "model.safetensors").architecture == read_model(source).architecture


def test_fine_tuning_keeps_the_training_settings_of_the_config():
    source = FIXTURES / "model-vit-v1.safetensors"
    model = load_training_config("recipes/best", {"load_from": str(source)}).model
    assert (model.backbone.name, model.backbone.drop_path) == ("test_vit", 0.1)
    assert list(model.head.metric_losses) == ["contrast", "prototype"]


def test_the_untrained_row_of_a_fine_tuning_run_scores_the_loaded_weights(run_training, tiny_model, tmp_path):
    assert run_training("run", "demo_unseen", "--load-from", tiny_model, options=["test_untrained=True"]) == 0
    assert read_results(tmp_path / "run")["untrained"] == pytest.approx(
        read_results(tiny_model.parent)["metrics"], abs=0.05
    )


def test_a_results_file_of_another_origin_is_kept(run_training, tmp_path, capsys):
    (tmp_path / "results.json").write_text("{}")
    assert run_training(".", "demo_unseen") == 1
    assert "results.json" in capsys.readouterr().err and (tmp_path / "results.json").read_text() == "{}"


def test_a_config_without_a_model_is_refused(capsys):
    assert main(["test", "demo"]) == 1
    assert "model=demo is a config" in capsys.readouterr().err
