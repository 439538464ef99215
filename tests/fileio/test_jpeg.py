import io

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile

from ams_mm.errors import InputError
from ams_mm.fileio.images import load_image

END_OF_IMAGE = b"\xff\xd9"
ENCODINGS = {
    "baseline": ("RGB", {}),
    "optimized": ("RGB", dict(optimize=True, subsampling=0)),
    "restart_markers": ("RGB", dict(restart_marker_blocks=2)),
    "exif": ("RGB", dict(exif=b"Exif\0\0II*\0\x08\0\0\0\0\0\0\0\0\0" + END_OF_IMAGE)),
    "gray": ("L", {}),
    "cmyk": ("CMYK", {}),
    "progressive": ("RGB", dict(progressive=True)),
    "progressive_restart_markers": ("RGB", dict(progressive=True, restart_marker_rows=1)),
}


def encode_jpeg(pixels, encoding, quality=90):
    mode, options = ENCODINGS[encoding]
    stream = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(stream, "JPEG", quality=quality, **options)
    return stream.getvalue()


def generate_noise(height=48, width=32, seed=0):
    return np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)


@pytest.mark.parametrize("load_truncated_images", [False, True])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_truncation_at_any_offset_is_rejected(tmp_path, monkeypatch, encoding, load_truncated_images):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", load_truncated_images)
    data = encode_jpeg(generate_noise(), encoding)
    marker_offsets = [index for index in range(len(data) - 12) if data[index] == 0xFF and data[index + 1]]
    for length in [*range(2, len(data) - 12, 29), *marker_offsets]:
        for ending in (END_OF_IMAGE, END_OF_IMAGE * 2, b""):
            (tmp_path / "truncated.jpg").write_bytes(data[:length] + ending)
            with pytest.raises(InputError, match=r"truncated\.jpg cannot be read"):
                load_image(tmp_path / "truncated.jpg")


@settings(max_examples=200)
@given(
    encoding=st.sampled_from(list(ENCODINGS)),
    height=st.integers(1, 70),
    width=st.integers(1, 40),
    gray_row_count=st.integers(0, 70),
    quality=st.integers(5, 100),
    trailer=st.sampled_from([b"", b"\0" * 9, b"trailer" + END_OF_IMAGE]),
)
def test_complete_file_matches_pillow(tmp_path_factory, encoding, height, width, gray_row_count, quality, trailer):
    pixels = generate_noise(height, width, seed=quality)
    pixels[max(height - gray_row_count, 0) :] = 128  # the value with which libjpeg fills missing blocks
    data = encode_jpeg(pixels, encoding, quality)
    path = tmp_path_factory.getbasetemp() / "complete.jpg"
    path.write_bytes(data + trailer)
    assert np.array_equal(load_image(path), np.asarray(Image.open(io.BytesIO(data)).convert("RGB")))


def test_baseline_file_is_decoded_by_opencv_alone(tmp_path, monkeypatch):
    (tmp_path / "crop.jpg").write_bytes(encode_jpeg(generate_noise(), "baseline"))
    monkeypatch.delattr(ImageFile.ImageFile, "load")
    assert np.array_equal(load_image(tmp_path / "crop.jpg"), cv2.imread(str(tmp_path / "crop.jpg"))[..., ::-1])


def test_multi_picture_file_gives_its_first_image(tmp_path):
    first, second = (Image.fromarray(generate_noise(seed=seed)) for seed in range(2))
    first.save(tmp_path / "photo.jpg", "MPO", save_all=True, append_images=[second])
    with Image.open(tmp_path / "photo.jpg") as expected:
        assert np.array_equal(load_image(tmp_path / "photo.jpg"), np.asarray(expected))
