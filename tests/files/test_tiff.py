"""A TIFF's depths, compressions, layouts and colour spaces, as several programs write them."""

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image, ImageOps

from clspool.files.colour import luma
from tests.commands.support import GEO_TAGS, nodata_tag, noise
from tests.files.support import GREY, RGB, check, check_labelled, converted, read, read_all, refusal

TABLE = noise(3, 256, dtype=np.uint16)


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
    options["metadata"] = None  # as other programs write it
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


def test_a_mask_saved_by_tifffile_is_not_inverted(path):
    tifffile.imwrite(path, GREY > 99)
    check(path, (GREY > 99) * np.uint8(255))


def test_a_sixteen_bit_palette_keeps_its_depth(path):
    indices = noise(37, 53, dtype=np.uint16)
    tifffile.imwrite(path, indices, colormap=np.tile(np.arange(1 << 16, dtype=np.uint16)[::-1], (3, 1)))
    check(path, ~indices)


def test_bands_that_are_not_colours_are_not_made_grey(path):
    tifffile.imwrite(path, bands := noise(9, 11, 5), photometric="minisblack", planarconfig="contig")
    check(path, bands)
    assert "5 bands" in refusal(path, grey=True)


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


def test_corrupt_lzw_is_named(path):
    Image.fromarray(GREY).save(path, "TIFF", compression="tiff_lzw")
    data = path.read_bytes()
    path.write_bytes(data[:100] + b"\xff" * 100 + data[200:])
    assert "LZW_CORRUPT" in refusal(path)


@pytest.mark.parametrize(
    "compression", ["jpeg", "jpeg2000", "jpegxl", "jpegxr", "lerc", "webp", "png", "zstd", "lzma", "packbits"]
)
def test_any_compression(path, compression):
    tifffile.imwrite(path, RGB, compression=compression, tile=(32, 32))
    check_labelled(path, tifffile.imread(path), "YXS")


@pytest.mark.parametrize("bits", [2, 3, 4, 7, 10, 12, 14])
def test_packed_samples_keep_their_values(path, bits):
    pixels = noise(48, 64, dtype=np.uint16 if bits > 8 else np.uint8) & (2**bits - 1)
    tifffile.imwrite(path, pixels, bitspersample=bits)
    check_labelled(path, pixels, "YX")


@pytest.mark.parametrize(
    "shape, options, axes",
    [
        ((9, 11, 3), {"planarconfig": "contig"}, "YXB"),
        ((9, 11, 2), {"planarconfig": "contig"}, "YXB"),
        ((4, 9, 11), {"planarconfig": "separate"}, "BYX"),
        ((2, 9, 11, 7), {"planarconfig": "contig"}, "QYXB"),
        ((9, 11, 6), {}, "QQQ"),
        ((9, 11, 6), {"metadata": {"axes": "YXC"}}, "YXC"),
        ((9, 11, 3), {"metadata": {"axes": "ZYX"}}, "ZYX"),
        ((9, 11, 3), {"metadata": None}, "IYX"),
        ((2, 3, 9, 4), {"imagej": True, "metadata": {"axes": "TCYX"}}, "TCYX"),
        ((2, 3, 4, 9, 11), {"ome": True, "metadata": {"axes": "CTZYX"}}, "CTZYX"),
        ((9, 11, 4), {"photometric": "rgb"}, "YXS"),
        ((9, 11, 3), {"photometric": "rgb", "metadata": {"axes": "YXC"}}, "YXC"),
        ((9, 11, 4), {"photometric": "rgb", "metadata": {"axes": "YXC"}}, "YXC"),
        ((9, 11, 3), {"photometric": "rgb", "extratags": GEO_TAGS}, "YXS"),
        ((9, 11, 4), {"photometric": "rgb", "extratags": GEO_TAGS}, "YXB"),
        ((9, 11, 4), {"photometric": "separated", "extratags": GEO_TAGS}, "YXB"),
        ((9, 11, 2), {"planarconfig": "contig", "extrasamples": [2], "extratags": GEO_TAGS}, "YXB"),
        ((9, 11, 5), {"photometric": "rgb", "planarconfig": "contig", "extrasamples": (0, 0)}, "YXB"),
        ((9, 11, 6), {"photometric": "separated", "planarconfig": "contig", "extratags": [(332, "H", 1, 2)]}, "YXB"),
    ],
)
def test_axes_are_the_files(path, shape, options, axes):
    tifffile.imwrite(path, array := noise(*shape), **{"photometric": "minisblack"} | options)
    check_labelled(path, array, axes)


