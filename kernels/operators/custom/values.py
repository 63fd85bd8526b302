"""The values that users give to a `CustomKernel`: how they compare, and how scalars enter a plan."""

import contextlib
import math
import operator
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from clspool.kernels.authoring.dtypes import C_TYPES, Array, name_of, native
from clspool.kernels.authoring.program import LocalMemory
from clspool.kernels.planning.plan import Argument, NumberArgument, ScalarArgument

_VECTOR_LANES = (1, 2, 3, 4, 8, 16)


def as_tuple(value: object) -> tuple[object, ...]:
    """A snapshot of a list or tuple. Any other value stands for a tuple of one."""
    return tuple(map(_snapshot, value)) if _is_sequence(value) else (_snapshot(value),)  # type: ignore[call-overload]


def as_integers(value: object) -> tuple[object, ...]:
    """As `as_tuple`, with NumPy's integers made Python's. What is no integer is left for `validate`."""
    values = as_tuple(value.tolist() if isinstance(value, np.ndarray) else value)
    return tuple(operator.index(each) if isinstance(each, np.integer) else each for each in values)


def identity(value: object) -> Hashable:
    """Equal only for values that a kernel cannot tell apart, which 1 and 1.0, or 0.0 and -0.0, are not."""
    if isinstance(value, np.generic | np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, float):
        return float, value.hex()
    if isinstance(value, tuple):
        return type(value), *map(identity, value)
    with contextlib.suppress(TypeError):
        hash(value)
        return value if callable(value) else (type(value), value)
    return object()


def as_argument(value: object) -> Argument:
    """A scalar as a plan holds it. Raises `ValueError` with what it must be instead."""
    if type(value) is int or type(value) is float:
        return NumberArgument((_portable(value),))
    if isinstance(value, np.generic | np.ndarray):
        return _typed(np.asarray(value))
    if isinstance(value, LocalMemory):
        if not isinstance(value.nbytes, int | np.integer) or value.nbytes < 1:
            raise ValueError("its size must be a whole number of bytes, at least 1")
        return LocalMemory(int(value.nbytes))
    numbers: tuple[Any, ...] = as_tuple(value)
    if len(numbers) in _VECTOR_LANES and all(map(_is_python_number, numbers)):
        return NumberArgument(tuple(_portable(float(x) if isinstance(x, float) else int(x)) for x in numbers))
    raise ValueError(
        "it must be a Python or NumPy number, a tuple or array of them for a vector, or a clspool.kernels.LocalMemory"
    )


def _portable(number: float) -> float:
    """msgpack, which takes a plan to a worker process, has no integers beyond 64 bits. Nor has a kernel."""
    if type(number) is float or -(2**63) <= number < 2**64:
        return number
    if abs(number) > sys.float_info.max:
        raise ValueError("no type of OpenCL C can hold it")
    # It must not round to the smallest int64, which it is not.
    return math.nextafter(number, -math.inf) if float(number) == -(2**63) else float(number)


def _typed(array: Array) -> ScalarArgument:
    if not (array.dtype.names and array.size == 1 and not array.dtype.hasobject):  # a struct, or pyopencl's vector
        if native(array.dtype) not in C_TYPES:
            raise ValueError(f"kernels take no {array.dtype}")
        if array.ndim > 1 or array.size not in _VECTOR_LANES:
            raise ValueError("a vector has 2, 3, 4, 8 or 16 lanes; pass any other array as an input")
        array = array.astype(native(array.dtype), copy=False)
    return ScalarArgument(name_of(array.dtype), array.tobytes())


def _snapshot(value: object) -> object:
    if isinstance(value, np.ndarray | np.void):
        return value.copy()
    return as_tuple(value) if _is_sequence(value) else value


def _is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple) and not isinstance(value, LocalMemory)


def _is_python_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, np.generic)
