import io
import pickle
import struct
import zipfile
import zlib

import cv2
import msgpack
import msgpack_numpy
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

import clspool
from clspool.engine.batch import reading
from clspool.engine.batch.reading import tiff_codecs
from tests.engine.batch.support import noise

GREY, RGB, RGBA = noise(37, 53), noise(37, 53, 3), noise(37, 53, 4)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def read_all(path, grey=False, limit=1 << 30):
    return reading.read(str(path), reading.Request(limit, grey))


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


def png(width, height, depth, colour_type, rows):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
    pixels = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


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
def test_pillow_can_decompress_any_layout(path, monkeypatch, planarconfig, layout, byteorder):
    """No library here writes these with LZW, so deflate is sent the way that LZW takes."""
    pixels = noise(37, 53, 3, dtype=np.uint16)
    stored = pixels if planarconfig == "contig" else np.moveaxis(pixels, -1, 0)
    options = {"photometric": "rgb", "planarconfig": planarconfig, "compression": "zlib", "predictor": True}
    tifffile.imwrite(path, stored, byteorder=byteorder, **layout, **options)
    check(path, pixels)
    monkeypatch.setattr(tiff_codecs.TIFF, "DECOMPRESSORS", {})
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
    assert "2 separate stacks" in refusal(path)


def test_a_thumbnail_is_left_out_and_unlike_pages_are_refused(path):
    tifffile.imwrite(path, GREY, metadata=None)
    tifffile.imwrite(path, GREY[::4, ::4], append=True, subfiletype=1, metadata=None)
    check(path, GREY)
    tifffile.imwrite(path, GREY[::2], append=True, metadata=None)
    assert "uint8 (37, 53) and uint8 (19, 53)" in refusal(path)


def test_bands_that_are_not_colours_are_not_made_grey(path):
    tifffile.imwrite(path, bands := noise(9, 11, 5), photometric="minisblack", planarconfig="contig")
    check(path, bands)
    assert "5 bands" in refusal(path, grey=True)


@pytest.mark.parametrize("small_bytes", [0, 1 << 20], ids=["mapped", "read"])
def test_arrays_in_any_order_and_container(path, monkeypatch, small_bytes):
    monkeypatch.setattr(reading, "SMALL_BYTES", small_bytes)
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


def _pages(file, **options):
    first, *rest = map(Image.fromarray, noise(3, 37, 53))
    first.save(file, "TIFF", save_all=True, append_images=rest, **options)


WRITERS = {
    **{kind: lambda file, kind=kind: Image.fromarray(RGB).save(file, kind) for kind in ("PNG", "JPEG", "BMP", "WEBP")},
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
    assert "checksum" in refusal(path)


def test_corrupt_lzw_is_named(path):
    Image.fromarray(GREY).save(path, "TIFF", compression="tiff_lzw")
    data = path.read_bytes()
    path.write_bytes(data[:100] + b"\xff" * 100 + data[200:])
    assert "LZW data is corrupt" in refusal(path)


def test_false_headers_are_refused_before_anything_is_reserved(path):
    def refused():
        request = reading.Request(4 << 30, reserve=lambda nbytes: pytest.fail("reserved"))
        with pytest.raises(clspool.FormatError) as caught:
            reading.read(str(path), request)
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


def test_an_image_beyond_pillows_own_limit_is_read(path):
    Image.new("1", (13_500, 13_500)).save(path, "PNG", compress_level=1)
    assert read_all(path)[0].shape == (13_500, 13_500)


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
        assert reading.is_data(str(tmp_path / name)) == expected, name
