"""Which array, with which axes, each kind of TIFF gives."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import clspool
from clspool import files
from tests.commands.support import GEO_TAGS, nodata_tag, noise

GREY, RGB = noise(48, 64), noise(48, 64, 3)
TABLE = noise(3, 256, dtype=np.uint16)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def read(path, **options):
    return files.read(str(path), files.ReadOptions(1 << 30, **options))


def check(path, expected, axes, **options):
    (labelled,) = read(path, **options)
    assert_array_equal(labelled.array, expected, strict=True)
    assert labelled.axes == axes


@pytest.mark.parametrize(
    "compression", ["jpeg", "jpeg2000", "jpegxl", "jpegxr", "lerc", "webp", "png", "zstd", "lzma", "packbits"]
)
def test_any_compression(path, compression):
    tifffile.imwrite(path, RGB, compression=compression, tile=(32, 32))
    check(path, tifffile.imread(path), "YXS")


@pytest.mark.parametrize("bits", [2, 3, 4, 7, 10, 12, 14])
def test_packed_samples_keep_their_values(path, bits):
    pixels = noise(48, 64, dtype=np.uint16 if bits > 8 else np.uint8) & (2**bits - 1)
    tifffile.imwrite(path, pixels, bitspersample=bits)
    check(path, pixels, "YX")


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
        ((9, 11, 5), {"photometric": "rgb", "planarconfig": "contig", "extrasamples": (0, 0)}, "YXB"),
        ((9, 11, 6), {"photometric": "separated", "planarconfig": "contig", "extratags": [(332, "H", 1, 2)]}, "YXB"),
    ],
)
def test_axes_are_the_files(path, shape, options, axes):
    tifffile.imwrite(path, array := noise(*shape), **{"photometric": "minisblack"} | options)
    check(path, array, axes)


def test_planes_of_jpeg_are_all_read(path):
    tifffile.imwrite(path, noise(3, 48, 64), photometric="minisblack", planarconfig="separate", compression="jpeg")
    check(path, tifffile.imread(path), "BYX")


@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True}, {"extratags": GEO_TAGS}])
@pytest.mark.parametrize("display", [{"colormap": TABLE}, {"photometric": "miniswhite"}])
def test_measurements_are_not_changed_for_display(path, kind, display):
    tifffile.imwrite(path, GREY, **kind, **display)
    check(path, GREY, "YX")
    check(path, GREY, "YX", grey=True)


def test_each_page_has_its_own_palette_and_compression(path):
    tables = [noise(3, 256, dtype=np.uint16, seed=seed) for seed in range(3)]
    for table, compression in zip(tables, [None, "lzw", None], strict=True):
        tifffile.imwrite(path, GREY, colormap=table, compression=compression, append=True, metadata=None)
    check(path, np.stack([(table.T >> 8).astype(np.uint8)[GREY] for table in tables]), "IYXS")


def test_an_odd_page_among_many_is_not_read_like_the_others(path):
    for index in range(20):
        tifffile.imwrite(path, GREY.view(np.int8) if index == 4 else GREY, append=True, metadata=None)
    assert [each.array.dtype == np.int8 for each in read(path)] == [index == 4 for index in range(20)]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_ycbcr_becomes_rgb(path, compression, orientation):
    image = Image.fromarray(RGB)
    image.convert("YCbCr").save(path, compression=compression, tiffinfo={274: orientation})
    image.getexif()[274] = orientation
    assert_allclose(read(path)[0].array, ImageOps.exif_transpose(image), atol=3)


def test_lab_becomes_rgb_and_cmyk_keeps_its_alpha(path):
    Image.fromarray(RGB).convert("LAB").save(path)
    with Image.open(path) as image:
        check(path, np.asarray(image.convert("RGB")), "YXS")
    inks = np.dstack([RGB, 0 * GREY, GREY])
    tifffile.imwrite(path, inks, photometric="separated", planarconfig="contig", extrasamples=["unassalpha"])
    check(path, np.dstack([255 - RGB, GREY]), "YXS")


@pytest.mark.parametrize("nodata", [-9999, "nan", "-3.4028234663852886e+38"])
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("rows", [16, 48], ids=["one strip of three", "the only strip"])
def test_absent_strips_hold_the_nodata_value(path, nodata, compression, rows):
    pixels = GREY.astype(np.float32)
    tifffile.imwrite(path, pixels, rowsperstrip=rows, compression=compression, extratags=[nodata_tag(nodata)])
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        for tag in map(tiff.pages[0].tags.get, ("StripOffsets", "StripByteCounts")):
            tag.overwrite((0, *tag.value[1:]))
    pixels[:rows] = float(nodata)
    check(path, pixels, "YX")


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"ome": True}])
def test_a_pyramid_gives_its_full_size(path, options):
    with tifffile.TiffWriter(path, bigtiff=True, ome=options.get("ome")) as writer:
        metadata = options.get("metadata", {})
        writer.write(RGB, subifds=2, tile=(16, 16), metadata=metadata)
        for step in (2, 4):
            writer.write(RGB[::step, ::step], subfiletype=1, tile=(16, 16), metadata=metadata)
        writer.write(RGB[::8, ::8], metadata=None if metadata is None else {"Name": "thumbnail"})
    check(path, RGB, "YXS")


def test_a_thumbnail_may_come_first_and_in_colour(path):
    for page in (RGB[::5, ::5], GREY, GREY):
        tifffile.imwrite(path, page, append=True, metadata=None)
    check(path, np.stack([GREY, GREY]), "IYX")


@pytest.mark.parametrize("ome", [False, True])
def test_series_are_stacked_if_alike_and_else_kept_apart(path, ome):
    first, second = noise(2, 5, 48, 64)
    for other in (second, second[:, ::2, ::2]):
        with tifffile.TiffWriter(path, ome=ome) as writer:
            for stack in (first, other):
                writer.write(stack, metadata={"axes": "ZYX"})
        check(path, other, "ZYX", series=1)
        if other is second:
            check(path, np.stack([first, second]), "IZYX")
    assert [each.array.shape for each in read(path)] == [first.shape, other.shape]
    with pytest.raises(clspool.FormatError, match="no series 2: it holds 2"):
        read(path, series=2)


def test_an_ome_tiff_may_name_itself_but_no_other_file_is_read(path):
    def save(names):
        planes = "".join(
            f'<TiffData FirstZ="{z}" IFD="{z}" PlaneCount="1"><UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
            for z, name in enumerate(names)
        )
        sizes = 'SizeX="64" SizeY="48" SizeZ="2" SizeC="1" SizeT="1"'
        pixels = f'<Pixels DimensionOrder="XYZCT" Type="uint8" {sizes}>{planes}</Pixels>'
        xml = f'<?xml version="1.0"?><OME><Image>{pixels}</Image></OME>'
        tifffile.imwrite(path, stack, description=xml, metadata=None)

    stack = noise(2, 48, 64)
    tifffile.imwrite(path.with_name("b.tif"), 0 * stack)
    save(["a.tif", "a.tif"])
    check(path, stack, "ZYX")
    save(["a.tif", "b.tif"])
    check(path, stack, "IYX")


def test_planes_that_an_ome_tiff_lacks_are_not_made_up(path):
    tifffile.imwrite(path, stack := noise(5, 9, 11), ome=True, metadata={"axes": "ZYX"})
    path.write_bytes(path.read_bytes().replace(b'SizeZ="5"', b'SizeZ="8"'))
    check(path, stack, "IYX")
