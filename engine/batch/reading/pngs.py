"""PNG. Pillow decompresses the rows, and the chunks are read here.

Its own reader skips the checksums of the pixel data, fills missing rows with black and narrows 16-bit colour.
"""

import io
import struct
import zlib
from collections import defaultdict
from typing import BinaryIO

import numpy as np
from PIL import Image, PngImagePlugin

from clspool.engine.batch.reading.colour import luma, upright
from clspool.engine.batch.reading.pictures import decoded_bytes, open_picture, orientation_of, pixels_of, read_picture
from clspool.engine.batch.reading.request import Request
from clspool.engine.results import Result
from clspool.kernels.errors import FormatError
from clspool.kernels.model.dtypes import Array

# Photo editors write more metadata than Pillow allows in one chunk.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY

_SIGNATURE_BYTES = 8
_ADLER_BYTES = 4
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_EXIF_KEYWORDS = (b"exif\0", b"Raw profile type exif\0", b"XML:com.adobe.xmp\0")
# Pillow's mode and raw mode, by colour type and depth.
_MODES = {
    (0, 1): ("1", "1"),
    (0, 2): ("L", "L;2"),
    (0, 4): ("L", "L;4"),
    (0, 8): ("L", "L"),
    (0, 16): ("I;16", "I;16B"),
    (2, 8): ("RGB", "RGB"),
    (2, 16): ("RGB", "RGB;16B"),
    (3, 1): ("P", "P;1"),
    (3, 2): ("P", "P;2"),
    (3, 4): ("P", "P;4"),
    (3, 8): ("P", "P"),
    (4, 8): ("LA", "LA"),
    (4, 16): ("RGBA", "LA;16B"),
    (6, 8): ("RGBA", "RGBA"),
    (6, 16): ("RGBA", "RGBA;16B"),
}


def read_png(file: BinaryIO, request: Request) -> Result:
    """One array, as `read_picture` gives it."""
    chunks = _chunks(file)
    try:
        width, height, depth, colour_type, _, _, interlace = struct.unpack(">IIBBBBB", *chunks[b"IHDR"])
        mode, layout = _MODES[colour_type, depth]
    except (KeyError, TypeError, struct.error):
        raise FormatError("the PNG's header is damaged") from None
    if b"acTL" in chunks:
        if depth == 16:
            raise FormatError("it is an animated PNG of 16 bits, which is not supported; save it as TIFF")
        return read_picture(file, request)
    if not (width and height) or (mode == "P" and b"PLTE" not in chunks):
        raise FormatError("the PNG lacks its size or its palette")
    is_deep_colour = depth == 16 and mode != "I;16"
    request.claim(decoded_bytes(mode, width, height) * (2 if is_deep_colour else 1))
    # The decoder takes the end of the stream for the end of the image. Without that end, absent rows are an error.
    stream = b"".join(chunks.pop(b"IDAT", []))[:-_ADLER_BYTES]

    def decode(as_layout: str) -> Image.Image:
        image = Image.new(mode, (width, height), None)
        try:
            image.frombytes(stream, "zip", as_layout, interlace)
        except ValueError:
            raise FormatError(f"the PNG is corrupt: its data does not make {width} x {height} pixels") from None
        if mode == "P":
            image.putpalette(chunks[b"PLTE"][0])
            if b"tRNS" in chunks:
                image.info["transparency"] = chunks[b"tRNS"][0]
        return image

    pixels: Array
    if not is_deep_colour:
        pixels = pixels_of(decode(layout), request.grey)
    elif layout == "LA;16B":
        pixels = np.asarray(decode("RGBA")).view(">u2")[..., 0]
    else:  # Pillow keeps the high bytes. Told of the other byte order, it keeps the low ones.
        pixels = np.asarray(decode(layout)).astype(np.uint16) << 8 | np.asarray(decode(layout.replace("16B", "16L")))
        pixels = luma(pixels) if request.grey else pixels
    if b"eXIf" in chunks or any(text.startswith(_EXIF_KEYWORDS) for kind in _TEXT_CHUNKS for text in chunks[kind]):
        pixels = upright(pixels, orientation_of(open_picture(file, ("PNG",))))
    return Result(None, (pixels,))


def _chunks(file: BinaryIO) -> defaultdict[bytes, list[bytes]]:
    chunks: defaultdict[bytes, list[bytes]] = defaultdict(list)
    end, position = file.seek(0, io.SEEK_END), file.seek(_SIGNATURE_BYTES)
    while b"IEND" not in chunks:
        length, kind = struct.unpack(">I4s", file.read(8).ljust(8))
        position += 8 + length + 4
        if position > end or not kind.isalpha():
            raise FormatError(f"the PNG is cut short or damaged: its {end:,} bytes have no end marker")
        data, checksum = file.read(length), int.from_bytes(file.read(4))
        if zlib.crc32(data, zlib.crc32(kind)) != checksum:
            raise FormatError(f"the PNG is corrupt: its {kind.decode()} chunk does not match its checksum")
        chunks[kind].append(data)
    return chunks
