"""The values that users give to a `CustomKernel`: how they compare, and how scalars enter a plan."""

import contextlib
import json
import operator
from collections.abc import Hashable

import numpy as np

from clspool.kernels.authoring.dtypes import C_TYPES, native
from clspool.kernels.authoring.operator import Scalar
from clspool.kernels.authoring.program import LocalMemory
from clspool.kernels.planning.plan import ScalarArgument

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


def as_scalar(value: object) -> Scalar:
    """`value` as the recorder takes it. Raises `ValueError` with what it must be instead."""
    if isinstance(value, LocalMemory):
        if not isinstance(value.nbytes, int | np.integer) or value.nbytes < 1:
            raise ValueError("its size must be a whole number of bytes, at least 1")
        return LocalMemory(int(value.nbytes))
    if isinstance(value, np.generic | np.ndarray):
        return _typed(np.asarray(value))
    numbers = as_tuple(value)
    if len(numbers) in _VECTOR_LANES and all(_is_python_number(each) for each in numbers):
        # Only the compiled kernel knows which type these need. As text they reach it without loss.
        return np.bytes_(json.dumps(numbers))
    raise ValueError(
        "it must be a Python or NumPy number, a tuple or array of them for a vector, or a clspool.kernels.LocalMemory"
    )


def untyped_numbers(argument: ScalarArgument) -> list[int | float] | None:
    """The Python numbers that `as_scalar` put in this argument, or `None` if it has a type."""
    return json.loads(argument.data) if argument.dtype.startswith("bytes") else None


def _typed(array: np.ndarray) -> Scalar:
    if array.dtype.names and array.size == 1 and not array.dtype.hasobject:
        return array  # a struct, or one of pyopencl's vectors
    if native(array.dtype) not in C_TYPES:
        raise ValueError(f"kernels take no {array.dtype}")
    if array.ndim > 1 or array.size not in _VECTOR_LANES:
        raise ValueError("a vector has 2, 3, 4, 8 or 16 lanes; pass any other array as an input")
    return array.astype(native(array.dtype))


def _snapshot(value: object) -> object:
    if isinstance(value, np.ndarray | np.void):
        return value.copy()
    return as_tuple(value) if _is_sequence(value) else value


def _is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple) and not isinstance(value, LocalMemory)


def _is_python_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, np.generic)
