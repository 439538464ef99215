"""Fixtures for the gallery, search and calibrate commands."""

import pytest

from ams_mm.cli import main
from ams_mm.fileio.images import list_images
from ams_mm.synthetic import domains


@pytest.fixture
def run_ams(capsys, tmp_path, monkeypatch):
    """Return a function that runs a command in an empty directory, and returns its output, or its error if it fails."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, fails=False):
        capsys.readouterr()
        status, captured = main(list(map(str, arguments))), capsys.readouterr()
        assert status == fails, captured.err
        return captured.err if fails else captured.out

    return run_command


@pytest.fixture(scope="session")
def gallery_images():
    return list_images(domains.generate_domain("demo_unseen") / "bounding_box_test")


@pytest.fixture(scope="session")
def query_images():
    return list_images(domains.generate_domain("demo_unseen") / "query")


@pytest.fixture(scope="session")
def calibration_path(tiny_model, query_images, tmp_path_factory):
    path = tmp_path_factory.mktemp("site") / "site.safetensors"
    crops = ["--unlabelled", *query_images, "--labelled", *query_images]
    assert main(["calibrate", str(tiny_model), *crops, "-o", str(path)]) == 0
    return path
