import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from ams_mm.datasets.sources import load_sources
from ams_mm.datasets.targets import load_targets
from ams_mm.errors import InputError
from ams_mm.fileio.images import load_image
from ams_mm.parsers.catalog import BENCHMARKS, open_listing
from ams_mm.parsers.records import SPLITS, count_cameras, count_records
from tests.layouts import create_empty_files, generate_pixels, write_benchmark

# (identities, images) of train, query, gallery and all, then the cameras, with two training and two test identities.
LARGE_COUNTS = [(2, 8), (2, 4), (2, 4), (4, 16), 2]
MARKET_COUNTS = [(2, 8), (2, 4), (2, 6), (4, 16), 2]
EMPTY = (0, 0)
CASES = [
    *[("market1501", form, MARKET_COUNTS) for form in (None, "market1501/Market-1501-v15.09.15", "market1501")],
    *[("dukemtmc", form, LARGE_COUNTS) for form in (None, "dukemtmc-reid/DukeMTMC-reID", "dukemtmc/DukeMTMC-reID")],
    *[("cuhk02", form, [EMPTY, EMPTY, EMPTY, (10, 20), 10]) for form in (None, "cuhk02")],
    *[
        (spec, form, LARGE_COUNTS)
        for spec in ("cuhk03", "cuhk03:variant=labeled")
        for form in (None, "extracted", "mat")
    ],
    ("cuhk03:variant=merged", "merged", [(2, 8), EMPTY, (2, 8), (4, 16), 2]),
    *[("cuhk_sysu", form, [EMPTY, EMPTY, EMPTY, (4, 8), 0]) for form in (None, "fastreid", "metabin", "bau")],
    *[("msmt17", form, LARGE_COUNTS) for form in (None, "V2", "repacked", "flat")],
    *[("viper", form, [EMPTY, (2, 2), (2, 2), (4, 8), 2]) for form in (None, "viper/VIPeR", "viper", "metabin")],
    *[("prid", form, [EMPTY, (2, 2), (5, 5), (9, 13), 2]) for form in (None, "prid2011/prid_2011")],
    *[("grid", form, [EMPTY, (2, 2), (2, 5), (4, 8), 3]) for form in (None, "grid/underground_reid", "GRID")],
    *[
        ("ilids", form, [EMPTY, (2, 2), (2, 2), (4, 10), 0])
        for form in (None, "ilids/i-LIDS_Pedestrian/Persons", "QMUL-iLIDS/images")
    ],
]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AMS_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize("spec, form, expected", CASES)
def test_every_layout_is_read_by_name_and_by_path_without_writing(tmp_path, spec, form, expected):
    if form == "mat":
        pytest.importorskip("h5py")
    name, root = spec.partition(":")[0], tmp_path / "run1_c2"
    directory = write_benchmark(name, root, identity_count=2, form=form)
    before = sorted(root.rglob("*"))
    listing = open_listing(spec, str(root))
    assert [
        *(count_records(listing.get_records(split)) for split in (*SPLITS, "all")),
        count_cameras(listing.records),
    ] == expected
    assert len({Path(record.path).read_bytes() for record in listing.records}) == len(listing.records)
    assert sorted(root.rglob("*")) == before
    if "labeled" in spec:
        assert all("labeled" in record.path for record in listing.records)
    else:
        detected = open_listing(directory)
        assert (detected.format, detected.records) == (name, listing.records)


@pytest.mark.parametrize("name", sorted(BENCHMARKS.keys() - {"dukemtmc", "cuhk03"}))
def test_signature_files_identify_a_renamed_benchmark(tmp_path, name):
    directory = write_benchmark(name, tmp_path, identity_count=1).rename(tmp_path / "download")
    assert open_listing(directory).format == name


def test_a_data_root_is_not_mistaken_for_identities(tmp_path):
    for name in ("viper", "prid"):
        write_benchmark(name, tmp_path, identity_count=1)
    with pytest.raises(InputError, match="is a data root, with viper, prid"):
        open_listing(tmp_path)


