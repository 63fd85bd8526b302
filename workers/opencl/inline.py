"""Runs a small job from the caller's own thread, since waking a lane takes longer than such a job does."""

import time
from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array, native
from clspool.workers.backend import BatchReport
from clspool.workers.compiling import building
from clspool.workers.memory.pool import Block
from clspool.workers.opencl.compiled import ALONE, Compiled
from clspool.workers.opencl.device_memory import DeviceMemory, Reservation
from clspool.workers.opencl.errors import translated
from clspool.workers.opencl.launches import Enqueued
from clspool.workers.opencl.pinning import PinnedBlocks
from clspool.workers.opencl.queues import Queues
from clspool.workers.opencl.residents import resident_key
from clspool.workers.quirks.pocl_launch_order import LaunchOrder, Ticket

_BLOCK_BYTES = 256 << 10
_MAX_LAUNCHES = 8
_POLL_SECONDS = 100e-6
_QUICK_SECONDS = 1e-3


def is_quick(compiled: Compiled, seconds: float) -> bool:
    """Whether a plan whose last run took that long may run inline."""
    plan = compiled.plan
    largest = max(plan.input_bytes, plan.output_bytes, plan.scratch_bytes)
    return seconds < _QUICK_SECONDS and largest <= _BLOCK_BYTES and len(compiled.launches) <= _MAX_LAUNCHES


class InlineQueue:
    """A queue and memory that are kept ready for one job, so that starting it allocates nothing and never waits."""

    def __init__(
        self, queues: Queues, memory: DeviceMemory, pinned: PinnedBlocks, order: LaunchOrder | None, *, in_host: bool
    ) -> None:
        self._queues = queues
        self._memory = memory
        self._order = order
        self._queue = queues.new_in_order()
        blocks = [Block.allocate(_BLOCK_BYTES, shared=False) for _ in range(2)]
        for block in blocks:
            pinned.pin(block)
        self._staging_block = blocks[0]
        self._staging, self._output = (block.array for block in blocks)
        own = [memory.take(Reservation(exact=True), _BLOCK_BYTES) for _ in range(1 if in_host else 3)]
        self._buffers = [*(pinned[block] for block in blocks), *own] if in_host else own
        self._compiled: Compiled | None = None  # while a job is in flight
        self._reservation: Reservation | None = None
        self._ticket: Ticket | None = None

    def start(self, compiled: Compiled, constants: Sequence[Constant], inputs: Sequence[tuple[int, Array]]) -> bool:
        """False, with nothing done, if it would have to wait for anything."""
        if self._compiled or building.under_way or not self._queues.lock.acquire(blocking=False):
            return False
        self._compiled, self._enqueued, self._started = compiled, Enqueued(), time.perf_counter()
        try:
            buffers = self._hold(compiled, constants)
            if buffers:
                self._enqueue(compiled, buffers, inputs)
                return True
        except cl.Error:  # a lane will meet it again, and may wait for whatever was enqueued
            self._queues.settle(self._queue, self._enqueued.events)
            compiled.is_quick = False
        finally:
            self._queues.lock.release()
        self._release()
        return False

    def poll(self) -> bool:
        """Whether the job ends within a moment."""
        download, clock = self._enqueued.events[-1], time.perf_counter
        give_up = clock() + _POLL_SECONDS
        try:
            while download.command_execution_status > 0:
                if clock() > give_up:
                    return False
        except cl.Error:
            return False
        return True

    def finish(self) -> tuple[bytearray, BatchReport]:
        """Wait for the job, and give its output block."""
        compiled, events = self._compiled, self._enqueued.events
        assert compiled
        plan, uploads = compiled.plan, int(compiled.plan.input_bytes > 0)
        try:
            self._queues.wait(events)
            seconds = time.perf_counter() - self._started
            compiled.is_quick = seconds < _QUICK_SECONDS
            report = BatchReport(len(compiled.launches), uploads, 1, plan.input_bytes, plan.output_bytes, seconds)
            return bytearray(self._output[: plan.output_bytes].data), report
        except cl.Error as error:
            raise translated(error) from None
        finally:
            self._release()

    def _hold(self, compiled: Compiled, constants: Sequence[Constant]) -> list[cl.Buffer] | None:
        if self._order and compiled.widths:
            self._ticket = self._order.try_admit(compiled.widths)
            if self._ticket is None:
                return None
        if not compiled.residents:
            return self._buffers
        self._reservation = Reservation(exact=True)
        keys = [resident_key(resident, constants) for resident in compiled.residents]
        residents = self._memory.find_residents(self._reservation, keys, blocking=False)
        return residents and self._buffers + residents

    def _enqueue(self, compiled: Compiled, buffers: list[cl.Buffer], inputs: Sequence[tuple[int, Array]]) -> None:
        plan, queue, events = compiled.plan, self._queue, self._enqueued.events
        for offset, array in inputs:
            np.ndarray(array.shape, native(array.dtype), self._staging, offset)[...] = array
        compiled.write_table(self._staging_block, 0)
        if plan.input_bytes:
            events.append(cl.enqueue_copy(queue, buffers[0], self._staging[: plan.input_bytes], is_blocking=False))
        compiled.bound(ALONE).enqueue_in_order(queue, buffers, self._enqueued)
        events.append(cl.enqueue_copy(queue, self._output[: plan.output_bytes], buffers[1], is_blocking=False))
        queue.flush()

    def _release(self) -> None:
        if self._reservation:
            self._memory.release(self._reservation)
        if self._order and self._ticket:
            self._order.release(self._ticket)
        self._reservation = self._ticket = self._compiled = None
