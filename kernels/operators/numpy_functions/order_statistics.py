"""`OrderStatistics`: the kernels behind `median` and `percentile`, which find order statistics without sorting."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clspool.kernels.authoring.dtypes import Array, DType, bits_type
from clspool.kernels.authoring.job_table import LONG, Routine, TableLaunch, TableOperator
from clspool.kernels.authoring.loading import Defines, load_program
from clspool.kernels.authoring.operator import Configuration, Cut, Operator, Recorder, Trial
from clspool.kernels.authoring.program import Program
from clspool.kernels.authoring.sizes import SizeLike
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import Window, ceil_div
from clspool.kernels.operators.numpy_functions.shares import group_size, groups_wanted, least, long_fields

_SOURCE = Path(__file__).with_name("order_statistics.cl")
_LONGEST = 2**32 - 1  # the kernels count in 32 bits
_SEARCHES = 3  # ranks that one pass serves: a quantile's two neighbours, and the last, which shows a NaN
_CHUNK, _MOST_CHUNKS = 16384, 64  # a chunk's fewest elements. Each adds up the counts of all the others


@dataclass(frozen=True)
class OrderStatistics(TableOperator):
    """The elements at some ranks of each line, with NaN last. A line spans the axes from `start` to before `stop`.

    Takes the array, and int64 ranks of the shape (R,) or (R, *the other axes), and gives the latter shape.
    A rank is clamped to its line.
    """

    start: int
    stop: int

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        x, ranks = inputs
        if (length := math.prod(x.shape[self.start : self.stop])) > _LONGEST:
            raise self.refusal(f"a line has {length} elements, and the limit is {_LONGEST}; take a sample of them")
        return (TensorInfo((ranks.shape[0], *x.shape[: self.start], *x.shape[self.stop :]), x.dtype),)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        x, ranks = inputs
        kept = [*range(self.start), *range(self.stop, x.ndim)]
        return tuple(Cut((axis, own if ranks.ndim > 1 else None), (own,)) for own, axis in enumerate(kept, 1))

    def routine(self, target: Target, *inputs: TensorInfo) -> Routine:
        x, ranks = inputs
        length, inner = math.prod(x.shape[self.start : self.stop]), math.prod(x.shape[self.stop :])
        lines, group, passes = math.prod(x.shape[: self.start]) * inner, group_size(target), x.dtype.itemsize
        short, lanes = (128, 32) if target.is_cpu else (64, 1)
        program = self._program(target, x.dtype, {"GROUP": group, "SHORT": short, "LANES": lanes})
        tasks = lines * ceil_div(ranks.shape[0], _SEARCHES)
        chunks = least(groups_wanted(target) // tasks, length // _CHUNK, _MOST_CHUNKS)

        def launch(kernel: str, items: SizeLike, first_pass: int = 0, last_pass: int = passes) -> TableLaunch:
            fields = long_fields(
                lines, length, inner, ranks.shape[0], int(ranks.ndim > 1), chunks, first_pass, last_pass
            )
            return TableLaunch(program, kernel, items, group, (0, 1), (2, 3, 4), fields)

        def trial(*shape: int) -> Trial:
            return Trial(_Quartiles(), (TensorInfo(shape, x.dtype),), _Quartiles.reference)

        unused = TensorInfo(1, np.uint32), TensorInfo(1, np.uint64)
        if length <= short:
            return Routine((launch("select_in_short_lines", ceil_div(lines, lanes)),), unused, trial=trial(2, 7, 45))
        if chunks == 1:
            return Routine((launch("select_in_long_lines", tasks * group),), unused, trial=trial(2, 2999, 1))
        launches = tuple(launch("select_in_long_lines", tasks * chunks * group, i, i) for i in range(passes + 1))
        partials = TensorInfo((tasks, 2, chunks, _SEARCHES, 256), np.uint32)
        searches = TensorInfo((tasks, 2, _SEARCHES, 2), np.uint64)
        return Routine(launches, (partials, searches), trial=trial(1, 2 * _CHUNK + 7, 1))

    def _program(self, target: Target, dtype: DType, layout: Defines) -> Program:
        infinity = np.array(np.inf, dtype).view(f"u{dtype.itemsize}") if dtype.kind == "f" else None
        defines: Defines = {
            "Key": bits_type(dtype),
            "BITS": 8 * dtype.itemsize,
            "IS_SIGNED": dtype.kind == "i",
            "INFINITY_BITS": None if infinity is None else hex(infinity),
            "SEARCHES": _SEARCHES,
            "BLOCK": 64 if target.is_cpu else 8,
        }
        return load_program(target, _SOURCE, name="OrderStatistics", defines=defines | layout)


@dataclass(frozen=True)
class _Quartiles(Operator):
    """A trial's job, along the second of three axes. Random ranks would all be clamped to a line's ends."""

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return OrderStatistics(1, 2).validate(*inputs, TensorInfo(5, LONG))

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        return Configuration(config_id=self.label)

    def run(self, window: Window, queue: Recorder) -> None:
        (x,) = queue.inputs
        queue.record(OrderStatistics(1, 2), x, queue.constant(self._ranks(x.shape[1])), outputs=queue.outputs)

    def reference(self, x: Array) -> Array:
        return np.sort(x, axis=1)[:, self._ranks(x.shape[1])].swapaxes(0, 1)

    def _ranks(self, length: int) -> Array:
        return np.arange(5, dtype=LONG) * (length - 1) // 4
