"""Memory for large frames. It is reused, since faulting new pages in takes longer than receiving into them."""

import functools
import os

import numpy as np

from clspool.engine.msgpack_format import ALIGNMENT
from clspool.workers.memory.pool import HostPool

_LEAST_POOLED, _MOST_POOLED = 256 << 10, 32 << 20
_POOL_BYTES = 96 << 20


class LargeFrame:
    """Aligned memory that is being `filled`. It is not zeroed, so new pages are committed only as the bytes arrive."""

    def __init__(self, size: int, start: memoryview) -> None:
        is_pooled = _LEAST_POOLED <= size <= _MOST_POOLED and _pool().can_lease
        self._block = _pool().take(size) if is_pooled else None
        self.memory = self._block.array.data[:size] if self._block else _aligned(size)
        self.memory[: len(start)] = start
        self.filled = len(start)

    def finish(self) -> memoryview:
        """The block is leased only now, so that frames that stall use none of the pool's budget."""
        if self._block and _pool().can_lease:
            return _pool().lease(self._block).data[: self.filled]
        return self.memory


@functools.cache
def _pool() -> HostPool:
    return HostPool(_POOL_BYTES, shared=False, on_drop=lambda key: None)


def _aligned(size: int) -> memoryview:
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory.data[start : start + size]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # another thread may have held its lock
