"""Decompresses TIFF pages without the large imagecodecs package, which tifffile needs for LZW.

Pillow has those codecs, but narrows or refuses many layouts, such as 16-bit colour and float64. So it
is shown the compressed data as a plain 8-bit image, and the samples are put together here.
"""

import io
import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import BinaryIO

import numpy as np
from tifffile import COMPRESSION, PREDICTOR, TIFF, TiffPage

from clspool.engine.batch.reading.pictures import open_picture
from clspool.kernels.errors import FormatError
from clspool.kernels.model.dtypes import Array
from clspool.kernels.model.window import ceil_div

_BYTE_CODECS = (
    COMPRESSION.LZW,
    COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.DEFLATE,
    COMPRESSION.PACKBITS,
    COMPRESSION.LZMA,
    COMPRESSION.ZSTD,
)
_PREDICTORS = (PREDICTOR.NONE, PREDICTOR.HORIZONTAL, PREDICTOR.FLOATINGPOINT)
_HEADER_BYTES = 8
_LONG = 4


def decode(page: TiffPage, file: BinaryIO) -> Array | None:
    """The samples, as `page.asarray()` gives them, or `None` if no decoder here can."""
    if page.compression in TIFF.DECOMPRESSORS and page.predictor in TIFF.UNPREDICTORS:
        try:
            return page.asarray(maxworkers=1)
        except (ImportError, NotImplementedError):  # its stand-ins for imagecodecs give up only when called
            pass
    dtype = np.dtype(page.dtype)
    is_plain = page.bitspersample == 8 * dtype.itemsize and page.fillorder == 1 and page.imagedepth == 1
    if not (is_plain and page.compression in _BYTE_CODECS and page.predictor in _PREDICTORS):
        return None
    segments = []
    for offset, length in zip(page.dataoffsets, page.databytecounts, strict=True):
        file.seek(offset)
        segments.append(file.read(length))
    each = len(segments) // page.shaped[0]
    planes = [_plane(page, segments[start : start + each]) for start in range(0, len(segments), each)]
    return (planes[0] if len(planes) == 1 else np.stack(planes)).reshape(page.shape)


def _plane(page: TiffPage, segments: Sequence[bytes]) -> Array:
    _, _, height, width, channels = page.shaped
    pixel_bytes = channels * page.bitspersample // 8
    if not page.is_tiled:
        rows = _decompress(segments, page.compression, height, width * pixel_bytes, page.rowsperstrip)
        return _samples(rows, page)
    # One below the other, tiles are the strips of a narrow image.
    high, wide = page.tilelength, page.tilewidth
    rows = _decompress(segments, page.compression, len(segments) * high, wide * pixel_bytes, high)
    tiles = _samples(rows, page).reshape(-1, ceil_div(width, wide), high, wide, channels)
    return tiles.swapaxes(1, 2).reshape(len(tiles) * high, -1, channels)[:height, :width]


def _samples(rows: Array, page: TiffPage) -> Array:
    """Rows of bytes as (rows, pixels, channels), with the predictor undone."""
    dtype, shape = np.dtype(page.dtype), (len(rows), -1, page.shaped[-1])
    if page.predictor == PREDICTOR.FLOATINGPOINT:
        # Each row holds the differences of all its samples' first bytes, then of their second, and so on.
        planes = rows.reshape(shape).cumsum(1, np.uint8).reshape(len(rows), dtype.itemsize, -1)
        return np.ascontiguousarray(planes.swapaxes(1, 2)).view(dtype.newbyteorder(">")).reshape(shape)
    stored = dtype.newbyteorder(page.parent.byteorder)
    if page.predictor == PREDICTOR.NONE:
        return rows.view(stored).reshape(shape)
    differences = rows.view(f"{page.parent.byteorder}u{dtype.itemsize}").reshape(shape)
    return differences.cumsum(1, f"u{dtype.itemsize}").view(dtype)


def _decompress(strips: Sequence[bytes], compression: int, height: int, width: int, strip_rows: int) -> Array:
    lengths = [len(strip) for strip in strips]
    *offsets, end = accumulate(lengths, initial=_HEADER_BYTES)
    tags = {
        "ImageWidth": [width],
        "ImageLength": [height],
        "BitsPerSample": [8],
        "Compression": [compression],
        "PhotometricInterpretation": [1],
        "StripOffsets": offsets,
        "RowsPerStrip": [strip_rows],
        "StripByteCounts": lengths,
    }
    lists, entries = b"", []
    for name, values in tags.items():
        value = values[0] if len(values) == 1 else end + len(lists)
        entries.append(struct.pack("<HHII", TIFF.TAGS[name], _LONG, len(values), value))
        lists += struct.pack(f"<{len(values)}I", *values)
    header = b"II*\0" + struct.pack("<I", end + len(lists))
    tiff = b"".join([header, *strips, lists, struct.pack("<H", len(entries)), *entries, bytes(4)])
    try:
        return np.asarray(open_picture(io.BytesIO(tiff), ("TIFF",)))
    except OSError as error:
        raise FormatError(f"the TIFF's {COMPRESSION(compression).name} data is corrupt ({error})") from None
