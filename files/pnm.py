"""PBM, PGM, PPM and grey PFM. Pillow would rescale PGM and PPM, narrow 16-bit colour, and misread some comments."""

import io
import math
import re
from typing import BinaryIO

import numpy as np
from PIL.PpmImagePlugin import PpmImageFile

from clspool.errors import FormatError
from clspool.files.contents import Contents
from clspool.files.options import ReadOptions, check_length
from clspool.files.pictures import open_picture, picture_contents, read_frames

_FIELD = rb"(?:\s|#[^\r\n]*+)++([-+.\de]++)"
_HEADER = re.compile(rb"P[14]" + 2 * _FIELD + rb"|P." + 3 * _FIELD)
_COMMENTS = re.compile(rb"(?:\s*+#[^\r\n]*+)++\s++")


def read_pnm(file: BinaryIO, options: ReadOptions) -> Contents:
    data = file.read()
    kind = data[:2]
    if kind == b"PF":
        raise FormatError("it is a colour PFM, and only grey ones are read; save it as TIFF")
    if not (header := _HEADER.match(data)):
        raise FormatError("its header is damaged or cut short")
    fields = [field for field in header.groups() if field]
    width, height = map(int, fields[:2])
    shape = (height, width, 3) if kind in (b"P3", b"P6") else (height, width)
    dtype = np.dtype("f4" if kind == b"Pf" else ">u2" if fields[2:] and int(fields[2]) > 255 else "u1")
    count = math.prod(shape)
    nbytes = height * -(-width // 8) if kind == b"P4" else count * dtype.itemsize

    # Binary samples may look like a comment, so one counts only if exactly the samples follow it.
    start = header.end() + 1
    if _COMMENTS.fullmatch(data, header.end(), len(data) - nbytes):
        start = len(data) - nbytes
    is_text = kind in (b"P1", b"P2", b"P3")
    samples = re.sub(rb"#[^\r\n]*", b"", data[header.end() :]) if is_text else memoryview(data)[start:]
    if kind in (b"P1", b"P4", b"Pf"):
        return read_frames(open_picture(PpmImageFile, io.BytesIO(b"\n".join([kind, *fields, samples]))), options)
    options.check_and_reserve(nbytes)
    if is_text:
        pixels = np.array(bytes(samples).split(), dtype)
        if len(pixels) != count:
            raise FormatError(f"it has {len(pixels):,} samples, and its header needs {count:,}")
    else:
        check_length(file, start + nbytes)
        pixels = np.frombuffer(samples, dtype, count)
        if re.match(rb"\s*P[1-6][\s#]", samples[nbytes:]):
            raise FormatError("it holds several pictures, one after the other; save each by itself, or all as TIFF")
    return picture_contents(pixels.reshape(shape), "YX", {}, options)
