import json

import numpy as np
import pytest

from ams_mm import ReIDInferencer
from ams_mm.apis.export import build_network_input
from ams_mm.apis.report import write_report
from ams_mm.apis.trackers import TrackerReID
from ams_mm.checkpoint.model_file import read_model
from ams_mm.cli import main
from ams_mm.fileio.images import list_images, load_image
from ams_mm.synthetic.domains import generate_domain


def resume_with_flag(config, checkpoint, directory, flag):
    options = ["--cfg-options", "train_dataloader.sampler.steps_per_epoch=40"]
    assert main(["train", config, "--resume", str(checkpoint), flag, "--work-dir", str(directory), *options]) == 0
    return directory / "model.safetensors"


def read_results(directory):
    return json.loads((directory / "results.json").read_bytes())


@pytest.fixture(scope="module")
def flip_model(tiny_config, tiny_model, tmp_path_factory):
    return resume_with_flag(tiny_config, tiny_model.with_name("iter_80.pth"), tmp_path_factory.mktemp("flip"), "--flip")


@pytest.fixture(scope="module")
def crops():
    return np.stack([load_image(path, (32, 16)) for path in list_images(generate_domain("demo_unseen") / "query")[:5]])


@pytest.fixture(scope="module")
def expected(tiny_model, crops):
    embed = ReIDInferencer(tiny_model, "cpu", amp=False)
    plain, mirrored = (embed(view, channel_order="rgb") for view in (crops, crops[:, :, ::-1]))
    assert np.abs(plain - mirrored).max() > 0.01
    return (plain + mirrored) / np.linalg.norm(plain + mirrored, axis=1, keepdims=True)


def test_the_inferencer_and_trackers_average_as_the_model_file_says(flip_model, crops, expected):
    np.testing.assert_allclose(
        ReIDInferencer(flip_model, "cpu", amp=False)(crops, channel_order="rgb"), expected, atol=1e-4
    )
    np.testing.assert_allclose(TrackerReID(flip_model)(build_network_input(crops)), expected, atol=1e-4)


def test_the_exported_file_averages_too(flip_model, crops, expected, tmp_path):
    import onnxruntime

    assert main(["export", str(flip_model), "-o", str(tmp_path / "reid.onnx")]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "reid.onnx", providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(
        session.run(None, {"images": build_network_input(crops).numpy()})[0], expected, atol=1e-3
    )


def test_the_report_says_that_it_averages(flip_model, tmp_path):
    write_report(flip_model, ["demo_unseen"], tmp_path / "r.html")
    assert "With flip averaging." in (tmp_path / "r.html").read_text("utf-8")


def test_it_can_be_switched_off_in_a_test(tiny_config, tiny_model, flip_model, tmp_path):
    command = ["test", tiny_config, str(flip_model), "--cfg-options", "model.flip_average=True"]
    assert main([*command, "--no-flip", "--work-dir", str(tmp_path)]) == 0
    assert (read_results(flip_model.parent)["options"], read_results(tmp_path)["options"]) == (["flip averaging"], [])
    assert read_results(tmp_path)["metrics"] == pytest.approx(read_results(tiny_model.parent)["metrics"], abs=0.05)


def test_it_changes_the_fingerprint_but_no_weight(tiny_model, flip_model):
    plain, averaging = read_model(tiny_model), read_model(flip_model)
    assert plain.fingerprint != averaging.fingerprint
    assert all(value.equal(averaging.weights[key]) for key, value in plain.weights.items())
