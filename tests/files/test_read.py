"""What holds for every format: how its kind is told, damage, and the decode limit."""

import io
import pickle
import subprocess
import sys
import zipfile

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import clspool
from clspool import files
from tests.commands.support import noise
from tests.files.support import GREY, RGB, check, png, read_all, refusal


def _pages(file, kind="TIFF", **options):
    first, *rest = map(Image.fromarray, noise(3, 37, 53))
    first.save(file, kind, save_all=True, append_images=rest, **options)


WRITERS = {
    **{
        kind: lambda file, kind=kind: Image.fromarray(RGB).save(file, kind)
        for kind in ("PNG", "JPEG", "BMP", "WEBP", "PPM", "JPEG2000", "AVIF")
    },
    "12-bit JPEG": lambda file: file.write(imagecodecs.jpeg8_encode(GREY.astype(np.uint16), bitspersample=12)),
    "JPEG XL": lambda file: file.write(imagecodecs.jpegxl_encode(RGB)),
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


def test_absent_pixels_are_not_made_up(path):
    path.write_bytes(png(53, 38, 8, 0, GREY))
    assert "Not enough image data" in refusal(path)
    Image.fromarray(GREY).save(path, "JPEG")
    path.write_bytes(path.read_bytes()[:-500] + bytes(5000))
    assert "cut short" in refusal(path)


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


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "BMP", "WEBP", "GIF", "PPM", "TIFF", "JPEG2000", "AVIF"])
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
