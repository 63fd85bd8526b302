import io
import pickle
import struct
import subprocess
import sys
import zipfile
import zlib

import cv2
import imagecodecs
import msgpack
import msgpack_numpy
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

import clspool
from clspool import files
from tests.commands.support import noise

GREY, RGB, RGBA = noise(37, 53), noise(37, 53, 3), noise(37, 53, 4)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def read_all(path, grey=False, limit=1 << 30):
    return [each.array for each in files.read(str(path), files.ReadOptions(limit, grey))]


def check(path, expected, grey=False):
    (array,) = read_all(path, grey)
    assert array.dtype.name == expected.dtype.name
    assert array.shape == expected.shape
    assert_array_equal(array, expected)


def refusal(path, **options):
    with pytest.raises(clspool.FormatError) as caught:
        read_all(path, **options)
    return str(caught.value)


def converted(image, mode):
    return np.asarray(image.convert(mode))


def png(width, height, depth, colour_type, rows, before=(), after=(), interlace=0):
    chunks = [
        (b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlace)),
        *before,
        (b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))),
        *after,
        (b"IEND", b""),
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data)) for kind, data in chunks
    )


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


def test_a_palette_with_transparency_is_rgba(path):
    image = Image.fromarray(RGBA).quantize(50)
    image.save(path, "PNG")
    check(path, converted(image, "RGBA"))
    check(path, converted(image.convert("RGBA"), "L"), grey=True)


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


def test_sixteen_bit_grey_with_alpha(path):
    pixels = noise(5, 7, 2, dtype=np.uint16)
    path.write_bytes(png(7, 5, 16, 4, pixels.astype(">u2")))
    check(path, pixels[..., 0])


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


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16", "uint32", "float16", "float32", "float64"])
@pytest.mark.parametrize(
    "options", [{}, {"byteorder": ">"}, {"bigtiff": True, "compression": "zlib", "tile": (16, 32)}]
)
def test_tiff_depths_and_layouts(path, dtype, options):
    for shape in [(37, 53), (5, 37, 53), (2, 5, 37, 53)]:
        tifffile.imwrite(path, pixels := noise(*shape, dtype=dtype), **options)
        check(path, pixels)


