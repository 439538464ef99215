import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from ams_mm.errors import InputError
from ams_mm.retrieval import Entry, Filter, Gallery, Match
from ams_mm.retrieval.gallery import StoredEntry, index


def get_keys(results):
    return [[match.key for match in matches] for matches in results]


@pytest.fixture(params=["exact", "quantized"])
def index_kind(request, monkeypatch):
    if request.param == "quantized":
        pytest.importorskip("faiss")
        monkeypatch.setattr(index, "MAX_EXACT_ENTRIES", 100)


def test_every_kind_of_search_equals_brute_force_under_every_filter(gallery, generate_columns, monkeypatch, index_kind):
    monkeypatch.setattr(index, "BATCH_ROWS", 700)
    monkeypatch.setattr("ams_mm.retrieval.gallery.gallery.PAGE_ROWS", 700)
    keys, embeddings, identities, cameras, times = generate_columns(3000, dimension=131)
    gallery.add(keys, 3 * embeddings, identities, cameras, times)
    queries, rows = embeddings[::300] + 0.8 * embeddings[17::300], np.arange(3000)
    scores = queries.astype(float) @ embeddings.T / np.linalg.norm(queries, axis=1, keepdims=True)
    for where, mask in [
        (Filter(), rows >= 0),
        (Filter(cameras=[1, "3"], runs=["none"]), rows % 2 == 1),
        (Filter(since=30, until=45), (rows >= 20) & (rows <= 30)),
        (Filter(identities="person-0007", cameras=["0"]), np.isin(rows, [72, 76])),
        (Filter(identities=["nobody' OR 1 --"]), rows < 0),
        (Filter(cameras=[]), rows < 0),
    ]:
        best_rows = rows[mask][(-scores[:, mask]).argsort(axis=1)[:, :10]]
        assert gallery.count(where) == mask.sum()
        assert [entry.key for entry in gallery.iter_entries(where)] == [keys[row] for row in rows[mask]]
        for exact in (True, False):
            results = gallery.search(queries, where=where, exact=exact)
            assert get_keys(results) == [[keys[row] for row in query_rows] for query_rows in best_rows]
            assert [match.score for match in results[0]] == pytest.approx(scores[0, best_rows[0]], abs=1e-6)


def test_the_index_follows_the_writes_of_another_connection(gallery, generate_columns, index_kind):
    keys, embeddings, identities, *_ = generate_columns(2000)
    with Gallery(gallery.path, "model") as writer:
        assert gallery.search(embeddings[:1]) == [[]]
        for size in (5, 8, 90, 700, 900, 1990):
            writer.add(keys[:size], embeddings[:size], identities[:size])
            assert get_keys(gallery.search(embeddings[[0, size - 1]], 1)) == [[keys[0]], [keys[size - 1]]]
        assert writer.remove(identities=[identities[1989]], keys=[keys[0]]) == 11
        writer.add(keys[1990:], embeddings[1990:])
        queries = embeddings[[0, 1989, 1999]]
        assert gallery.search(queries) == gallery.search(queries, exact=True)
        writer.upsert([StoredEntry(Entry(keys[1999], None, None, None), -embeddings[1999], None)])
    assert get_keys(gallery.search(-embeddings[1999:], 1)) == [[keys[1999]]]
    assert len(gallery.search(embeddings[:1], 10**6)[0]) == 1989


def test_recall_is_maintained_if_camera_offsets_dominate_the_codes(gallery, monkeypatch):
    pytest.importorskip("faiss")
    monkeypatch.setattr(index, "MAX_EXACT_ENTRIES", 100)
    monkeypatch.setattr(index, "MIN_SHORTLIST", 30)
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(4050, 48)) + 3 * rng.normal(size=(8, 48))[np.arange(4050) % 8]
    gallery.add(range(4000), embeddings[:4000])
    expected, actual = (get_keys(gallery.search(embeddings[4000:], exact=exact)) for exact in (True, False))
    assert np.mean([np.isin(*pair) for pair in zip(expected, actual, strict=True)]) >= 0.98


