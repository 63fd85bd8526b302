"""`Add`: element-wise sums, with broadcasting."""

from dataclasses import dataclass
from itertools import groupby, zip_longest

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.arguments import normalise_arguments
from clspool.kernels.authoring.checks import check_dtype, check_flag, check_inputs
from clspool.kernels.authoring.dtypes import REAL_DTYPES, Array
from clspool.kernels.authoring.operator import Cut, Trial
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.graph.nodes import Node, broadcast_shapes
from clspool.kernels.operators.arithmetic import apply, rectified
from clspool.kernels.tracing.composite import Composite

_DTYPES = tuple(name for name in REAL_DTYPES if name not in ("bool", "float16"))
_MAX_GROUPS = 8


@dataclass(frozen=True, kw_only=True)
class Add(Composite):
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
        try:
            shape = broadcast_shapes(a.shape, b.shape)
        except InvalidJobError:
            raise self.refusal(
                f"a is {a.shape} and b is {b.shape}; counting from the last axis, sizes must be equal or 1"
            ) from None
        if len(shape) > _MAX_GROUPS and _groups(a, b) > _MAX_GROUPS:
            raise self.refusal(
                f"a is {a.shape} and b is {b.shape}, whose axes broadcast in more than {_MAX_GROUPS} "
                "separate groups; expand one of them with numpy.broadcast_to"
            )
        return (TensorInfo(shape, a.dtype),)

    def expand(self, *inputs: Node) -> tuple[Node, ...]:
        total = apply("add", *inputs)
        return (rectified(total) if self.relu else total,)

    def trial(self, *inputs: TensorInfo) -> Trial:
        return Trial(Add(relu=self.relu), tuple(map(_for_trial, inputs)), _reference)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        (result,) = self.validate(*inputs)

        def own_axis(info: TensorInfo, axis: int) -> int | None:
            own = axis - (result.ndim - info.ndim)
            return own if own >= 0 and info.shape[own] == result.shape[axis] else None

        return tuple(Cut(tuple(own_axis(info, axis) for info in inputs), (axis,)) for axis in range(result.ndim))


def _reference(op: Add, a: Array, b: Array) -> Array:
    return np.maximum(a + b, 0) if op.relu else a + b


def _for_trial(info: TensorInfo) -> TensorInfo:
    """A small input that broadcasts along the same axes, and so needs the same program."""
    sizes = (1 if size == 1 else 67 if axis == info.ndim - 1 else 2 for axis, size in enumerate(info.shape))
    return TensorInfo(sizes, info.dtype)


def _groups(a: TensorInfo, b: TensorInfo) -> int:
    """The runs of neighbouring axes that broadcast alike."""
    pairs = zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1)
    return len(list(groupby((one == 1, other == 1) for one, other in pairs if (one, other) != (1, 1))))
