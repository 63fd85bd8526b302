import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from tests.commands.support import noise
from tests.files.support import GREY, RGB, RGBA, check, converted, png, refusal


def test_a_palette_with_transparency_is_rgba(path):
    image = Image.fromarray(RGBA).quantize(50)
    image.save(path, "PNG")
    check(path, converted(image, "RGBA"))
    check(path, converted(image.convert("RGBA"), "L"), grey=True)


def test_sixteen_bit_grey_with_alpha(path):
    pixels = noise(5, 7, 2, dtype=np.uint16)
    path.write_bytes(png(7, 5, 16, 4, pixels.astype(">u2")))
    check(path, pixels[..., 0])


def test_a_flipped_bit_in_a_png_is_noticed(path):
    Image.fromarray(GREY).save(path, "PNG", compress_level=0)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    assert "incorrect data check" in refusal(path)


@pytest.mark.parametrize("depth", [1, 2, 4, 8])
def test_interlaced_pngs_of_every_small_depth(path, depth):
    levels, palette = GREY >> 8 - depth, noise(1 << depth, 3)
    adam7 = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]
    rows = [row for top, down, left, across in adam7 for row in levels[top::down, left::across]]
    rows = [np.packbits(np.unpackbits(row[:, None], 1)[:, -depth:]) for row in rows]
    path.write_bytes(png(53, 37, depth, 0, rows, interlace=1))
    check(path, levels * (255 // (2**depth - 1)))
    path.write_bytes(png(53, 37, depth, 3, rows, [(b"PLTE", palette.tobytes())], interlace=1))
    check(path, palette[levels])


@pytest.mark.parametrize("place", ["before", "after"])
def test_a_pngs_metadata_may_be_large_broken_or_last(path, place):
    exif = Image.Exif()
    exif[274] = 3
    for chunks, expected in [
        ([(b"eXIf", exif.tobytes()[6:]), (b"zTXt", b"history\0\0" + zlib.compress(bytes(3 << 20)))], GREY[::-1, ::-1]),
        ([(b"iTXt", b'XML:com.adobe.xmp\0\0\0\0\0<x tiff:Orientation="3"/>')], GREY[::-1, ::-1]),
        ([(b"eXIf", b"not an EXIF block")], GREY),
    ]:
        path.write_bytes(png(53, 37, 8, 0, GREY, **{place: chunks}))
        check(path, expected)


def test_an_animations_poster_is_no_frame_and_16_bits_are_kept(path):
    poster, *frames = map(Image.fromarray, noise(3, 37, 53))
    poster.save(path, "PNG", save_all=True, append_images=frames, default_image=True)
    check(path, np.stack(frames))
    stack = np.stack([noise(37, 53, dtype=np.uint16)] * 3)
    stack[1:, 5:9, 7:20], stack[2, 30:, :4] = 100, 7  # so that only these parts are stored
    first, *rest = map(Image.fromarray, stack)
    first.save(path, "PNG", save_all=True, append_images=rest)
    check(path, stack)
    path.write_bytes(imagecodecs.apng_encode(stack := noise(2, 9, 11, 3, dtype=np.uint16)))
    check(path, stack)


@pytest.mark.parametrize("value", [0, 255])
def test_a_blank_png(path, value):
    Image.fromarray(pixels := np.full((64, 64), value, np.uint8)).save(path, "PNG")
    check(path, pixels)


def test_a_damaged_colour_profile_costs_neither_pixels_nor_orientation(path):
    exif = Image.Exif()
    exif[274] = 3
    data = png(53, 37, 8, 0, GREY, [(b"iCCP", b"name\0\0" + zlib.compress(bytes(9))), (b"eXIf", exif.tobytes()[6:])])
    path.write_bytes(data.replace(b"name", b"nome"))
    check(path, GREY[::-1, ::-1])


def test_a_transparent_colour_adds_no_channel(path):
    for pixels, key in [(GREY, 7), (RGB, (1, 2, 3))]:
        Image.fromarray(pixels).save(path, "PNG", transparency=key)
        check(path, pixels)
