"""Reads .npy, .npz and msgpack files, without ever unpickling, and gives the header of a .npy."""

import io
import math
import mmap
import zipfile
from typing import IO, BinaryIO, Literal, NamedTuple

import numpy as np

from clspool.engine import msgpack_format
from clspool.engine.results import Result
from clspool.errors import FormatError
from clspool.files.contents import Contents, LabelledArray
from clspool.files.options import ReadOptions, check_length
from clspool.kernels.authoring.dtypes import C_TYPES, Array, DType, native
from clspool.kernels.authoring.tensor import TensorInfo

_HUGE_BYTES = 256 << 20
_NPY_START, _NPY_ALIGNMENT = b"\x93NUMPY\x01\x00", 64


class _Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    order: Literal["C", "F"]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_npy(file: BinaryIO, options: ReadOptions) -> Contents:
    header = _read_header(file)
    start, end = file.tell(), file.tell() + header.nbytes
    check_length(file, end)
    data = _load(file, options)
    if data[end : end + np.lib.format.MAGIC_LEN].startswith(np.lib.format.MAGIC_PREFIX):
        raise FormatError("it holds several arrays, one after the other; save each by itself, or all as .npz")
    array: Array = np.ndarray(header.shape, header.dtype, data, start, order=header.order)
    return Contents(options.select_series([LabelledArray(array)]))


def read_npz(file: BinaryIO, options: ReadOptions) -> Contents:
    """The arrays in the order in which they were saved."""
    with zipfile.ZipFile(file) as archive:
        members, nbytes = options.select_series(archive.infolist()), 0
        for member in members:
            with archive.open(member) as stream:
                nbytes += _read_header(stream).nbytes
        options.check_and_reserve(nbytes)
        arrays = []
        for member in members:
            with archive.open(member) as stream:
                arrays.append(LabelledArray(np.lib.format.read_array(stream, allow_pickle=False)))
    return Contents(arrays)


def read_msgpack(file: BinaryIO, options: ReadOptions) -> Contents:
    data = _load(file, options)
    is_tensor = data[1:2] == b"\xc4"  # a tensor's keys are binary, and a result's are text
    result = Result(None, (msgpack_format.unpack(data, copy=False),)) if is_tensor else Result.unpack(data, copy=False)
    arrays = () if result.error else options.select_series([LabelledArray(array) for array in result.outputs])
    names = options.select_series(result.names) if result.names and arrays else None
    return Contents(arrays, result.id, result.device, result.error, names)


def npy_header(info: TensorInfo | Array) -> bytes:
    """The elements follow it in C order. NumPy's function takes longer than writing a small array."""
    text = f"{{'descr': '{info.dtype.str}', 'fortran_order': False, 'shape': {info.shape}, }}"
    text += " " * (-(len(_NPY_START) + 2 + len(text) + 1) % _NPY_ALIGNMENT) + "\n"
    return _NPY_START + len(text).to_bytes(2, "little") + text.encode()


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


def _load(file: BinaryIO, options: ReadOptions) -> bytes | mmap.mmap:
    """The whole file. It decodes to no more than its own size, so the limit does not apply."""
    if isinstance(file, io.BytesIO):
        return file.getvalue()
    size = file.seek(0, io.SEEK_END)
    options.reserve(size)
    file.seek(0)
    return options.map_file(file) if options.map_file and size > _HUGE_BYTES else file.read(size)
