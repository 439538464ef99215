import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from ams_mm.cli import main
from ams_mm.datasets.leakage import DigestSet, check_no_overlap
from ams_mm.datasets.sources import load_sources
from ams_mm.datasets.targets import load_targets
from ams_mm.fileio.images import load_image
from tests.layouts import create_empty_files, write_benchmark, write_image


def run_data_command(*arguments):
    return main(["data", *map(str, arguments)])


@pytest.fixture
def run_check(capsys):
    def run(*arguments):
        capsys.readouterr()
        return run_data_command("check", *arguments, "--json"), json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def crop_directory(tmp_path):
    for identity in ("anna", "bo", "=1+1", "007"):
        for name in ("a/1.jpg", "a/2.jpg", "b/1.jpg"):
            write_image(tmp_path / "crops" / identity / name)
    return tmp_path / "crops"


def test_check_counts_a_benchmark_beside_the_published_counts(tmp_path, run_check, capsys):
    directory = write_benchmark("market1501", tmp_path, identity_count=2)
    status, report = run_check(directory)
    assert (status, report["format"], report["images"], report["identities"]) == (0, "market1501", 16, 4)
    assert (report["cameras"], report["distractors"]) == (2, 2)
    assert report["splits"]["gallery"] == dict(images=6, identities=2)
    assert [problem[:13] for problem in report["problems"]] == ["Counts differ"]
    assert run_data_command("check", "market1501", "--data-root", tmp_path) == 0
    assert "train 2 8 751 / 12,936" in " ".join(capsys.readouterr().out.split())


def test_check_names_every_unreadable_image(crop_directory, run_check):
    assert run_check(crop_directory)[1]["problems"] == []
    valid_bytes = (crop_directory / "bo/a/1.jpg").read_bytes()
    invalid_files = {"anna/a/empty.jpg": b"", "anna/a/text.jpg": b"text", "bo/a/cut.jpg": valid_bytes[:-100]}
    for name, content in invalid_files.items():
        (crop_directory / name).write_bytes(content)
    (crop_directory / "bo/a/link.jpg").symlink_to("gone.jpg")
    status, report = run_check(crop_directory)
    assert status == 1 and report["images"] == 16
    assert [line.split(" cannot")[0] for line in report["problems"]] == [
        str(crop_directory / n) for n in [*invalid_files, "bo/a/link.jpg"]
    ]


def test_check_names_duplicates_unmatched_queries_and_single_images(tmp_path, run_check):
    for name in ("train/1_c1", "query/2_c1", "query/3_c1", "gallery/2_c2", "gallery/3_c1"):
        write_image(tmp_path / f"{name}.jpg")
    shutil.copy(tmp_path / "train/1_c1.jpg", tmp_path / "gallery/2_c3.jpg")
    status, report = run_check(tmp_path)
    duplicates, unmatched, single_image = report["problems"]
    assert status == 0 and "1_c1.jpg (train)" in duplicates and "2_c3.jpg (gallery)" in duplicates
    assert (
        unmatched.endswith(f"(1): {tmp_path / 'query/3_c1.jpg'}.")
        and single_image == "Identities with one image (1): 0001."
    )


def test_check_reports_names_that_look_alike(crop_directory, run_check):
    (crop_directory / "bo/a").rename(crop_directory / "bo/A.")
    assert run_check(crop_directory)[1]["problems"] == ["Cameras whose names look alike (1): A. / a."]


def test_check_reports_an_unreadable_layout_as_json(tmp_path, run_check):
    status, report = run_check(tmp_path)
    assert status == 1 and "holds no images" in report["problems"][0]


def test_check_does_not_import_torch(crop_directory):
    code = "import sys; from ams_mm.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", code, "data", "check", crop_directory], capture_output=True).returncode
        == 0
    )


def test_a_split_is_seeded_movable_and_usable_on_both_sides(crop_directory, tmp_path, run_check):
    for name, seed in dict(a=0, b=0, c=1).items():
        assert run_data_command("split", crop_directory, "-o", tmp_path / f"{name}.csv", "--seed", seed) == 0
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text() != (tmp_path / "c.csv").read_text()
    (tmp_path / "moved").mkdir()
    crop_directory.rename(tmp_path / "moved/crops")
    file = (tmp_path / "a.csv").rename(tmp_path / "moved/a.csv")
    report = run_check(file)[1]
    assert report["problems"] == [] and [split["images"] for split in report["splits"].values()] == [6, 2, 4]
    sources = load_sources([file], None)
    check_no_overlap(sources.info, DigestSet.from_images(sources.paths), load_targets([file], None))
    assert run_data_command("split", file, "-o", file, "--overwrite") == 1


