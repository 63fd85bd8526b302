"""The values that users give to a `CustomKernel`: how they compare, and how scalars enter a plan."""

import contextlib
import math
import operator
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import C_TYPES, Array, name_of, native
from clspool.kernels.authoring.program import LocalMemory, Sampler
from clspool.kernels.authoring.tensor import SCALAR_INFOS
from clspool.kernels.planning.plan import Argument, NumberArgument, ScalarArgument

_VECTOR_LANES = (1, 2, 3, 4, 8, 16)
_ADDRESSING = ("none", "clamp", "clamp_to_edge", "repeat", "mirrored_repeat")


def snapshot(value: object) -> object:
    """A copy that the user's later changes do not reach."""
    if isinstance(value, np.ndarray | np.void):
        return value.copy()
    return as_tuple(value) if _is_sequence(value) else value


def as_tuple(value: object) -> tuple[object, ...]:
    """A snapshot of a list or tuple. Any other value stands for a tuple of one."""
    return tuple(map(snapshot, value)) if _is_sequence(value) else (snapshot(value),)  # type: ignore[call-overload]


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
    if isinstance(value, dict):
        return dict, identity(tuple(value.items()))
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
    if isinstance(value, Sampler):
        return _checked_sampler(value)
    numbers: tuple[Any, ...] = as_tuple(value)
    if len(numbers) in _VECTOR_LANES and all(map(_is_python_number, numbers)):
        return NumberArgument(tuple(_portable(float(x) if isinstance(x, float) else int(x)) for x in numbers))
    raise ValueError(
        "it must be a Python or NumPy number, a tuple or array of them for a vector, a LocalMemory or a Sampler"
    )


def as_number(value: Any, name: str) -> Any:
    """A job's number in a type that NumPy has, or one of pyopencl's vectors as an array, or a struct as a row of bytes.

    `None` for anything else.
    """
    if type(value) is int and not -(2**63) <= value < 2**63:
        if abs(value) > sys.float_info.max:
            raise InvalidJobError(f"{name} is an integer that no type of OpenCL C can hold")
        return np.uint64(value) if 0 < value < 2**64 else _portable(value)
    if type(value) in SCALAR_INFOS:
        return value
    if not (isinstance(value, np.void | np.ndarray) and value.dtype.names and value.size == 1) or value.dtype.hasobject:
        return None
    struct = np.asarray(value).astype(value.dtype.newbyteorder("=")).reshape(())
    if (names := value.dtype.names)[:2] == ("s0", "s1"):
        return np.array([struct[each] for each in names if not each.startswith("padding")])
    return np.frombuffer(struct.tobytes(), np.uint8)[None]


def _checked_sampler(sampler: Sampler) -> Sampler:
    normalized, addressing, filter_ = sampler
    if not isinstance(normalized, bool | np.bool_):
        raise ValueError("normalized must be True or False")
    for name, given, known in ("addressing", addressing, _ADDRESSING), ("filter", filter_, ("nearest", "linear")):
        if not (isinstance(given, str) and given in known):
            raise ValueError(f"its {name} must be one of {', '.join(known)}")
    if addressing.endswith("repeat") and not normalized:
        raise ValueError("OpenCL repeats an image only with normalized=True")
    return Sampler(bool(normalized), str(addressing), str(filter_))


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
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return ScalarArgument(name_of(array.dtype), array.tobytes())


def _is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple) and not isinstance(value, LocalMemory | Sampler)


def _is_python_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, np.generic)
