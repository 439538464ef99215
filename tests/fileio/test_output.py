import errno
import os

import pytest

from ams_mm.fileio.output import write_atomically, write_text


def test_full_disk_names_the_file_and_keeps_its_content(tmp_path):
    write_text(tmp_path / "scores.txt", "old")
    with pytest.raises(OSError, match=r"No space.*scores\.txt"), write_atomically(tmp_path / "scores.txt") as path:
        path.write_text("ne")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"scores.txt": "old"}


def test_file_is_synced_before_the_rename_and_its_directory_after(tmp_path, monkeypatch):
    target, syncs = tmp_path / "new" / "scores.txt", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: syncs.append((os.fstat(descriptor).st_ino, target.exists())))
    write_text(target, "text")
    parent, file, directory = (path.stat().st_ino for path in (tmp_path, target, target.parent))
    assert syncs == [(parent, False), (file, False), (directory, True)]


def test_replacement_keeps_restricted_permissions(tmp_path):
    (tmp_path / "report.html").touch(0o600)
    write_text(tmp_path / "report.html", "text")
    assert (tmp_path / "report.html").stat().st_mode & 0o777 == 0o600
