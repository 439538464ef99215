import struct

import cv2
import numpy as np
import pytest
from PIL import Image

from ams_mm.errors import InputError
from ams_mm.fileio.images import convert_to_rgb, load_image

COLOR = np.random.default_rng(0).integers(256, size=(32, 16, 3))
GRAY = COLOR[..., 0]


def write_samples(path, samples):
    assert cv2.imwrite(str(path), samples[..., ::-1] if samples.ndim == 3 else samples)
    return path


def expand_to_rgb(pixels):
    return pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("pixels", [GRAY, COLOR, GRAY // 20, COLOR // 20], ids=["gray", "rgb", "dark", "dark_rgb"])
@pytest.mark.parametrize("scale", [256, 257])
def test_16_bit_image_matches_8_bit(tmp_path, suffix, pixels, scale):
    path = write_samples(tmp_path / f"a.{suffix}", (pixels * scale).astype(np.uint16))
    assert np.array_equal(load_image(path), expand_to_rgb(pixels))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("pixels", [GRAY, COLOR], ids=["gray", "rgb"])
@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14])
def test_undeclared_bit_depth_is_rejected(tmp_path, suffix, pixels, bit_depth):
    path = write_samples(tmp_path / f"a.{suffix}", (pixels << (bit_depth - 8)).astype(np.uint16))
    with pytest.raises(InputError, match=rf"a\.{suffix} .*bit depth is unknown"):
        load_image(path)


def test_opaque_alpha_does_not_hide_10_bit_samples(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.dstack([COLOR * 4, np.full_like(GRAY, 65535)]).astype(np.uint16))
    with pytest.raises(InputError, match="bit depth is unknown"):
        load_image(tmp_path / "a.png")


def test_declared_12_bit_tiff_matches_8_bit(tmp_path):
    bits = "".join(f"{sample << 4:012b}" for sample in GRAY.flat)
    strip = int(bits, 2).to_bytes(len(bits) // 8)
    tags = {256: 16, 257: 32, 258: 12, 259: 1, 262: 1, 273: 8, 277: 1, 278: 32, 279: len(strip)}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(strip))
    (tmp_path / "a.tif").write_bytes(header + strip + struct.pack("<H", len(tags)) + entries + bytes(4))
    assert np.array_equal(load_image(tmp_path / "a.tif"), expand_to_rgb(GRAY))


def test_float_image_in_unit_range_matches_8_bit(tmp_path):
    image = Image.fromarray((GRAY / 255).astype(np.float32))
    image.save(tmp_path / "a.tif")
    assert np.array_equal(load_image(tmp_path / "a.tif"), expand_to_rgb(GRAY))
    assert np.array_equal(convert_to_rgb(image), expand_to_rgb(GRAY))


@pytest.mark.parametrize(
    "samples",
    [
        (GRAY * 4.0).astype(np.float32),
        (GRAY / 128 - 1).astype(np.float32),
        np.where(GRAY > 9, 0.5, np.nan).astype(np.float32),
        (COLOR / 255).astype(np.float32),
        (COLOR / 255).astype(np.float64),
        GRAY.astype(np.int32),
        (GRAY << 23).astype(np.int32),
        (GRAY << 24).astype(np.uint32),
        (GRAY * 256 - 32768).astype(np.int16),
    ],
    ids=lambda samples: samples.dtype.name,
)
def test_samples_without_a_known_white_level_are_rejected(tmp_path, samples):
    with pytest.raises(InputError, match=r"a\.tif cannot be read"):
        load_image(write_samples(tmp_path / "a.tif", samples))


def test_signed_16_bit_tiff_has_15_value_bits(tmp_path):
    path = write_samples(tmp_path / "a.tif", (GRAY << 7).astype(np.int16))
    assert np.array_equal(load_image(path), expand_to_rgb(GRAY))
