import json
import pickle
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.infer import BaseInferencer
from PIL import Image

from ams_mm import ReIDInferencer
from ams_mm.apis.embedder import Embedder
from ams_mm.apis.image_inputs import crop_boxes, load_batches
from ams_mm.apis.runtimes.pytorch import StandaloneViT
from ams_mm.checkpoint.model_file import load_model, read_model, write_model
from ams_mm.cli import main
from ams_mm.errors import InputError
from ams_mm.fileio.images import list_images
from ams_mm.retrieval import evaluate
from ams_mm.synthetic import domains
from tests.small_models import BLEND, build_random_model, build_vit_cfg, save_model, save_random_model


@pytest.fixture(scope="module")
def inferencer(tiny_model):
    return ReIDInferencer(tiny_model, "cpu", amp=False)


@pytest.fixture(scope="module")
def paths():
    return list_images(domains.generate_domain("demo_unseen") / "query")[:6]


def test_importing_the_package_and_building_the_help_import_neither_torch_nor_numpy():
    code = "import sys, ams_mm.cli; ams_mm.cli.build_parser(); print(*{'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_embeddings_equal_the_plain_model_on_independently_preprocessed_crops(inferencer, tiny_model, paths):
    crops = [cv2.resize(cv2.imread(path), inferencer.size[::-1], interpolation=cv2.INTER_AREA) for path in paths]
    normalized = (np.stack(crops)[..., ::-1] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        expected = load_model(tiny_model)(torch.from_numpy(normalized).float().permute(0, 3, 1, 2))
    actual = inferencer(paths, batch_size=4)
    assert isinstance(inferencer, BaseInferencer) and actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_embeddings_score_what_the_test_after_training_scored(tiny_model):
    embed, splits = ReIDInferencer(tiny_model), []
    for split in ("query", "bounding_box_test"):
        files = list_images(domains.generate_domain("demo_unseen") / split)
        names = [Path(file).name for file in files]
        splits.append((embed(files), [int(name[:4]) for name in names], [int(name[6]) for name in names]))
    actual = evaluate(*(values for pair in zip(*splits, strict=True) for values in pair))
    expected_map = json.loads(tiny_model.with_name("results.json").read_text())["metrics"]["demo_unseen/mAP"]
    assert actual.mAP == pytest.approx(expected_map, abs=0.2)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_one_image_in_every_form_gives_one_embedding(tiny_model, paths, device):
    embed, bgr = ReIDInferencer(tiny_model, device), cv2.imread(paths[0])
    frame = np.pad(bgr, ((5, 9), (7, 3), (0, 0)))
    with Image.open(paths[0]) as image:
        results = [embed(Path(paths[0])), embed(image), embed(np.asarray(image), channel_order="rgb")]
    results += [embed(array, channel_order="bgr") for array in (bgr, bgr[None], cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA))]
    results += [embed(frame, [[7, 5, 71, 133]], channel_order="bgr"), embed(np.array(paths[:1]))]
    for result in results:
        np.testing.assert_array_equal(result, embed(paths[0]))
    assert np.abs(embed(bgr, channel_order="rgb") - results[0]).max() > 0.01


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((8, 4, 3), np.uint8), "channel_order=None"),
        (np.zeros((8, 4, 3), np.float32), "must be uint8"),
        (np.zeros((3, 16, 8), np.uint8), "must be uint8"),
        (np.zeros((0, 4, 3), np.uint8), "empty"),
        (None, "NoneType is not an image"),
        ("absent.jpg", "absent.jpg does not exist"),
    ],
)
def test_invalid_images_are_refused(inferencer, image, message):
    with pytest.raises(InputError, match=message):
        inferencer(image)


def test_no_crops_give_an_empty_matrix(inferencer, paths):
    for actual in (
        inferencer([]),
        inferencer(iter(())),
        inferencer(paths[0], []),
        inferencer(paths[0], np.ones((0, 4))),
    ):
        assert actual.shape == (0, inferencer.dimensions) and actual.dtype == np.float32


