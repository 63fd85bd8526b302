"""JPEG, BMP, WebP and animated PNG, through Pillow."""

import struct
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
_JPEG_END = b"\xff\xd9"


def read_picture(file: BinaryIO, request: Request) -> Result:
    """One array: (H, W) or (H, W, C), with an axis in front for the frames of an animation."""
    image = open_picture(file, _FORMATS)
    # The further frames of a camera's JPEG are previews, and an animation's default image is no part of it.
    count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    indices = range(1 if image.info.get("default_image") else 0, count)
    request.claim(len(indices) * decoded_bytes(image.mode, *image.size))
    # An interrupted copy can end in zeros, which decode without an error. Pillow has read up to the pixels.
    if image.format in ("JPEG", "MPO") and _JPEG_END not in file.read():
        raise FormatError("the JPEG is cut short: it has no end marker")

    frames = []
    for index in indices:
        image.seek(index)
        frames.append(upright(pixels_of(image, request.grey), orientation_of(image)))
    return Result(None, (frames[0] if len(frames) == 1 else np.stack(frames),))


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


def orientation_of(image: Image.Image) -> object:
    """An unreadable EXIF block gives none, as in any viewer."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):
        return None


def decoded_bytes(mode_name: str, width: int, height: int) -> int:
    mode = ImageMode.getmode("RGB" if mode_name == "P" else mode_name)
    return width * height * len(mode.bands) * np.dtype(mode.typestr).itemsize
