"""`Scan`: the kernels behind `cumsum` and `cumprod`."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from clspool.kernels.authoring.dtypes import C_TYPES, Array, DType, bits_type
from clspool.kernels.authoring.job_table import Routine, TableLaunch, TableOperator
from clspool.kernels.authoring.loading import Defines, load_program
from clspool.kernels.authoring.operator import Cut, Trial
from clspool.kernels.authoring.sizes import SizeLike, computed
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import ceil_div, round_up
from clspool.kernels.operators.numpy_functions.shares import group_size, groups_wanted, least, long_fields, power_of_two

_SOURCE = Path(__file__).with_name("scan.cl")
_CPU_LANES, _CPU_CHUNK = 512, 32768  # the lines that a work-item takes side by side, and its fewest elements
_RUN = 4  # elements that a GPU's work-item takes in one turn
_COALESCED = 32  # so many lines side by side give a GPU whole reads, with one work-item for each


@dataclass(frozen=True)
class Scan(TableOperator):
    """Running sums or products along an axis, in `dtype`. Sums of floats are compensated.

    Either the input is float32 or float64 and `dtype` is the same, or both are integers. The input may also be bool.
    """

    axis: int
    dtype: DType
    is_product: bool = False

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return (TensorInfo(inputs[0].shape, self.dtype),)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return tuple(Cut((axis,), (axis,)) for axis in range(inputs[0].ndim) if axis != self.axis)

    def routine(self, target: Target, *inputs: TensorInfo) -> Routine:
        (x,), group, is_float = inputs, group_size(target), self.dtype.kind == "f"
        outer, length, inner = math.prod(x.shape[: self.axis]), x.shape[self.axis], math.prod(x.shape[self.axis + 1 :])
        lanes = _CPU_LANES if target.is_cpu else 1
        strips = outer * ceil_div(inner, lanes)

        # In another order, a product of floats could overflow where NumPy's does not.
        team, chunks = (1, 1) if is_float and self.is_product else _shares(target, strips, length, inner)

        # Integers are summed as unsigned ones, which wrap.
        sums = self.dtype if is_float else np.dtype(f"u{max(self.dtype.itemsize, 4)}")
        defines: Defines = {
            "IN_T": C_TYPES[x.dtype],
            "IS_BOOL": x.dtype.kind == "b",
            "SUM_T": C_TYPES[sums],
            "OUT_T": C_TYPES[self.dtype] if is_float else bits_type(self.dtype),
            "OPERATOR": "*" if self.is_product else "+",
            "IDENTITY": "1" if self.is_product else "-0.0f" if is_float else "0",
            "COMPENSATED": is_float and not self.is_product,
            "GROUP": group,
            "LANES": lanes,
            "RUN": _RUN,
        }
        program = load_program(target, _SOURCE, name=self.label, defines=defines)
        fields = long_fields(outer, length, inner, chunks, ceil_div(length, chunks), team)
        scan = TableLaunch(program, "scan", round_up(strips * chunks * team, group), group, (0,), (1, 2), fields)
        trial = Trial(
            replace(self, axis=1), (TensorInfo((1, 23 if self.is_product else 2999, 23), x.dtype),), _reference
        )
        if chunks > 1:
            totals = TensorInfo((outer, chunks, inner, 2), sums)
            return Routine((scan._replace(kernel="total"), scan), (totals,), trial=trial)
        return Routine((scan,), (TensorInfo(2, sums),), trial=trial)


def _shares(target: Target, strips: SizeLike, length: SizeLike, inner: SizeLike) -> tuple[SizeLike, SizeLike]:
    """The work-items that share a chunk, and the chunks of a line."""
    group = group_size(target)
    if target.is_cpu:  # chunks cost a second pass, so two cores gain nothing by them
        team, most = 1, length * least(inner, _CPU_LANES) // _CPU_CHUNK
        wanted = target.compute_units // strips if target.compute_units > 2 else 1
    else:
        team = power_of_two(group, length // _RUN, (_COALESCED - 1) // inner * group)
        wanted, most = groups_wanted(target) * group // (strips * team), length // (2 * _RUN * team)
    return team, least(wanted, most, computed(math.isqrt, length))  # each chunk adds up the totals of those before it


def _reference(op: Scan, x: Array) -> Array:
    return (np.cumprod if op.is_product else np.cumsum)(x, op.axis, op.dtype)