def test_planes_of_jpeg_are_all_read(path):
    tifffile.imwrite(path, noise(3, 48, 64), photometric="minisblack", planarconfig="separate", compression="jpeg")
    check_labelled(path, tifffile.imread(path), "BYX")


@pytest.mark.parametrize("shape", [(3, 9, 11), (4, 9, 11), (2, 3, 9, 11)])
def test_planes_that_tifffile_marks_as_rgb_are_colours_only_if_the_user_says_so(path, shape):
    tifffile.imwrite(path, planes := noise(*shape), photometric="rgb", planarconfig="separate")  # its default
    front, colour = "Q" * (len(shape) - 3), np.moveaxis(planes, -3, -1)
    check_labelled(path, planes, front + "IYX")
    check_labelled(path, planes, front + "IYX", grey=True, keep_bands=True)
    check_labelled(path, colour, front + "YXS", axes="SYX")
    check_labelled(path, luma(colour), front + "YX", grey=True)


def test_channels_are_made_grey_only_on_request_and_if_marked_as_rgb(path):
    tifffile.imwrite(path, RGB, photometric="rgb", metadata={"axes": "YXC"})
    check_labelled(path, RGB, "YXC", grey=True, keep_bands=True)
    check_labelled(path, luma(RGB), "YX", grey=True)
    tifffile.imwrite(path, RGB, photometric="minisblack", metadata={"axes": "YXC"})
    assert "3 bands" in refusal(path, grey=True)


@pytest.mark.parametrize(
    "metadata, flag, axes",
    [
        (None, "YXC", "IYX"),
        (None, "YXS", "IYX"),
        (None, "YX", "IYX"),
        (None, "ZYX", "ZYX"),
        ({"axes": "TYX"}, "ZYX", "TYX"),
        ({}, "YXC", "YXC"),
    ],
)
def test_the_flag_names_only_axes_that_the_file_does_not(path, metadata, flag, axes):
    tifffile.imwrite(path, stack := noise(5, 9, 11), metadata=metadata)
    check_labelled(path, stack, axes, axes=flag)


@pytest.mark.parametrize(
    "kind",
    [
        {"imagej": True},
        {"ome": True},
        {"extratags": GEO_TAGS},
        *({"extratags": [(code, "s", 0, "0")]} for code in (34118, 34682, 42112, 42113)),
    ],
)
@pytest.mark.parametrize("display", [{"colormap": TABLE}, {"photometric": "miniswhite"}])
def test_measurements_are_not_changed_for_display(path, kind, display):
    tifffile.imwrite(path, GREY, **kind, **display)
    check_labelled(path, GREY, "YX")
    check_labelled(path, GREY, "YX", grey=True)


def test_each_page_has_its_own_palette_and_compression(path):
    tables = [noise(3, 256, dtype=np.uint16, seed=seed) for seed in range(3)]
    for table, compression in zip(tables, [None, "lzw", None], strict=True):
        tifffile.imwrite(path, GREY, colormap=table, compression=compression, append=True, metadata=None)
    check_labelled(path, np.stack([(table.T >> 8).astype(np.uint8)[GREY] for table in tables]), "IYXS")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_ycbcr_becomes_rgb(path, compression, orientation):
    image = Image.fromarray(RGB)
    image.convert("YCbCr").save(path, "TIFF", compression=compression, tiffinfo={274: orientation})
    image.getexif()[274] = orientation
    assert_allclose(read(path)[0].array, ImageOps.exif_transpose(image), atol=3)


def test_lab_becomes_rgb_and_cmyk_keeps_its_alpha(path):
    Image.fromarray(RGB).convert("LAB").save(path, "TIFF")
    with Image.open(path) as image:
        check_labelled(path, np.asarray(image.convert("RGB")), "YXS")
    inks = np.dstack([RGB, 0 * GREY, GREY])
    tifffile.imwrite(path, inks, photometric="separated", planarconfig="contig", extrasamples=["unassalpha"])
    check_labelled(path, np.dstack([255 - RGB, GREY]), "YXS")


@pytest.mark.parametrize("nodata", [-9999, "nan", "-3.4028234663852886e+38"])
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("rows", [16, 37], ids=["one strip of three", "the only strip"])
def test_absent_strips_hold_the_nodata_value(path, nodata, compression, rows):
    pixels = GREY.astype(np.float32)
    tifffile.imwrite(path, pixels, rowsperstrip=rows, compression=compression, extratags=[nodata_tag(nodata)])
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        for tag in map(tiff.pages[0].tags.get, ("StripOffsets", "StripByteCounts")):
            tag.overwrite((0, *tag.value[1:]))
    pixels[:rows] = float(nodata)
    check_labelled(path, pixels, "YX")