@given(st.integers(-8, 47), st.integers(-8, 39), st.integers(1, 40), st.integers(1, 40))
def test_a_box_yields_exactly_the_pixels_that_it_overlaps(x_quarters, y_quarters, width_quarters, height_quarters):
    frame = np.arange(120, dtype=np.uint8).reshape(10, 12)
    left, top = x_quarters / 4, y_quarters / 4
    right, bottom = max(left, 0) + width_quarters / 4, max(top, 0) + height_quarters / 4
    expected = [frame[y, x] for y, x in np.ndindex(10, 12) if left - 1 < x < right and top - 1 < y < bottom]
    assert crop_boxes(frame, [[left, top, right, bottom]], None)[0][..., 0].flatten().tolist() == expected


@pytest.mark.parametrize("box", [[12, 0, 20, 5], [-5, -5, 0, 5], [3, 3, 3, 8], [8, 8, 2, 2]])
def test_a_box_that_overlaps_no_pixel_is_named(box):
    with pytest.raises(InputError, match="Box 1, "):
        crop_boxes(np.zeros((10, 12), np.uint8), [[0, 0, 1, 1], box], None)


@pytest.mark.parametrize(
    "boxes", [[[0, 0, 1, 1]], [[0.1, 0.2, 0.4, 0.9], [-0.02, 0.5, 0.3, 1.04]], [[0.5, 0.5, 0.1, 0.3]]]
)
def test_normalized_boxes_are_refused(inferencer, paths, boxes):
    with pytest.raises(InputError, match=r"normalized to 0\.\.1.*pixels"):
        inferencer(paths[0], boxes)


@pytest.mark.parametrize("boxes", [[[0, 0, np.nan, 5]], [[0, 0, np.inf, 5]], [0, 0, 5, 5], [[0, 0, 5, 5, 0.9]]])
def test_malformed_boxes_are_refused(inferencer, paths, boxes):
    with pytest.raises(InputError, match=r"left, top, right, bottom"):
        inferencer(paths[0], boxes)


def test_a_stream_reads_one_batch_ahead_and_survives_a_reused_buffer(inferencer):
    buffer, produced_frames = np.zeros((*inferencer.size, 3), np.uint8), []

    def generate_frames():
        while True:
            buffer[:] = np.random.default_rng(len(produced_frames)).integers(256, size=buffer.shape)
            produced_frames.append(buffer.copy())
            yield buffer

    first = next(inferencer.stream(generate_frames(), channel_order="rgb", batch_size=3))
    assert len(produced_frames) == 3
    np.testing.assert_array_equal(first, inferencer(produced_frames, channel_order="rgb"))


def test_embed_writes_files_directories_and_manifests_in_order(inferencer, tiny_model, paths, tmp_path):
    (tmp_path / "crops/深").mkdir(parents=True)
    copy = tmp_path / "crops/深/a b.JPG"
    copy.write_bytes(Path(paths[0]).read_bytes())
    (tmp_path / "list.csv").write_text(f"path\n{paths[3]}\n{paths[2]}\n")
    inputs = [paths[1], str(tmp_path / "crops"), str(tmp_path / "list.csv")]
    assert main(["embed", str(tiny_model), *inputs, "-o", str(tmp_path / "out.npz"), "--no-amp", "--device=cpu"]) == 0
    with np.load(tmp_path / "out.npz") as stored:
        assert stored["paths"].tolist() == [paths[1], str(copy), paths[3], paths[2]]
        assert stored["model"] == read_model(tiny_model).fingerprint
        np.testing.assert_allclose(stored["embeddings"], inferencer(paths)[[1, 0, 3, 2]], atol=1e-5)


class RunsCode:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


@pytest.mark.parametrize(
    ("failure", "message"),
    [("image", "bad.jpg"), ("nan", "NaN"), ("key", "head.norm.scale"), ("code", "model.pth"), ("device", "cuda:99")],
)
def test_embed_names_the_failure_and_writes_nothing(tiny_model, paths, tmp_path, capsys, failure, message):
    stored, model, extra_arguments = read_model(tiny_model), tmp_path / "model.safetensors", []
    if failure == "image":
        (tmp_path / "bad.jpg").touch()
        extra_arguments = [str(tmp_path / "bad.jpg")]
    elif failure == "nan":
        stored.weights["head.norm.weight"] = stored.weights["head.norm.weight"] * torch.nan
    elif failure == "key":
        stored.weights["head.norm.scale"] = stored.weights.pop("head.norm.weight")
    elif failure == "device":
        extra_arguments = ["--device", "cuda:99"]
    write_model(stored, model)
    if failure == "code":
        model = tmp_path / "model.pth"
        model.write_bytes(pickle.dumps(RunsCode(tmp_path / "marker"), protocol=2))
    initial_files = set(tmp_path.iterdir())
    assert main(["embed", str(model), paths[0], *extra_arguments, "-o", str(tmp_path / "out.npz")]) == 1
    assert message in capsys.readouterr().err
    assert set(tmp_path.iterdir()) == initial_files