@pytest.mark.parametrize("compression", ["tiff_lzw", "packbits", "tiff_adobe_deflate", "raw"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_compressed_pages_make_a_stack(path, compression, dtype):
    stack = noise(3, 37, 53, dtype=dtype)
    first, *rest = map(Image.fromarray, stack)
    first.save(path, "TIFF", compression=compression, save_all=True, append_images=rest, strip_size=1000)
    check(path, stack)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_lzw_with_the_floating_point_predictor(path, dtype):
    pixels = noise(37, 53, 3, dtype=dtype)
    options = [cv2.IMWRITE_TIFF_COMPRESSION, 5, cv2.IMWRITE_TIFF_PREDICTOR, 3]
    path.write_bytes(cv2.imencode(".tif", pixels[..., ::-1], options)[1])
    check(path, pixels)


@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize("layout", [{"tile": (16, 32)}, {"rowsperstrip": 5}])
@pytest.mark.parametrize("byteorder", "<>")
def test_lzw_colour_in_any_layout(path, planarconfig, layout, byteorder):
    pixels = noise(37, 53, 3, dtype=np.uint16)
    stored = pixels if planarconfig == "contig" else np.moveaxis(pixels, -1, 0)
    options = {"photometric": "rgb", "planarconfig": planarconfig, "compression": "lzw", "predictor": True}
    tifffile.imwrite(path, stored, byteorder=byteorder, **layout, **options)
    check(path, pixels)


@pytest.mark.parametrize("mode, compression", [("1", "group4"), ("1", "tiff_lzw"), ("RGB", "jpeg")])
def test_fax_and_jpeg_tiffs(path, mode, compression):
    Image.fromarray(RGB).convert(mode).save(path, "TIFF", compression=compression)
    with Image.open(path) as image:
        check(path, converted(image, "L" if mode == "1" else mode))


def test_a_tiff_whose_zero_is_white(path):
    tifffile.imwrite(path, GREY, photometric="miniswhite")
    check(path, 255 - GREY)


@pytest.mark.parametrize("options", [{"imagej": True}, {"imagej": True, "truncate": True}, {"truncate": True}])
def test_hyperstacks_keep_their_axes(path, options):
    tifffile.imwrite(path, stack := noise(5, 2, 37, 53, dtype=np.uint16), **options)
    check(path, stack)


def test_a_mask_saved_by_tifffile_is_not_inverted(path):
    tifffile.imwrite(path, GREY > 99)
    check(path, (GREY > 99) * np.uint8(255))


def test_a_sixteen_bit_palette_keeps_its_depth(path):
    indices = noise(37, 53, dtype=np.uint16)
    tifffile.imwrite(path, indices, colormap=np.tile(np.arange(1 << 16, dtype=np.uint16)[::-1], (3, 1)))
    check(path, ~indices)


def test_every_plane_of_a_metamorph_stack_is_read(path):
    """It has one page, and a tag that counts the planes, with six numbers for each."""
    planes = noise(3, 37, 53, dtype=np.uint16)
    tags = [(33628, "2I", 1, (1, 1)), (33629, "I", 18, (1, 1, 2451545, 0, 2451545, 0) * 3)]
    tifffile.imwrite(path, planes[0], metadata=None, extratags=tags)
    as_written, as_metamorph = struct.pack("<HHI", 33629, 4, 18), struct.pack("<HHI", 33629, 5, 3)
    path.write_bytes(path.read_bytes().replace(as_written, as_metamorph) + planes[1:].tobytes())
    check(path, planes)


def test_stacks_that_describe_only_their_first_pages_are_not_taken_for_those(path):
    with tifffile.TiffWriter(path) as writer:
        for seed in range(2):
            writer.write(noise(2, 37, 53, seed=seed), truncate=True)
    check(path, np.stack([noise(2, 37, 53, seed=seed) for seed in range(2)]))
    with tifffile.TiffWriter(path) as writer:
        for seed in range(2):
            writer.write(noise(5, 37, 53, seed=seed), truncate=True)
    assert "2 separate stacks" in refusal(path)


def test_a_thumbnail_is_left_out_and_unlike_pages_stay_apart(path):
    tifffile.imwrite(path, GREY, metadata=None)
    tifffile.imwrite(path, GREY[::4, ::4], append=True, subfiletype=1, metadata=None)
    check(path, GREY)
    tifffile.imwrite(path, GREY[::2], append=True, metadata=None)
    assert [array.shape for array in read_all(path)] == [(37, 53), (19, 53)]


def test_bands_that_are_not_colours_are_not_made_grey(path):
    tifffile.imwrite(path, bands := noise(9, 11, 5), photometric="minisblack", planarconfig="contig")
    check(path, bands)
    assert "5 bands" in refusal(path, grey=True)


@pytest.mark.parametrize("small_bytes", [0, 1 << 20], ids=["large", "small"])
def test_arrays_in_any_order_and_container(path, monkeypatch, small_bytes):
    monkeypatch.setattr(files, "SMALL_BYTES", small_bytes)
    array = noise(4, 5, dtype=np.uint16)
    for stored in [array, np.asfortranarray(array), array.astype(">u2"), array[:0], np.array(7, np.uint16)]:
        with path.open("wb") as file:
            np.save(file, stored)
        check(path, stored)
    for frame in [
        clspool.pack(array),
        clspool.Result("id", (array,)).pack(),
        msgpack.packb(array, default=msgpack_numpy.encode),
    ]:
        path.write_bytes(frame)
        check(path, array)


def test_npz_members_come_in_the_order_saved(path):
    with path.open("wb") as file:
        np.savez_compressed(file, z=GREY, a=RGB)
    assert [array.shape for array in read_all(path)] == [GREY.shape, RGB.shape]
    assert_array_equal(read_all(path, grey=True)[1], converted(Image.fromarray(RGB), "L"))


def test_nothing_is_unpickled(path):
    for save in (np.save, np.savez):
        with path.open("wb") as file:
            save(file, np.array([{}], object))
        assert "pickled objects" in refusal(path)
    path.write_bytes(pickle.dumps(GREY))
    assert "none of PNG" in refusal(path)


def test_a_failed_result_is_no_input(path):
    path.write_bytes(clspool.Result(0, error=clspool.DeviceError("it melted")).pack())
    assert "it melted" in refusal(path)


def _pages(file, kind="TIFF", **options):
    first, *rest = map(Image.fromarray, noise(3, 37, 53))
    first.save(file, kind, save_all=True, append_images=rest, **options)


WRITERS = {
    **{
        kind: lambda file, kind=kind: Image.fromarray(RGB).save(file, kind)
        for kind in ("PNG", "JPEG", "BMP", "WEBP", "PPM")
    },
    "GIF": lambda file: _pages(file, "GIF"),
    "pages": _pages,
    "LZW pages": lambda file: _pages(file, compression="tiff_lzw"),
    "stack": lambda file: tifffile.imwrite(file, noise(5, 37, 53)),
    "ImageJ": lambda file: tifffile.imwrite(file, noise(5, 37, 53), imagej=True, truncate=True),
    "npy": lambda file: np.save(file, GREY),
    "npz": lambda file: np.savez(file, GREY, RGB),
    "msgpack": lambda file: file.write(clspool.pack(GREY)),
}


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("kind", WRITERS)
def test_a_cut_file_is_refused_unless_it_lost_only_padding(path, kind):
    WRITERS[kind](file := io.BytesIO())
    data = file.getvalue()
    path.write_bytes(data)
    whole, refused = read_all(path), 0
    lengths = [*range(0, len(data), len(data) // 60), *range(len(data) - 200, len(data), 7)]
    for length in lengths:
        path.write_bytes(data[:length])
        try:
            arrays = read_all(path)
        except clspool.FormatError:
            refused += 1
            continue
        for array, expected in zip(arrays, whole, strict=True):
            assert_array_equal(array, expected, f"cut at {length}", strict=True)
    assert refused > len(lengths) * 0.8


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", WRITERS)
def test_damaged_bytes_give_only_format_errors(path, kind):
    WRITERS[kind](file := io.BytesIO())
    random, refused = np.random.default_rng(0), 0
    for _ in range(40):
        data = np.frombuffer(file.getvalue(), np.uint8).copy()
        data[random.integers(0, 130, 3)] = random.integers(0, 256, 3)
        path.write_bytes(data)
        try:
            read_all(path, limit=1 << 20)
        except clspool.FormatError:
            refused += 1
    assert refused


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


def test_a_broken_exif_block_costs_no_photograph(path):
    Image.fromarray(GREY).save(path, "JPEG", exif=b"Exif\0\0not an EXIF block", dpi=(72, 72))
    check(path, np.asarray(Image.open(path)))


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


def test_absent_pixels_are_not_made_up(path):
    path.write_bytes(png(53, 38, 8, 0, GREY))
    assert "Not enough image data" in refusal(path)
    Image.fromarray(GREY).save(path, "JPEG")
    path.write_bytes(path.read_bytes()[:-500] + bytes(5000))
    assert "cut short" in refusal(path)


@pytest.mark.parametrize(
    "layout, tag, value",
    [
        ({}, "ImageLength", 38),
        ({"rowsperstrip": 37}, "StripByteCounts", 100),
        ({"rowsperstrip": 20, "compression": "zlib"}, "ImageLength", 60),
        ({"rowsperstrip": 20, "compression": "zlib"}, "StripByteCounts", (0, 1)),
        ({"rowsperstrip": 20}, "StripOffsets", (8, 0)),
        ({"tile": (16, 16)}, "ImageLength", 60),
    ],
)
def test_absent_strips_and_tiles_are_not_made_up(path, layout, tag, value):
    tifffile.imwrite(path, GREY, metadata=None, **layout)
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        tiff.pages[0].tags[tag].overwrite(value)
    path.write_bytes(path.read_bytes() + bytes(5000))
    assert "lacks data" in refusal(path)


def test_a_tile_that_was_left_out_on_purpose_is_black(path):
    tile = GREY[:16, :16]
    tifffile.imwrite(path, iter([tile, None]), shape=(16, 32), dtype=np.uint8, tile=(16, 16), compression="zlib")
    check(path, np.hstack([tile, 0 * tile]))


@pytest.mark.parametrize("edited", [GREY.T, GREY[:20]], ids=["turned", "cropped"])
def test_a_shape_noted_before_an_edit_is_ignored(path, edited):
    Image.fromarray(edited).save(path, "TIFF", description='{"shape": [37, 53]}')
    check(path, edited)


@pytest.mark.parametrize("planar", [False, True])
def test_each_plane_of_a_volume_is_a_picture(path, planar):
    volume = noise(5, 37, 53, 3)
    stored = np.moveaxis(volume, -1, 0) if planar else volume
    options = {"planarconfig": "separate" if planar else "contig", "extratags": [(274, "H", 1, 3)]}
    tifffile.imwrite(path, stored, volumetric=True, photometric="rgb", tile=(2, 16, 16), **options)
    check(path, np.stack([converted(Image.fromarray(plane).rotate(180), "L") for plane in volume]), grey=True)


def test_a_palette_tiff_with_alpha_or_among_grey_pages(path):
    image = Image.fromarray(RGB).convert("P")
    image.convert("PA").save(path, "TIFF")
    check(path, converted(image, "RGB"))
    image.save(path, "TIFF", save_all=True, append_images=[Image.fromarray(GREY)])
    assert [array.shape for array in read_all(path)] == [RGB.shape, GREY.shape]


def test_arrays_saved_one_after_the_other_are_not_taken_for_the_first(path):
    with path.open("wb") as file:
        np.save(file, GREY)
        np.save(file, GREY)
    assert "several arrays" in refusal(path)


def test_corrupt_lzw_is_named(path):
    Image.fromarray(GREY).save(path, "TIFF", compression="tiff_lzw")
    data = path.read_bytes()
    path.write_bytes(data[:100] + b"\xff" * 100 + data[200:])
    assert "LZW_CORRUPT" in refusal(path)


def test_false_headers_are_refused_before_anything_is_reserved(path):
    def refused():
        request = files.ReadOptions(4 << 30, reserve=lambda nbytes: pytest.fail("reserved"))
        with pytest.raises(clspool.FormatError) as caught:
            files.read(str(path), request)
        return str(caught.value)

    path.write_bytes(png(1 << 20, 1 << 20, 8, 0, GREY))
    assert "1.0 TiB, above the limit of 4.0 GiB" in refused()

    tifffile.imwrite(path, GREY, metadata=None)
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages[0].tags[name].overwrite(1 << 20)
    assert "--decode-limit" in refused()

    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": (1 << 40,)})
    path.write_bytes(header.getvalue())
    assert "cut short" in refused()

    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.npy", header.getvalue())
    assert "--decode-limit" in refused()


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "BMP", "WEBP", "GIF", "PPM", "TIFF"])
def test_pillows_own_limit_neither_applies_nor_is_lifted(path, monkeypatch, kind):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(RGB).save(path, kind, exif=exif, lossless=True)
    (expected,) = read_all(path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    check(path, expected)
    assert Image.MAX_IMAGE_PIXELS == 10
    assert "--decode-limit" in refusal(path, limit=1000)


def test_a_library_is_loaded_only_for_a_file_that_needs_it(path):
    Image.fromarray(RGB).save(path, "JPEG")
    script = (
        "import sys; from clspool.commands.folder_run import on_threads; from clspool import files\n"
        "def show(): print(sorted({'PIL', 'tifffile', 'imagecodecs'} & {*sys.modules}))\n"
        f"show(); files.read({str(path)!r}, files.ReadOptions(1 << 20)); show()"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n['PIL']\n"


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


@pytest.mark.parametrize("shape", [(9, 11), (9, 11, 3), (4, 9, 11), (4, 9, 11, 3)])
def test_gifs_grey_or_colour_and_still_or_moving(path, shape):
    pixels = noise(*shape) & 0xC0
    is_moving = shape[0] == 4
    first, *rest = map(Image.fromarray, pixels if is_moving else [pixels])
    first.save(path, "GIF", save_all=True, append_images=rest)
    check(path, pixels)
    assert read_all(path, grey=True)[0].shape == shape[: 2 + is_moving]


@pytest.mark.parametrize("largest", [15, 255, 4095, 65535])
@pytest.mark.parametrize("magic", ["P2", "P3", "P5", "P6"])
def test_pnm_samples_are_neither_rescaled_nor_narrowed(path, magic, largest):
    shape = (5, 7, 3) if magic in ("P3", "P6") else (5, 7)
    pixels = (noise(*shape, dtype=np.uint16) & largest).astype(">u2" if largest > 255 else "u1")
    body = pixels.tobytes() if magic in ("P5", "P6") else " ".join(map(str, pixels.flat)).encode()
    path.write_bytes(data := f"{magic}\n# a comment\n7 5\n{largest}\n".encode() + body)
    check(path, pixels)
    path.write_bytes(data + b"\n" + data)
    assert refusal(path)


def test_pbm_and_pfm(path):
    Image.fromarray(GREY > 99).save(path, "PPM")
    check(path, (GREY > 99) * np.uint8(255))
    path.write_bytes(cv2.imencode(".pfm", pixels := noise(5, 7, dtype=np.float32))[1])
    check(path, pixels)
    path.write_bytes(cv2.imencode(".pfm", noise(5, 7, 3, dtype=np.float32))[1])
    assert "colour PFM" in refusal(path)


def test_what_counts_as_data(tmp_path):
    document = io.BytesIO()
    with zipfile.ZipFile(document, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", "<document/>")
    for name, data, expected in [
        ("picture.txt", png(53, 37, 8, 0, GREY), True),
        ("empty.PNG", b"", True),
        ("notes.txt", b"BMW, parked outside since Monday", False),
        ("report.docx", document.getvalue(), False),
        ("model.pkl", pickle.dumps(GREY), False),
    ]:
        (tmp_path / name).write_bytes(data)
        assert files.is_data(str(tmp_path / name)) == expected, name
