"""Sample pixels, and checks on what a file is read as."""

import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import clspool
from clspool import files
from tests.commands.support import noise

GREY, RGB, RGBA = noise(37, 53), noise(37, 53, 3), noise(37, 53, 4)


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


def read(path, **options):
    return files.read(str(path), files.ReadOptions(1 << 30, **options))


def check_labelled(path, expected, axes, /, **options):
    (labelled,) = read(path, **options)
    assert_array_equal(labelled.array, expected, strict=True)
    assert labelled.axes == axes