def test_split_replaces_only_its_own_output(crop_directory, tmp_path):
    output = tmp_path / "split.csv"
    output.write_text("notes")
    assert run_data_command("split", crop_directory, "-o", output) == 1 and output.read_text() == "notes"
    assert run_data_command("split", crop_directory, "-o", output, "--overwrite") == 0
    assert run_data_command("split", crop_directory, "-o", output, "--seed", 1) == 0
    (tmp_path / ".split.csv.sha256").unlink()
    assert run_data_command("split", crop_directory, "-o", output, "--seed", 2) == 1
    assert run_data_command("split", crop_directory, "-o", output, "--seed", 1) == 0


@pytest.mark.parametrize("template, zero", [("{0}/{1}.jpg", "0"), ("{0}_c{1}_0.jpg", "0000")])
def test_split_keeps_identity_zero(tmp_path, template, zero):
    create_empty_files(tmp_path / "crops", [template.format(identity, index) for identity in "012" for index in "12"])
    assert run_data_command("split", tmp_path / "crops", "-o", tmp_path / "split.csv") == 0
    assert (tmp_path / "split.csv").read_text().count(f".jpg,{zero},") == 2


def test_check_takes_a_pattern_and_prints_how_it_read_the_labels(tmp_path, capsys):
    for name in ("x/anna", "x/bo", "y/anna", "y/bo", "y/nobody"):
        write_image(tmp_path / name / "1.jpg")
    create_empty_files(tmp_path, ["x/anna/2.HEIC"])
    assert run_data_command("check", tmp_path) == 1
    assert "--pattern '{camera}/{identity}/*'" in capsys.readouterr().out
    assert run_data_command("check", tmp_path, "--pattern", "{camera}/{identity}/*", "--distractors", "nobody") == 0
    output = capsys.readouterr().out
    assert "5 images, 2 identities, 2 cameras; x/anna/1.jpg has identity anna, camera x" in output
    assert "1 distractors (identity nobody)" in output and "2.HEIC" in output


def test_check_tells_the_boxes_of_one_frame_apart(tmp_path, run_check):
    write_image(tmp_path / "frame.png")
    rows = [f"frame.png,{index // 2},{index},0,8,16" for index in range(4)]
    (tmp_path / "list.csv").write_text("\n".join(["path,identity,x,y,w,h", *rows]))
    status, report = run_check(tmp_path / "list.csv")
    assert (status, report["images"], report["problems"]) == (0, 4, [])


def test_split_exports_a_small_benchmark(tmp_path):
    directory = write_benchmark("viper", tmp_path, identity_count=2)
    assert run_data_command("split", directory, "-o", tmp_path / "splits.csv") == 1
    assert run_data_command("split", directory, "-o", tmp_path / "splits.json") == 0
    assert len(json.loads((tmp_path / "splits.json").read_text())["splits"]) == 10


def test_cuhk_sysu_crops_are_half_open_and_clipped(tmp_path):
    release = tmp_path / "release/dataset"
    (release / "Image/SSM").mkdir(parents=True)
    (release / "annotation").mkdir()
    scene = np.zeros((300, 300, 3), np.uint8)
    scene[100:250, 200:280] = 200
    for name in ("s1.jpg", "s2.jpg"):
        Image.fromarray(scene).save(release / "Image/SSM" / name, "PNG")

    def build_appearances(*entries):
        rows = [(name, np.array([box], np.uint8), 0) for name, box in entries]
        return np.array([rows], [(field, object) for field in ("imname", "idlocate", "ishard")])

    annotations = [
        ("p7", 2, build_appearances(("s1.jpg", (200, 100, 80, 150)), ("s2.jpg", (250, 250, 90, 60)))),
        ("p12", 1, build_appearances(("s1.jpg", (0, 0, 10, 20)))),
    ]
    table = np.array([annotations], [(field, object) for field in ("idname", "nAppear", "scene")])
    savemat(release / "annotation/Person.mat", dict(Person=table))
    assert run_data_command("crop-cuhk-sysu", release.parent, "-o", tmp_path / "cuhk_sysu") == 0
    directory = tmp_path / "cuhk_sysu/cropped_images"
    assert np.array_equal(load_image(directory / "p7_s1_1.jpg"), np.full((150, 80, 3), 200))
    assert load_image(directory / "p7_s2_2.jpg").shape == (50, 50, 3)
    assert load_sources(["cuhk_sysu"], str(tmp_path)).labels.tolist() == [1, 0, 0]
    assert run_data_command("crop-cuhk-sysu", release, "-o", tmp_path / "cuhk_sysu") == 1
