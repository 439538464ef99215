"""The contracts of BoxMOT 25 and mmdet 3.3, checked without either."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.model import BaseModule
from mmengine.registry import MODELS, DefaultScope

from ams_mm import ReIDInferencer
from ams_mm.apis.trackers import BoxMOTReID, TrackerReID
from ams_mm.checkpoint.model_file import load_model, read_model, write_model
from ams_mm.errors import InputError
from ams_mm.fileio.images import list_images
from ams_mm.models.mmpretrain_compat import get_mmpretrain_registry
from ams_mm.synthetic import domains


@pytest.fixture(scope="module")
def paths():
    return list_images(domains.generate_domain("demo_unseen") / "query")[:8:2]


def preprocess_like_a_tracker(paths, size, interpolation):
    crops = np.stack([cv2.resize(cv2.imread(path), size[::-1], interpolation=interpolation) for path in paths])
    normalized = (crops[..., ::-1] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return torch.from_numpy(normalized).float().permute(0, 3, 1, 2)


def test_the_boxmot_adapter_embeds_corner_boxes_of_a_bgr_frame(tiny_model, paths):
    adapter, frame = BoxMOTReID(tiny_model), np.hstack([cv2.imread(path) for path in paths])
    boxes = np.array([[64 * index, -3, 64 * index + 64, 140] for index in range(4)], np.float32)
    np.testing.assert_array_equal(adapter.get_features(boxes, frame), ReIDInferencer(tiny_model)(paths))
    assert adapter.get_features(boxes[:0], frame).shape == (0, adapter.dimensions)


def test_another_projects_tracker_builds_initializes_and_calls_the_model(tiny_model, paths):
    get_mmpretrain_registry()
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        tracker = BaseModule()
        tracker.reid = MODELS.build(dict(type="ams_mm.TrackerReID", checkpoint_path=str(tiny_model)))
        expected = ReIDInferencer(tiny_model, amp=False)(paths)
        assert DefaultScope.get_current_instance().scope_name == "mmpretrain"
    tracker.init_weights()
    crops = preprocess_like_a_tracker(paths, (256, 128), cv2.INTER_LINEAR)
    actual = tracker.train().reid(crops, mode="tensor")
    assert actual.shape == (4, tracker.reid.head.out_channels)
    assert (actual.numpy() * expected).sum(1).min() > 0.98 > (expected @ expected.T).min()
    assert tracker.reid(crops[:0], mode="tensor").shape == (0, actual.shape[1])


def test_a_model_with_its_own_normalization_still_takes_imagenets(tiny_model, paths, tmp_path):
    stored, file = read_model(tiny_model), tmp_path / "model.safetensors"
    stored.architecture["data_preprocessor"].update(mean=[20, 128, 200], std=[128, 40, 90])
    write_model(stored, file)
    actual = TrackerReID(file)(preprocess_like_a_tracker(paths, (32, 16), cv2.INTER_AREA))
    np.testing.assert_allclose(actual, ReIDInferencer(file, "cpu", amp=False)(paths), atol=1e-4)


def test_a_model_file_cannot_use_the_wrapper_to_read_another_file(tiny_model, tmp_path):
    stored = read_model(tiny_model)
    stored.architecture["backbone"] = dict(type="TrackerReID", checkpoint_path=str(tiny_model))
    write_model(stored, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="checkpoint_path"):
        load_model(tmp_path / "model.safetensors")


@pytest.fixture(scope="module")
def adapter(tiny_model):
    return BoxMOTReID(tiny_model, amp=False)


@pytest.fixture(scope="module")
def frame(paths):
    return np.hstack([cv2.imread(path) for path in paths])


COORDINATES = st.one_of(st.integers(-300, 600), st.floats(2, 300), st.sampled_from([np.nan, np.inf, -np.inf, 1e30]))


@given(st.sampled_from([4, 5, 8]).flatmap(lambda size: st.lists(st.tuples(*[COORDINATES] * size), max_size=4)))
def test_the_boxmot_adapter_gives_one_unit_row_for_any_box(adapter, frame, boxes):
    embeddings = adapter.get_features(np.array(boxes), frame)
    assert embeddings.shape == (len(boxes), adapter.dimensions)
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)


def test_oriented_boxes_are_embedded_as_their_bounding_boxes(adapter, frame):
    expected = adapter.get_features([[64, 0, 128, 128]], frame)
    for box in ([96, 64, 64, 128, 0], [96, 64, 128, 64, np.pi / 2], [96, 0, 128, 64, 96, 128, 64, 64]):
        np.testing.assert_array_equal(adapter.get_features([box], frame), expected)


def test_the_boxmot_adapter_refuses_normalized_boxes(adapter, frame):
    with pytest.raises(InputError, match=r"normalized to 0\.\.1"):
        adapter.get_features([[0.1, 0.2, 0.3, 0.9]], frame)
