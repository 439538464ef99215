import errno
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch

from ams_mm.checkpoint.model_file import read_model
from ams_mm.checkpoint.training_checkpoint import list_checkpoints, read_checkpoint
from ams_mm.engine.runners import ResumableLoop
from ams_mm.fileio.overwrite import lock_directory
from ams_mm.models import ReIDPreprocessor

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="only a CPU repeats a run bit for bit")
EVERY_STEP = ["default_hooks.checkpoint.steps=1", "default_hooks.checkpoint.keep=99"]
PROTOTYPES = ["model.head.metric_losses.prototype.type=PrototypeLoss"]


def get_fingerprint(directory):
    return read_model(directory / "model.safetensors").fingerprint


def call_before_step(monkeypatch, step, action):
    run_iter = ResumableLoop.run_iter

    def run_iter_with_action(loop, *arguments):
        if loop.iter + 1 == step:
            action(loop)
        run_iter(loop, *arguments)

    monkeypatch.setattr(ResumableLoop, "run_iter", run_iter_with_action)


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["default_hooks.ema.type=EMAHook", "default_hooks.ema.momentum=0.2"],
        ["optim_wrapper.accumulative_counts=4"],
        PROTOTYPES,
        ["train_dataloader.sampler.steps_per_epoch=5", "randomness.seed=None"],
    ],
    ids=["plain", "ema", "accumulation", "prototypes", "no seed"],
)
def test_a_moved_run_resumes_inside_an_epoch_to_the_same_weights(run_training, tmp_path, options):
    assert run_training("uninterrupted", options=EVERY_STEP + options) == 0
    (tmp_path / "moved").mkdir()
    shutil.copy(tmp_path / "uninterrupted/iter_4.pth", tmp_path / "moved")
    assert run_training("moved", "--resume", options=[*options, "train_dataloader.num_workers=1"]) == 0
    assert get_fingerprint(tmp_path / "moved") == get_fingerprint(tmp_path / "uninterrupted")


def test_a_model_trained_with_prototypes_fine_tunes_on_another_number_of_identities(run_training, tmp_path):
    assert run_training("first", options=PROTOTYPES) == 0
    model = tmp_path / "first/model.safetensors"
    assert not [key for key in read_model(model).weights if "prototype" in key]
    assert run_training("second", "--load-from", str(model), "--sources", "demo_a", "demo_b", options=PROTOTYPES) == 0


def test_resuming_loads_only_the_remaining_batches_and_no_step_repeats_its_augmentation(
    run_training, tmp_path, monkeypatch
):
    random_values, forward = [], ReIDPreprocessor.forward
    monkeypatch.setattr(
        ReIDPreprocessor, "forward", lambda *a: random_values.append(torch.rand(1).item()) or forward(*a)
    )
    assert run_training("uninterrupted", options=EVERY_STEP) == 0
    assert run_training("resumed", "--resume", str(tmp_path / "uninterrupted/iter_9.pth")) == 0
    assert len(set(random_values[:12])) == 12
    assert random_values[12:] == random_values[9:12]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_stops(run_training, tmp_path, monkeypatch, number):
    previous_handler = signal.getsignal(number)
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
        call_before_step(patch, 4, lambda _: os.kill(os.getpid(), number))
        run_training("stopped")
    assert stop.value.code == 128 + number
    assert [path.name for path in list_checkpoints(tmp_path / "stopped")] == ["iter_4.pth"]
    assert signal.getsignal(number) is previous_handler
    assert run_training("stopped", "--resume") == run_training("uninterrupted") == 0
    assert get_fingerprint(tmp_path / "stopped") == get_fingerprint(tmp_path / "uninterrupted")


def test_a_full_disk_keeps_the_last_checkpoint_even_when_only_one_is_kept(run_training, tmp_path, monkeypatch, capsys):
    write_bytes = Path.write_bytes

    def write_until_full(path, data):
        if "iter_12" in path.name:
            write_bytes(path, data[:1000])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write_bytes(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        assert run_training("full", options=["default_hooks.checkpoint.keep=1"]) == 1
    assert "No space left" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "full").iterdir() if path.is_file() and path.name != ".ams_mm.lock"] == [
        "iter_6.pth"
    ]
    assert run_training("full", "--resume") == run_training("uninterrupted") == 0
    assert get_fingerprint(tmp_path / "full") == get_fingerprint(tmp_path / "uninterrupted")


def test_a_nan_loss_names_its_step_and_keeps_the_last_good_checkpoint(run_training, tmp_path, monkeypatch, capsys):
    call_before_step(monkeypatch, 9, lambda loop: loop.runner.model.neck.p.data.fill_(torch.nan))
    assert run_training("nan", options=["default_hooks.checkpoint.steps=5"]) == 1
    assert "is not finite at step 9" in capsys.readouterr().err
    last = list_checkpoints(tmp_path / "nan")[-1]
    assert last.name == "iter_6.pth"
    assert all(value.isfinite().all() for value in read_checkpoint(last)["state_dict"].values())


def test_an_earlier_run_is_neither_overwritten_nor_continued_with_other_settings(run_training, tmp_path, capsys):
    assert run_training("run") == 0
    files = {path: path.read_bytes() for path in (tmp_path / "run").glob("*.*")}
    assert run_training("run", "--seed", "1") == 1
    assert "already holds iter_12.pth. Add --resume" in capsys.readouterr().err
    assert run_training("run", "--resume", options=["train_cfg.max_epochs=3"]) == 1
    assert "steps=12 (here 18)" in capsys.readouterr().err
    assert files == {path: path.read_bytes() for path in (tmp_path / "run").glob("*.*")}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--flip"], "is a finished model with model.flip_average"), (["--sources", "demo_b"], "other training images")],
)
def test_resuming_a_finished_run_never_replaces_its_model(run_training, tmp_path, capsys, arguments, message):
    assert run_training("run") == 0
    model = tmp_path / "run/model.safetensors"
    inode = model.stat().st_ino
    assert run_training("run", "--resume", *arguments) == 1
    assert message in capsys.readouterr().err
    assert run_training("run", "--resume", tmp_path / "run/iter_6.pth") == 1
    assert run_training("run", "--resume") == 0
    assert model.stat().st_ino == inode


def test_a_second_run_in_one_work_directory_is_refused(run_training, tmp_path, monkeypatch, capsys):
    with lock_directory(tmp_path / "run"):
        assert run_training("run") == 1
    assert "in use by another run" in capsys.readouterr().err
    assert not list_checkpoints(tmp_path / "run")
