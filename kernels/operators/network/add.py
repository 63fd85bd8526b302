"""`Add`: element-wise sums, with broadcasting."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clspool.kernels.authoring.arguments import normalise_arguments
from clspool.kernels.authoring.checks import check_dtype, check_flag, check_inputs, size_class
from clspool.kernels.authoring.dtypes import C_TYPES, REAL_DTYPES, Array
from clspool.kernels.authoring.loading import load_program
from clspool.kernels.authoring.operator import Configuration, Cut, Operator, Recorder, Trial
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.vectorisation import vectorise
from clspool.kernels.authoring.window import Window, ceil_div

_SOURCE = Path(__file__).with_suffix(".cl")
_DTYPES = tuple(name for name in REAL_DTYPES if name not in ("bool", "float16"))
_MAX_AXES = 8


class _Axis(NamedTuple):
    """A size in the output, and the strides along it in both inputs: 0 where one is repeated."""

    size: int
    a: int
    b: int


@dataclass(frozen=True, kw_only=True)
class Add(Operator):
    """The sum of two arrays, broadcast as in NumPy.

    Takes `a` and `b` of one dtype (an integer, float32 or float64), and gives that dtype. Integers wrap round.

    Parameters
    ----------
    relu : bool
        Whether negative sums become zero.

    Examples
    --------
    >>> engine.run(k.Add(relu=True), np.float32([1, 5]), np.float32([-2]))
    array([0., 3.], dtype=float32)
    """

    relu: bool = False

    def __post_init__(self) -> None:
        normalise_arguments(self)

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        check_flag(self, "relu", self.relu)
        check_inputs(self, inputs, "a", "b")
        a, b = inputs
        check_dtype(self, "a", a.dtype, _DTYPES)
        if a.dtype != b.dtype:
            raise self.refusal(f"a is {a} and b is {b}; they must have the same dtype")
        sizes = _paired_sizes(a, b)
        if any(one != other and 1 not in (one, other) for one, other in sizes):
            raise self.refusal(
                f"a is {a.shape} and b is {b.shape}; counting from the last axis, sizes must be equal or 1"
            )
        if len(_merged_axes(a, b)) > _MAX_AXES:
            raise self.refusal(
                f"a is {a.shape} and b is {b.shape}, whose axes broadcast in more than {_MAX_AXES} "
                "separate groups; expand one of them with numpy.broadcast_to"
            )
        return (TensorInfo((other if one == 1 else one for one, other in sizes), a.dtype),)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        """The window is over the vectors of all the rows, since a row may be very short."""
        dtype = inputs[0].dtype
        lanes = vectorise(target, dtype).lanes
        row, *outer = _merged_axes(*inputs)
        vectors = ceil_div(row.size, lanes) * math.prod(axis.size for axis in outer)
        wrapping = np.dtype(f"u{dtype.itemsize}") if dtype.kind == "i" else dtype
        defines: dict[str, str | int] = {"T": C_TYPES[dtype], "SUM_T": C_TYPES[wrapping], "LANES": lanes}
        return Configuration(
            config_id=f"{self.label}/{dtype}/{size_class(vectors)}",
            window=Window.over((vectors,)),
            program=load_program(target, _SOURCE, name=self.label, defines=defines),
            trial=Trial(Add(relu=self.relu), (TensorInfo((3, 5, 67), dtype), TensorInfo((5, 67), dtype)), _reference),
        )

    def run(self, window: Window, queue: Recorder) -> None:
        axes = _merged_axes(*(tensor.info for tensor in queue.inputs))
        table = np.array(axes + [_Axis(1, 0, 0)] * (_MAX_AXES - len(axes)), np.int64)
        scalars = [*table.T, np.int32(self.relu)]
        queue.launch("add", window, reads=queue.inputs, writes=queue.outputs, scalars=scalars)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        (result,) = self.validate(*inputs)

        def own_axis(info: TensorInfo, axis: int) -> int | None:
            own = axis - (result.ndim - info.ndim)
            return own if own >= 0 and info.shape[own] == result.shape[axis] else None

        return tuple(Cut(tuple(own_axis(info, axis) for info in inputs), (axis,)) for axis in range(result.ndim))


def _reference(op: Add, a: Array, b: Array) -> Array:
    return np.maximum(a + b, 0) if op.relu else a + b


def _paired_sizes(a: TensorInfo, b: TensorInfo) -> list[tuple[int, int]]:
    return list(itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1))[::-1]


def _merged_axes(a: TensorInfo, b: TensorInfo) -> list[_Axis]:
    """The output's axes, innermost first, with neighbours that broadcast alike made one."""
    sizes = [both for both in _paired_sizes(a, b)[::-1] if both != (1, 1)]
    axes = []
    a_stride = b_stride = 1
    for (in_a, in_b), group in itertools.groupby(sizes, lambda both: (both[0] != 1, both[1] != 1)):
        a_size, b_size = map(math.prod, zip(*group, strict=True))
        axes.append(_Axis(a_size if in_a else b_size, a_stride * in_a, b_stride * in_b))
        a_stride, b_stride = a_stride * a_size, b_stride * b_size
    return axes or [_Axis(1, 0, 0)]
