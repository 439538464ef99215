import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from ams_mm import ReIDInferencer
from ams_mm.checkpoint.model_file import read_model, write_model
from ams_mm.retrieval import Calibration, Gallery
from ams_mm.visualization import search_image

TRACKLET_HEADER = "path,identity,camera,tracklet,frame,time,video,start_seconds,end_seconds,first_frame,last_frame"


def get_cameras(paths):
    return [f"0{Path(path).name[6]}" for path in paths]


def write_tracking_output(directory, images, first_identity=17):
    """Write a directory as `ams track` does, with three crops in each tracklet."""
    Path(directory, "crops").mkdir(parents=True, exist_ok=True)
    rows = [TRACKLET_HEADER]
    for index, image in enumerate(images):
        shutil.copy(image, f"{directory}/crops/{index}.jpg")
        tracklet = index // 3
        span = f"{192 + 60 * tracklet}.000,{199 + 60 * tracklet}.500"
        rows.append(
            f"crops/{index}.jpg,{first_identity + tracklet},door,{tracklet + 1},{index + 1},,door.mp4,{span},1,9"
        )
    Path(directory, "tracklets.csv").write_text("\n".join(rows))


@pytest.mark.parametrize("debiased", [False, True])
def test_ranking_equals_brute_force(run_ams, tiny_model, gallery_images, query_images, calibration_path, debiased):
    entries, queries = gallery_images[:30], query_images[:4]
    options = ["--no-amp", *["--calibration", calibration_path] * debiased]
    run_ams("gallery", "add", tiny_model, "g.db", *entries, *options)
    results = json.loads(run_ams("search", tiny_model, "g.db", *queries, "-k", 3, "--json", *options))
    embeddings = ReIDInferencer(tiny_model, amp=False)(queries + entries)
    if debiased:
        offsets = Calibration.load(calibration_path).debiasing.offsets.numpy()
        embeddings = embeddings - offsets[[int(camera) - 1 for camera in get_cameras(queries + entries)]]
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    for result, scores in zip(results, embeddings[:4] @ embeddings[4:].T, strict=True):
        best, matches = np.argsort(-scores)[:3], result["matches"]
        assert [match["key"] for match in matches] == [entries[index] for index in best]
        assert [match["identity"] for match in matches] == [Path(entries[index]).name[:4] for index in best]
        assert [match["score"] for match in matches] == pytest.approx(scores[best], abs=1e-4)


def test_filters_select_entries_and_an_empty_selection_is_an_error(run_ams, tiny_model, gallery_images):
    names = ["<b>x</b>", "=1+1", "anna"]
    rows = [f"{gallery_images[n]},{names[n % 3]},{'ab'[n % 2]},2025-03-0{n + 1}T12:00" for n in range(6)]
    Path("list.csv").write_text("\n".join(["path,identity,camera,time", *rows]))
    run_ams("gallery", "add", tiny_model, "g.db", "list.csv")
    search = ["search", tiny_model, "g.db", gallery_images[0], "-k", 9, "--json"]

    def find_indices(*filters):
        (result,) = json.loads(run_ams(*search, *filters))
        return sorted(gallery_images.index(match["key"]) for match in result["matches"])

    assert find_indices("--only-cameras", "b", "--since", "2025-03-03") == [3, 5]
    assert find_indices("--only-identities", *names[:2], "--until", "2025-03-04") == [0, 1, 3]
    assert find_indices("--since", "2025", "--until", "2025") == list(range(6))
    for filters, message in {
        ("--only-cameras", "c"): "It has: a, b",
        ("--only-identities", "Anna"): "Closest values: anna",
        ("--since", "2026"): "range from 2025-03-01T12:00",
        ("--since", "45731.5"): "spreadsheet",
    }.items():
        assert message in run_ams(*search, *filters, fails=True)
    run_ams("gallery", "add", tiny_model, "untimed.db", gallery_images[0])
    assert "no times" in run_ams("search", tiny_model, "untimed.db", gallery_images[0], "--since", "2025", fails=True)


def test_a_tracklet_is_one_match_with_its_video_span_and_identity(run_ams, tiny_model, gallery_images, monkeypatch):
    write_tracking_output("monday", gallery_images[:6])
    write_tracking_output("tuesday", gallery_images[30:36])  # the same numbers and the same tracklets.csv
    for directory in ("monday", "tuesday"):
        run_ams("gallery", "add", tiny_model, "g.db", directory)
    search = ["search", tiny_model, "g.db", gallery_images[1]]
    captions, save_picture = [], search_image.save_search_picture

    def record_captions(path, rows, overwrite):
        captions.extend(caption for _, caption in rows[0][1])
        save_picture(path, rows, overwrite)

    monkeypatch.setattr(search_image, "save_search_picture", record_captions)
    lines = run_ams(*search, "-k", 3, "--picture", "found.png").splitlines()
    assert len(lines) == 4 and "1.000  door.mp4, 00:03:12 to 00:03:19, identity 17  run monday@" in lines[1]
    assert len(captions) == 3 and captions[0].startswith("1.000\ndoor.mp4\n00:03:12 to 00:03:19\nidentity 17\nmonday@")
    matches = json.loads(run_ams(*search, "-k", 9, "--json"))[0]["matches"]
    assert len({(match["run"], match["tracklet"]) for match in matches}) == len(matches) == 4
    expected = dict(video="door.mp4", start_seconds=192, end_seconds=199.5, identity="17", tracklet=1)
    assert matches[0].items() >= expected.items()

    assert json.loads(run_ams("gallery", "info", "g.db", "--json"))["identities"] == 4
    assert "ambiguous" in run_ams(*search, "--only-identities", 17, fails=True)
    assert "ambiguous" in run_ams("gallery", "remove", "g.db", "--identity", 17, fails=True)
    assert "Erased 3 " in run_ams("gallery", "remove", "g.db", "--identity", 17, "--run", "monday")
    (line,) = run_ams(*search, "--only-identities", 17).splitlines()[1:]
    assert "run tuesday@" in line


