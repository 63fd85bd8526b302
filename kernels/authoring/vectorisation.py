"""The vector width of a memory-bound kernel, and how many elements each of its work-items covers."""

from typing import NamedTuple

import numpy as np

from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo

_CPU_STEP = 4096


class Vectorisation(NamedTuple):
    """A work-item covers `step` elements, in vectors of `lanes`. A `local_size` of `None` is the device's default."""

    lanes: int
    step: int
    local_size: tuple[int, ...] | None

    @property
    def defines(self) -> dict[str, int]:
        return {"LANES": self.lanes, "STEP": self.step}


def vectorise(target: Target, *dtypes: DType) -> Vectorisation:
    """For a kernel that handles elements of these dtypes.

    A GPU is fastest with many work-items, each with one 16-byte access. A CPU has 32-byte registers, and starting a
    work-item costs it as much as several vectors, so it gets few work-items with long loops.
    """
    widest = max(dtype.itemsize for dtype in dtypes)
    if target.is_cpu:
        return Vectorisation(min(32 // widest, 16), _CPU_STEP, (1,))
    return Vectorisation(16 // widest, 16 // widest, None)


def index_dtype(target: Target, largest: TensorInfo) -> DType:
    """With 64-bit indices a GPU spends longer finding a vector than moving it. The sum of two must still fit."""
    return np.dtype(np.int32 if not target.is_cpu and largest.size < 2**30 else np.int64)
