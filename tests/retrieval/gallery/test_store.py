import _thread
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from ams_mm.errors import InputError
from ams_mm.retrieval import Filter, Gallery, Match
from ams_mm.retrieval.gallery import store

FIXTURES = Path(__file__).parents[2] / "fixtures"
FINGERPRINTS = "tiny-model", "tiny-calibration"
VERSION_1_MATCHES = [Match("b.jpg", None, None, None, 1), Match("a.jpg", "anna", "door", 12.5, 0)]


def execute_sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


@pytest.fixture
def version_1_path(tmp_path):
    return Path(shutil.copy(FIXTURES / "gallery-v1.db", tmp_path))


@pytest.mark.parametrize("interrupted", [False, True])
def test_removal_leaves_no_byte_of_the_entries_on_disk(gallery, generate_columns, monkeypatch, interrupted):
    keys, embeddings, identities, _, times = generate_columns(3000)
    for rows in np.array_split(np.random.default_rng(0).permutation(3000), 10):
        gallery.add(np.array(keys)[rows], embeddings[rows], np.array(identities)[rows], None, times[rows])
    rows = execute_sql(gallery.path, "SELECT key, identity, embedding FROM entries WHERE identity < 'person-0020'")
    traces = {trace for key, name, blob in rows for trace in (key.encode(), name.encode(), blob[:12], blob[-12:])}

    def find_traces():
        content = b"".join(path.read_bytes() for path in gallery.path.parent.iterdir())
        return {trace for trace in traces if trace in content}

    assert find_traces() == traces
    with monkeypatch.context() as patch:
        if interrupted:
            patch.setattr(store.Store, "erase_deleted_rows", lambda _: None)
        assert gallery.remove(identities=identities[100:200]) == 100
        assert gallery.remove(where=Filter(until=times[99])) == 100
    if interrupted:
        assert gallery.remove(identities=identities[:200]) == 0
    assert find_traces() == set()
    assert gallery.count() == 2800


def test_commits_sync_the_directory_after_deleting_the_journal(tmp_path):
    with closing(store.Store(tmp_path / "gallery.db", FINGERPRINTS)) as opened:
        assert opened.connection.execute("PRAGMA synchronous").fetchone() == (3,)  # EXTRA
        assert opened.connection.execute("PRAGMA journal_mode").fetchone() == ("delete",)


@pytest.mark.parametrize("begin", ["BEGIN", "BEGIN IMMEDIATE", "BEGIN EXCLUSIVE"])
def test_an_interrupt_during_a_lock_wait_removes_nothing(gallery, begin, request):
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    gallery.add(["a"], [[1, 0]], ["anna"])
    with closing(sqlite3.connect(gallery.path, isolation_level=None, check_same_thread=False)) as holder:
        holder.execute(begin)
        holder.execute("SELECT * FROM entries").fetchall()
        release = threading.Timer(10, holder.rollback)  # lets an uninterruptible wait end
        release.start()
        threading.Timer(0.3, _thread.interrupt_main).start()
        with pytest.raises(KeyboardInterrupt), Gallery(gallery.path) as waiting:
            waiting.remove(identities=["anna"])
        release.cancel()
        assert holder.in_transaction
    assert gallery.count() == 1


def test_a_lock_wait_ends_at_the_release_or_at_the_timeout(gallery, monkeypatch):
    with closing(sqlite3.connect(gallery.path, isolation_level=None, check_same_thread=False)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        with monkeypatch.context() as patch, pytest.raises(InputError, match="locked"):
            patch.setattr(store, "LOCK_TIMEOUT_SECONDS", 0)
            gallery.count()
        threading.Timer(3 * store.LOCK_POLL_SECONDS, holder.rollback).start()
        assert gallery.add(["a"], [[1, 0]]) == 1


def test_concurrent_writers_store_each_key_once(tmp_path, generate_columns):
    keys, embeddings, *_ = generate_columns(200)

    def add_all(_):
        with Gallery(tmp_path / "gallery.db", "model", create=True) as writer:
            return sum(writer.add(keys[row : row + 20], embeddings[row : row + 20]) for row in range(0, 200, 20))

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(add_all, range(3))) == 200


