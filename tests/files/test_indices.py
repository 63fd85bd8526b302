"""`indices`: a palette picture's numbers, in every format that has a palette."""

import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import clspool
from tests.commands.support import noise
from tests.files.support import GREY, RGB, png


def paletted(numbers, colours):
    image = Image.fromarray(numbers)
    image.putpalette(np.uint8(colours).tobytes())
    return image


def check(path, numbers):
    for grey in (False, True):
        assert_array_equal(clspool.read(path, indices=True, grey=grey), numbers, strict=True)


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
@pytest.mark.parametrize("options", [{}, {"transparency": 1}], ids=["opaque", "transparent"])
@pytest.mark.parametrize("kind", ["PNG", "GIF", "BMP", "TIFF"])
def test_the_numbers_come_back_even_where_two_share_a_colour(path, kind, options, bits):
    numbers, colours = GREY >> 8 - bits, noise(1 << bits, 3)
    colours[-1] = colours[0]
    paletted(numbers, colours).save(path, kind, bits=bits, optimize=False, **options)
    check(path, numbers)
    assert_array_equal(clspool.read(path)[..., :3], colours[numbers])


@pytest.mark.parametrize("kind", ["PNG", "GIF", "BMP", "TIFF"])
@pytest.mark.parametrize("greys", [[0, 255], [255, 0], [0, 1, 2, 3], [0, 85, 170, 255]], ids=str)
def test_a_grey_palette_is_a_palette_too(path, kind, greys):
    numbers = GREY % len(greys)
    paletted(numbers, np.repeat(greys, 3)).save(path, kind, optimize=False)
    check(path, numbers)
    assert_array_equal(clspool.read(path), np.uint8(greys)[numbers])


@pytest.mark.parametrize("bits", [1, 4])
def test_a_packed_bmp_of_greys(path, bits):
    numbers, greys = noise(3, 32) >> 8 - bits, [0, 255] if bits == 1 else range(16)
    rows = np.packbits(np.unpackbits(numbers[::-1, :, None], -1)[..., -bits:]).tobytes()
    palette = b"".join(bytes([grey] * 3 + [0]) for grey in greys)
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 0, 54 + len(palette), 40, 32, 3, 1, bits)
    path.write_bytes(header + palette + rows)
    check(path, numbers)
    assert_array_equal(clspool.read(path), np.uint8(greys)[numbers])


@pytest.mark.parametrize("kind", ["PNG", "GIF"])
def test_an_animation_is_a_stack_of_numbers(path, kind):
    numbers, colours = noise(3, 9, 11) % 8, noise(8, 3)
    numbers[2, :5] = numbers[1, :5]
    first, *rest = (paletted(frame, colours) for frame in numbers)
    first.save(path, kind, save_all=True, append_images=rest, optimize=False)
    check(path, numbers)


def test_frames_with_palettes_of_their_own_are_refused(path):
    first, second = (paletted(GREY % 8, noise(8, 3, seed=seed)) for seed in (0, 1))
    first.save(path, "GIF", save_all=True, append_images=[second], optimize=False)
    with pytest.raises(clspool.FormatError, match="different palettes"):
        clspool.read(path, indices=True)


@pytest.mark.parametrize("bits", [1, 4, 16])
def test_a_tiff_of_any_depth(path, bits):
    numbers = noise(5, 9, dtype=np.uint16) if bits == 16 else GREY >> 8 - bits
    colours = noise(3, 1 << bits, dtype=np.uint16)
    tags = [(320, "H", colours.size, colours.ravel())]
    tifffile.imwrite(path, numbers > 0 if bits == 1 else numbers, bitspersample=bits, extratags=tags, metadata=None)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags["PhotometricInterpretation"].overwrite(3)
    check(path, numbers)


def test_jpeg_2000(path):
    def box(kind, data):
        return struct.pack(">I4s", 8 + len(data), kind) + data

    colours, plain = noise(256, 3), imagecodecs.jpeg2k_encode(GREY, codecformat="jp2", reversible=True)
    header = [
        box(b"ihdr", struct.pack(">IIHBBBB", *GREY.shape, 1, 7, 7, 0, 0)),
        box(b"colr", struct.pack(">BBBI", 1, 0, 0, 16)),
        box(b"pclr", struct.pack(">HBBBB", 256, 3, 7, 7, 7) + colours.tobytes()),
        box(b"cmap", b"".join(struct.pack(">HBB", 0, 1, channel) for channel in range(3))),
    ]
    start, end = (plain.index(kind) - 4 for kind in (b"jp2h", b"jp2c"))
    path.write_bytes(plain[:start] + box(b"jp2h", b"".join(header)) + plain[end:])
    check(path, GREY)


def test_a_png_keeps_numbers_beyond_its_palette_and_still_must_be_whole(path):
    path.write_bytes(png(53, 37, 8, 3, GREY, before=[(b"PLTE", bytes(6))]))
    check(path, GREY)
    path.write_bytes(png(53, 37, 8, 3, GREY[:20], before=[(b"PLTE", bytes(6))]))
    with pytest.raises(clspool.FormatError):
        clspool.read(path, indices=True)


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "JPEG", "WEBP"])
@pytest.mark.parametrize("pixels", [GREY, RGB], ids=["grey", "colour"])
def test_other_pictures_stay_as_they_are(path, kind, pixels):
    Image.fromarray(pixels).save(path, kind)
    for grey in (False, True):
        assert_array_equal(clspool.read(path, indices=True, grey=grey), clspool.read(path, grey=grey), strict=True)


def test_pngsuite(outside_data):
    paths = [each for each in sorted((outside_data / "pngsuite").glob("????????.png")) if each.name[0] != "x"]
    palettes = 0
    for path in paths:
        with Image.open(path) as image:
            palettes += image.mode == "P"
            expected = np.asarray(image) if image.mode == "P" else clspool.read(path)
        assert_array_equal(clspool.read(path, indices=True), expected, path.name, strict=True)
    assert 50 < palettes < len(paths)
