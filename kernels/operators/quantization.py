"""`Quantization`: the scale and zero point by which 8-bit integers stand for real numbers."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clspool.kernels.authoring.arguments import plain_value
from clspool.kernels.authoring.checks import check_integer
from clspool.kernels.authoring.dtypes import Array, DType
from clspool.kernels.authoring.operator import Operator


@dataclass(frozen=True, init=False)
class Quantization:
    """How 8-bit integers stand for real numbers: `q` stands for `scale * (q - zero_point)`.

    Parameters
    ----------
    scale : float or sequence of float
        Positive and finite. The `b` of a `QuantizedMatMul` may have one for each column.
    zero_point : int
        The integer that stands for 0. It may be repeated for each column, but not vary.

    Examples
    --------
    >>> k.Quantization([0.5, 0.25], [128, 128])
    Quantization(scale=(0.5, 0.25), zero_point=128)
    """

    scale: float | tuple[float, ...]
    zero_point: int

    def __init__(self, scale: float | Sequence[float] | Array, zero_point: int | Sequence[int] | Array = 0) -> None:
        object.__setattr__(self, "scale", plain_value(scale))
        zeros = plain_value(zero_point)
        # Models with a scale for each column also repeat the zero point for each.
        if isinstance(zeros, tuple) and zeros and zeros.count(zeros[0]) == len(zeros):
            zeros = zeros[0]
        object.__setattr__(self, "zero_point", zeros)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        # Every job hashes its operator, and there may be thousands of scales.
        return hash((self.scale, self.zero_point))


def check_quantization(op: Operator, name: str, value: object, dtype: DType, *, columns: int | None = None) -> None:
    """`value` must be a `Quantization` for `dtype`. With `columns`, it may hold a scale for each."""
    if not isinstance(value, Quantization):
        raise op.refusal(f"{name} is {value!r}; it must be a Quantization(scale, zero_point)")
    if isinstance(value.scale, tuple) and len(value.scale) != columns:
        needed = "one number" if columns is None else f"one number, or one for each of the {columns} columns"
        raise op.refusal(f"{name}.scale has {len(value.scale)} values; it must be {needed}")
    for scale in value.scale if isinstance(value.scale, tuple) else (value.scale,):
        if not _is_scale(scale):
            raise op.refusal(f"{name}.scale is {scale!r}; it must be positive and finite")
    limits = np.iinfo(dtype)
    check_integer(op, f"{name}.zero_point", value.zero_point, limits.min, limits.max)


def _is_scale(value: object) -> bool:
    if isinstance(value, int | float):
        with contextlib.suppress(OverflowError):
            return 0 < float(value) < math.inf
    return False
