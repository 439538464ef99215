import pytest

from ams_mm.fileio.cache import get_cached_directory


@pytest.fixture(autouse=True)
def use_temporary_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AMS_CACHE", str(tmp_path))


def test_failed_build_leaves_no_files(tmp_path):
    def write_and_fail(directory):
        (directory / "partial").touch()
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        get_cached_directory("dataset", write_and_fail)
    assert list(tmp_path.iterdir()) == []


def test_concurrent_builds_share_the_first_result(tmp_path):
    def write_after_other_build(directory):
        get_cached_directory("dataset", lambda other_directory: (other_directory / "first").touch())
        (directory / "second").touch()

    assert get_cached_directory("dataset", write_after_other_build) == tmp_path / "dataset"
    assert [path.name for path in tmp_path.rglob("*")] == ["dataset", "first"]
