"""Checks of arguments and inputs that many operators share, so that their errors read alike."""

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from clspool.kernels.authoring.dtypes import DType, name_of
from clspool.kernels.authoring.operator import Cut, Operator
from clspool.kernels.authoring.tensor import TensorInfo


def either(choices: Iterable[object]) -> str:
    """The choices as text, such as "a, b or c"."""
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


def check_inputs(op: Operator, inputs: Sequence[TensorInfo], *names: str, optional: int = 0) -> None:
    """There must be an input for each of `names`, of which the last `optional` may be missing."""
    counts = range(len(names) - optional, len(names) + 1)
    if len(inputs) not in counts:
        noun = "input" if len(names) == 1 else "inputs"
        raise op.refusal(f"takes {either(counts)} {noun} ({', '.join(names)}) but got {len(inputs)}")


def check_dtype(op: Operator, name: str, dtype: object, allowed: Collection[str]) -> None:
    if (name_of(dtype) if isinstance(dtype, np.dtype) else str(dtype)) not in allowed:
        raise op.refusal(f"{name} is {dtype}; it must be {either(allowed)}")


def check_choice(op: Operator, name: str, value: object, allowed: Collection[object]) -> None:
    if value not in allowed:
        raise op.refusal(f"{name} is {value!r}; it must be {either(map(repr, allowed))}")


def check_flag(op: Operator, name: str, value: object) -> None:
    check_choice(op, name, value, (False, True))


def check_integer(op: Operator, name: str, value: object, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not low <= int(value) <= high:
        raise op.refusal(f"{name} is {value!r}; it must be an integer from {low} to {high}")


def check_fits(op: Operator, name: str, value: object, dtype: DType) -> None:
    """`value` must survive conversion to `dtype`: exactly for integers, without overflow for floats."""
    if not isinstance(value, int | float):
        raise op.refusal(f"{name} is {value!r}; it must be a number")
    if dtype.kind == "f":
        fits = not float(np.finfo(dtype).max) < abs(value) < math.inf
    else:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        fits = low <= value <= high and value == int(value)
    if not fits:
        raise op.refusal(f"{name} is {value!r}, which {dtype} cannot hold")


def size_class(count: int) -> str:
    """The size part of a `config_id`: sizes within a factor of 16 share their tuning."""
    return f"2^{max(count, 1).bit_length() // 4 * 4}"


def elementwise_cuts(ndim: int, inputs: int, outputs: int) -> tuple[Cut, ...]:
    """A cut along each of the first `ndim` axes, for an operator with this many inputs and outputs."""
    return tuple(Cut((axis,) * inputs, (axis,) * outputs) for axis in range(ndim))
