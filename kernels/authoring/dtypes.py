"""NumPy dtypes and their OpenCL C counterparts."""

import contextlib
import functools
import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clspool.errors import InvalidJobError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

C_TYPES: dict[DType, str] = {
    np.dtype(dtype): name
    for dtype, name in {
        "bool": "uchar",
        "int8": "char",
        "uint8": "uchar",
        "int16": "short",
        "uint16": "ushort",
        "int32": "int",
        "uint32": "uint",
        "int64": "long",
        "uint64": "ulong",
        "float16": "half",
        "float32": "float",
        "float64": "double",
        "complex64": "float2",
        "complex128": "double2",
    }.items()
}

_DLPACK_HOSTS = (1, 3, 11)  # the kinds of DLPack device that mean host memory: plain, and pinned by CUDA or ROCm

REAL_DTYPES = tuple(dtype.name for dtype in C_TYPES if dtype.kind != "c")


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


@functools.lru_cache(maxsize=256)
def name_of(dtype: DType) -> str:
    """`dtype.name`, which NumPy works out anew each time, in microseconds."""
    return dtype.name


def bits_type(dtype: DType) -> str:
    """The unsigned type that moves an element unchanged."""
    return C_TYPES[np.dtype(f"u{dtype.itemsize}")]


def as_array(value: object, name: str) -> Array:
    """`value` as a plain array, with no copy where none is needed. Refuses what a device could only misread."""
    if not isinstance(value, np.ndarray | np.generic):
        if isinstance(value, int | float) and type(value) not in (bool, int, float):
            raise InvalidJobError(f"{name} is a {type(value).__name__}; convert it with int, float or numpy.asarray")
        value = _foreign_array(value, f"{name} is a {type(value).__name__}")
    if isinstance(value, np.ma.MaskedArray):
        raise InvalidJobError(f"{name} is a masked array, whose mask would be lost; pass array.filled(value)")
    if native(value.dtype) not in C_TYPES:
        raise InvalidJobError(f"{name} has dtype {value.dtype}; devices take booleans and numbers of 8 to 64 bits")
    return np.asarray(value)


def _is_on_a_device(value: Any) -> bool:
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] not in _DLPACK_HOSTS
    return hasattr(value, "__cuda_array_interface__") or type(value).__module__ == "pyopencl.array"


def _foreign_array(value: Any, subject: str) -> Array:
    """Another library's array, by `__array__`, DLPack or the buffer protocol."""
    try:
        if _is_on_a_device(value):
            raise InvalidJobError(f"{subject} in a device's memory; copy it to the host, as with .cpu() or .get()")
        if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
            array: Array = np.asanyarray(value)
            return array
        if hasattr(value, "__dlpack__"):
            return np.from_dlpack(value)
        with contextlib.suppress(TypeError):
            return np.asarray(memoryview(value))
    except InvalidJobError:
        raise
    except Exception as error:
        raise InvalidJobError(f"{subject} that does not convert to an array: {type(error).__name__}: {error}") from None
    remedy = "convert it with numpy.asarray"
    if isinstance(value, str | os.PathLike):
        remedy = "read a file with clspool.read"
    elif isinstance(value, tuple | Mapping):
        remedy = f"pass one of the arrays in it, or {remedy}"
    raise InvalidJobError(f"{subject}, not a NumPy array; {remedy}")
