"""Grey, colour, alpha and palettes, in every format that has them."""

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.commands.support import noise
from tests.files.support import GREY, RGB, RGBA, check, converted, read_all


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP", "WEBP"])
def test_colour_is_kept_or_made_pillows_grey(path, kind):
    Image.fromarray(RGB).save(path, kind, lossless=True)
    check(path, RGB)
    check(path, converted(Image.fromarray(RGB), "L"), grey=True)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_alpha_is_kept_with_colour_only(path, kind):
    Image.fromarray(RGBA).save(path, kind)
    check(path, RGBA)
    check(path, converted(Image.fromarray(RGBA), "L"), grey=True)
    Image.fromarray(RGBA[..., :2]).save(path, kind)
    check(path, RGBA[..., 0])


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP"])
def test_grey_palette_and_one_bit(path, kind):
    Image.fromarray(GREY).save(path, kind)
    check(path, GREY)
    for image, mode in [
        (Image.fromarray(RGB).quantize(200), "RGB"),
        (Image.fromarray(GREY).convert("RGB").quantize(16), "L"),
        (Image.fromarray(GREY > 100), "L"),
    ]:
        image.save(path, kind)
        check(path, converted(image, mode))
        check(path, converted(image, "L"), grey=True)


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_cmyk_becomes_rgb(path, kind):
    Image.frombytes("CMYK", (53, 37), RGBA.tobytes()).save(path, kind)
    with Image.open(path) as image:
        check(path, converted(image, "RGB"))
        check(path, converted(image.convert("RGB"), "L"), grey=True)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_sixteen_bits_are_kept(path, suffix, channels):
    """OpenCV filters the PNG's rows, and compresses the TIFF with LZW and a predictor."""
    pixels = noise(37, 53, channels, dtype=np.uint16)
    path.write_bytes(cv2.imencode(suffix, pixels[..., [2, 1, 0, 3][:channels]] if channels > 1 else pixels)[1])
    check(path, pixels.squeeze())
    if channels > 1:
        (grey,) = read_all(path, grey=True)
        assert grey.dtype == np.uint16
        assert np.abs(grey - pixels[..., :3] @ [0.299, 0.587, 0.114]).max() < 1.5
