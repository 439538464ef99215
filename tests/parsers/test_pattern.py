import pytest

from ams_mm.errors import InputError
from ams_mm.parsers.pattern import Pattern


@pytest.mark.parametrize(
    "pattern, path, expected",
    [
        ("{camera}/{identity}/*", "door/007/1.jpg", ("007", "door", "")),
        ("{split}/**/{identity}/*", "Image_Train/a/b/anna/1.jpg", ("anna", "", "train")),
        ("{identity}/**", "anna/a/b/1.jpg", ("anna", "", "")),
        ("{identity}_*", "anna_1_2.jpg", ("anna", "", "")),
        ("*_{identity}", "1_2_anna.jpg", ("anna", "", "")),
        ("*_{identity}_*", "1_anna_2_3.jpg", ("anna", "", "")),
        ("{camera}-{identity}.png", "door-j.doe.PNG", ("j.doe", "door", "")),
        ("p{identity:d}_{:d}_c{camera:d}*", "p7_1_c012s1.jpg", ("0007", "12", "")),
        ("{identity}/{identity}/*", "day1/7/1.jpg", ("day1/7", "", "")),
        ("{identity}/*|{camera}/{identity}/*", "door/anna/1.jpg", ("anna", "door", "")),
        ("a (1)+\\{identity}\\*", "a (1)+/Jose\u0301/1.jpg", ("Jos\u00e9", "", "")),
    ],
)
def test_fields_are_extracted(pattern, path, expected):
    assert Pattern(pattern).match(path)[:3] == expected


@pytest.mark.parametrize(
    "pattern, path",
    [("{identity}/*", "a/b/1.jpg"), ("{identity}/*", "1.jpg"), ("{identity:d}_*", "x_1.jpg"), ("{split}/*", "x/1.jpg")],
)
def test_the_whole_path_must_match(pattern, path):
    assert Pattern(pattern).match(path) is None


@pytest.mark.parametrize("pattern", ["", "/{identity}/*", "{id}/*", "{identity/*", "*a" * 9, "**/**/**/*", "a" * 300])
def test_a_malformed_pattern_is_refused(pattern):
    with pytest.raises(InputError, match="pattern="):
        Pattern(pattern)
