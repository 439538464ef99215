"""Files in format version 1, which every later release must read."""

import json
from pathlib import Path

import pytest
import torch

from ams_mm.checkpoint.model_file import load_model, read_model
from ams_mm.checkpoint.training_checkpoint import read_checkpoint
from ams_mm.cli import main
from ams_mm.config.diff import diff_configs

FIXTURES = Path(__file__).parents[1] / "fixtures"
IMAGES = torch.arange(2 * 3 * 32 * 16).view(2, 3, 32, 16).square().remainder(251) / 125 - 1
EMBEDDINGS = {
    name: rows for file in FIXTURES.glob("embeddings-*v1.json") for name, rows in json.loads(file.read_bytes()).items()
}
#: Galleries and calibrations store these values.
FINGERPRINTS = {
    "model-v1.safetensors": "5179d47eb83db97d9a26b157321f6868e709c2546974ba1da03861bef60aac5c",
    "checkpoint-v1.pth": "51eeb89db80960e8d97eed681c919a6c75a90a81464b70906eff6ba2388c68fa",
    "model-vit-v1.safetensors": "ac0be78e77b337030fccbc9e423c43de3cc430fec245f5d82ea44877caf8d054",
}


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_fingerprint_is_unchanged(name):
    assert read_model(FIXTURES / name).fingerprint == FINGERPRINTS[name]


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_embeddings_are_unchanged(name):
    expected = torch.tensor(EMBEDDINGS[name])
    torch.testing.assert_close(load_model(FIXTURES / name)(IMAGES), expected, atol=1e-4, rtol=0)


def test_the_checkpoint_resumes_with_its_optimizer_and_schedule(tmp_path, capsys):
    command = ["train", str(Path(__file__).with_name("format_v1.py")), "--work-dir"]
    assert main([*command, str(tmp_path / "resumed"), "--resume", str(FIXTURES / "checkpoint-v1.pth")]) == 0
    assert "after step 3" in capsys.readouterr().out
    assert main([*command, str(tmp_path / "uninterrupted")]) == 0
    resumed, uninterrupted = (
        read_checkpoint(tmp_path / name / "iter_6.pth")["optimizer"] for name in ("resumed", "uninterrupted")
    )
    assert {int(state["step"]) for state in resumed["state"].values()} == {6}
    assert resumed["param_groups"][0]["lr"] == pytest.approx(uninterrupted["param_groups"][0]["lr"])


def test_the_transformer_recipe_is_recorded_as_the_first_release_recorded_it(tmp_path):
    assert (
        main(["train", str(Path(__file__).with_name("format_v1_vit.py")), "--targets", "--work-dir", str(tmp_path)])
        == 0
    )
    actual, expected = read_model(tmp_path / "model.safetensors"), read_model(FIXTURES / "model-vit-v1.safetensors")
    assert actual.architecture == expected.architecture
    assert diff_configs(expected.provenance["recipe"], actual.provenance["recipe"]) == []
    assert actual.weights.keys() == expected.weights.keys()
