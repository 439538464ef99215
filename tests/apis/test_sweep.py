import csv
import json
from contextlib import nullcontext

import pytest

from ams_mm.apis.sweep_settings import record_settings
from ams_mm.cli import main
from ams_mm.config import expand_configs, get_config_name, load_config
from ams_mm.errors import InputError


def test_a_sweep_runs_skips_resumes_and_refuses_changed_settings(tiny_config, tmp_path, capfd):
    baseline_config = tmp_path / "plain.py"
    baseline_config.write_text(f"_base_ = {tiny_config!r}\nmodel = dict(plugins=dict(ams=None))")
    command = [
        "sweep",
        tiny_config,
        "--baseline",
        str(baseline_config),
        "--seeds",
        "3",
        "--work-dir",
        str(tmp_path / "out"),
    ]
    assert main([*command, "--jobs", "2"]) == 0
    files = [tmp_path / "out" / name / "seed_3/results.json" for name in ("plain", "tiny")]
    baseline, actual = (json.loads(file.read_bytes()) for file in files)
    rows = list(csv.DictReader((tmp_path / "out/table.csv").read_text().splitlines()))
    difference = actual["metrics"]["mean/mAP"] - baseline["metrics"]["mean/mAP"]
    assert actual["seed"] == 3
    assert float(rows[1]["difference in mean mAP"]) == pytest.approx(difference, abs=1e-3)

    for name in ("results.json", "model.safetensors", "iter_12.pth"):
        files[1].with_name(name).unlink()
    capfd.readouterr()
    assert main(command) == 0
    console = capfd.readouterr().out
    assert "2 runs, of which 1 are finished" in console and "after step 6" in console

    assert main([*command, "--flip"]) == 1
    assert "holds a run with other settings" in capfd.readouterr().err


def test_a_directory_stands_for_its_configs():
    assert [get_config_name(path)[-1] for path in expand_configs(["ablations/structures"])] == list("abcde")


def test_all_missing_datasets_are_named_before_any_run(tmp_path, capfd):
    assert main(["sweep", "cross", "recipes/quick", "--data-root", str(tmp_path), "--work-dir", str(tmp_path)]) == 1
    console = capfd.readouterr()
    assert "cannot be read: cuhk03, market1501, viper, prid, grid." in console.err and "Running" not in console.out


@pytest.mark.parametrize(("overrides", "is_accepted"), [({}, True), ({"data.holdout": 5}, False)])
def test_a_run_directory_of_the_first_release_is_recognized(tmp_path, overrides, is_accepted):
    (tmp_path / "results.json").touch()
    (tmp_path / "settings.sha256").write_text("3b72a292f93ac011466848d1310a1bca4e27c3999688aded7c27bd23486d9ca0")
    with nullcontext() if is_accepted else pytest.raises(InputError, match="other settings"):
        record_settings(tmp_path, load_config("recipes/quick", overrides))
    assert (tmp_path / "settings.json").exists() == is_accepted
