import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ams_mm import ReIDInferencer
from ams_mm.apis import add_crops
from ams_mm.parsers.timestamps import parse_time
from ams_mm.retrieval import Gallery

WITHOUT_TORCH_SCRIPT = """
import sys
from ams_mm.cli import main
for action, *options in (["info"], ["list", "--since", "2025"], ["remove", "--image", "a.jpg", "--until", "2026"]):
    assert main(["gallery", action, "g.db", *options]) == 0
assert not {"torch", "mmengine", "scipy"} & sys.modules.keys()
"""


@pytest.fixture
def list_entries(run_ams):
    return lambda *filters: json.loads(run_ams("gallery", "list", "g.db", "--json", *filters))


@pytest.fixture
def timed_gallery(run_ams):
    times = [*map(parse_time, ["2025-03-14T12:00", "2025-03-15T23:59:59.5", "2025-03-16T00:00"]), None]
    with Gallery("g.db", "model", create=True) as gallery:
        keys = [os.path.realpath(f"{name}.jpg") for name in "abcd"]
        gallery.add(keys, np.eye(4), ["anna", "Jos\u00e9", "anna", None], ["door", "door", "hall", None], times)


def test_adding_resumes_after_an_unreadable_image_without_duplicates(run_ams, tiny_model, gallery_images, monkeypatch):
    monkeypatch.setattr(add_crops, "CHUNK_SIZE", 4)
    Path("bad.jpg").touch()
    Path("link.jpg").symlink_to(gallery_images[0])
    assert "bad.jpg" in run_ams("gallery", "add", tiny_model, "g.db", *gallery_images[:9], "bad.jpg", fails=True)
    output = run_ams("gallery", "add", tiny_model, "g.db", *gallery_images[:10])
    assert "Added 2 " in output and "Skipped 8 " in output
    assert "Added 0 " in run_ams("gallery", "add", tiny_model, "g.db", "link.jpg")
    assert json.loads(run_ams("gallery", "info", "g.db", "--json"))["entries"] == 10


@pytest.mark.parametrize("has_digests", [True, False])
def test_new_content_at_a_stored_path_replaces_its_entry(
    run_ams, tiny_model, gallery_images, list_entries, has_digests
):
    paths = [os.path.realpath(shutil.copy(gallery_images[index], f"crop{index}.jpg")) for index in (0, 1)]
    inferencer = ReIDInferencer(tiny_model)
    if has_digests:
        run_ams("gallery", "add", tiny_model, "g.db", *paths, "--identity", "anna", "--time", 5)
    else:  # as the entries of format version 1
        with Gallery("g.db", inferencer.fingerprint, create=True) as gallery:
            gallery.add(paths, inferencer(paths), ["anna"] * 2, None, [5, 5])
    status = os.stat(paths[1])
    shutil.copy(gallery_images[-1], paths[1])
    os.utime(paths[1], ns=(status.st_atime_ns, status.st_mtime_ns))
    output = run_ams("gallery", "add", tiny_model, "g.db", *paths, "--identity", "bo")
    assert "Replaced 1 " in output and "Skipped 1 " in output and "Kept the stored labels of 1," in output
    assert [(entry["identity"], entry["time"]) for entry in list_entries()] == [("anna", 5), ("bo", None)]
    with Gallery("g.db", inferencer.fingerprint) as gallery:
        ((match,),) = gallery.search(inferencer(gallery_images[-1]), 1)
    assert match.key == paths[1] and match.score > 0.999


def test_adding_again_fills_in_missing_labels(run_ams, tiny_model, gallery_images, list_entries):
    path = shutil.copy(gallery_images[0], "crop.jpg")
    run_ams("gallery", "add", tiny_model, "g.db", path, "--camera", "door")
    assert "Relabeled 1 " in run_ams(
        "gallery", "add", tiny_model, "g.db", path, "--identity", "0000", "--time", "mtime"
    )
    (entry,) = list_entries()
    assert (entry["identity"], entry["camera"], entry["time"]) == ("0000", "door", os.path.getmtime(path))
    assert "Erased 1 " in run_ams("gallery", "remove", "g.db", "--identity", "0000")