def test_embed_replaces_only_its_own_archive(tiny_model, paths, tmp_path, capsys):
    output = tmp_path / "out.npz"
    command = ["embed", str(tiny_model), paths[0], "-o", str(output)]
    np.savez(output, other=1)
    assert main(command) == 1 and "--overwrite" in capsys.readouterr().err
    assert main([*command, "--overwrite"]) == 0 and main(command) == 0


@given(st.integers(0, 60), st.integers(1, 25), st.integers(1, 4), st.booleans())
def test_threaded_batches_keep_the_input_order(count, batch_size, thread_count, prefetch):
    images = [np.full((1, 1, 3), index, np.uint8) for index in range(count)]
    batches = load_batches(images, np.asarray, batch_size, thread_count, prefetch)
    expected = [list(range(count))[start : start + batch_size] for start in range(0, count, batch_size)]
    assert [batch[:, 0, 0, 0].tolist() for batch in batches] == expected


def test_an_invalid_image_in_memory_is_named_by_its_index(inferencer):
    with pytest.raises(InputError, match=r"inputs\[20\]: .*float32"):
        inferencer([np.zeros((8, 4), np.uint8)] * 20 + [np.zeros((8, 4), np.float32)])


class TestStandaloneTransformer:
    @pytest.mark.parametrize("flip_average", [False, True])
    def test_it_equals_the_plain_model(self, paths, tmp_path, flip_average):
        model = build_random_model(build_vit_cfg(plugins=dict(ams=BLEND), flip_average=flip_average))
        embedder = Embedder(save_model(model, tmp_path), "cpu", amp=False)
        crops = torch.from_numpy(next(embedder.preprocess(paths, len(paths)))["inputs"])
        expected = model(model.data_preprocessor({"inputs": crops})["inputs"]).detach()
        assert isinstance(embedder.runtime.model, StandaloneViT)
        np.testing.assert_allclose(embedder(paths), expected, atol=1e-4)

    @pytest.mark.parametrize(
        "key", ["backbone.vit.norm.bias", "backbone.vit.blocks.0.attn.qkv.weight", "head.norm.bias"]
    )
    @pytest.mark.parametrize("is_renamed", [False, True])
    def test_mismatched_weights_are_named(self, tmp_path, key, is_renamed):
        stored = read_model(save_random_model(build_vit_cfg(), tmp_path))
        stored.weights.update({f"{key}_": stored.weights.pop(key)} if is_renamed else {key: stored.weights[key][1:]})
        write_model(stored, tmp_path / "changed.safetensors")
        with pytest.raises(InputError, match=f"(Missing keys|another shape): {key}"):
            Embedder(tmp_path / "changed.safetensors", "cpu")

    def test_embed_imports_no_slow_library(self, paths, tmp_path):
        model = save_random_model(build_vit_cfg(plugins=dict(ams=BLEND)), tmp_path)
        code = "import sys, ams_mm.cli; assert ams_mm.cli.main(sys.argv[1:]) == 0; print(*sys.modules)"
        arguments = ["embed", model, paths[0], "-o", tmp_path / "out.npz", "--device", "cpu"]
        modules = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True).split()
        slow_modules = {"timm", "torchvision", "torch._dynamo", "sympy", "scipy", "matplotlib", "mmengine.model"}
        assert not slow_modules & set(modules)


def test_visualize_draws_each_input_beside_its_nearest_neighbors(inferencer, tmp_path):
    colors = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
    images = [np.full((32, 16, 3), color, np.uint8) for color in colors]
    preds = np.float32([[1, 0], [0, 1], [0.8, 0.6]])
    drawings = inferencer.visualize(images, preds, channel_order="rgb", topk=1, show_dir=tmp_path / "drawings")
    drawn_colors = [
        [index for index, color in enumerate(colors) if (drawing == color).all(2).any()] for drawing in drawings
    ]
    assert drawn_colors == [[0, 2], [1, 2], [0, 2]]
    np.testing.assert_array_equal(cv2.imread(tmp_path / "drawings/1.png")[..., ::-1], drawings[1])
