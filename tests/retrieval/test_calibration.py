import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from torch.nn.functional import normalize

from ams_mm.errors import InputError
from ams_mm.retrieval import Calibration, debias, evaluate

FIXTURE = Path(__file__).parents[1] / "fixtures" / "calibration-v1.safetensors"
DIMENSION = 96


def generate_crops(seed, identity_count, crops_each=2, camera_count=2, bias=0.7, noise=0.7):
    """Return embeddings, identities and cameras. Only the identities depend on the seed, not the camera biases."""
    camera_biases = np.random.default_rng(1000).normal(size=(9, DIMENSION))
    rng = np.random.default_rng(seed)
    ids, cameras = (
        np.repeat(np.arange(identity_count), crops_each),
        np.arange(identity_count * crops_each) % camera_count,
    )
    embeddings = rng.normal(size=(identity_count, DIMENSION))[ids] + noise * rng.normal(size=(len(ids), DIMENSION))
    return torch.tensor(embeddings + bias * camera_biases[cameras] + 0.3 * camera_biases[-1]).float(), ids, cameras


def compute_map(embeddings, ids, cameras):
    return evaluate(embeddings, embeddings, ids, ids, cameras, cameras).mAP


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_with_many_identities_debiasing_subtracts_each_cameras_mean(device):
    embeddings, ids, cameras = generate_crops(0, 400)
    unit_embeddings = normalize(embeddings)
    expected = normalize(
        unit_embeddings - torch.stack([unit_embeddings[cameras == view].mean(dim=0) for view in (0, 1)])[cameras]
    )
    debiased = debias(embeddings.to(device), cameras).cpu()
    assert (debiased * expected).sum(dim=1).min() > 0.999
    assert compute_map(debiased, ids, cameras) > compute_map(embeddings, ids, cameras) + 10
    fitted = Calibration("m").with_debiasing(embeddings.to(device), cameras.astype(str))
    torch.testing.assert_close(fitted.apply(embeddings, cameras), debiased)


@pytest.mark.parametrize("identity_count", [1, 3])
def test_many_near_duplicates_count_as_few_identities_and_do_little_harm(identity_count):
    embeddings, _, _ = generate_crops(1, 2 * identity_count, crops_each=100, camera_count=1, bias=0, noise=0.2)
    calibration = Calibration("m").with_debiasing(embeddings, np.repeat([0, 1], 100 * identity_count))
    assert calibration.debiasing.identity_counts == pytest.approx([identity_count, identity_count], abs=0.2)
    embeddings, ids, cameras = generate_crops(2, 200, bias=0, noise=1.3)
    assert compute_map(calibration.apply(embeddings, cameras), ids, cameras) > compute_map(embeddings, ids, cameras) - 1


def test_cameras_with_one_crop_and_unknown_cameras_get_the_shared_offset():
    embeddings, _, cameras = generate_crops(3, 60)
    calibration = Calibration("m").with_debiasing(embeddings, ["single", *map(str, cameras[1:])])
    shared = calibration.apply(embeddings[:1])
    assert 0.8 < float(shared[0] @ normalize(embeddings)[0]) < 0.99
    for camera in ("single", "new", None):
        torch.testing.assert_close(calibration.apply(embeddings[:1], [camera]), shared)


def test_degenerate_input_stays_finite():
    torch.testing.assert_close(debias([[3.0, 4.0]], [0]), torch.tensor([[0.6, 0.8]]))
    assert debias(torch.ones(9, 4), np.arange(9) % 2).isfinite().all()
    assert debias(torch.zeros(3, 4), [0, 0, 1]).isfinite().all()
    assert debias(torch.zeros(0, 4), []).shape == (0, 4)
    assert Calibration("m").with_debiasing(np.eye(3), [0, 0, 1]).apply(np.zeros((0, 3)), []).shape == (0, 3)


@pytest.mark.parametrize("debiasing", [False, True])
@pytest.mark.parametrize("cross_camera", [False, True])
def test_the_actual_rate_on_other_identities_is_within_a_factor_of_two(debiasing, cross_camera):
    calibration = Calibration("m")
    if debiasing:
        calibration = calibration.with_debiasing(*generate_crops(4, 50)[::2])
    calibration = calibration.with_thresholds(*generate_crops(5, 250))
    embeddings, _, cameras = generate_crops(6, 4000, crops_each=1)
    unit_embeddings = calibration.apply(embeddings, cameras)
    scores = (
        unit_embeddings[:2000:2] @ unit_embeddings[2001::2].T
        if cross_camera
        else unit_embeddings[:2000] @ unit_embeddings[2000:].T
    )
    for far, size in [(0.1, 1), (0.001, 1), (0.02, 20), (0.1, 100), (0.6, 1000)]:
        best = scores.reshape(len(scores), -1, size).amax(dim=2)
        actual_rate = (best >= calibration.threshold(far, size, cross_camera=cross_camera)).float().mean()
        assert far / 2 < actual_rate < far * 2


