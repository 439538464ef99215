import io
import os
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from ams_mm.errors import InputError
from ams_mm.fileio import images
from ams_mm.fileio.images import (
    MAX_FILE_BYTES,
    convert_to_rgb,
    format_image_reference,
    format_unsupported_images,
    is_image,
    list_images,
    load_image,
    resize_image,
    split_image_reference,
)

IMAGE = np.array([[(200, 40, 40), (40, 200, 40)], [(40, 40, 200), (220, 220, 220)]], np.uint8)
IMAGE = IMAGE.repeat(32, axis=0).repeat(16, axis=1)
GRAY = IMAGE[..., 1]


def generate_noise(seed):
    return np.random.default_rng(seed).integers(256, size=(32, 16, 3), dtype=np.uint8)


def write_image(path, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(generate_noise(seed)).save(path)
    return path


def encode_image(array, image_format="JPEG", **options):
    stream = io.BytesIO()
    Image.fromarray(array).save(stream, image_format, **options)
    return stream.getvalue()


@pytest.mark.parametrize(
    "mode, suffix",
    [("RGB", suffix) for suffix in ("jpg", "JFIF", "jpe", "png", "bmp", "webp", "avif", "tif")]
    + [("RGBA", "png"), ("P", "png"), ("CMYK", "jpg")],
)
def test_color_modes_decode_to_the_same_rgb(tmp_path, mode, suffix):
    path = tmp_path / f"人 物.{suffix}"
    Image.fromarray(IMAGE).convert(mode, palette=Image.Palette.ADAPTIVE).save(path, quality=98, lossless=True)
    loaded = load_image(path)
    assert list_images(tmp_path) == [str(path)]
    assert loaded.dtype == np.uint8 and loaded.flags.writeable
    assert np.abs(loaded.astype(int) - IMAGE).mean() < 3
    with Image.open(path) as image:
        assert np.abs(loaded.astype(int) - convert_to_rgb(image)).max() <= 1


@pytest.mark.parametrize("stored, suffix", [(GRAY, "png"), (GRAY, "jpg"), (GRAY.astype(np.uint16) * 257, "png")])
def test_gray_images_keep_their_values(tmp_path, stored, suffix):
    Image.fromarray(stored).save(tmp_path / f"a.{suffix}", quality=100)
    assert np.abs(load_image(tmp_path / f"a.{suffix}").astype(int) - np.dstack([GRAY] * 3)).max() <= 1


@pytest.mark.parametrize("orientation, quarter_turns", [(3, 2), (6, 1), (8, 3)])
@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
def test_exif_orientation_is_applied(tmp_path, image_format, orientation, quarter_turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    (tmp_path / "a.jpg").write_bytes(encode_image(np.rot90(IMAGE, quarter_turns), image_format, exif=exif, quality=98))
    assert np.abs(load_image(tmp_path / "a.jpg").astype(int) - IMAGE).mean() < 3


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"<html>",
        encode_image(generate_noise(0))[:-150],
        encode_image(generate_noise(0), "PNG")[:-150],
        b"\xff\xd8\xff\xd9",
        None,
    ],
)
def test_error_names_an_unreadable_file(tmp_path, content):
    if content is not None:
        (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(InputError, match=r"bad\.jpg cannot be read"):
        load_image(tmp_path / "bad.jpg")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side_length", [7_100, 10_000, 60_000])
def test_pixel_limit_is_checked_on_the_header(tmp_path, side_length):
    jpeg = bytearray(encode_image(IMAGE))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, side_length, side_length)
    png = bytearray(encode_image(IMAGE, "PNG"))
    struct.pack_into(">II", png, 16, side_length, side_length)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    for content in (jpeg, png):
        (tmp_path / "huge.jpg").write_bytes(content)
        with pytest.raises(InputError, match=r"huge\.jpg has more than 50 megapixels"):
            load_image(tmp_path / "huge.jpg")


@settings(max_examples=300)
@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's, about damaged metadata
@given(
    content=st.sampled_from(
        [encode_image(IMAGE, image_format) for image_format in ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "AVIF")]
        + [encode_image(IMAGE, progressive=True), encode_image(GRAY.astype(np.uint16) * 257, "TIFF")]
    ),
    offset=st.integers(0, 700),
    value=st.integers(0, 255),
)
def test_damaged_header_gives_an_image_or_an_input_error(tmp_path_factory, content, offset, value):
    damaged_content = bytearray(content)
    damaged_content[offset % len(content)] = value
    path = tmp_path_factory.getbasetemp() / "damaged.jpg"
    path.write_bytes(damaged_content)
    try:
        assert load_image(path, (8, 4)).shape == (8, 4, 3)
    except InputError as error:
        assert str(path) in str(error)


def test_file_size_limit_is_checked_before_reading(tmp_path):
    path = write_image(tmp_path / "large.jpg")
    os.truncate(path, 16 * MAX_FILE_BYTES)  # sparse
    with pytest.raises(InputError, match=r"large\.jpg .*8,192 MiB exceed the limit of 512 MiB"):
        load_image(path)


