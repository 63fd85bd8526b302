import io

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from tests.commands.support import noise
from tests.files.support import GREY, RGB, check, check_labelled, read, read_all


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


@pytest.mark.parametrize("orientation", range(1, 9))
def test_avifs_orientation_is_applied_once(path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(GREY).save(path, "AVIF", exif=exif)
    with Image.open(path) as image:
        check(path, np.asarray(ImageOps.exif_transpose(image)))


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


@pytest.mark.parametrize("options", [{}, {"transparency": 255}, {"transparency": 255, "disposal": 2}])
@pytest.mark.parametrize("spare", [(255, 255, 255), (0, 255, 0)])
def test_a_grey_gif_is_grey_whatever_else_its_palette_has(path, options, spare):
    first, *rest = frames = list(map(Image.fromarray, pixels := noise(4, 9, 11) // 2))
    for frame in frames:
        frame.putpalette([*np.arange(255).repeat(3), *spare])
    first.save(path, "GIF", save_all=True, append_images=rest, optimize=False, **options)
    check_labelled(path, pixels, "TYX")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF"])
@pytest.mark.parametrize("tags, unit", [({}, "inch"), ({296: 2}, "inch"), ({296: 3}, "centimeter")])
def test_exif_gives_the_resolution_that_the_header_lacks(path, kind, tags, unit):
    exif = Image.Exif()
    exif.update({282: 300, 283: 150, **tags})
    Image.fromarray(RGB).save(path, kind, exif=exif)
    assert read(path)[0].metadata.plane == {"resolution": (300, 150), "resolutionunit": unit}


@pytest.mark.parametrize("bits", [8, 10, 12])
@pytest.mark.parametrize("shape, axes", [((9, 11), "YX"), ((9, 11, 4), "YXS"), ((2, 9, 11, 3), "TYXS")])
def test_avif_keeps_its_values(path, bits, shape, axes):
    pixels = noise(*shape, dtype=np.uint16 if bits > 8 else np.uint8) & (2**bits - 1)
    path.write_bytes(imagecodecs.avif_encode(pixels, level=100, bitspersample=bits))
    check_labelled(path, pixels, axes)
