"""`NearestBackground`: the kernels behind the Euclidean distance transform."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.job_table import Field, Routine, TableLaunch, TableOperator
from clspool.kernels.authoring.loading import load_program
from clspool.kernels.authoring.operator import Cut, Trial
from clspool.kernels.authoring.sizes import SizeLike, computed
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import ceil_div
from clspool.kernels.operators.numpy_functions.shares import power_of_two

_SOURCE = Path(__file__).with_suffix(".cl")
_CPU_LANES, _CPU_CHUNK = 1024, 4096  # lines that a work-item takes side by side on the first axis, and a chunk's length
_GPU_GROUP, _GPU_FIRST_CHUNK, _GPU_CHUNK = 128, 16, 8
_MOST_ELEMENTS = 2**31 - 1
_INT, _DOUBLE = np.dtype(np.int32), np.dtype(np.float64)


@dataclass(frozen=True)
class NearestBackground(TableOperator):
    """The squared distance from each byte to the nearest zero along the ascending `axes`, or infinity if there is none.

    `with_indices`, a second output has that zero's index in the flat array.
    """

    axes: tuple[int, ...]
    spacings: tuple[float, ...]
    with_indices: bool

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        (x,) = inputs
        _check_size(x, math.prod(x.shape[axis] for axis in self.axes))
        return (TensorInfo(x.shape, _DOUBLE), TensorInfo(x.shape, _INT))[: 1 + self.with_indices]

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        others = () if self.with_indices else [axis for axis in range(inputs[0].ndim) if axis not in self.axes]
        return tuple(Cut((axis,), (axis,)) for axis in others)

    def routine(self, target: Target, *inputs: TensorInfo) -> Routine:
        (x,), passes = inputs, len(self.axes)
        _check_size(x, x.size)
        lanes, group = (_CPU_LANES, 1) if target.is_cpu else (1, power_of_two(_GPU_GROUP, target.max_local_size))
        program = load_program(target, _SOURCE, name=self.label, defines={"LANES": lanes})

        # The passes write to the outputs and to a spare pair in turns. Without indices, one element stands for them.
        final, spare, work, marks = (1, 2), (3, 4), 5, 6
        indices = TensorInfo(x.size if self.with_indices else 1, _INT)
        scratch = [] if self.with_indices else [indices]
        scratch += [TensorInfo(x.size if passes > 1 else 1, _DOUBLE), indices, TensorInfo(x.size, _INT)]
        launches: list[TableLaunch] = []
        for number, (axis, spacing) in enumerate(zip(self.axes, self.spacings, strict=True)):
            outer, length, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
            chunk = _chunk(target, length, is_first=not number)
            chunks = ceil_div(length, chunk)
            sizes = length, inner, chunk, chunks, int(self.with_indices)
            fields: tuple[Field, ...] = ((_DOUBLE, np.float64(spacing)), *((_INT, size) for size in sizes))
            written, read = (final, spare) if (passes - number) % 2 else (spare, final)
            writes = (*written, work)
            if number:
                launches.append(TableLaunch(program, "later_axis", outer * chunks * inner, group, read, writes, fields))
            else:
                items = outer * chunks * ceil_div(inner, lanes)
                scratch.append(TensorInfo(2 * outer * chunks * inner, _INT))
                launches.append(TableLaunch(program, "mark_zeros", items, group, (0,), (marks, *writes), fields))
                launches.append(TableLaunch(program, "first_axis", items, group, (0, marks), writes, fields))
        return Routine(tuple(launches), tuple(scratch), trial=_TRIAL)


def _chunk(target: Target, length: SizeLike, *, is_first: bool) -> SizeLike:
    """On the first axis a chunk may look at all the others. A square root as its length keeps the time linear."""
    shortest = _CPU_CHUNK if target.is_cpu else _GPU_FIRST_CHUNK if is_first else _GPU_CHUNK
    return computed(max, shortest, computed(math.isqrt, length)) if is_first else shortest


def _check_size(x: TensorInfo, elements: SizeLike) -> None:
    if elements > _MOST_ELEMENTS:
        raise InvalidJobError(
            f"the array has shape {x.shape}, and distances are found with 32-bit indices, among "
            f"{_MOST_ELEMENTS:,} elements at most; pass it in parts"
        )


def _reference(op: NearestBackground, x: Array) -> tuple[Array, Array]:
    """Ties go to the zero that is first in Fortran order."""
    zeros = np.array(np.nonzero(x.T == 0)[::-1])
    squares = (((np.indices(x.shape).T[..., None] - zeros) * np.array(op.spacings)[:, None]) ** 2).sum(axis=-2)
    return squares.min(axis=-1).T, np.ravel_multi_index(tuple(zeros), x.shape)[squares.argmin(axis=-1).T].astype(_INT)


# One random byte in 256 is zero.
_TRIAL = Trial(NearestBackground((0, 1, 2), (1, 2, 0.5), True), (TensorInfo((35, 9, 21), np.uint8),), _reference)
