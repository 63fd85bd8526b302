"""NumPy dtypes and their OpenCL C counterparts."""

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

REAL_DTYPES = tuple(dtype.name for dtype in C_TYPES if dtype.kind != "c")


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def bits_type(dtype: DType) -> str:
    """The unsigned type that moves an element unchanged."""
    return C_TYPES[np.dtype(f"u{dtype.itemsize}")]


def as_array(value: object, name: str) -> Array:
    """`value` as a plain array, without a copy. Refuses what a device could only misread."""
    if isinstance(value, np.ma.MaskedArray):
        raise InvalidJobError(f"{name} is a masked array, whose mask would be lost; pass array.filled(value)")
    if not isinstance(value, np.ndarray | np.generic):
        raise InvalidJobError(f"{name} is a {type(value).__name__}, not a NumPy array; convert it with numpy.asarray")
    if native(value.dtype) not in C_TYPES:
        raise InvalidJobError(f"{name} has dtype {value.dtype}; devices take booleans and numbers of 8 to 64 bits")
    return np.asarray(value)
