"""Reads and writes PNG. libpng decodes it, since Pillow would narrow 16-bit colour and fill missing rows with black."""

import contextlib
import io
import logging
import struct
from typing import BinaryIO

import imagecodecs
from PIL.PngImagePlugin import PngImageFile, PngStream, putchunk

from clspool.errors import FormatError
from clspool.files.contents import Contents, LabelledArray
from clspool.files.options import ReadOptions
from clspool.files.pictures import open_picture, picture_contents, read_frames
from clspool.files.viewing import picture_of

# libpng's warnings name no file, and are about metadata. Damage to the pixels is an error.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())

_SIGNATURE_BYTES = 8
_CHUNK_HEAD_BYTES, _CHECKSUM_BYTES = 8, 4
_METADATA_CHUNKS = (b"IHDR", b"PLTE", b"acTL", b"pHYs", b"eXIf", b"tEXt", b"zTXt", b"iTXt")
_EFFORT = 1  # zlib's default takes several times as long


def read_png(file: BinaryIO, options: ReadOptions) -> Contents:
    header, palette_chunk = _read_metadata(file)
    layout, (width, height) = header.im_rawmode, header.im_size
    is_deep = ";16" in layout
    if header.im_n_frames and not is_deep:
        return read_frames(open_picture(PngImageFile, file), options)
    channels = {"P": 3, "RGB": 3, "RGBA": 4, "LA": 2}.get(layout.partition(";")[0], 1)
    options.check_and_reserve((header.im_n_frames or 1) * width * height * channels * (2 if is_deep else 1))
    file.seek(0)
    data = file.read()
    wants_indices = options.indices and header.im_mode == "P"
    if wants_indices and palette_chunk:
        data = data[: palette_chunk.start] + _palette_of_indices(layout) + data[palette_chunk.stop :]
    pixels = (imagecodecs.apng_decode if header.im_n_frames else imagecodecs.png_decode)(data)
    pixels = pixels.reshape(header.im_n_frames or 1, height, width, -1)
    if header.im_palette and channels == 3 == pixels.shape[-1]:
        palette = header.im_palette[1]
        channels = 1 if palette[0::3] == palette[1::3] == palette[2::3] else 3
    if channels <= 2 or wants_indices:
        pixels = pixels[..., 0]
    elif not header.im_palette:  # libpng turns a transparent colour into alpha
        pixels = pixels[..., :channels]
    if len(pixels) == 1:
        return picture_contents(pixels[0], "YX", header.im_info, options)
    return picture_contents(pixels, "TYX", header.im_info, options)


def write_png(file: BinaryIO, labelled: LabelledArray) -> None:
    picture_of(labelled).save(file, "PNG", compress_level=_EFFORT)


def _palette_of_indices(layout: str) -> bytes:
    """A chunk in which each entry's colour is its own number, since imagecodecs always applies the palette."""
    chunk, bits = io.BytesIO(), int(layout.partition(";")[2] or 8)
    putchunk(chunk, b"PLTE", bytes(index for index in range(1 << bits) for _ in "RGB"))
    return chunk.getvalue()


def _read_metadata(file: BinaryIO) -> tuple[PngStream, range | None]:
    """Also where the palette's chunk lies.

    Not with `PngImageFile`, which fails on a damaged or large optional chunk, and misses those after the pixels.
    """
    stream, kind, palette_chunk = PngStream(file), b"", None
    file.seek(_SIGNATURE_BYTES)
    try:
        while kind != b"IEND":
            kind, start, length = stream.read()
            if kind == b"PLTE":
                palette_chunk = range(start - _CHUNK_HEAD_BYTES, start + length + _CHECKSUM_BYTES)
            if kind in _METADATA_CHUNKS:
                with contextlib.suppress(ValueError, SyntaxError):
                    stream.call(kind, start, length)
            file.seek(start + length + _CHECKSUM_BYTES)
    except (struct.error, SyntaxError, OSError):
        raise FormatError("the PNG is cut short or damaged: it has no end marker") from None
    if not stream.im_mode:
        raise FormatError("the PNG's header is damaged")
    return stream, palette_chunk
