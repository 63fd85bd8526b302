"""The JPEG family. Pillow decodes 8-bit JPEG. imagecodecs does the rest, which Pillow would refuse or rescale."""

import re
import struct
from typing import Any, BinaryIO, NamedTuple

from PIL import Image

from clspool.errors import FormatError
from clspool.files.contents import Contents
from clspool.files.options import ReadOptions
from clspool.files.pictures import picture_contents, pixels_of

# A marker that has a length, and that length. Decoders skip any stray bytes before it.
_SEGMENT = re.compile(rb"\xff([^\0\x01\xd0-\xd9\xff])(..)", re.DOTALL)
_SCAN, _APP0, _APP1, _JPEG_LS = 0xDA, 0xE0, 0xE1, 0xF7
_FRAME_MARKERS = {*range(0xC0, 0xD0), _JPEG_LS} - {0xC4, 0xC8, 0xCC}
_FRAME, _DENSITY = struct.Struct(">BHHB"), struct.Struct(">7xBHH")
_UNITS_IN_AN_INCH = {1: 1, 2: 2.54}
_EXIF, _XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
_MODES = {1: ("L", "L"), 3: ("RGB", "RGB"), 4: ("CMYK", "CMYK;I")}  # Pillow's, for the image and for the samples
_END = b"\xff\xd9"
_JP2_CODESTREAM = b"\xff\x4f\xff\x51"
_JP2_NOT_RGB = rb"colr\x01..\0\0\0[^\x10\x12]"  # a numbered colour space other than sRGB and sYCC
_JXL_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))


class _Header(NamedTuple):
    """`info` is as Pillow would collect it, and the pixels start at about `end`."""

    marker: int
    bits: int
    height: int
    width: int
    channels: int
    info: dict[str, Any]
    end: int


def read_jpeg(file: BinaryIO, options: ReadOptions) -> Contents:
    """The first picture. Any that a camera put after it are previews."""
    data = file.read()
    marker, bits, height, width, channels, info, end = _read_header(data)
    if data.find(_END, end) < 0:  # an interrupted copy can end in zeros, which decode without an error
        raise FormatError("the JPEG is cut short: it has no end marker")
    options.check_and_reserve(height * width * channels * (2 if bits > 8 else 1))
    if bits == 8 and marker != _JPEG_LS:
        mode, layout = _MODES[channels]
        image = Image.new(mode, (width, height), None)
        image.frombytes(data, "jpeg", layout, "")
        return picture_contents(pixels_of(image, options.grey), "YX", info, options)
    import imagecodecs

    pixels = imagecodecs.jpegls_decode(data) if marker == _JPEG_LS else imagecodecs.jpeg_decode(data)
    return picture_contents(pixels, "YXB" if channels == 4 else "YX", info, options)


def _read_header(data: bytes) -> _Header:
    """Pillow's reader refuses more than 8 bits, and holds the GIL for as long as a small picture takes to decode."""
    frame, position = None, 2
    info: dict[str, Any] = {}
    while (segment := _SEGMENT.search(data, position)) and (marker := segment[1][0]) != _SCAN:
        position = segment.start(2) + max(int.from_bytes(segment[2]), 2)
        body = data[segment.end() : position]
        if marker in _FRAME_MARKERS and len(body) >= _FRAME.size:
            frame = marker, *_FRAME.unpack_from(body)
        elif marker == _APP0 and body.startswith(b"JFIF") and len(body) >= _DENSITY.size:
            unit, *density = _DENSITY.unpack_from(body)
            info["dpi"] = tuple(each * _UNITS_IN_AN_INCH.get(unit, 0) for each in density)
        elif marker == _APP1 and body.startswith(_EXIF):
            info["exif"] = info.get("exif", _EXIF) + body.removeprefix(_EXIF)
        elif marker == _APP1 and body.startswith(_XMP):
            info["xmp"] = body.removeprefix(_XMP)
    header = _Header._make((*frame, info, segment.end())) if frame and segment else None
    if not (header and header.height and header.width and header.channels in _MODES):
        raise FormatError("its header is damaged, cut short or of a kind that is not supported")
    return header


def read_jpeg_2000(file: BinaryIO, options: ReadOptions) -> Contents:
    """Samples are bands unless they are RGB, with at most a declared alpha."""
    import imagecodecs

    data = file.read()
    boxes = data[: data.index(_JP2_CODESTREAM)]
    right, bottom, left, top, count, depth = struct.unpack_from(">8x4I16xHB", data, len(boxes))
    bits = (depth & 0x7F) + 1
    options.check_and_reserve((right - left) * (bottom - top) * count * (1 if bits <= 8 else 2 if bits <= 16 else 4))
    pixels = imagecodecs.jpeg2k_decode(data, planar=False)
    is_rgb = pixels.shape[2:] == (3,) or (pixels.shape[2:] == (4,) and b"cdef" in boxes)
    has_bands = pixels.ndim == 3 and (not is_rgb or re.search(_JP2_NOT_RGB, boxes, re.DOTALL))
    return picture_contents(pixels, "YXB" if has_bands else "YX", {}, options)


def read_jpeg_xl(file: BinaryIO, options: ReadOptions) -> Contents:
    """The library turns it upright, and gives frames and extra channels alike as axes in front."""
    import imagecodecs

    data = file.read()
    size = _jpeg_xl_size(data)
    options.check_and_reserve(size[0] * size[1])
    pixels = imagecodecs.jpegxl_decode(data)
    options.check_and_reserve(pixels.nbytes)  # only now are the depth, channels and frames known
    is_interleaved = pixels.shape[-1] <= 4 and sorted(pixels.shape[-3:-1]) == sorted(size)
    axes = "YX".rjust(pixels.ndim - is_interleaved, "I")
    return picture_contents(pixels[..., 0] if is_interleaved and pixels.shape[-1] == 2 else pixels, axes, {}, options)


def _jpeg_xl_size(data: bytes) -> tuple[int, int]:
    """The height and width, which no library at hand tells without decoding."""
    start = re.search(rb"(?:\A|jxlc(?:.{8})??|jxlp.{4})\xff\x0a(.{1,9})", data, re.DOTALL)
    if not start:
        raise FormatError("the JPEG XL is cut short or damaged: it has no picture")
    bits = int.from_bytes(start[1], "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    def side() -> int:
        return 8 * (take(5) + 1) if is_small else take((9, 13, 18, 30)[take(2)]) + 1

    is_small = take(1)
    height, ratio = side(), take(3)
    return height, height * _JXL_RATIOS[ratio - 1][0] // _JXL_RATIOS[ratio - 1][1] if ratio else side()
