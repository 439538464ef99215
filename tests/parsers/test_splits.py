import hashlib
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ams_mm.errors import InputError
from ams_mm.parsers.catalog import open_listing
from ams_mm.parsers.records import Listing, Record
from ams_mm.parsers.splits import draw_test_identities, export_trials, split_by_identity
from tests.layouts import write_benchmark


def test_drawn_identities_follow_the_documented_hash():
    identities = [f"{number:04d}" for number in range(1, 120)]
    order = sorted(identities, key=lambda identity: hashlib.sha256(f"ilids/0/3/{identity}".encode()).hexdigest())
    assert draw_test_identities("ilids", reversed(identities), seed=0)[3] == set(order[:60])


@given(st.lists(st.tuples(st.sampled_from("abcde"), st.sampled_from("xyz"))), st.booleans(), st.floats(0.01, 1))
def test_no_identity_is_in_two_splits_and_every_query_has_a_match(samples, has_cameras, fraction):
    samples = [("a", "x"), ("a", "y"), *samples]
    records = [Record(str(index), identity, camera * has_cameras) for index, (identity, camera) in enumerate(samples)]
    split = Listing(Path(), split_by_identity(Listing(Path(), records), fraction, seed=1))
    assert [record[:3] for record in split.records] == [record[:3] for record in records]
    train, query, gallery = (split.get_records(name) for name in ("train", "query", "gallery"))
    assert query and not {record.identity for record in train} & {record.identity for record in query + gallery}
    for query_record in query:
        assert any(
            other.identity == query_record.identity and (other.camera != query_record.camera or not has_cameras)
            for other in gallery
        )


def test_exported_splits_work_on_another_copy(tmp_path):
    for copy in "ab":
        write_benchmark("ilids", tmp_path / copy, identity_count=3)
    export_trials(open_listing("ilids:seed=5", str(tmp_path / "a")), tmp_path / "splits.json")
    imported = open_listing(dict(name="ilids", splits=tmp_path / "splits.json"), str(tmp_path / "b"))
    assert imported.random_trials == open_listing("ilids:seed=5", str(tmp_path / "b")).random_trials
    assert imported.random_trials != open_listing("ilids", str(tmp_path / "b")).random_trials
    assert imported.notes == ["splits from splits.json"]


@pytest.mark.parametrize(
    "change, message",
    [
        (dict(format_version=2), "Upgrade"),
        (dict(dataset="prid"), "splits of prid"),
        (dict(splits=[]), "at least one split"),
        (dict(splits=[3]), "not a split file"),
        (dict(splits=[dict(query=["cam_a/9.bmp"], gallery=[])]), "lacks: cam_a/9.bmp"),
    ],
)
def test_an_invalid_split_file_is_refused(tmp_path, change, message):
    write_benchmark("viper", tmp_path, identity_count=1)
    stored = dict(
        format_version=1, dataset="viper", splits=[dict(query=["cam_a/000_45.bmp"], gallery=["cam_b/000_180.bmp"])]
    )
    (tmp_path / "splits.json").write_text(json.dumps(stored | change))
    with pytest.raises(InputError, match=message):
        open_listing(f"viper:splits={tmp_path / 'splits.json'}", str(tmp_path))
