import numpy as np
import pytest
from PIL import Image

from ams_mm.errors import InputError
from ams_mm.reports.strips import save_search_picture

COLORS = dict(red=(255, 0, 0), green=(0, 255, 0), blue=(0, 0, 255))


@pytest.fixture
def crops(tmp_path):
    for name, color in COLORS.items():
        Image.new("RGB", (20, 50), color).save(tmp_path / f"{name}.png")
    return [tmp_path / f"{name}.png" for name in COLORS]


def render_rows(tmp_path, rows):
    save_search_picture(tmp_path / "out.png", rows)
    with Image.open(tmp_path / "out.png") as image:
        return np.asarray(image)


def test_matches_follow_their_query_in_order(tmp_path, crops):
    red, green, blue = crops
    pixels = render_rows(tmp_path, [(red, [(blue, "Zoë\n0.9"), (green, "long " * 1000)])])
    lefts = [(pixels == COLORS[name]).all(2).any(0).argmax() for name in ("red", "blue", "green")]
    assert 0 < lefts[0] < lefts[1] < lefts[2]


def test_no_match_and_a_missing_file_are_drawn_differently(tmp_path, crops):
    no_match, missing_file = (
        render_rows(tmp_path, [(crops[0], [])]),
        render_rows(tmp_path, [(crops[0], [(tmp_path / "gone.jpg", "")])]),
    )
    assert no_match.shape == missing_file.shape and (no_match != missing_file).any()


def test_image_size_is_bounded(tmp_path, crops, monkeypatch):
    monkeypatch.setattr("ams_mm.visualization.search_image.MAX_ROWS", 2)
    monkeypatch.setattr("ams_mm.visualization.search_image.MAX_MATCHES", 2)

    def get_shape(excess_count):
        rows = [(crops[0], [(crops[1], "")] * (2 + excess_count)), *[(crops[0], [])] * (2 + excess_count)]
        return render_rows(tmp_path, rows).shape

    assert get_shape(1) == get_shape(1000)


def test_an_unknown_format_is_refused(tmp_path, crops):
    with pytest.raises(InputError, match=r"out\.txt"):
        save_search_picture(tmp_path / "out.txt", [(crops[0], [])])


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "avif", "tif"])
def test_only_an_earlier_search_picture_is_replaced(tmp_path, crops, suffix):
    path = tmp_path / f"out.{suffix}"
    Image.new("RGB", (240, 261), "white").save(path)
    with pytest.raises(InputError, match="--overwrite"):
        save_search_picture(path, [(crops[0], [])])
    save_search_picture(path, [(crops[0], [])], overwrite=True)
    first_content = path.read_bytes()
    save_search_picture(path, [(crops[1], [])])
    assert path.read_bytes() != first_content


@pytest.mark.parametrize("index", [0, 1])
def test_a_query_or_a_match_is_never_replaced(crops, index):
    content = crops[index].read_bytes()
    with pytest.raises(InputError, match="is the input"):
        save_search_picture(crops[index], [(crops[0], [(f"{crops[1]}#xywh=0,0,9,9", "")])], overwrite=True)
    assert crops[index].read_bytes() == content


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_an_unsigned_picture_of_version_1_is_replaced(tmp_path, crops, suffix):
    image = Image.new("RGB", (240, 261), "white")
    image.paste("red", (12, 12, 108, 204))
    image.paste("blue", (132, 12, 228, 204))
    image.save(tmp_path / f"out.{suffix}")
    save_search_picture(tmp_path / f"out.{suffix}", [(crops[0], [])])
    with Image.open(tmp_path / f"out.{suffix}") as replacement:
        assert replacement.size != image.size


def test_an_array_is_drawn_like_its_file(tmp_path, crops):
    pixels = np.full((50, 20, 3), COLORS["green"], np.uint8)
    expected = render_rows(tmp_path, [(crops[0], [(crops[1], "a")])])
    assert np.array_equal(render_rows(tmp_path, [(crops[0], [(pixels, "a")])]), expected)
    assert render_rows(tmp_path, [(pixels, [])]).shape == expected.shape
