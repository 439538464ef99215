import csv
from unicodedata import normalize

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ams_mm.errors import InputError
from ams_mm.fileio.output import escape_csv_cell
from ams_mm.parsers import csv_table
from ams_mm.parsers.catalog import open_listing
from ams_mm.parsers.image_paths import find_images
from ams_mm.parsers.manifest import format_manifest
from ams_mm.parsers.records import Record
from tests.layouts import write_image

CLEAN = "path,identity,camera,split\nimg/a b.jpg,007,north,train\nimg/é.jpg,7,south,query\n"
CELLS = st.text(st.characters(exclude_categories=("Cs", "Cc")) | st.sampled_from("'\"=-,;"), min_size=1)
CELLS = CELLS.filter(
    lambda cell: cell == normalize("NFC", cell.strip()) and cell not in ("-1", "1-", "(1)") and not cell.endswith(".0")
)
INVALID_ROWS = ["x.jpg,", "x,anna", ",anna", "x.jpg,Lee,Bo", "x\0.jpg,anna"]


def read_records(directory, content):
    (directory / "list.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return open_listing(directory / "list.csv").records


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("img/", "./img/"),
        CLEAN.replace("path,identity", 'Path,"IDENTITY"').replace("train", "Train"),
        "Crops, by identity; March\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "split,note,camera,identity,path\nquery,,south,7,img/é.jpg\ntrain,x,north,007,img/a b.jpg",
    ],
)
def test_spreadsheet_forms_give_the_clean_records(tmp_path, content):
    assert read_records(tmp_path, content) == [
        (str(tmp_path / "img/a b.jpg"), "007", "north", "train"),
        (str(tmp_path / "img/é.jpg"), "7", "south", "query"),
    ]


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "no header with path and identity"),
        ("path,identity\n", "lists no images"),
        ("path,identity,Identity\n", "two columns for the identity"),
        ("path,pid,person_id\n", "two columns for the identity: pid and person_id"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + "c.jpg,,north,train", "line 4: no identity"),
        (CLEAN + ",8,north,train", "line 4: the path '' names no image"),
        (CLEAN + "Total,15,,", "line 4: the path 'Total' names no image"),
        (CLEAN + "c.jpg,8,,train", "line 4: only some rows have a camera"),
        (CLEAN + "c.jpg,8,north", "line 4: only some rows have a split"),
        (CLEAN + "c.jpg,8,north,dev", "line 4: unknown split 'dev'"),
        (CLEAN + "c.jpg,-1,north,train", "line 4: a distractor"),
        (CLEAN + "c.jpg,Lee, Bo,north,train", "line 4: more cells than columns"),
        (CLEAN + "img/é.jpg,8,south,gallery", "line 4: .* is listed twice"),
        (CLEAN + '"c.jpg,8,north,train\nd.jpg,8,north,train', "not valid CSV"),
        pytest.param(CLEAN + "x" * 70_000, "line 4: longer than", id="long line"),
    ],
)
def test_an_invalid_manifest_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"list\.csv.*{message}"):
        read_records(tmp_path, content)


@pytest.mark.parametrize("limit, message", [("MAX_BYTES", "is larger than"), ("MAX_LINES", "more than 2 lines")])
def test_size_limits(tmp_path, monkeypatch, limit, message):
    monkeypatch.setattr(csv_table, limit, 2)
    with pytest.raises(InputError, match=message):
        read_records(tmp_path, CLEAN)


def test_one_name_in_two_encodings_is_one_identity(tmp_path):
    records = read_records(tmp_path, "path,identity\na.jpg,Jos\u00e9\nb.jpg,Jose\u0301\nc.jpg,-1.0")
    assert [record.identity for record in records] == ["Jos\u00e9", "Jos\u00e9", ""]


def test_paths_alone_keep_their_order(tmp_path):
    (tmp_path / "list.csv").write_text("path\nb.jpg\na.jpg\n")
    assert find_images([tmp_path / "list.csv"]) == [str(tmp_path / "b.jpg"), str(tmp_path / "a.jpg")]


@given(st.lists(st.tuples(CELLS | st.sampled_from(["", "-2", "=1+1", "'=1"]), CELLS), min_size=1, max_size=5))
def test_any_text_survives_a_round_trip_and_is_no_formula(tmp_path_factory, rows):
    directory = tmp_path_factory.getbasetemp()
    records = [Record(str(directory / f"={index}.jpg"), *row, "gallery") for index, row in enumerate(rows)]
    (directory / "written.csv").write_text(format_manifest(records, directory), encoding="utf-8")
    assert open_listing(directory / "written.csv").records == records
    with (directory / "written.csv").open(encoding="utf-8", newline="") as stream:
        assert all(cell == "-1" or cell[0] not in "=+-@" for row in csv.reader(stream) for cell in row)