def test_k_matches_are_the_best_entries_of_k_different_tracklets(gallery, build_tracked_record, index_kind):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(40), rng.integers(1, 15, 40))
    embeddings = rng.normal(size=(40, 24))[groups] + 0.2 * rng.normal(size=(len(groups), 24))
    is_tracked, rows = groups < 36, np.arange(len(groups))
    gallery.add(rows[~is_tracked], embeddings[~is_tracked])
    gallery.search(embeddings[:1])  # the size of the largest tracklet must not stay cached
    gallery.upsert(  # two runs that use the same tracklet numbers
        [
            build_tracked_record(str(row), embeddings[row], f"run{group % 2}", int(group // 2), "1")
            for row, group in zip(rows[is_tracked], groups[is_tracked], strict=True)
        ]
    )
    groups, queries = np.where(is_tracked, groups, 100 + rows), embeddings[::25]
    expected = []
    for scores in queries @ (embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)).T:
        best_rows = [rows[groups == group][scores[groups == group].argmax()] for group in set(groups)]
        expected.append([str(row) for row in sorted(best_rows, key=lambda row: -scores[row])[:6]])
    assert get_keys(gallery.search(queries, 6, exact=True)) == get_keys(gallery.search(queries, 6)) == expected
    assert {match.run for match in gallery.search(queries, 40, where=Filter(runs=["run1"]))[0]} == {"run1"}


def test_an_identity_number_applies_only_within_its_run(gallery, build_tracked_record):
    runs = [("monday", "17"), ("tuesday", "17"), ("monday", "anna"), ("tuesday", "anna"), ("tuesday", "18")]
    gallery.upsert([build_tracked_record(f"{run}{name}", [1, 0], run, 1, name) for run, name in runs])
    gallery.add(["badge"], [[0, 1]], ["17"])
    assert gallery.get_info().identities == 5
    for call in (
        lambda: gallery.check_filter(Filter(["17"])),
        lambda: gallery.remove(identities=["18", "17"]),
        lambda: gallery.remove(where=Filter(["17"])),
    ):
        with pytest.raises(InputError, match=r"'17' is ambiguous.*none, monday, tuesday"):
            call()
    assert gallery.remove(identities=["anna", "18"]) == 3
    assert gallery.remove(identities=["17"], where=Filter(runs=["monday", "none"])) == 2
    assert gallery.list_keys() == ["tuesday17"]


def test_adding_is_idempotent_and_stores_labels_as_text(gallery):
    assert gallery.add([Path("a"), "b"], np.eye(3)[:2], ["007", None], ["<b>", None], [5, None]) == 2
    assert gallery.add(["b", "c", "c"], np.eye(3), [None, 7, 7]) == 1
    assert gallery.add([], np.zeros((0, 3))) == 0
    assert gallery.find_entries(["z", Path("a"), "c", "y"]).keys() == {"a", "c"}
    assert gallery.search([[2, 0, 0], [0, 0, 1]], threshold=0.5) == [[Match("a", "007", "<b>", 5, 1)], []]
    assert get_keys(gallery.search([[0, 1, 0]], where=Filter(until=9))) == [["a"]]
    info = gallery.get_info()
    assert (info.entries, info.identities, info.cameras, info.dimension, info.latest) == (3, 2, {"<b>": 1}, 3, 5)


@pytest.mark.parametrize("query_form", ["NFC", "NFD"])
def test_labels_match_in_every_unicode_normal_form(gallery, query_form):
    names = [unicodedata.normalize(form, "José 한") for form in ("NFC", "NFD", query_form)]
    gallery.add(["a", "b"], np.eye(2), names[:2], names[:2])
    where = Filter(identities=names[2:], cameras=names[2:])
    assert [len(gallery.search([[1, 0]], where=where)[0]) for _ in ("scan", "index")] == [2, 2]
    assert gallery.remove(identities=names[2:]) == 2


@pytest.mark.parametrize(
    ("where", "message"),
    [
        (Filter(["anna", "ANNA"]), r"identity='ANNA' selects nothing.*Closest values: anna\."),
        (Filter(["7"]), r"Closest values: 0007\."),
        (Filter(cameras=["xyz"]), r"camera='xyz' selects nothing.*It has: door, hall\."),
        (Filter(runs=["site"]), "run='site' selects nothing"),
        (Filter(["anna"], ["hall"]), "identity='anna' and camera='hall' selects nothing.*no entry satisfies all"),
        (Filter(since=21), "since=21s selects nothing.*range from 10s to 20s"),
        (Filter(since=15, until=12), "range from 10s to 20s"),
        (Filter(["0007"], until=50), "have no times"),
        (Filter(cameras=[]), "selects nothing"),
    ],
)
def test_a_filter_that_selects_nothing_is_diagnosed(gallery, where, message):
    gallery.add(["a", "b", "c"], np.eye(3), ["anna", "bo", "0007"], ["door", "hall", None], [10, 20, None])
    gallery.check_filter(Filter(["anna", "bo"], ["door"], 10, 10))
    with pytest.raises(InputError, match=message):
        gallery.check_filter(where)


def test_removal_applies_the_filter_to_identities_and_keys(gallery):
    gallery.add(list("abcdef"), np.eye(6), ["anna"] * 3 + ["bo"] * 3, None, [1, 9, None] * 2)
    assert gallery.remove() == gallery.remove(identities=[], where=Filter(until=5)) == 0
    assert gallery.remove(identities=["anna"], keys=["e"], where=Filter(until=5)) == 1
    assert gallery.remove(where=Filter(until=9)) == 3
    assert sorted(gallery.list_keys()) == ["c", "f"]


def test_invalid_input_is_refused_and_changes_nothing(gallery):
    gallery.add(["a"], [[1, 0]], ["anna"])
    with Gallery(gallery.path) as without_model:
        for message, call in {
            "stores a with identity='anna', not 'bo'": lambda: gallery.add(["b", "a"], np.eye(2), ["bo", "bo"]),
            "2 dimensions, not 3": lambda: gallery.add(["b"], [[1, 0, 0]]),
            "2 dimensions, not 4": lambda: gallery.upsert([StoredEntry(Entry("a", None, None, 0), np.ones(4), None)]),
            "2 dimensions, not 1": lambda: gallery.search([[1]]),
            "NaN": lambda: gallery.add(["b"], [[np.nan, 0]]),
            "cameras has shape": lambda: gallery.add(["b"], [[1, 0]], cameras=[1, 2]),
            "Unicode": lambda: gallery.add(["b", "\udcff"], np.eye(2)),
            "at least 1": lambda: gallery.search([[1, 0]], 0),
            "without a model": lambda: without_model.search([[1, 0]]),
            "another model": lambda: Gallery(gallery.path, "other", create=True),
            "another calibration": lambda: Gallery(gallery.path, "model", "site"),
            "no gallery at": lambda: Gallery(gallery.path.with_name("typo.db"), "model"),
            "must be a file": lambda: Gallery(gallery.path.parent),
        }.items():
            with pytest.raises(InputError, match=message):
                call()
        assert list(without_model.iter_entries()) == [Entry("a", "anna", None, None)]
    assert list(gallery.path.parent.iterdir()) == [gallery.path]


def test_a_large_gallery_without_faiss_names_the_extra(gallery, monkeypatch):
    monkeypatch.setattr(index, "MAX_EXACT_ENTRIES", 1)
    monkeypatch.setitem(sys.modules, "faiss", None)
    gallery.add(["a", "b"], np.eye(2))
    assert get_keys(gallery.search([[0, 1]], 1)) == [["b"]]
    with pytest.raises(InputError, match=r'pip install "\.\[gallery\]"'):
        gallery.search([[0, 1]])
