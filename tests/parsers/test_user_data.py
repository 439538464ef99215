import random
import re
from itertools import product

import pytest

from ams_mm.errors import InputError
from ams_mm.parsers.catalog import open_listing
from ams_mm.parsers.directory import read_inferred, read_with_pattern
from tests.layouts import create_empty_files


def read_labels(directory, names, **options):
    """Return ``identity,camera,split`` of each record, without trailing empty fields."""
    listing = open_listing(dict(name=create_empty_files(directory, names.split()), **options))
    return [",".join(record[1:]).rstrip(",") for record in listing.records]


@pytest.mark.parametrize("wrapper", ["", "unpacked/", "run1_c2/"])
@pytest.mark.parametrize(
    "names, expected",
    [
        ("0001_c12s1_000151_00.jpg 2000_c7s1_000151_00.png -1_c1s1_000001_00.jpg", "0001,12 2000,07"),
        ("anna/1.jpg bo/1.jpg", "anna bo"),
        ("anna/1.jpg bo/1.jpg test/1.jpg", "anna bo test"),
        ("anna/a/1.jpg bo/b/1.jpg", "anna,a bo,b"),
        ("anna/door/1.jpg bo/door/1.jpg", "anna,door bo,door"),
        ("anna/xx/1.jpg bo/xx/1.jpg cy/yy/1.jpg di/yy/1.jpg", "anna,xx bo,xx cy,yy di,yy"),
        ("0001/1/1.jpg 0001/2/1.jpg 0002/1/1.jpg 0002/2/1.jpg", "0001,1 0001,2 0002,1 0002,2"),
        ("1/0001_c1.jpg 1/0001_c2.jpg 2/0002_c1.jpg", "0001,01 0001,02 0002,01"),
        ("x/0001_c1.jpg x/0002_c1.jpg y/0001_c2.jpg", "0001,01 0002,01 0001,02"),
        ("train/anna/1.jpg test/bo/1.jpg", "bo,,test anna,,train"),
        ("query/bo/1.jpg test/bo/2.jpg", "bo,,query bo,,gallery"),
        ("bounding_box_test/0000_c1.jpg query/0001_c2.jpg", ",01,gallery 0001,02,query"),
        ("gallery/0000_c1.jpg query/0000_c2.jpg", "0000,01,gallery 0000,02,query"),
        ("0000_c1.jpg 0001_c1.jpg", "0000,01 0001,01"),
        ("images/anna/1.jpg images/bo/1.jpg masks/anna/1.png meta/a.txt", "anna bo"),
        ("images/anna/1.jpg images/bo/1.jpg misc/logo.png", "anna bo"),
        ("train/1_c1.jpg test/query/2_c1.jpg test/gallery/2_c2.jpg", "0002,02,gallery 0002,01,query 0001,01,train"),
        ("test_query/anna/1.jpg test_gallery/anna/1.jpg", "anna,,gallery anna,,query"),
        ("occluded/anna/1.jpg occluded/bo/1.jpg whole/anna/1.jpg", "anna bo anna"),
        (
            "occluded_body_images/001/001_01.tif whole_body_images/001/001_01.tif whole_body_images/002/1.tif",
            "001 001 002",
        ),
        ("cam1/0001/1.jpg cam1/0002/1.jpg cam2/0001/1.jpg cam2/0002/1.jpg", "0001,cam1 0002,cam1 0001,cam2 0002,cam2"),
        ("train/0001/1.jpg test/A/0002/1.jpg test/B/0002/1.jpg", "0002,A,test 0002,B,test 0001,,train"),
        ("train/0001/1.jpg test/A/0002/1.jpg test/A/0003/1.jpg", "0002,,test 0003,,test 0001,,train"),
        ("bbox_train/0001/0001C1T0001F001.jpg bbox_test/00-1/00-1C1T0001F001.jpg", "0001,01,train"),
        ("image_query/0002_c002_00030600_0.jpg image_test/0002_c003_00030600_0.jpg", "0002,02,query 0002,03,gallery"),
        ("001_1_c11_015833.png 002_3_c2_015833.png", "0001,11 0002,02"),
        ("anna/17_c1_0.jpg bo/18_c2_0.jpg", "anna,01 bo,02"),
        ("anna/2025-03-01/1.jpg anna/2025-03-02/1.jpg bo/2025-03-01/1.jpg", "anna anna bo"),
        ("mon/anna/1.jpg tue/anna/1.jpg tue/bo/1.jpg", "anna anna bo"),
        ("mon/0001_c1.jpg mon/0002_c2.jpg tue/0001_c1.jpg", "0001,01 0002,02 0001,01"),
    ],
)
def test_a_layout_is_read_with_and_without_a_wrapper(tmp_path, wrapper, names, expected):
    names = " ".join(["__MACOSX/anna/._1.jpg", *(wrapper + name for name in names.split())])
    assert read_labels(tmp_path, names) == expected.split()


