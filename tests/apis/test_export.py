import hashlib
import json
import subprocess
import sys

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ams_mm import ReIDInferencer
from ams_mm.apis import export
from ams_mm.apis.quantization.float16 import simulate_float16
from ams_mm.apis.quantization.linear_layers import round_with_error_feedback
from ams_mm.checkpoint.model_file import read_model, write_model
from ams_mm.cli import main
from ams_mm.errors import InputError
from ams_mm.fileio.images import list_images
from ams_mm.synthetic import domains
from tests.small_models import BLEND, build_vit_cfg, save_random_model


@pytest.fixture(scope="module")
def paths():
    return list_images(domains.generate_domain("demo_unseen") / "query")[:128:2]


@pytest.fixture(scope="module")
def vit_model(tmp_path_factory):
    return save_random_model(build_vit_cfg(plugins=dict(ams=BLEND)), tmp_path_factory.mktemp("vit"))


@pytest.fixture(scope="module")
def int8_vit_file(vit_model, paths, tmp_path_factory):
    file = tmp_path_factory.mktemp("int8") / "reid.onnx"
    assert main(["export", str(vit_model), "-o", str(file), "--int8", *paths[:32]]) == 0
    return file


def load_crops(paths):
    return np.stack([cv2.resize(cv2.imread(path), (16, 32), interpolation=cv2.INTER_AREA) for path in paths])[..., ::-1]


def embed_by_metadata(file, paths):
    """Embed as a third party would, from the file's metadata alone."""
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    contract = json.loads(session.get_modelmeta().custom_metadata_map["ams_mm"])["input"]
    assert (contract["layout"], contract["channel_order"], contract["size"]) == ("NCHW", "RGB", [32, 16])
    images = ((load_crops(paths) - np.array(contract["mean"])) / contract["std"]).transpose(0, 3, 1, 2)
    return session.run(["output0"], {"images": images.astype(np.float32)})[0]


def load_standard_graph(file):
    model = onnx.load(file)
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} == {""} and not model.functions
    for values in (model.graph.input, model.graph.output):
        assert values[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert list(file.parent.iterdir()) == [file] and b".py" not in str(model.graph.node).encode()
    return model.graph


def count_int8_weights(file, rank):
    weights = [weight for weight in load_standard_graph(file).initializer if len(weight.dims) == rank]
    levels = [onnx.numpy_helper.to_array(weight) for weight in weights if weight.data_type == onnx.TensorProto.INT8]
    assert max(np.abs(values.astype(int)).max() for values in levels) * 255 * 2 < 2**15  # no saturation without VNNI
    return len(levels)


def check_float_export(model, file, paths):
    load_standard_graph(file)
    expected = ReIDInferencer(model, "cpu", amp=False)(paths)
    for batch_size in (1, 2, 7, 64):
        actual = embed_by_metadata(file, paths[:batch_size])
        assert (actual * expected[:batch_size]).sum(1).min() >= 0.9999
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-3)
    np.testing.assert_allclose(ReIDInferencer(file)(paths), actual, atol=1e-4)
    assert np.median(actual @ actual.T) < 0.95
    return expected


def test_resnet_export_equals_pytorch_and_survives_float16(tiny_model, paths, tmp_path_factory, tmp_path, capsys):
    stored, file = read_model(tiny_model), tmp_path / "reid.onnx"
    last_norms = ("backbone.layer4.1.bn2.weight", "backbone.layer4.1.bn2.bias")
    for key in last_norms:  # features whose cubes overflow float16
        stored.weights[key] = stored.weights[key] * 50
    stored.weights["head.norm.running_mean"] *= 30
    model = tmp_path_factory.mktemp("scaled") / "model.safetensors"
    write_model(stored, model)
    assert main(["export", str(model), "-o", str(file)]) == 0
    check_float_export(model, file, paths)
    assert "simulated float16: 0.99" in capsys.readouterr().out.replace("1.0000", "0.99")


def test_vit_export_can_normalize_in_the_graph(vit_model, paths, tmp_path):
    file = tmp_path / "reid.onnx"
    assert main(["export", str(vit_model), "-o", str(file), "--normalize-in-graph"]) == 0
    expected = check_float_export(vit_model, file, paths)
    images = (load_crops(paths) / 255).transpose(0, 3, 1, 2).astype(np.float32)
    np.testing.assert_allclose(onnxruntime.InferenceSession(file).run(None, {"images": images})[0], expected, atol=1e-3)


def test_float16_simulation_overflows_in_an_intermediate_value():
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 18]> g (float[2] x) => (float[2] y) <float[2] square>'
        "{ square = Mul(x, x) y = Sqrt(square) }"
    )
    session = onnxruntime.InferenceSession(simulate_float16(model).SerializeToString())
    assert session.run(None, {"x": np.float32([3, 300])})[0].tolist() == [3, np.inf]


