"""Readers of .npy, .npz and msgpack. None of them can unpickle."""

import io
import math
import mmap
import zipfile
from collections.abc import Sequence
from typing import IO, BinaryIO, Literal, NamedTuple

import numpy as np

from clspool.engine import frames
from clspool.engine.batch.reading.colour import looks_like_colour, luma
from clspool.engine.batch.reading.request import Request, check_length
from clspool.engine.results import Result
from clspool.kernels.errors import FormatError
from clspool.kernels.model.dtypes import C_TYPES, Array, DType, native


class _Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    order: Literal["C", "F"]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_npy(file: BinaryIO, request: Request) -> Result:
    header = _read_header(file)
    start, end = file.tell(), file.tell() + header.nbytes
    check_length(file, end)
    contents = _contents(file)
    if contents[end : end + np.lib.format.MAGIC_LEN].startswith(np.lib.format.MAGIC_PREFIX):
        raise FormatError("it holds several arrays, one after the other; save each by itself, or all as .npz")
    array: Array = np.ndarray(header.shape, header.dtype, contents, start, order=header.order)
    return _finish([array], request)


def read_npz(file: BinaryIO, request: Request) -> Result:
    """The arrays in the order in which they were saved."""
    with zipfile.ZipFile(file) as archive:
        nbytes = 0
        for member in archive.infolist():
            with archive.open(member) as stream:
                nbytes += _read_header(stream).nbytes
        request.claim(nbytes)
        arrays = []
        for member in archive.infolist():
            with archive.open(member) as stream:
                arrays.append(np.lib.format.read_array(stream, allow_pickle=False))
    return _finish(arrays, request)


def read_msgpack(file: BinaryIO, request: Request) -> Result:
    data = _contents(file)
    if data[1:2] == b"\xc4":  # a tensor's keys are binary, and a result's are text
        return _finish([frames.unpack(data, copy=False)], request)
    result = Result.unpack(data, copy=False)
    result.outputs = _finish(result.outputs, request).outputs
    return result


def _read_header(file: IO[bytes]) -> _Header:
    major, _ = np.lib.format.read_magic(file)
    read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read(file)
    if dtype.hasobject:
        raise FormatError("it holds pickled objects, which are never loaded; save arrays of numbers")
    if native(dtype) not in C_TYPES:
        raise FormatError(f"its dtype is {dtype}; it must be boolean or numeric")
    if min(shape, default=0) < 0:
        raise FormatError(f"its shape is {shape}, with a negative size")
    return _Header(shape, dtype, "F" if is_fortran else "C")


def _contents(file: BinaryIO) -> bytes | mmap.mmap:
    if isinstance(file, io.BytesIO):
        return file.getvalue()
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _finish(arrays: Sequence[Array], request: Request) -> Result:
    colours = [i for i, array in enumerate(arrays) if request.grey and looks_like_colour(array.shape)]
    request.claim(sum(arrays[i].nbytes for i in colours))
    return Result(None, tuple(luma(array) if i in colours else array for i, array in enumerate(arrays)))
