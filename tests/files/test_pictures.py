import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from tests.commands.support import noise
from tests.files.support import GREY, RGB, check, read_all


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    "kind, options", [("JPEG", {}), ("PNG", {}), ("WEBP", {}), ("TIFF", {}), ("TIFF", {"compression": "tiff_lzw"})]
)
def test_orientation_is_applied(path, kind, options, orientation):
    exif, plain = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(RGB).save(path, kind, exif=exif, **options)
    Image.fromarray(RGB).save(plain, kind)
    expected = Image.open(plain).convert("RGB")
    expected.getexif()[0x0112] = orientation
    check(path, np.asarray(ImageOps.exif_transpose(expected)))


def test_an_animation_is_a_stack_and_a_cameras_preview_is_not(path):
    first, *rest = (Image.fromarray(noise(9, 11, 3, seed=seed)) for seed in range(3))
    for kind in ("PNG", "WEBP"):
        first.save(path, kind, save_all=True, append_images=rest, lossless=True)
        assert_array_equal(read_all(path)[0][..., :3], np.stack([first, *rest]))
    first.save(path, "MPO", save_all=True, append_images=rest)
    assert read_all(path)[0].shape == (9, 11, 3)


def test_a_broken_exif_block_costs_no_photograph(path):
    Image.fromarray(GREY).save(path, "JPEG", exif=b"Exif\0\0not an EXIF block", dpi=(72, 72))
    check(path, np.asarray(Image.open(path)))


@pytest.mark.parametrize("shape", [(9, 11), (9, 11, 3), (4, 9, 11), (4, 9, 11, 3)])
def test_gifs_grey_or_colour_and_still_or_moving(path, shape):
    pixels = noise(*shape) & 0xC0
    is_moving = shape[0] == 4
    first, *rest = map(Image.fromarray, pixels if is_moving else [pixels])
    first.save(path, "GIF", save_all=True, append_images=rest)
    check(path, pixels)
    assert read_all(path, grey=True)[0].shape == shape[: 2 + is_moving]