def test_int8_quantizes_the_convolutions_and_stays_close(tiny_model, paths, tmp_path):
    file = tmp_path / "reid.onnx"
    assert main(["export", str(tiny_model), "-o", str(file), "--int8", *paths[:32]]) == 0
    assert count_int8_weights(file, rank=4) >= 16
    cosines = (embed_by_metadata(file, paths[32:]) * ReIDInferencer(tiny_model, amp=False)(paths[32:])).sum(1)
    assert cosines.mean() > 0.98


def test_int8_quantizes_only_a_transformers_linear_layers_and_stays_close(vit_model, int8_vit_file, paths):
    assert count_int8_weights(int8_vit_file, rank=2) == 1 + 6 * 4
    actual = embed_by_metadata(int8_vit_file, paths[32:])
    assert (actual * ReIDInferencer(vit_model, amp=False)(paths[32:])).sum(1).min() > 0.99
    np.testing.assert_allclose(embed_by_metadata(int8_vit_file, paths[32:33]), actual[:1], atol=0.02)


@given(st.integers(0, 1000), st.integers(20, 70))
def test_error_feedback_beats_rounding_to_nearest_on_correlated_inputs(seed, channels):
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.randn(200, 5, generator=generator) @ torch.randn(5, channels, generator=generator)
    weights = torch.rand(channels, 16, generator=generator) * 128 - 64
    levels = round_with_error_feedback(weights, inputs.T.cov())
    assert levels.equal(levels.round()) and levels.abs().max() <= 64
    assert (inputs @ (levels - weights)).norm() < 0.8 * (inputs @ (weights.round() - weights)).norm()


def test_embed_runs_an_exported_file_without_torch_under_its_own_fingerprint(int8_vit_file, paths, tmp_path):
    code = "import sys, ams_mm.cli; assert ams_mm.cli.main(sys.argv[1:]) == 0 and 'torch' not in sys.modules"
    command = [sys.executable, "-c", code, "embed", int8_vit_file, *paths[:3], "-o", tmp_path / "out.npz"]
    subprocess.run(command, check=True)
    with np.load(tmp_path / "out.npz") as archive:
        assert archive["model"] == hashlib.sha256(int8_vit_file.read_bytes()).hexdigest()
        np.testing.assert_allclose(archive["embeddings"], embed_by_metadata(int8_vit_file, paths[:3]), atol=0.02)


def test_a_gallery_of_an_exported_file_refuses_the_source_model(vit_model, int8_vit_file, paths, tmp_path, capsys):
    gallery = str(tmp_path / "gallery.db")
    assert main(["gallery", "add", str(int8_vit_file), gallery, *paths[:3]]) == 0
    assert main(["search", str(int8_vit_file), gallery, paths[3]]) == 0
    assert main(["search", str(vit_model), gallery, paths[3]]) == 1
    assert "model" in capsys.readouterr().err


def test_unusable_exported_files_and_devices_are_refused(int8_vit_file, tmp_path):
    model = onnx.load(int8_vit_file)
    model.ClearField("metadata_props")
    for content in (model.SerializeToString(), int8_vit_file.read_bytes()[:1000], b""):
        (tmp_path / "bad.onnx").write_bytes(content)
        with pytest.raises(InputError, match=r"bad\.onnx.*ams export"):
            ReIDInferencer(tmp_path / "bad.onnx")
    with pytest.raises(InputError, match="device='mps'"):
        ReIDInferencer(int8_vit_file, "mps")


def test_too_few_crops_and_a_foreign_output_are_refused(tiny_model, paths, tmp_path, capsys):
    command = ["export", str(tiny_model), "-o", str(tmp_path / "reid.onnx")]
    assert main([*command, "--int8", *paths[:3]]) == 1
    assert "at least 32" in capsys.readouterr().err and not list(tmp_path.iterdir())
    (tmp_path / "reid.onnx").write_bytes(b"foreign")
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err and (tmp_path / "reid.onnx").read_bytes() == b"foreign"


@pytest.mark.parametrize(("version", "message"), [((3, 14), "[export]"), ((3, 15), "no build for Python 3.15")])
def test_a_missing_onnxruntime_is_explained(tmp_path, monkeypatch, capsys, version, message):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr(sys, "version_info", version)
    assert main(["export", "model.safetensors", "-o", str(tmp_path / "reid.onnx")]) == 1
    assert message in capsys.readouterr().err


def test_a_file_that_fails_its_check_does_not_replace_the_old_one(vit_model, tmp_path, capsys, monkeypatch):
    class MismatchedNetwork(export.TrackerReID):
        def forward(self, images):
            features = images.flatten(1)[:, :128]
            return torch.nn.functional.normalize(features if torch.compiler.is_exporting() else -features)

    monkeypatch.setattr(export, "TrackerReID", MismatchedNetwork)
    file = tmp_path / "reid.onnx"
    file.write_bytes(b"old")
    assert main(["export", str(vit_model), "-o", str(file), "--overwrite"]) == 1
    assert "differs from PyTorch" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [file] and file.read_bytes() == b"old"
