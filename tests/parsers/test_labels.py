import glob

import pytest

from ams_mm.errors import InputError
from ams_mm.parsers.catalog import open_listing
from ams_mm.parsers.image_paths import find_images
from ams_mm.parsers.labels import TrackletLabel, read_crops
from tests.layouts import create_empty_files


def read_labels(inputs, **options):
    return [crop[1:3] for crop in read_crops(inputs, **options)[0]]


@pytest.mark.parametrize(
    "names, options, expected",
    [
        ("a.jpg b.png", {}, [(None, None), (None, None)]),
        ("-1_c2s1.jpg 0000_c1.jpg 0007_c12s1.jpg", {}, [(None, "02"), ("0000", "01"), ("0007", "12")]),
        ("anna/1.jpg", {}, [("anna", None)]),
        ("anna/door/1.jpg anna/hall/1.jpg", {}, [("anna", "door"), ("anna", "hall")]),
        ("anna/door/1.jpg bo/hall/1.jpg notes.txt list.csv", {}, [("anna", "door"), ("bo", "hall")]),
        ("-1/1.jpg 0000/1.jpg", {}, [(None, None), ("0000", None)]),
        ("anna/17_c1_0.jpg", {}, [("anna", "01")]),
        ("anna/17_c1_0.jpg anna/18_c2_0.jpg bo/19_c1_0.jpg", {}, [("anna", "01"), ("anna", "02"), ("bo", "01")]),
        ("cam1/1.jpg cam2/1.jpg", {}, [(None, "cam1"), (None, "cam2")]),
        ("door/7/1.jpg hall/1.jpg", dict(folders="camera"), [(None, "door"), (None, "hall")]),
        ("anna/door/1.jpg bo/hall/1.jpg", dict(folders="camera"), [(None, "door"), (None, "hall")]),
        ("1.jpg 2.jpg", dict(folders="camera"), [(None, "people"), (None, "people")]),
        ("x/0001_c3.jpg", dict(folders="camera"), [("0001", "03")]),
        ("a/b/c/1.jpg", dict(folders="nothing"), [(None, None)]),
        ("1.jpg a/b/c/1.jpg", dict(identity="bo", camera="door"), [("bo", "door"), ("bo", "door")]),
        ("x/anna/1.jpg y/bo/1.jpg", dict(pattern="{camera}/{identity}/*"), [("anna", "x"), ("bo", "y")]),
        ("anna/x/1.jpg", dict(pattern="{identity}/{camera}/*"), [("anna", "x")]),
        ("query/anna/1.jpg gallery/bo/1.jpg", dict(splits=["gallery"]), [("bo", None)]),
        ("anna/1.jpg nobody/1.jpg", dict(distractors=["nobody"]), [("anna", None), (None, None)]),
    ],
)
def test_labels_depend_on_neither_the_working_directory_nor_shell_expansion(
    tmp_path, monkeypatch, names, options, expected
):
    root = create_empty_files(tmp_path / "people", names.split())
    for directory, arguments in (
        (tmp_path, [str(root), "people", "people/", "people/*", "./people/*", f"{root}/*"]),
        (root, [".", "*", "../people", "./*"]),
    ):
        monkeypatch.chdir(directory)
        for argument in arguments:
            assert read_labels(sorted(glob.glob(argument)), **options) == expected, argument
    assert read_labels([root, root], **options) == expected


def test_some_of_the_subdirectories_are_read_as_in_their_parent(tmp_path):
    create_empty_files(tmp_path, ["anna/door/1.jpg", "bo/hall/1.jpg", "cy/door/1.jpg"])
    assert read_labels([tmp_path / "cy", tmp_path / "bo"]) == [("cy", "door"), ("bo", "hall")]
    assert read_labels([tmp_path / "cy", tmp_path / "bo"], pattern="{camera}/*") == [(None, "door"), (None, "hall")]
    assert read_labels([tmp_path / "cy/door/1.jpg"], pattern="{identity}/{camera}/*") == [("cy", "door")]


def test_shell_expansion_does_not_make_a_pattern_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(create_empty_files(tmp_path, ["anna/door/1.jpg", "bo/hall/1.jpg"]))
    for inputs in (["."], ["anna", "bo"]):
        with pytest.raises(InputError, match="no match for the pattern"):
            read_crops(inputs, pattern="{identity}/*")


def test_the_description_has_the_pattern_an_example_the_counts_and_the_skipped_files(tmp_path):
    create_empty_files(tmp_path, ["anna/door/1.jpg", "bo/door/1.jpg", "bo/door/2.HEIC"])
    summary, note = read_crops([tmp_path])[1].splitlines()
    assert summary.endswith(
        "pattern '{identity}/{camera}/*'; 2 images, 2 identities, 1 cameras; "
        "anna/door/1.jpg has identity anna, camera door"
    )
    assert "Skipped 1 " in note and "2.HEIC" in note


def test_a_manifest_may_omit_any_label(tmp_path):
    file = tmp_path / "list.csv"
    rows = "Title\r\nPath;Time;camera;identity\r\n\r\nb.jpg;1970-01-02T01:00+01:00;;007\r\na.jpg;;x;-1\r\nc.jpg;5\r\n"
    file.write_bytes(rows.encode("utf-8-sig"))
    assert [crop[1:4] for crop in read_crops([file])[0]] == [("007", None, 86400), (None, "x", None), (None, None, 5)]


@pytest.mark.parametrize(
    "content, message",
    [
        ("path,time\na.jpg,1\nb.jpg,noon\n", r"list.csv, line 3: .*'noon' is not a time"),
        ("path,tracklet,video,start_seconds,end_seconds\na.jpg,1,a.mp4,NaN,2\n", "line 2: .*'NaN' is not a plain"),
        ("path,identity\na.jpg,anna\na.jpg,bo\n", "line 3: .* two identities"),
    ],
)
def test_an_invalid_row_is_refused(tmp_path, content, message):
    (tmp_path / "list.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_crops([tmp_path / "list.csv"])


def test_splits_are_selected_or_reported(tmp_path):
    file = tmp_path / "list.csv"
    file.write_text("path,identity,subset\na.jpg,anna,train\nb.jpg,bo,val\n")
    assert "using all splits: train (1), val (1). Pass --split" in read_crops([file])[1]
    assert read_labels([file], splits=["val"]) == [("bo", None)]
    with pytest.raises(InputError, match=r"--split query: .* It has: train \(1\), val"):
        read_crops([file], splits=["query"])


def test_a_tracking_directory_stands_for_its_manifest(tmp_path):
    site = create_empty_files(tmp_path / "site", ["crops/door/1.jpg", "crops/door/unlisted.jpg", "index.html"])
    (site / "tracklets.csv").write_text(
        "path,identity,camera,tracklet,frame,time,video,start_seconds,end_seconds,first_frame,last_frame\n"
        "crops/door/1.jpg,17,door,42,1345,,door.mp4,192.000,199.500,1345,1394\n"
    )
    path = str(site / "crops/door/1.jpg")
    tracklet = TrackletLabel(str(site / "tracklets.csv"), 42, "door.mp4", 192, 199.5, 1345, 1394)
    for inputs in ([site], sorted(site.iterdir()), [tmp_path]):
        crops, description = read_crops(inputs)
        assert crops == [(path, "17", "door", None, tracklet)] and "unused" not in description
    with pytest.raises(InputError, match="Name each as a dataset"):
        open_listing(tmp_path)
    listing = open_listing(site)
    assert (listing.name, listing.records) == ("site", [(path, "17", "door", "")])
    assert find_images([site]) == [path]
