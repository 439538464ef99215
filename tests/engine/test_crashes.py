"""Real processes and real signals."""

import multiprocessing
import os
import signal
import time

import pytest
import torch

from ams_mm.checkpoint.model_file import read_model
from ams_mm.checkpoint.training_checkpoint import list_checkpoints
from ams_mm.cli import main

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="only a CPU repeats a run bit for bit")
OPTIONS = ["--targets", "--cfg-options", "default_hooks.checkpoint.steps=2"]


@pytest.fixture(scope="module")
def expected_fingerprint(tiny_config, tmp_path_factory):
    directory = tmp_path_factory.mktemp("expected_fingerprint")
    assert main(["train", tiny_config, "--work-dir", str(directory), *OPTIONS]) == 0
    return read_model(directory / "model.safetensors").fingerprint


@pytest.fixture
def command(tiny_config, tmp_path):
    return ["train", tiny_config, "--work-dir", str(tmp_path), "--resume", *OPTIONS]


def start_until_file_exists(command, directory, *patterns):
    """Start the command in a process, and return it as soon as a file matches one of the patterns."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.engine.forkserver_preload"])
    process = context.Process(target=main, args=(command,))
    process.start()
    while process.is_alive() and not any(any(directory.glob(pattern)) for pattern in patterns):
        time.sleep(0.0005)
    return process


def test_a_run_killed_repeatedly_reaches_the_same_weights(command, tmp_path, expected_fingerprint):
    for patterns in ([".partial-*iter_2.pth", "iter_2.pth"], ["iter_4.pth"], [".partial-*iter_8.pth", "iter_8.pth"]):
        process = start_until_file_exists(command, tmp_path, *patterns)
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert main(command) == 0
    assert read_model(tmp_path / "model.safetensors").fingerprint == expected_fingerprint
    assert not list(tmp_path.glob(".partial-*"))


def test_spawned_workers_give_the_same_weights(command, tmp_path, expected_fingerprint):
    previous_method = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method(None, force=True)
    try:
        assert main([*command, "train_dataloader.num_workers=1", "env_cfg.mp_cfg.mp_start_method=spawn"]) == 0
        assert multiprocessing.get_start_method() == "spawn"
    finally:
        multiprocessing.set_start_method(previous_method, force=True)
    assert read_model(tmp_path / "model.safetensors").fingerprint == expected_fingerprint


@pytest.mark.skipif(not os.path.exists("/proc/thread-self/children"), reason="finds the workers in Linux's /proc")
def test_sigterm_to_every_process_as_schedulers_send_it_saves_and_stops(command, tmp_path, expected_fingerprint):
    options = ["train_dataloader.num_workers=1", "env_cfg.mp_cfg.mp_start_method=fork"]
    process = start_until_file_exists(command + options, tmp_path, "iter_2.pth")
    with open(f"/proc/{process.pid}/task/{process.pid}/children") as children:
        for pid in [process.pid, *map(int, children.read().split())]:
            os.kill(pid, signal.SIGTERM)
    process.join()
    assert process.exitcode == 128 + signal.SIGTERM
    assert list_checkpoints(tmp_path)[-1].name != "iter_12.pth"
    assert main(command) == 0
    assert read_model(tmp_path / "model.safetensors").fingerprint == expected_fingerprint
