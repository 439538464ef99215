import json
import re
import shutil
from html.parser import HTMLParser

import pytest

from ams_mm.cli import main
from ams_mm.evaluation.table import build_score_rows
from ams_mm.fileio.images import list_images
from ams_mm.synthetic.domains import generate_domain


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(path.read_text("utf-8"))
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def run_report(model, tmp_path, *arguments):
    assert main(["report", str(model), "-o", str(tmp_path / "r.html"), "--targets", *map(str, arguments)]) == 0
    return ParsedPage(tmp_path / "r.html")


def write_manifest(path, header, rows):
    crops = list_images(generate_domain("demo_a"))
    path.write_text("\n".join([f"path,{header}", *(f"{crop},{row}" for crop, row in zip(crops, rows, strict=False))]))
    return path


def test_score_table_equals_ams_test_over_several_targets_and_splits(tiny_config, tiny_model, tmp_path):
    crops = list_images(generate_domain("demo_a"))
    for camera, sample_index in (("cam_a", 0), ("cam_b", 2)):
        (tmp_path / "VIPeR" / camera).mkdir(parents=True)
        for identity in range(12):
            shutil.copy(crops[8 * identity + sample_index], tmp_path / "VIPeR" / camera / f"{identity:03d}_0.bmp")
    data = ["demo_unseen", "viper", "--data-root", str(tmp_path)]
    assert main(["test", tiny_config, str(tiny_model), "--amp", "--work-dir", str(tmp_path), "--targets", *data]) == 0
    rows = build_score_rows(json.loads((tmp_path / "results.json").read_text("utf-8")))
    page = run_report(tiny_model, tmp_path, *data, "--far", "0.02")
    assert " ".join(cell for row in rows for cell in row if cell) in page.text
    for expected_text in (
        "pictures of people",
        "mean of 10 splits",
        "rate of 2% a pair",
        "too few non-matches",
        "layer2",
    ):
        assert expected_text in page.text
    assert all(link.startswith(("data:", "#")) for link in page.links) and "script" not in page.tags
    assert not re.search(r"url\(|@import|\bnan\b", page.text)
    assert str(tmp_path) not in (tmp_path / "r.html").read_text("utf-8")
    assert (tmp_path / "r.html").stat().st_size < 1_000_000


def test_names_are_escaped(tiny_model, tmp_path):
    rows = [f"<u>{index // 4}</u>,<s>{index % 2}' x=\"</s>" for index in range(12)]
    page = run_report(tiny_model, tmp_path, write_manifest(tmp_path / "a&lt;.csv", "identity,camera", rows))
    assert not page.tags & {"u", "s"}
    assert all(name in page.text for name in ("<u>0</u>", "<s>1' x=\"</s>", "a&lt;"))


def test_targets_without_cameras_with_a_skipped_query_or_with_one_identity(tiny_model, tmp_path):
    unmatched = write_manifest(tmp_path / "unmatched.csv", "identity", ["anna", "anna", "bo"])
    page = run_report(tiny_model, tmp_path, unmatched, write_manifest(tmp_path / "one.csv", "identity", ["anna"] * 2))
    for expected_text in (
        "1 of 3 queries",
        "no camera filter",
        "no pairs to compare",
        "all the images show one person",
    ):
        assert expected_text in page.text


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [(["--far", "1"], "--far"), (["--far", "nan"], "--far"), (["-o", "model.safetensors"], ".html"), (["x"], "'x'")],
)
def test_invalid_arguments_write_nothing(tiny_model, tmp_path, monkeypatch, capsys, arguments, expected_text):
    monkeypatch.chdir(tmp_path)
    assert main(["report", str(tiny_model), "--targets", "demo_unseen", *arguments]) == 1
    assert expected_text in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_only_an_earlier_report_is_replaced(tiny_model, tmp_path, capsys):
    manifest = write_manifest(tmp_path / "site.csv", "identity", ["anna", "anna", "bo", "bo"])
    (tmp_path / "r.html").write_text("notes")
    (tmp_path / "link.html").symlink_to(manifest)
    arguments = ["report", str(tiny_model), "--targets", str(manifest), "-o"]
    assert main([*arguments, str(tmp_path / "r.html")]) == 1
    assert "--overwrite" in capsys.readouterr().err and (tmp_path / "r.html").read_text() == "notes"
    assert main([*arguments, str(tmp_path / "link.html"), "--overwrite"]) == 1
    assert "is the input" in capsys.readouterr().err
    run_report(tiny_model, tmp_path, manifest, "--overwrite")
    assert "rate of 50%" in run_report(tiny_model, tmp_path, manifest, "--far", "0.5").text


def test_training_images_are_labeled_as_leakage(tiny_model, tmp_path, capsys):
    manifest = write_manifest(tmp_path / "site.csv", "identity", ["anna", "anna", "bo", "bo"])
    assert "LEAKAGE" in run_report(tiny_model, tmp_path, manifest).text
    assert "LEAKAGE" in capsys.readouterr().out


def test_pattern_gives_the_labels_and_is_printed(tiny_model, tmp_path, capsys):
    (tmp_path / "site").mkdir()
    for index, path in enumerate(list_images(generate_domain("demo_unseen"))[:12]):
        shutil.copy(path, tmp_path / "site" / f"{index}-door{index % 2}-guest{index // 4}.jpg")
    page = run_report(tiny_model, tmp_path, tmp_path / "site", "--pattern", "*-{camera}-{identity}.jpg")
    assert all(name in page.text for name in ("guest2", "door1", "2 cameras"))
    assert "*-{camera}-{identity}.jpg" in capsys.readouterr().err
