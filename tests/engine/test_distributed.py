"""Two processes on loopback, started by the shell scripts."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ams_mm.checkpoint.model_file import read_model
from ams_mm.checkpoint.training_checkpoint import read_checkpoint
from ams_mm.cli import main
from ams_mm.synthetic.domains import generate_domain

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="compares CPU runs bit for bit")


def run_script(script, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    env = os.environ | dict(PORT=str(port), PYTHON=sys.executable, OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")
    command = ["bash", ROOT / "tools" / script, *map(str, arguments)]
    return subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True, timeout=300)


def read_metrics(directory):
    return json.loads((directory / "results.json").read_bytes())["metrics"]


def test_train_validate_resume_and_test(tiny_config, tmp_path):
    odd = shutil.copytree(generate_domain("demo_unseen"), tmp_path / "odd")
    if len(list(odd.rglob("*.jpg"))) % 2 == 0:
        next(odd.glob("bounding_box_test/*.jpg")).unlink()
    uninterrupted, resumed = tmp_path / "uninterrupted", tmp_path / "resumed"
    common = [tiny_config, 2, "--holdout", 7, "--targets", odd]
    common += ["--cfg-options", "model.head.metric_losses.prototype.type=PrototypeLoss"]
    first = run_script("dist_train.sh", *common, "--work-dir", uninterrupted)
    assert first.returncode == 0, first.stderr
    assert first.stdout.count("val/mAP") == 2
    second = run_script("dist_train.sh", *common, "--work-dir", resumed, "--resume", uninterrupted / "iter_6.pth")
    assert second.returncode == 0, second.stderr
    model = uninterrupted / "model.safetensors"
    assert read_model(resumed / model.name).fingerprint == read_model(model).fingerprint

    assert (
        run_script("dist_test.sh", tiny_config, model, 2, "--targets", odd, "--work-dir", tmp_path / "two").returncode
        == 0
    )
    assert main(["test", tiny_config, str(model), "--targets", str(odd), "--work-dir", str(tmp_path / "one")]) == 0
    assert (
        read_metrics(tmp_path / "two")
        == read_metrics(uninterrupted)
        == pytest.approx(read_metrics(tmp_path / "one"), abs=1e-3)
    )
    assert not (ROOT / ".dist_test").exists()


def test_two_processes_give_the_gradient_of_one_with_batch_norm_frozen(tmp_path):
    config = str(Path(__file__).with_name("one_frozen_step.py"))
    assert main(["train", config, "--work-dir", str(tmp_path / "one")]) == 0
    options = ["env_cfg.dist_cfg.backend=gloo", "model_wrapper_cfg.gradient_as_bucket_view=True"]
    result = run_script("dist_train.sh", config, 2, "--work-dir", tmp_path / "two", "--cfg-options", *options)
    assert result.returncode == 0, result.stderr
    one, two = (read_checkpoint(tmp_path / name / "iter_1.pth")["optimizer"]["state"] for name in ("one", "two"))
    # After one step, Adam's first moment is a tenth of the gradient.
    one, two = (torch.cat([moments["exp_avg"].flatten() for moments in state.values()]) for state in (one, two))
    assert (one - two).norm() < 1e-3 * one.norm()
    states = [torch.load(tmp_path / f"two/rank_{rank}.pt") for rank in range(2)]
    assert all(state["gradient_as_bucket_view"] for state in states)
    torch.testing.assert_close(states[0]["weights"], states[1]["weights"], atol=0, rtol=0)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_failure_on_either_rank_ends_the_job(tiny_config, tmp_path, rank):
    # Rank r checks the images r, r + 2, ...
    damaged = sorted(shutil.copytree(generate_domain("demo_a"), tmp_path / "own").rglob("*.jpg"))[rank]
    damaged.write_bytes(b"")
    arguments = ["--sources", tmp_path / "own", "--work-dir", tmp_path / "run"]
    result = run_script("dist_train.sh", tiny_config, 2, *arguments)
    assert result.returncode != 0
    assert result.stderr.count(f"{damaged.name} cannot be read") == 1
