"""Makes host blocks known to the driver."""

import contextlib
import threading
from typing import Any, NamedTuple

import pyopencl as cl

from clspool.workers.memory.pool import Block

# A block already holds data when it is first mapped. With any other flag, a driver that keeps its own copy of the
# buffer would write that copy over the block. A driver that erased the block instead would fail its self-test.
_MAP_FLAGS = cl.map_flags.WRITE_INVALIDATE_REGION


class _Pin(NamedTuple):
    buffer: cl.Buffer
    mapping: Any


class PinnedBlocks:
    """Drivers pin the memory behind a mapped USE_HOST_PTR buffer, which makes transfers ten times faster.

    No command uses that buffer: the host owns the block for as long as it is mapped, and may write it.

    A device in the host's memory needs no mapping, since its kernels use the buffer itself. There each upload and
    download copies a range onto itself, which OpenCL defines as the way to bring the two sides into step.
    """

    def __init__(self, context: cl.Context, device: cl.Device, *, mapped: bool) -> None:
        self._context = context
        self._largest = device.max_mem_alloc_size
        self._queue = cl.CommandQueue(context, device) if mapped else None  # so that pinning waits for no transfer
        self._pins: dict[int, _Pin] = {}
        self._lock = threading.Lock()

    def __getitem__(self, block: Block) -> cl.Buffer:
        return self._pins[block.key].buffer

    def pin(self, block: Block) -> bool:
        """Whether the block was new."""
        if block.key in self._pins:
            return False
        with self._lock:
            if block.key not in self._pins:
                memory = block.array[: self._largest]
                buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)
                mapping = None
                if self._queue:
                    mapping = cl.enqueue_map_buffer(self._queue, buffer, _MAP_FLAGS, 0, memory.shape, memory.dtype)
                self._pins[block.key] = _Pin(buffer, mapping)
        return True

    def unpin(self, key: int) -> None:
        pin = self._pins.pop(key, None)
        if pin and pin.mapping:
            # The driver may touch the memory until the unmapping ends, and `pin` is what keeps it there.
            with contextlib.suppress(cl.Error):
                pin.mapping[0].base.release(self._queue).wait()

    def unpin_all(self) -> None:
        for key in list(self._pins):
            self.unpin(key)