def test_market_distractors_join_the_gallery_only(tmp_path):
    write_benchmark("market1501", tmp_path, identity_count=2)
    targets = load_targets([dict(name="market1501", distractors=True)], str(tmp_path))
    (split,) = targets.targets[0].splits
    assert (targets.identities[split.gallery] == -1).sum() == 2 + 3
    assert (targets.identities[split.query] >= 0).all()
    assert len(load_sources(["market1501:distractors=true"], str(tmp_path), use="all").paths) == 16


def test_cuhk03_crops_are_extracted_from_the_archive_unchanged(tmp_path):
    pytest.importorskip("h5py")
    write_benchmark("cuhk03", tmp_path, identity_count=2, form="mat")
    records = {Path(record.path).name: record for record in open_listing("cuhk03", str(tmp_path)).records}
    assert np.array_equal(load_image(records["2_001_2_07.png"].path), generate_pixels(("detected", 2, 1, 7)))
    assert records["2_001_2_07.png"].identity != records["1_001_2_07.png"].identity
    assert [records[f"1_002_1_0{sample}.png"].split for sample in (1, 2)] == ["query", "gallery"]


def test_cuhk03_archive_without_h5py_names_the_python_version(tmp_path, monkeypatch):
    create_empty_files(tmp_path, ["cuhk03/cuhk03_release/cuhk-03.mat"])
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"cuhk-03\.mat .*no build for 3\.15.* needs h5py"):
        open_listing("cuhk03", str(tmp_path))


@pytest.mark.parametrize(
    "name, splits",
    [
        ("market1501", ["train", "query", "gallery"]),
        ("market1501", ["bounding_box_train", "query", "bounding_box_test"]),
        ("DukeMTMC-reID", ["train", "query", "gallery"]),
        ("MSMT17", ["train", "test"]),
        ("grid", ["train", "probe", "gallery"]),
    ],
)
def test_user_data_under_the_name_of_a_benchmark_keeps_identity_zero(tmp_path, name, splits):
    names = [f"{split}/{identity:04d}_c1s1_0.jpg" for split in splits for identity in (0, 1)]
    listing = open_listing(create_empty_files(tmp_path / name, names))
    assert (listing.format, listing.expected) == ("market-style", {})
    assert [record.identity for record in listing.records] == ["0000", "0001"] * len(splits)


def test_cuhk03_without_its_protocol_can_only_be_used_whole(tmp_path):
    directory = write_benchmark("cuhk03", tmp_path, identity_count=2, form="extracted")
    (directory / "cuhk03_new_protocol_config_detected.mat").unlink()
    assert load_sources(["cuhk03"], str(tmp_path), use="all").num_identities == 4
    for load in (load_sources, load_targets):
        with pytest.raises(InputError, match=r"config_detected\.mat is missing"):
            load(["cuhk03"], str(tmp_path))


def test_one_variant_is_never_substituted_for_another(tmp_path):
    shutil.rmtree(write_benchmark("cuhk03", tmp_path, identity_count=1))
    with pytest.raises(InputError, match="variant=labeled"):
        open_listing("cuhk03", str(tmp_path))
    for form in ("V1", "V2"):
        write_benchmark("msmt17", tmp_path, identity_count=1, form=form)
    assert [open_listing(spec, str(tmp_path)).variant for spec in ("msmt17", "msmt17:variant=v2")] == ["V1", "V2"]


def test_grid_tests_the_identities_outside_each_official_training_half(tmp_path):
    directory = write_benchmark("grid", tmp_path, identity_count=2)
    test_identities = [
        [int(record.identity) for record in trial.query] for trial in open_listing(directory).random_trials
    ]
    assert len(test_identities) == 10 and test_identities[:3] == [[3, 4], [1, 4], [1, 2]]
    (directory / "features_and_partitions.mat").write_bytes(b"not a MAT file" * 20)
    with pytest.raises(InputError, match=r"features_and_partitions\.mat is not the published file"):
        open_listing(directory)
    (directory / "features_and_partitions.mat").unlink()
    assert open_listing(directory).notes == ["seeded splits: official file absent"]


def test_viper_refuses_an_identity_seen_by_one_camera(tmp_path):
    directory = write_benchmark("viper", tmp_path, identity_count=2)
    (directory / "cam_b/003_180.bmp").unlink()
    with pytest.raises(InputError, match="only one camera has the identity 0003"):
        open_listing(directory)