WRITER_SCRIPT = """
import itertools, sys, time, numpy as np
from ams_mm.retrieval import Gallery
gallery = Gallery(sys.argv[1], "model")
for batch in itertools.count():
    gallery.add([f"{batch}-{row}" for row in range(4000)], np.ones((4000, 256), "f4"), [batch] * 4000)
    print(batch, flush=True)
    time.sleep(0.2)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_process_killed_while_writing_leaves_complete_batches(gallery):
    journal = gallery.path.with_name("gallery.db-journal")
    with subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT, gallery.path], stdout=subprocess.PIPE) as writer:
        try:
            assert writer.stdout.readline() == b"0\n"
            assert gallery.add(["first"], np.eye(1, 256)) == 1
            size = gallery.path.stat().st_size
            while writer.poll() is None and not (journal.exists() and gallery.path.stat().st_size > size):
                time.sleep(0.0005)  # until a batch is partly in the file
        finally:
            writer.kill()
    with Gallery(gallery.path, "model") as reopened:
        assert reopened.count() == 1 + 4000 * reopened.get_info().identities > 1
        assert reopened.add(["last"], -np.eye(1, 256)) == 1
        assert reopened.search(np.eye(1, 256), 1)[0][0].key == "first"
    assert execute_sql(gallery.path, "PRAGMA integrity_check") == [("ok",)]


def test_a_read_only_version_1_file_is_searchable(version_1_path, monkeypatch):
    connect = sqlite3.connect  # file permissions do not restrict root, so the connection itself is read-only

    def connect_read_only(path, **options):
        return connect(f"file:{path}?mode=ro" if path == version_1_path else path, uri=True, **options)

    monkeypatch.setattr(sqlite3, "connect", connect_read_only)
    with Gallery(version_1_path, *FINGERPRINTS) as gallery:
        assert gallery.search([[0, 1]]) == gallery.search([[0, 1]]) == [VERSION_1_MATCHES]
        assert (gallery.get_info().identities, len(list(gallery.iter_entries()))) == (1, 2)
        with pytest.raises(InputError, match="writable"):
            gallery.remove(identities=["anna"])


def test_the_first_successful_write_migrates_a_version_1_file(version_1_path, build_tracked_record):
    with (
        Gallery(version_1_path, *FINGERPRINTS) as reader,
        Gallery(version_1_path, *FINGERPRINTS, create=True) as writer,
    ):
        assert reader.search([[0, 1]]) == [VERSION_1_MATCHES]
        with pytest.raises(InputError, match="dimensions"):
            writer.add(["c.jpg"], [[1, 0, 0]])
        assert version_1_path.read_bytes() == (FIXTURES / "gallery-v1.db").read_bytes()
        writer.upsert([build_tracked_record("c.jpg", [0, -1], "site", 4, "17")])
        (matches,) = reader.search([[0, 1]])
    assert matches[:2] == VERSION_1_MATCHES and (matches[2].run, matches[2].tracklet) == ("site", 4)
    assert execute_sql(version_1_path, "PRAGMA user_version") == [(2,)]
    Gallery(version_1_path, *FINGERPRINTS).close()


def test_decomposed_labels_in_a_version_1_file_are_found_and_erased(version_1_path):
    execute_sql(version_1_path, "UPDATE entries SET identity = 'Jose\u0301', camera = 'entre\u0301e' WHERE id = 1")
    with Gallery(version_1_path) as gallery:
        assert gallery.count(Filter(["Jos\u00e9"], ["entr\u00e9e"])) == 1
        assert gallery.remove(identities=["Jos\u00e9"]) == 1
    assert b"Jos" not in version_1_path.read_bytes()


def test_format_version_2_loads(tmp_path):
    with Gallery(shutil.copy(FIXTURES / "gallery-v2.db", tmp_path), *FINGERPRINTS) as gallery:
        span = dict(video="door.mp4", start_seconds=192, end_seconds=199.5)
        tracked = Match("c.jpg", "17", "door", 1740839593, -1, run="/site@0123abcd", tracklet=42, **span)
        assert gallery.search([[0, 1]]) == [[*VERSION_1_MATCHES, tracked]]
        assert gallery.find_entries(["c.jpg"])["c.jpg"].digest == bytes(range(16))


@pytest.mark.parametrize("fixture_name", ["gallery-v1.db", "gallery-v2.db"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("PRAGMA user_version=3", "version 3.*Upgrade"),
        ("PRAGMA application_id=0", "did not write it"),
        ("CREATE TRIGGER t AFTER INSERT ON entries BEGIN DELETE FROM entries; END", "altered"),
        ("DROP TABLE header; CREATE VIEW header AS SELECT load_extension('x')", "altered"),
        ("DELETE FROM header", "header"),
        ("UPDATE entries SET embedding = x'00'", "wrong size"),
        ("UPDATE entries SET embedding = x'0000c07f0000c07f'", "not finite"),
    ],
)
def test_newer_and_altered_files_are_refused(tmp_path, fixture_name, change, message):
    path = shutil.copy(FIXTURES / fixture_name, tmp_path)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(change)
    with pytest.raises(InputError, match=message), Gallery(path, *FINGERPRINTS) as gallery:
        gallery.search([[0, 1]])


def test_a_file_of_another_kind_is_not_modified(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database " * 99)
    execute_sql(tmp_path / "other.db", "CREATE TABLE notes (text)")
    for path in list(tmp_path.iterdir()):
        content = path.read_bytes()
        with pytest.raises(InputError, match="not a gallery"):
            Gallery(path, "model", create=True)
        assert path.read_bytes() == content
