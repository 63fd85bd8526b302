"""PNG, JPEG, BMP and WebP, through Pillow."""

import io
import struct
import zlib
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageMode, UnidentifiedImageError

from clspool.engine.batch.reading.colour import apply_palette, luma, upright
from clspool.engine.batch.reading.request import SMALL_BYTES, Request
from clspool.engine.results import Result
from clspool.kernels.errors import FormatError
from clspool.kernels.model.dtypes import Array

# `Request.limit` takes the place of Pillow's own limit, which real microscopy exceeds.
Image.MAX_IMAGE_PIXELS = None

_FORMATS = ("PNG", "JPEG", "BMP", "WEBP")
_PNG_SIGNATURE_BYTES = 8
_DEEP_COLOUR = ("RGB;16B", "RGBA;16B", "LA;16B")


def read_picture(file: BinaryIO, request: Request) -> Result:
    """One array: (H, W) or (H, W, C), with an axis in front for the frames of an animation."""
    image = open_picture(file, _FORMATS)
    # The further frames of a camera's JPEG are previews.
    count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    layout = image.tile[0][3] if image.format == "PNG" and image.tile else None
    is_deep = layout in _DEEP_COLOUR
    request.claim(count * _decoded_bytes(image) * (2 if is_deep else 1))
    if image.format == "PNG":
        _check_png_chunks(file)

    frames = []
    for index in range(count):
        image.seek(index)
        pixels = _deep_pixels(file, index, str(layout), request.grey) if is_deep else pixels_of(image, request.grey)
        frames.append(upright(pixels, image.getexif().get(ExifTags.Base.Orientation)))
    return Result(None, (frames[0] if count == 1 else np.stack(frames),))


def open_picture(file: BinaryIO, formats: tuple[str, ...]) -> ImageFile.ImageFile:
    try:
        image = Image.open(file, formats=formats)
    except UnidentifiedImageError:
        raise FormatError("its header is damaged, cut short or of a kind that is not supported") from None
    image.decodermaxblock = SMALL_BYTES  # each call of the decoder has to win back the GIL
    return image


def pixels_of(image: Image.Image, grey: bool) -> Array:
    """Grey as (H, W), and colour as RGB or RGBA."""
    if image.mode in ("L", "I", "F") or image.mode.startswith("I;16"):
        return np.asarray(image)
    if image.mode in ("1", "LA"):
        return np.asarray(image.convert("L"))
    if image.mode == "P":
        image.apply_transparency()
        channels = "RGBA" if image.has_transparency_data and not grey else "RGB"
        palette = np.zeros((256, len(channels)), np.uint8)
        entries = image.getpalette(channels) or []
        palette.flat[: len(entries)] = entries
        return apply_palette(np.asarray(image), luma(palette)[:, None].repeat(3, 1) if grey else palette)
    if image.mode not in ("RGB", "RGBA"):
        image = image.convert("RGB")
    return np.asarray(image.convert("L") if grey else image)


def _decoded_bytes(image: Image.Image) -> int:
    mode = ImageMode.getmode("RGB" if image.mode == "P" else image.mode)
    return image.width * image.height * len(mode.bands) * np.dtype(mode.typestr).itemsize


def _deep_pixels(file: BinaryIO, frame: int, layout: str, grey: bool) -> Array:
    """Pillow keeps only the high bytes of 16-bit colour. Told of the other byte order, it keeps the low ones."""

    def decode(as_layout: str) -> Array:
        image = open_picture(file, ("PNG",))
        image.tile = [image.tile[0]._replace(args=as_layout)]
        return np.asarray(image)

    if frame:
        raise FormatError("it is an animated PNG in 16-bit colour, which is not supported; save it as TIFF")
    if layout == "LA;16B":
        return decode("RGBA").view(">u2")[..., 0]
    colour = decode(layout).astype(np.uint16) << 8 | decode(layout.replace("16B", "16L"))
    return luma(colour) if grey else colour


def _check_png_chunks(file: BinaryIO) -> None:
    """Pillow skips the checksums of the pixel data, and could decode a damaged file to wrong pixels."""
    resume_at, end = file.tell(), file.seek(0, io.SEEK_END)
    file.seek(_PNG_SIGNATURE_BYTES)
    kind = b""
    while kind != b"IEND":
        length, kind = struct.unpack(">I4s", file.read(8).ljust(8))
        if file.tell() + length + 4 > end:
            raise FormatError(f"the PNG is cut short: it ends after {end:,} bytes")
        if zlib.crc32(file.read(length), zlib.crc32(kind)) != int.from_bytes(file.read(4)) and kind == b"IDAT":
            raise FormatError("the PNG is corrupt: its pixel data does not match its checksum")
    file.seek(resume_at)