def test_a_directory_that_is_tracked_again_is_another_run(run_ams, tiny_model, gallery_images):
    write_tracking_output("site", gallery_images[:6])
    run_ams("gallery", "add", tiny_model, "g.db", "site")
    write_tracking_output("site", gallery_images[:3], first_identity=18)
    output = run_ams("gallery", "add", tiny_model, "g.db", "site")
    assert "Relabeled 3 " in output
    assert "ambiguous" in run_ams("gallery", "list", "g.db", "--identity", 18, fails=True)
    assert "ambiguous" in run_ams("gallery", "remove", "g.db", "--identity", 18, "--run", "site", fails=True)
    assert "Erased 3 " in run_ams("gallery", "remove", "g.db", "--run", output.split()[-1].rstrip("`."))
    assert len(run_ams("gallery", "list", "g.db", "--identity", 18).splitlines()) == 3


def test_the_picture_replaces_neither_an_input_nor_an_unknown_file(run_ams, tiny_model, gallery_images):
    paths = [shutil.copy(gallery_images[0], name) for name in ("query.jpg", "entry.jpg", "other.jpg")]
    run_ams("gallery", "add", tiny_model, "g.db", "entry.jpg", "--camera", "door")
    run_ams("gallery", "add", tiny_model, "g.db", gallery_images[1], "--camera", "hall")
    search = ["search", tiny_model, "g.db", "query.jpg", "--only-cameras", "hall", "--picture"]
    for path in paths[:2]:
        assert "is the input" in run_ams(*search, path, "--overwrite", fails=True)
    assert "--overwrite" in run_ams(*search, "other.jpg", fails=True)
    assert {Path(path).read_bytes() for path in paths} == {Path(gallery_images[0]).read_bytes()}
    run_ams(*search, "other.jpg", "--overwrite")
    run_ams(*search, "other.jpg")


def test_a_gallery_refuses_another_model_or_calibration(run_ams, tiny_model, gallery_images, calibration_path):
    stored = read_model(tiny_model)
    stored.weights["head.norm.weight"] = stored.weights["head.norm.weight"] + 0.1
    write_model(stored, "other.safetensors")
    run_ams("gallery", "add", tiny_model, "g.db", gallery_images[0])
    for command in (["search"], ["gallery", "add"]):
        assert "another model" in run_ams(*command, "other.safetensors", "g.db", gallery_images[1], fails=True)
    arguments = [gallery_images[1], "--calibration", calibration_path]
    assert "another calibration" in run_ams("search", tiny_model, "g.db", *arguments, fails=True)
    assert "another model" in run_ams("gallery", "add", "other.safetensors", "new.db", *arguments, fails=True)
    assert not Path("new.db").exists()


def test_far_depends_on_the_searched_entries(run_ams, tiny_model, gallery_images, calibration_path, caplog):
    entries, impostors, options = gallery_images[:12], gallery_images[-120:], ["--calibration", calibration_path]
    run_ams("gallery", "add", tiny_model, "g.db", *entries, *options)
    search = ["search", tiny_model, "g.db", *impostors, *options, "--far", 0.3]
    results, calibration = json.loads(run_ams(*search, "--json")), Calibration.load(calibration_path)
    assert {result["threshold"] for result in results} == {calibration.threshold(0.3, 12)}
    assert 0.05 < np.mean([bool(result["matches"]) for result in results]) < 0.6
    size = get_cameras(entries).count("01")
    for result in json.loads(run_ams(*search, "--json", "--only-cameras", "01")):
        cross_camera = get_cameras([result["query"]]) != ["01"]
        assert result["threshold"] == calibration.threshold(0.3, size, cross_camera=cross_camera)
    assert "smallest supported rate" in run_ams(*search[:-1], 1e-6, fails=True)
    unknown_camera = ["search", tiny_model, "g.db", impostors[0], *options, "--camera", "roof", "--threshold", 1]
    assert "no match" in run_ams(*unknown_camera, "--picture", "found.png")
    assert "but not roof" in caplog.text and Path("found.png").stat().st_size


def test_an_empty_gallery_has_no_match(run_ams, tiny_model, gallery_images, calibration_path):
    calibration = Calibration.load(calibration_path)
    Gallery("g.db", calibration.model, calibration.debiasing_fingerprint, create=True).close()
    options = ["--calibration", calibration_path, "--far", 0.1]
    assert "no match" in run_ams("search", tiny_model, "g.db", gallery_images[0], *options)
