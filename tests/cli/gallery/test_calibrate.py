import re
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from ams_mm import ReIDInferencer
from ams_mm.retrieval import Calibration


def test_each_printed_threshold_has_its_share_of_true_matches(run_ams, tiny_model, gallery_images):
    paths = [path for path in gallery_images if path.endswith("1_00.jpg") and int(Path(path).name[:4]) > 0]
    options = ["--far", 0.3, "--gallery-size", 2, "--no-amp"]
    output = run_ams("calibrate", tiny_model, "--labelled", *paths, "-o", "site.safetensors", *options)
    embeddings = dict(
        zip((Path(path).name for path in paths), ReIDInferencer(tiny_model, amp=False)(paths), strict=True)
    )
    pairs = [
        (left, right) for left, right in combinations(embeddings, 2) if left[:4] == right[:4] and left[6] != right[6]
    ]
    scores = np.array([embeddings[left] @ embeddings[right] for left, right in pairs])
    rows = re.findall(r"Threshold (\S+) for a false-accept rate of (\S+) in a gallery of 2: finds (\S+)%", output)
    assert [rate for _, rate, _ in rows][:2] == ["0.3", "0.1"] and f"{len(pairs):,} pairs" in output
    for threshold, rate, percentage in rows:
        expected = Calibration.load("site.safetensors").threshold(float(rate), 2)
        assert float(threshold) == pytest.approx(expected, abs=5e-4)
        assert float(percentage) == pytest.approx(100 * (scores >= expected).mean(), abs=0.051)


def test_an_unsupported_rate_saves_the_file_and_names_the_smallest_rate(run_ams, tiny_model, query_images):
    calibrate = ["calibrate", tiny_model, "--labelled", *query_images, "-o", "site.safetensors", "--far"]
    error = run_ams(*calibrate, 1e-7, fails=True)
    assert "was saved" in error and Calibration.load("site.safetensors").any_camera
    smallest_rate = re.search(r"smallest supported rate is (\S+);", error)[1]
    assert f"rate of {smallest_rate} in" in run_ams(*calibrate, smallest_rate)


def test_a_calibration_is_replaced_only_by_new_thresholds(run_ams, tiny_model, query_images, calibration_path):
    path = Path(shutil.copy(calibration_path, "site.safetensors"))
    original = Calibration.load(path)
    calibrate, labeled = ["calibrate", tiny_model, "-o", path], ["--labelled", *query_images[10:]]
    for arguments, message in {
        ("--unlabelled", *query_images[10:], *labeled): "other camera offsets",
        (*labeled,): "other camera offsets",
        ("--unlabelled", *query_images): "thresholds, which would be lost",
    }.items():
        assert message in run_ams(*calibrate, *arguments, fails=True)
        assert path.read_bytes() == calibration_path.read_bytes()
    for offsets in (["--unlabelled", *query_images[::-1]], ["--offsets-from", path]):
        shutil.copy(calibration_path, path)
        run_ams(*calibrate, *offsets, *labeled)
        replaced = Calibration.load(path)
        assert replaced.debiasing_fingerprint == original.debiasing_fingerprint
        assert replaced.fingerprint != original.fingerprint
    run_ams(*calibrate, *labeled, "--overwrite")
    assert Calibration.load(path).debiasing is None


def test_invalid_requests_write_nothing(run_ams, tiny_model, gallery_images):
    model, images = shutil.copy(tiny_model, "model.safetensors"), gallery_images[:30]
    unnamed_image = shutil.copy(images[0], "crop.jpg")
    for arguments, message in {
        ("--labelled", *images, "--far", 5): "far=5.0 is out of range",
        ("--unlabelled", unnamed_image): "the camera of crop.jpg is unknown",
        ("--labelled", unnamed_image): "the identity of crop.jpg is unknown",
        ("--unlabelled", *images, "--far", 0.1): "--labelled",
        ("--unlabelled", *images, "-o", model, "--overwrite"): "never overwritten",
        ("--unlabelled", *images, "-o", unnamed_image): "--overwrite",
    }.items():
        assert message in run_ams("calibrate", model, "-o", "site.safetensors", *arguments, fails=True)
    assert not Path("site.safetensors").exists() and Path(model).read_bytes() == tiny_model.read_bytes()
