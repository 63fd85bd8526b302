"""JPEG of 8 bits and more, JPEG-LS, JPEG 2000 and JPEG XL."""

import imagecodecs
import numpy as np
import pytest
from PIL import Image

import clspool
from clspool import files
from tests.commands.support import noise
from tests.files.support import RGBA, check_labelled, refusal

ENCODERS = {
    "lossless": lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=16),
    "lossless, 12 bits": lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=12),
    "LS": imagecodecs.jpegls_encode,
    "2000": lambda pixels: imagecodecs.jpeg2k_encode(pixels, bitspersample=12),
    "2000, bare": lambda pixels: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k"),
    "XL": lambda pixels: imagecodecs.jpegxl_encode(pixels, lossless=True, bitspersample=12),
    "XL, boxed": lambda pixels: imagecodecs.jpegxl_encode(pixels, lossless=True, usecontainer=True),
}


@pytest.mark.parametrize("kind", ENCODERS)
@pytest.mark.parametrize("shape, axes", [((37, 53), "YX"), ((37, 53, 3), "YXS")])
def test_deep_samples_keep_their_values(path, kind, shape, axes):
    path.write_bytes(ENCODERS[kind](pixels := noise(*shape, dtype=np.uint16) >> 4))
    check_labelled(path, pixels, axes)
    assert "--decode-limit" in refusal(path, limit=pixels.nbytes - 1)


def test_lossy_twelve_bit_jpeg(path):
    path.write_bytes(data := imagecodecs.jpeg8_encode(noise(37, 53, 3, dtype=np.uint16) >> 4, bitspersample=12))
    check_labelled(path, imagecodecs.jpeg8_decode(data), "YXS")


@pytest.mark.parametrize("count, options", [(2, {}), (3, {"colorspace": 2}), (4, {}), (6, {})])
def test_bands_of_jpeg_2000_are_not_colours(path, count, options):
    path.write_bytes(imagecodecs.jpeg2k_encode(bands := noise(37, 53, count, dtype=np.int16), **options))
    check_labelled(path, bands, "YXB")


def test_jpeg_2000_with_a_declared_alpha_is_colour(path):
    Image.fromarray(RGBA).save(path, "JPEG2000")
    check_labelled(path, RGBA, "YXS")


@pytest.mark.parametrize("shape, axes", [((5, 9, 11), "IYX"), ((5, 9, 11, 3), "IYXS"), ((9, 11, 4), "YXS")])
def test_frames_of_jpeg_xl_make_a_stack(path, shape, axes):
    path.write_bytes(imagecodecs.jpegxl_encode(pixels := noise(*shape), lossless=True))
    check_labelled(path, pixels, axes)


@pytest.mark.parametrize("shape", [(8, 16), (24, 56), (30, 40), (600, 31), (9, 9000)])
def test_the_size_of_jpeg_xl_is_checked_before_it_is_decoded(path, shape):
    path.write_bytes(imagecodecs.jpegxl_encode(noise(*shape), effort=1)[:20])
    reserved = []
    with pytest.raises(clspool.FormatError):
        files.read(str(path), files.ReadOptions(1 << 30, reserve=reserved.append))
    assert reserved == [shape[0] * shape[1]]


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"comment": b"\xff\xd9\xff\xc0", "subsampling": 0}])
@pytest.mark.parametrize("stray", [b"", b"\0junk\xff\0\xff\xff"])
def test_eight_bits_are_read_as_pillow_reads_them(path, mode, options, stray):
    Image.fromarray(noise(37, 53, 3)).convert(mode).save(path, "JPEG", dpi=(300, 150), **options)
    path.write_bytes(path.read_bytes().replace(b"\xff\xdb", stray + b"\xff\xdb", 1))
    with Image.open(path) as image:
        expected = np.asarray(image.convert("L" if mode == "L" else "RGB"))
    (labelled,) = files.read(str(path), files.ReadOptions(1 << 30))
    np.testing.assert_array_equal(labelled.array, expected, strict=True)
    assert labelled.metadata.plane["resolution"] == (300, 150)


def test_a_jpeg_that_ends_anywhere_is_refused(path):
    Image.fromarray(noise(8, 8)).save(path, "JPEG")
    data = path.read_bytes()
    for end in range(3, len(data)):
        path.write_bytes(data[:end])
        assert refusal(path)