@pytest.mark.parametrize(
    ("identity_count", "crops_each", "far", "size"),
    [(8, 300, 0.1, 1), (30, 100, 0.001, 1), (200, 2, 0.01, 1000), (200, 2, 1e-7, 1)],
)
def test_too_few_identities_are_refused_however_many_crops(identity_count, crops_each, far, size):
    calibration = Calibration("m").with_thresholds(*generate_crops(7, identity_count, crops_each, noise=0.1))
    with pytest.raises(InputError, match=f"{identity_count} identities is too small"):
        calibration.threshold(far, size)


def test_invalid_requests_are_refused():
    embeddings, ids, cameras = generate_crops(8, 40)
    one_camera = Calibration("m").with_thresholds(embeddings, ids, 0 * cameras)
    for message, call in {
        "between 0 and 1": lambda: one_camera.threshold(5),
        "two or more cameras": lambda: one_camera.threshold(0.1, cross_camera=True),
        "labeled crops": lambda: one_camera.with_debiasing(embeddings, cameras).threshold(0.1),
        "96 dimensions, not 3": lambda: one_camera.with_debiasing(embeddings, cameras).apply(np.eye(3)),
        "many different identities": lambda: one_camera.with_thresholds(embeddings, np.where(ids, -1, 0)),
        "too small": lambda: one_camera.with_thresholds(torch.ones(80, 4), ids).threshold(0.1),
        "no crops": lambda: one_camera.with_debiasing(embeddings[:0], []),
    }.items():
        with pytest.raises(InputError, match=message):
            call()


def test_saving_keeps_results_and_fingerprints(tmp_path):
    embeddings, ids, cameras = generate_crops(9, 60)
    debiasing = Calibration("m").with_debiasing(embeddings, cameras)
    complete = debiasing.with_thresholds(embeddings, ids, cameras)
    complete.save(tmp_path / "site.safetensors")
    loaded = Calibration.load(tmp_path / "site.safetensors", "m")
    assert torch.equal(loaded.apply(embeddings, cameras), complete.apply(embeddings, cameras))
    assert loaded.threshold(0.2, 3) == complete.threshold(0.2, 3)
    assert loaded.fingerprint == complete.fingerprint != debiasing.fingerprint
    other = debiasing.with_debiasing(embeddings[1:], cameras[1:])
    assert loaded.debiasing_fingerprint == debiasing.debiasing_fingerprint != other.debiasing_fingerprint
    assert Calibration("m").with_thresholds(embeddings, ids).debiasing_fingerprint is None
    with pytest.raises(InputError, match="another model"):
        Calibration.load(tmp_path / "site.safetensors", "n")


def test_format_version_1_loads():
    calibration = Calibration.load(FIXTURE, "tiny-model")
    assert calibration.debiasing.cameras == ("door", "hall")
    assert calibration.apply(np.ones((1, 8)), ["door"]).shape == (1, 8)
    assert calibration.any_camera.identity_count == calibration.cross_camera.identity_count == 40
    assert calibration.threshold(0.1) == pytest.approx(0.49463, abs=1e-4)


def test_newer_damaged_and_foreign_files_get_a_clear_message(tmp_path):
    arrays = safetensors.numpy.load_file(FIXTURE)
    with safetensors.safe_open(FIXTURE, "np") as file:
        ((key, text),) = file.metadata().items()
    newer = safetensors.numpy.save(arrays, {key: json.dumps(json.loads(text) | {"format_version": 2})})
    altered = safetensors.numpy.save(arrays | {"offsets": arrays["offsets"] + 1}, {key: text})
    others = [altered, safetensors.numpy.save(arrays), FIXTURE.read_bytes()[:-9], pickle.dumps({}), b""]
    for content in [newer, *others]:
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(InputError, match="version 2.*Upgrade" if content is newer else "not a calibration"):
            Calibration.load(tmp_path / "file")
