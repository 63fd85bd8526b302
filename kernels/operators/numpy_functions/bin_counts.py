"""`BinCounts`: the kernel behind `histogram` and `bincount`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clspool.kernels.authoring.dtypes import C_TYPES, Array, DType
from clspool.kernels.authoring.job_table import Routine, TableLaunch, TableOperator
from clspool.kernels.authoring.loading import Defines, load_program
from clspool.kernels.authoring.operator import Trial
from clspool.kernels.authoring.sizes import SizeLike
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import ceil_div
from clspool.kernels.operators.numpy_functions.shares import group_size, least, long_fields, power_of_two

_SOURCE = Path(__file__).with_name("bin_counts.cl")
_CHUNK, _MOST_CHUNKS = 8192, 512  # a chunk's fewest elements. Its counts fit a uint32 in any array under 2^41
_SLICE = 4096  # bins in local memory


@dataclass(frozen=True)
class BinCounts(TableOperator):
    """Counts the integers from 0 to `bins - 1` and leaves out others. It gives rows whose sum is the histogram.

    A second input has a weight for each: float32, float64 or an integer. The rows have its dtype, but uint64 for
    integers, which wraps as int64 does. Without weights they are uint32.
    """

    bins: int
    gives_partial_sums = True  # so any pieces of the inputs can be counted apart

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        dtype = _sum_dtype(*inputs)
        return (TensorInfo((self._chunks(inputs[0].size) * _rows_of_a_chunk(dtype), self.bins), dtype),)

    def routine(self, target: Target, *inputs: TensorInfo) -> Routine:
        (indices, *weights), dtype, group = inputs, _sum_dtype(*inputs), group_size(target)
        slice_size = power_of_two(_SLICE, target.local_memory // 8)
        defines: Defines = {
            "INDEX_T": C_TYPES[indices.dtype],
            "WEIGHT_T": C_TYPES[weights[0].dtype] if weights else None,
            "SUM_T": C_TYPES[dtype],
            "COMPENSATED": dtype.kind == "f",
            "ROWS": _rows_of_a_chunk(dtype),
            "GROUP": group,
            "SLICE": slice_size,
        }
        program = load_program(target, _SOURCE, name=self.label, defines=defines)
        chunks = self._chunks(indices.size)
        groups = chunks if weights or target.is_cpu else chunks * ceil_div(self.bins, slice_size)
        fields = long_fields(indices.size, ceil_div(indices.size, chunks), self.bins)
        launch = TableLaunch(program, "count", groups * group, group, tuple(range(len(inputs))), (len(inputs),), fields)
        trial = Trial(BinCounts(101), tuple(TensorInfo(2 * _CHUNK + 7, each.dtype) for each in inputs), _reference)
        return Routine((launch,), trial=trial)

    def _chunks(self, size: SizeLike) -> SizeLike:
        return least(size // max(_CHUNK, 4 * self.bins), _MOST_CHUNKS)


def _sum_dtype(indices: TensorInfo, weights: TensorInfo | None = None) -> DType:
    return np.dtype(np.uint32 if weights is None else weights.dtype if weights.dtype.kind == "f" else np.uint64)


def _rows_of_a_chunk(dtype: DType) -> int:
    """Sums of floats have a second, with their rounding errors."""
    return 2 if dtype.kind == "f" else 1


def _reference(op: BinCounts, indices: Array, weights: Array | None = None) -> Array:
    """The rounding errors are left at zero, which is within a trial's tolerance."""
    (info,) = op.validate(*(TensorInfo(each.shape, each.dtype) for each in (indices, weights) if each is not None))
    partials, rows = np.zeros(info.shape, info.dtype), _rows_of_a_chunk(info.dtype)
    (places,) = np.nonzero((indices >= 0) & (indices < op.bins))
    chunks = places // ceil_div(indices.size, len(partials) // rows)
    np.add.at(partials, (chunks * rows, indices[places]), 1 if weights is None else weights[places].astype(info.dtype))
    return partials