def test_a_frame_has_one_entry_per_box_and_is_erased_whole(run_ams, tiny_model, gallery_images, list_entries):
    crops = [np.asarray(Image.open(gallery_images[index]).resize((32, 64))) for index in (0, -1)]
    Image.fromarray(np.hstack(crops)).save("caf\u00e9.png")
    rows = "path,identity,x1,y1,x2,y2\ncaf\u00e9.png,anna,0,0,32,64\ncaf\u00e9.png,bo,32,0,64,64"
    Path("boxes.csv").write_text(rows, encoding="utf-8")
    add = ["gallery", "add", tiny_model, "g.db", "boxes.csv", "--time", "mtime"]
    run_ams(*add)
    frame = os.path.realpath("caf\u00e9.png")
    assert [entry["key"] for entry in list_entries()] == [f"{frame}#xywh={left},0,32,64" for left in (0, 32)]
    assert "Erased 1 " in run_ams("gallery", "remove", "g.db", "--image", "caf\u00e9.png#xywh=32,0,32,64")
    assert "Added 1 " in run_ams(*add)
    assert "Erased 2 " in run_ams("gallery", "remove", "g.db", "--image", "cafe\u0301.png")


def test_list_prints_the_selected_entries(run_ams, timed_gallery, list_entries):
    lines = run_ams("gallery", "list", "g.db").splitlines()
    assert lines[0].startswith("anna  camera door  2025-03-14T12:00:00") and lines[0].endswith("a.jpg")
    assert len(lines) == 4 and lines[3] == f"unknown  {os.path.realpath('d.jpg')}"
    assert [entry["identity"] for entry in list_entries("--camera", "door", "--since", "2025-03-15")] == ["Jos\u00e9"]
    assert "Closest values: door" in run_ams("gallery", "list", "g.db", "--camera", "Door", fails=True)
    assert "door (2), hall (1)" in run_ams("gallery", "info", "g.db")


def test_remove_until_erases_the_whole_day_and_counts_untimed_entries(run_ams, timed_gallery, list_entries):
    remove = ["gallery", "remove", "g.db", "--until", "2025-03-15"]
    output = run_ams(*remove)
    assert "Erased 2 " in output and "Kept 1 entries that have no time" in output
    assert [Path(entry["key"]).name for entry in list_entries()] == ["c.jpg", "d.jpg"]
    assert b"Jos" not in Path("g.db").read_bytes()
    assert "range from 2025-03-16" in run_ams(*remove, fails=True)
    assert "Erased 0 " in run_ams(*remove, "--missing-ok")


def test_remove_erases_what_matches_and_names_what_does_not(run_ams, timed_gallery, list_entries):
    remove = ["gallery", "remove", "g.db"]
    assert "No entries are selected" in run_ams(*remove, fails=True)
    error = run_ams(*remove, "--identity", "Jose\u0301", "Anna", "--image", "d.jpg", "e.jpg", fails=True)
    assert "identity='Anna' selects nothing" in error and "image='e.jpg' selects nothing" in error
    assert [entry["identity"] for entry in list_entries()] == ["anna", "anna"]
    assert "Erased 1 " in run_ams(*remove, "--identity", "anna", "--until", "2025-03-15")
    assert [entry["camera"] for entry in list_entries()] == ["hall"]


def test_a_number_is_seconds_in_a_gallery_of_offsets(run_ams, tiny_model, gallery_images, list_entries):
    times = [12.5, 2026, 3000, 45731.5]
    Path("list.csv").write_text("\n".join(["path,time", *map("{},{}".format, gallery_images, times)]))
    run_ams("gallery", "add", tiny_model, "g.db", "list.csv")
    assert "Erased 2 " in run_ams("gallery", "remove", "g.db", "--until", 2026)
    assert [entry["time"] for entry in list_entries("--until", 45731.5)] == times[2:]
    Path("list.csv").write_text(f"path,time\n{gallery_images[0]},45731.5")
    assert "spreadsheet" in run_ams("gallery", "add", tiny_model, "g.db", "list.csv", fails=True)


def test_info_list_and_remove_do_not_import_torch(timed_gallery):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH_SCRIPT], env=environment, text=True)
    assert "Erased 1 " in output