@pytest.mark.parametrize(
    "names, message",
    [
        ("", "holds no images"),
        ("anna/1.heic", r"holds no images.*\n.*1\.heic"),
        ("0001_c1.jpg 0002_c1.jpg person.jpg", r"person\.jpg: no match for the pattern '\{identity:d\}_c"),
        ("a.jpg b.jpg", "no directory is an identity"),
        ("cam1/anna_1.jpg cam2/anna_1.jpg", r"--pattern '\{camera\}/\{identity\}_\*'"),
        ("cam1/track_1/1.jpg cam2/track_1/1.jpg", "no directory is an identity"),
        ("2025-03-01/1.jpg 2025-03-02/1.jpg", "no directory is an identity"),
        ("anna/1.jpg anna/2.jpg", "the only identity"),
        ("anna/1.jpg bo/a/1.jpg", "different depths"),
        ("xx/anna/1.jpg xx/bo/1.jpg yy/anna/1.jpg yy/bo/1.jpg", r"--pattern '\{camera\}/\{identity\}/\*'"),
        ("1/anna/1.jpg 2/anna/1.jpg 3/anna/1.jpg 3/bo/1.jpg", "may be identities"),
        ("2023/anna/1.jpg 2024/anna/1.jpg 2025/anna/1.jpg 2025/bo/1.jpg", "may be identities"),
        ("0001/0001/1.jpg 0002/0001/1.jpg 0003/0001/1.jpg 0004/0002/1.jpg", "may be identities"),
        ("day1/1/1.jpg day1/2/1.jpg day2/1/1.jpg", r"--pattern '\{identity\}/\{identity\}/\*'"),
        ("cam1/1/1.jpg cam1/2/1.jpg cam2/1/1.jpg", "may be different people"),
        ("xx/0001_c1.jpg xx/0002_c2.jpg yy/0001_c1.jpg", "disagree about the identity"),
        ("door/0001_c1.jpg hall/0001_c1.jpg hall/0002_c1.jpg", "disagree about the camera"),
        ("20250301_c1_1.jpg 20250302_c1_1.jpg", "start with dates"),
        ("train/anna/1.jpg query/0001_c1.jpg", "train/anna/1.jpg"),
        ("query/anna/1.jpg gallery/anna/door/1.jpg", "only some test images have a camera"),
    ],
)
def test_an_ambiguous_layout_is_refused(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        read_labels(tmp_path, names)


def test_a_pattern_excludes_other_directories_and_refuses_other_names(tmp_path):
    pattern = "rgb/{identity}-{camera}"
    assert read_labels(tmp_path, "rgb/anna-x.jpg depth/anna-x.png", pattern=pattern) == ["anna,x"]
    assert open_listing(dict(name=tmp_path, pattern=pattern)).notes == ["left out 1 images in depth"]
    with pytest.raises(InputError, match=r"bo\.jpg: no match"):
        read_labels(tmp_path, "rgb/bo.jpg", pattern=pattern)
    with pytest.raises(InputError, match=r"has no \{identity\}"):
        read_labels(tmp_path, "", pattern="*/*")


IDENTITY_NAMES = [
    ["anna", "bo", "cy", "dana", "emil", "finn", "gus", "hana", "ivo"],
    *([template.format(7 + 3 * index) for index in range(9)] for template in ("{}", "{:04d}", "person_{}", "E{}x")),
]
CAMERA_NAMES = [
    ["cam1", "cam2", "cam3"],
    ["door", "hall", "till"],
    ["a", "b", "c"],
    ["1", "2", "3"],
    ["qx", "qy", "qz"],
]
GROUP_NAMES = [["images"], ["zz9"], ["occluded", "whole"], ["2025-03-01", "2025-03-02"], ["day1", "day2"]]
CLEAN_TEMPLATES = ["{identity}/{index}.jpg", "{identity}/{camera}/{index}.jpg", "{number}_c{view}s1_{index}.jpg"]
OTHER_TEMPLATES = [
    "{camera}/{identity}/{index}.jpg",
    "{group}/{identity}/{index}.jpg",
    "{group}/{identity}/{camera}/{index}.jpg",
    "{group}/{camera}/{identity}/{index}.jpg",
    "{identity}/{group}/{camera}/{index}.jpg",
    "{group}/{number}_c{view}_{index}.jpg",
    "{camera}/{number}_c{view}_{index}.jpg",
    "{number}/{number}C{view}T0001F{index}.jpg",
    "{identity}/{index}_c{view}_0.jpg",
]


def generate_layout(rng, templates):
    """Return the identity, camera and split of each path of a random site with more identities than cameras."""
    template = rng.choice(["", "{split}/"]) + rng.choice(templates)
    identities, groups = rng.choice(IDENTITY_NAMES)[: rng.randint(4, 9)], rng.choice(GROUP_NAMES)
    cameras = rng.choice(CAMERA_NAMES)[: rng.randint(1, 3)]
    labels = {}
    for (number, identity), (view, camera) in product(enumerate(identities, 1), enumerate(cameras, 1)):
        for group in groups if number < 3 or view == 1 or rng.random() < 0.7 else ():
            split = ("train", "test")[number % 2] if "{split}" in template else ""
            values = dict(identity=identity, camera=camera, group=group, split=split, number=f"{number:04d}", view=view)
            path = "/site/" + template.format(**values, index=len(labels))
            labels[path] = identity, camera if "{camera}" in template or "{view}" in template else "", split
    return labels


def has_expected_labels(result, expected):
    """Return whether each field partitions the images as the expected labels do."""
    if result.paths != list(expected):
        return False
    for field in range(3):
        pairs = {(actual[field], label[field]) for actual, label in zip(result.labels, expected.values(), strict=True)}
        if any(len({pair[side] for pair in pairs}) != len(pairs) for side in (0, 1)):
            return False
    return True


@pytest.mark.parametrize("templates, min_accepted", [(CLEAN_TEMPLATES, 490), (OTHER_TEMPLATES, 330)])
def test_a_random_layout_is_read_correctly_or_refused_with_a_correct_pattern(templates, min_accepted):
    accepted_count = 0
    for seed in range(500):
        expected = generate_layout(random.Random(seed), templates)
        paths = list(expected)
        try:
            results = [read_inferred("/site", paths, "identity", requires_identity=True)]
            accepted_count += 1
        except InputError as error:
            results = [read_with_pattern("/site", paths, text) for text in re.findall(r"--pattern '(.+?)'", str(error))]
        assert any(has_expected_labels(result, expected) for result in results), (
            seed,
            paths[-1],
            [r.method for r in results],
        )
    assert accepted_count >= min_accepted