def test_fifo_is_rejected_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    with pytest.raises(InputError, match="not a regular file"):
        load_image(tmp_path / "pipe.jpg")


def test_upscaling_is_bilinear():
    expected = np.asarray(Image.fromarray(generate_noise(0)).resize((32, 96), Image.Resampling.BILINEAR))
    assert np.abs(resize_image(generate_noise(0), (96, 32)).astype(int) - expected).max() <= 2


@pytest.mark.parametrize("size", [(20, 10), (200, 10)])
def test_downscaling_does_not_alias(size):
    stripes = np.zeros((100, 90, 3), np.uint8)
    stripes[:, ::3] = 255
    assert np.array_equal(resize_image(stripes, size), np.full((*size, 3), 85))


def test_listing_follows_links_and_skips_hidden_files(tmp_path):
    names = ["a b/1.png", "a b/2.JPG", "a b/3.jpeg", "a b/4.bmp", "a b/5.webp", "a b/6.jpg.jpg", "мир/deep/7.jpg"]
    for name in [*names, "._x.jpg", "__MACOSX/8.jpg", ".hidden/9.jpg"]:
        write_image(tmp_path / "data" / name)
    for name in ("Thumbs.db", ".DS_Store"):
        (tmp_path / "data" / name).touch()
    (tmp_path / "data/linked").symlink_to(write_image(tmp_path / "elsewhere/10.jpg").parent)
    (tmp_path / "data/link.jpg").symlink_to(tmp_path / "elsewhere/10.jpg")
    (tmp_path / "data/мир/loop").symlink_to(tmp_path / "data")
    paths = list_images(tmp_path / "data")
    assert paths == sorted(str(tmp_path / "data" / name) for name in [*names, "link.jpg", "linked/10.jpg"])
    assert {load_image(path).shape for path in paths} == {(32, 16, 3)}


def test_listing_reports_unsupported_image_formats(tmp_path):
    for name in ("b.HEIC", "a.gif", "._b.HEIC", "notes.txt", "c.jpg"):
        (tmp_path / name).touch()
    unsupported = []
    assert list_images(tmp_path, unsupported) == [str(tmp_path / "c.jpg")]
    assert unsupported == [str(tmp_path / "a.gif"), str(tmp_path / "b.HEIC")]
    assert all(text in format_unsupported_images(unsupported) for text in ("Skipped 2", "b.HEIC"))


@given(box=st.tuples(st.integers(-20, 20), st.integers(-40, 40), st.integers(-2, 40), st.integers(-2, 80)))
def test_reference_gives_the_frame_pixels_inside_the_box(tmp_path_factory, box):
    path = write_image(tmp_path_factory.getbasetemp() / "frame #1.png")
    reference = format_image_reference(path, box)
    assert split_image_reference(reference) == (str(path), box) and is_image(reference)
    left, top, width, height = box
    rows = [row for row in range(32) if top <= row < top + height]
    columns = [column for column in range(16) if left <= column < left + width]
    if rows and columns:
        assert np.array_equal(load_image(reference), generate_noise(0)[rows][:, columns])
    else:
        with pytest.raises(InputError, match=r"frame #1\.png: box .* covers no pixel"):
            load_image(reference)


def test_reference_rounds_edges_and_rejects_non_finite_boxes():
    assert format_image_reference("a.jpg", (0.6, 1.4, 2.6, 2.4)) == "a.jpg#xywh=1,1,2,3"
    with pytest.raises(InputError, match=r"a\.jpg: box=\(nan"):
        format_image_reference("a.jpg", (float("nan"), 0, 1, 1))


@pytest.mark.parametrize("name", ["a#1.png", "a#xywh=0,0,2,2.png", "a.png#xywh=0,0,2,2"])
def test_existing_file_name_is_not_a_reference(tmp_path, name):
    path = write_image(tmp_path / "source.png").rename(tmp_path / name)
    assert np.array_equal(load_image(path), generate_noise(0))


def test_frame_is_decoded_once_until_its_content_changes(tmp_path, monkeypatch):
    decoded, decode_image = [], images._decode_image
    monkeypatch.setattr(images, "_decode_image", lambda data: decoded.append(data) or decode_image(data))
    for seed in (101, 102):
        path = write_image(tmp_path / "frame.bmp", seed)
        os.utime(path, (0, 0))  # both versions have the same size, inode and modification time
        for top in range(5):
            crop = load_image(format_image_reference(path, (0, top, 16, 8)))
            assert np.array_equal(crop, generate_noise(seed)[top : top + 8])
            crop[:] = 0
    assert len(decoded) == 2


def test_threads_receive_crops_of_their_own_frames(tmp_path):
    references = [
        format_image_reference(write_image(tmp_path / f"{seed}.png", seed), (1, 2, 8, 8)) for seed in range(7)
    ]
    with ThreadPoolExecutor(4) as executor:
        crops = list(executor.map(load_image, references * 40))
    assert np.array_equal(crops, [generate_noise(seed)[2:10, 1:9] for seed in range(7)] * 40)
