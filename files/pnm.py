"""PBM, PGM, PPM and grey PFM. Pillow reads the header, but it would rescale samples and narrow 16-bit colour."""

import math
import re
from typing import BinaryIO

import numpy as np
from PIL.PpmImagePlugin import PpmImageFile

from clspool.errors import FormatError
from clspool.files.contents import Contents
from clspool.files.options import ReadOptions, check_length
from clspool.files.pictures import open_picture, picture_contents, read_frames


def read_pnm(file: BinaryIO, options: ReadOptions) -> Contents:
    if file.read(2) == b"PF":
        raise FormatError("it is a colour PFM, and only grey ones are read; save it as TIFF")
    image = open_picture(PpmImageFile, file)
    if image.mode in ("1", "F"):
        return read_frames(image, options)
    decoder, _, start, arguments = image.tile[0]
    is_deep = image.mode == "I" or (isinstance(arguments, tuple) and arguments[-1] > 255)
    dtype = np.dtype(">u2" if is_deep else "u1")
    shape = (image.height, image.width, 3) if image.mode == "RGB" else (image.height, image.width)
    count = math.prod(shape)
    options.check_and_reserve(count * dtype.itemsize)
    file.seek(start)
    if decoder == "ppm_plain":
        samples = np.array(re.sub(rb"#.*", b"", file.read()).split(), dtype)
        if len(samples) != count:
            raise FormatError(f"it has {len(samples):,} samples, and its header needs {count:,}")
    else:
        check_length(file, start + count * dtype.itemsize)
        samples = np.frombuffer(file.read(count * dtype.itemsize), dtype)
        if re.match(rb"\s*P[1-6]\s", file.read(8)):
            raise FormatError("it holds several pictures, one after the other; save each by itself, or all as TIFF")
    return picture_contents(samples.reshape(shape), "YX", {}, options)
