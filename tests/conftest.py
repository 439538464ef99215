import os
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", os.path.join(tempfile.gettempdir(), "ams_mm_test_torchinductor"))
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def isolate_cache(tmp_path_factory):
    os.environ["AMS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def skip_config_formatting():
    """MMEngine formats the config with yapf four times a run, which takes longer than a tiny run itself."""
    with mock.patch("mmengine.config.config.FormatCode", lambda text, **_: (text, False)):
        yield


@pytest.fixture(scope="session")
def tiny_config():
    return str(Path(__file__).with_name("tiny.py"))


@pytest.fixture
def run_training(tiny_config, tmp_path):
    """Run `ams train` on the tiny config in a directory under tmp_path. It has no targets unless some are given."""
    from ams_mm.cli import main

    def run_command(directory, *arguments, options=()):
        overrides = ["--cfg-options", *options] if options else []
        command = ["train", tiny_config, "--work-dir", str(tmp_path / directory), "--targets"]
        return main([*command, *map(str, arguments), *overrides])

    return run_command


@pytest.fixture(scope="session")
def tiny_model(tiny_config, tmp_path_factory):
    """The model.safetensors of a short run, beside its checkpoints and results.json. Do not modify that directory."""
    from ams_mm.cli import main

    work_dir = tmp_path_factory.mktemp("tiny")
    options = ["--cfg-options", "train_dataloader.sampler.steps_per_epoch=40"]
    assert main(["train", tiny_config, "--work-dir", str(work_dir), *options]) == 0
    return work_dir / "model.safetensors"
