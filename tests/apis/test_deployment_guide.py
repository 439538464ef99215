"""Runs the examples of docs/deployment.md and docs/gallery.md in order, on generated crops.

A code block that directly follows an HTML comment is skipped.
"""

import json
import re
import shlex
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from ams_mm.cli import main
from ams_mm.fileio.images import list_images
from ams_mm.synthetic import domains

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def write_example_files():
    for path in map(Path, list_images(domains.generate_domain("demo_unseen") / "bounding_box_test")):
        identity, camera = path.name[:4], {"1": "door", "2": "hall"}.get(path.name[6])
        if camera and path.stem.endswith("1_00"):
            directories = [f"cameras/{camera}", f"labelled/{identity}/{camera}"]
            directories += [f"people/{identity}/{camera}"] if int(identity) < 5 else []
            for directory in map(Path, directories):
                directory.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, directory / f"crop{identity}.jpg")
    shutil.copy("people/0001/door/crop0001.jpg", "query.jpg")
    crops = [cv2.imread(f"people/{identity}/door/crop{identity}.jpg") for identity in ("0001", "0002")]
    cv2.imwrite("frame.jpg", np.hstack(crops))


@pytest.fixture
def run_examples(tiny_model, tmp_path, monkeypatch, capsys):
    """Return a function that runs a page, and returns its Python variables and the outputs of each command."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(tiny_model, "model.safetensors")
    write_example_files()

    def run_page(name):
        variables, outputs = {}, {}
        text = (DOCS_DIRECTORY / name).read_text(encoding="utf-8")
        for language, code in re.findall(r"(?<!-->\n)^```(bash|python)\n(.*?)^```", text, re.M | re.S):
            if language == "python":
                exec(code, variables)
                continue
            for line in code.replace("\\\n", " ").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                capsys.readouterr()
                assert program == "ams" and main(arguments) == 0, capsys.readouterr().err
                outputs.setdefault(arguments[0], []).append(capsys.readouterr().out)
        return variables, outputs

    return run_page


def test_deployment_examples_run(run_examples):
    variables, outputs = run_examples("deployment.md")
    assert outputs.keys() >= {"embed", "export"}
    assert (variables["found"] @ variables["query"].T).argmax() == 0
    assert all(Path(name).stat().st_size for name in ("reid.onnx", "reid-int8.onnx"))


def test_gallery_examples_run(run_examples):
    variables, outputs = run_examples("gallery.md")
    assert outputs.keys() == {"calibrate", "gallery", "search", "track"}
    assert "of true matches" in outputs["calibrate"][0]
    assert outputs["search"][0].splitlines()[1].split()[:4] == ["1.000", "0001", "camera", "door"]
    assert json.loads(outputs["search"][1])[0]["threshold"] > 0
    assert len(re.findall(r", \d\d:\d\d:\d\d to \d\d:\d\d:\d\d, identity \d+  run site@", outputs["search"][2])) == 5
    assert all(match.camera == "hall" for match in variables["matches"])
    assert Path("found.png").stat().st_size