@given(st.lists(st.tuples(CELLS, st.none() | st.sampled_from(INVALID_ROWS)), min_size=1, max_size=4))
def test_rows_are_read_up_to_the_first_invalid_one(tmp_path_factory, rows):
    directory = tmp_path_factory.getbasetemp()
    escaped = [escape_csv_cell(identity).replace('"', '""') for identity, _ in rows]
    lines = [f'{index}.jpg,"{identity}"' for index, identity in enumerate(escaped)]
    records = read_records(directory, "\n".join(["path,identity", *lines]))
    assert [record.identity for record in records] == [identity for identity, _ in rows]
    for index, (_, invalid_row) in enumerate(rows):
        if invalid_row:
            with pytest.raises(InputError, match=rf"list\.csv, line {index + 2}:"):
                read_records(directory, "\n".join(["path,identity", *lines[:index], invalid_row, *lines[index:]]))


@pytest.mark.parametrize(
    "header",
    ["img_path,pid,camera_id,subset", "File Name,Person ID,Cam,Set", "image,label,camid,partition"],
)
def test_synonyms_are_read_and_unused_columns_are_named(tmp_path, header):
    expected = read_records(tmp_path, CLEAN)
    assert read_records(tmp_path, CLEAN.replace("path,identity,camera,split", f"{header},score")) == expected
    assert open_listing(tmp_path / "list.csv").description.endswith("unused columns: score")


@pytest.mark.parametrize("column, values", [("id", "1 2"), ("label", "person car"), ("name", "a.jpg b.jpg")])
def test_a_generic_column_of_other_values_is_not_the_identity(tmp_path, column, values):
    with pytest.raises(InputError, match="is clearly the identity"):
        read_records(tmp_path, "path,{}\na.jpg,{}\nb.jpg,{}".format(column, *values.split()))


@pytest.mark.parametrize("cell", ["-1", "-1.00", "\u22121", "(1)", "1-"])
def test_every_number_format_of_minus_one_is_a_distractor(tmp_path, cell):
    assert read_records(tmp_path, f"path,identity\na.jpg,{cell}")[0].identity == ""


def test_names_that_differ_only_in_case_are_reported(tmp_path):
    read_records(tmp_path, CLEAN.replace("south", "North"))
    assert open_listing(tmp_path / "list.csv").description.endswith("count as different: North / north")


def test_a_specific_column_name_takes_precedence_over_a_generic_one(tmp_path):
    (record,) = read_records(tmp_path, "id,name,image,file_path,pid,fold\n1,x,y,a.jpg,7,3")
    assert record == (str(tmp_path / "a.jpg"), "7", "", "")


@pytest.mark.parametrize(
    "columns, boxes",
    [
        ("x1,y1,x2,y2", ["2,4,8,30", "10,12,15,22"]),
        ("xmin,xmax,ymin,ymax", ["2,8,4,30", "10,15,12,22"]),
        ("x,y,w,h", ["2,4,6,26", "10,12,5,10"]),
        ("bb_left,bb_top,bb_width,bb_height", ["2.2,4,5.9,26", '"10,0",12,5,10']),
        ("cx,cy,w,h", ["5,17,6,26", "12.5,17,5,10"]),
        ("x1,y1,x2,y2,width,height", ["2,4,8,30,16,32", "10,12,15,22,16,32"]),
        ("bbox_xyxy", ["2 4 8 30", "10 12 15 22"]),
        ("bbox", ['"[2, 4, 6, 26]"', '"[10, 12, 5, 10]"']),
        ("bbox", ['"(2, 4, 8, 30)"', '"(10, 12, 15, 22)"']),
    ],
)
def test_each_box_of_a_frame_is_a_crop(tmp_path, columns, boxes):
    frame = write_image(tmp_path / "frame.png")
    content = f"path,identity,{columns}\nframe.png,anna,{boxes[0]}\nframe.png,bo,{boxes[1]}"
    records = {record.identity: record.path for record in read_records(tmp_path, content)}
    assert records == dict(anna=f"{frame}#xywh=2,4,6,26", bo=f"{frame}#xywh=10,12,5,10")


@pytest.mark.parametrize(
    "columns, box, message",
    [
        ("bbox", "1 2 6 12", "Rename the column to bbox_xywh or bbox_xyxy"),
        ("x1,y1,x2,y2", "0.1,0.2,0.5,1.01", "line 2: .* normalized coordinates"),
        ("x1,y1,x2,y2", "10,12,5,10", "line 2: .* no area as xyxy"),
        ("x,y,w,h", "1,2,,4", "line 2: .* not four numbers"),
        ("x,y,w,h", "1,2,nan,4", "line 2: .* not four numbers"),
        ("x1,y1,x2,bottom", "1,2,3,4", "not a complete box"),
    ],
)
def test_an_ambiguous_or_invalid_box_is_refused(tmp_path, columns, box, message):
    write_image(tmp_path / "frame.png")
    with pytest.raises(InputError, match=message):
        read_records(tmp_path, f"path,identity,{columns}\nframe.png,anna,{box}")


def test_a_placeholder_identity_is_refused_until_it_is_marked(tmp_path):
    with pytest.raises(InputError, match=r"2 images have the identity 'unknown'.*\n.*--distractors 'unknown'"):
        read_records(tmp_path, "path,identity\na.jpg,unknown\nb.jpg,unknown\nc.jpg,anna")
    for distractors, expected in ((["unknown"], ""), (["-1"], "unknown")):
        records = open_listing(dict(name=tmp_path / "list.csv", distractors=distractors)).records
        assert [record.identity for record in records] == [expected, expected, "anna"]
