"""The JPEG family. Pillow decodes 8-bit JPEG. imagecodecs does the rest, which Pillow would refuse or rescale."""

import io
import re
import struct
from typing import BinaryIO

from PIL.JpegImagePlugin import JpegImageFile

from clspool.errors import FormatError
from clspool.files.contents import Contents
from clspool.files.options import ReadOptions
from clspool.files.pictures import open_picture, picture_contents, read_frames

_SEGMENT = re.compile(rb"\xff+(.)(..)", re.DOTALL)  # its marker and its length
_BASELINE, _JPEG_LS = 0xC0, 0xF7
_FRAME_MARKERS = {*range(0xC0, 0xD0), _JPEG_LS} - {0xC4, 0xC8, 0xCC}
_END = b"\xff\xd9"
_JP2_CODESTREAM = b"\xff\x4f\xff\x51"
_JP2_NOT_RGB = rb"colr\x01..\0\0\0[^\x10\x12]"  # a numbered colour space other than sRGB and sYCC
_JXL_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))


def read_jpeg(file: BinaryIO, options: ReadOptions) -> Contents:
    """The first picture. Any that a camera put after it are previews."""
    data, position = file.read(), 2
    while (segment := _SEGMENT.match(data, position)) and segment[1][0] not in _FRAME_MARKERS:
        position = segment.start(2) + int.from_bytes(segment[2])
    marker, bits = (segment[1][0], data[segment.end()]) if segment else (_BASELINE, 8)
    is_common = bits == 8 and marker != _JPEG_LS
    if segment and not is_common:  # Pillow reads the size and EXIF only from a header that says 8 bits
        file = io.BytesIO(data[: segment.start(1)] + bytes([_BASELINE, *segment[2], 8]) + data[segment.end() + 1 :])
    image = open_picture(JpegImageFile, file)
    # An interrupted copy can end in zeros, which decode without an error. Pillow has read up to the pixels.
    if data.find(_END, file.tell()) < 0:
        raise FormatError("the JPEG is cut short: it has no end marker")
    if image.info.get("jfif_unit") not in (1, 2):
        image.info.pop("dpi", None)  # Pillow makes one up, or takes EXIF's horizontal one for both
    if is_common:
        return read_frames(image, options)
    import imagecodecs

    options.check_and_reserve(image.width * image.height * len(image.getbands()) * (2 if bits > 8 else 1))
    pixels = imagecodecs.jpegls_decode(data) if marker == _JPEG_LS else imagecodecs.jpeg_decode(data)
    return picture_contents(pixels, "YXB" if image.mode == "CMYK" else "YX", image.info, options)


def read_jpeg_2000(file: BinaryIO, options: ReadOptions) -> Contents:
    """Samples are bands unless they are RGB, with at most a declared alpha."""
    import imagecodecs

    data = file.read()
    boxes = data[: data.index(_JP2_CODESTREAM)]
    right, bottom, left, top, count, depth = struct.unpack_from(">8x4I16xHB", data, len(boxes))
    bits = (depth & 0x7F) + 1
    options.check_and_reserve((right - left) * (bottom - top) * count * (1 if bits <= 8 else 2 if bits <= 16 else 4))
    if options.indices and b"pclr" in boxes:
        data = data[len(boxes) :]  # the bare codestream has no palette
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
