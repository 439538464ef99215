import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from ams_mm.errors import InputError
from ams_mm.fileio import signatures
from ams_mm.fileio.overwrite import OutputKind, check_output, identify_output, lock_directory, write_checksummed_text

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "output", ["data/a.csv", "./data/../data/a.csv", "missing/../data/a.csv", "link.csv", "hard.csv", "alias/a.csv"]
)
@pytest.mark.parametrize("input_path", ["data/a.csv", "link.csv", "data/a.csv#xywh=0,0,1,1"])
def test_input_is_refused_under_any_name(output, input_path):
    write_checksummed_text("data/a.csv", "path\n")
    os.symlink("data/a.csv", "link.csv")
    os.symlink("data", "alias")
    os.link("data/a.csv", "hard.csv")
    with pytest.raises(InputError, match="is the input"):
        check_output(output, OutputKind.TEXT, [None, "absent.jpg", input_path], overwrite=True)


@pytest.mark.parametrize("kind", OutputKind)
def test_foreign_file_needs_overwrite(kind):
    Path("notes").write_text("text")
    with pytest.raises(InputError, match=r"picture='notes' exists and is not .*--overwrite"):
        check_output("notes", kind, overwrite=False, parameter="picture")
    check_output("notes", kind, overwrite=True)


def test_missing_and_empty_files_are_accepted_without_side_effects():
    Path("empty").touch()
    for path in ("empty", "new/directory/file"):
        check_output(path, OutputKind.REPORT)
    assert os.listdir() == ["empty"]


def test_only_a_model_with_overwrite_replaces_a_model():
    shutil.copy(FIXTURES / "model-v1.safetensors", "model")
    with pytest.raises(InputError, match="never overwritten"):
        check_output("model", OutputKind.CALIBRATION, overwrite=True)
    with pytest.raises(InputError, match="finished model"):
        check_output("model", OutputKind.MODEL)
    check_output("model", OutputKind.MODEL, overwrite=True)


def test_earlier_output_is_replaced_only_by_its_own_kind_and_if_writable():
    shutil.copyfile(FIXTURES / "calibration-v1.safetensors", "site")
    check_output("site", OutputKind.CALIBRATION)
    with pytest.raises(InputError, match="is not a model file"):
        check_output("site", OutputKind.MODEL)
    os.chmod("site", 0o444)
    with pytest.raises(InputError, match="write-protected"):
        check_output("site", OutputKind.CALIBRATION)


@pytest.mark.parametrize(
    "output, message",
    [(".", "is a directory"), ("new/", "is a directory"), ("pipe", "not a regular"), ("pipe/a", "cannot be written")],
)
def test_path_that_cannot_be_a_regular_file_is_refused(output, message):
    os.mkfifo("pipe")
    with pytest.raises(InputError, match=message):
        check_output(output, OutputKind.TEXT, overwrite=True)


def test_edited_text_is_no_longer_an_output():
    for text in ("a.jpg,1\n", "a.jpg,2\n"):
        write_checksummed_text("split.csv", text)
        check_output("split.csv", OutputKind.TEXT)
    Path("split.csv").write_text("a.jpg,3\n")
    with pytest.raises(InputError, match="move the file"):
        check_output("split.csv", OutputKind.TEXT)


def test_text_stays_an_output_after_an_interrupted_write(monkeypatch):
    write_checksummed_text("split.csv", "old")
    write_text = signatures.write_text
    monkeypatch.setattr(signatures, "write_text", lambda path, text: text == "new" or write_text(path, text))
    write_checksummed_text("split.csv", "new")
    assert (Path("split.csv").read_text(), identify_output("split.csv")) == ("old", OutputKind.TEXT)


def test_other_programs_files_in_the_same_formats_are_foreign():
    np.savez("a.npz", embeddings=np.ones(2))
    save_file({"weight": np.ones(2)}, "a.safetensors", {"format": "pt"})
    Path("a.json").write_text('{"format_version": 1, "metrics": {}}')
    Path("a.html").write_text("<title>Re-ID report: notes</title>")
    assert [identify_output(name) for name in os.listdir()] == [None] * 4


@given(
    prefix=st.sampled_from([b"", b"PK", b"\x02" + bytes(7) + b"{", b'{"format_version"', b"\x89PNG\r\n\x1a\n"]),
    content=st.binary(max_size=40),
    name=st.sampled_from(["random", "random.png"]),
)
def test_random_content_is_foreign(tmp_path_factory, prefix, content, name):
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(prefix + content)
    assert identify_output(path) is None


def test_lock_is_exclusive_and_released_on_exit():
    for _ in range(2):
        with lock_directory("run"), pytest.raises(InputError, match="work_dir='run' is in use"), lock_directory("run"):
            pass


def test_sigkill_releases_the_lock_although_a_forked_worker_survives():
    script = """
import os, sys
from ams_mm.fileio.overwrite import lock_directory
with lock_directory("run"):
    if os.fork() == 0:
        print("forked", flush=True)
    sys.stdin.read()
    os._exit(0)
"""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout.readline() == b"forked\n"
        with pytest.raises(InputError, match="in use"), lock_directory("run"):
            pass
        process.kill()
        assert process.wait() == -signal.SIGKILL
        with lock_directory("run"):
            pass
