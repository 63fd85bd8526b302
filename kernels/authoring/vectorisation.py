"""How memory-bound kernels share their cells out among work-items."""

from typing import NamedTuple

from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.authoring.target import Target

_CPU_STEP = 4096


class Grain(NamedTuple):
    """A work-item covers `step` cells, in vectors of `lanes`."""

    lanes: int
    step: int
    local_size: tuple[int, ...] | None

    @property
    def defines(self) -> dict[str, int]:
        return {"LANES": self.lanes, "STEP": self.step}


def grain_for(target: Target, *dtypes: DType) -> Grain:
    """A GPU wants many work-items, each with one 16-byte access. A CPU has 32-byte registers, and pays
    for each work-item as much as for several vectors, so it gets few and long ones.
    """
    widest = max(dtype.itemsize for dtype in dtypes)
    if target.is_cpu:
        return Grain(min(32 // widest, 16), _CPU_STEP, (1,))
    return Grain(16 // widest, 16 // widest, None)
