"""Runs a small job from the caller's own thread, since waking a lane takes longer than such a job does."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from clspool.errors import DeviceError, Error
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array, native
from clspool.workers.backend import BatchReport, JobValueError
from clspool.workers.compiling import building
from clspool.workers.memory.pool import Block
from clspool.workers.opencl.compiled import ALONE, Compiled
from clspool.workers.opencl.device_memory import DeviceMemory, Reservation
from clspool.workers.opencl.errors import translated
from clspool.workers.opencl.launches import Enqueued
from clspool.workers.opencl.pinning import PinnedBlocks
from clspool.workers.opencl.queues import Queues, poll
from clspool.workers.opencl.residents import find_all_residents
from clspool.workers.quirks.pocl_launch_order import LaunchOrder, Ticket

_BLOCK_BYTES = 1 << 20  # inline outputs are copied, whereas a lane hands large ones over in their block


class _Limits(NamedTuple):
    """The most that an inline job may copy each way, launch and have taken last time, and how long it is polled."""

    nbytes: int
    launches: float
    last_seconds: float
    poll_seconds: float

    def allow(self, compiled: Compiled) -> bool:
        return (
            compiled.last_seconds < self.last_seconds
            and max(compiled.plan.input_bytes, compiled.plan.output_bytes) <= self.nbytes
            and all(image.nbytes <= _BLOCK_BYTES for image in compiled.images)
            and len(compiled.launches) <= self.launches
        )


_ON_EVENT_LOOP = _Limits(256 << 10, launches=8, last_seconds=1e-3, poll_seconds=100e-6)
_ON_BLOCKING_THREAD = _Limits(_BLOCK_BYTES, launches=math.inf, last_seconds=5e-3, poll_seconds=10e-3)


def is_quick(compiled: Compiled) -> bool:
    """Whether some caller may run the plan inline."""
    return _ON_BLOCKING_THREAD.allow(compiled)


class InlineQueue:
    """A queue and memory that are kept ready for one job, so that starting it allocates nothing and never waits."""

    def __init__(
        self, queues: Queues, memory: DeviceMemory, pinned: PinnedBlocks, order: LaunchOrder | None, *, in_host: bool
    ) -> None:
        self.queues = queues
        self.memory = memory
        self.order = order
        self.queue = queues.new_in_order()
        self._reserved = reservation = Reservation(exact=True)
        self.staging, self.output = blocks = [Block.allocate(_BLOCK_BYTES, shared=False) for _ in range(2)]
        try:
            own = [memory.take(reservation, _BLOCK_BYTES) for _ in range(1 if in_host else 3)]
            for block in blocks:
                pinned.pin(block)
        except BaseException:
            memory.release(reservation)
            raise
        self.buffers: list[Any] = [*(pinned[block] for block in blocks), *own] if in_host else own
        self.job: _Job | None = None
        self._is_closed = False

    def start(
        self, compiled: Compiled, constants: Sequence[Constant], inputs: Sequence[tuple[int, Array]], may_block: bool
    ) -> _Job | None:
        """`None`, with nothing done, if the job is not quick or would have to wait for anything."""
        limits = _ON_BLOCKING_THREAD if may_block else _ON_EVENT_LOOP
        if not limits.allow(compiled) or building.under_way or self.queues.lock.locked():
            return None
        with self.queues.lock:
            if self.job or self._is_closed:
                return None
            job = self.job = _Job(self, compiled, limits)
            try:
                if job.enqueue(constants, inputs):
                    return job
            except cl.Error:  # a lane will meet it again
                compiled.last_seconds = math.inf
            except JobValueError:  # and this
                pass
            job.drop()
            return None

    def close(self) -> None:
        """Take no more jobs, and give the device's memory back."""
        with self.queues.lock:
            self._is_closed = True
        self.settle()
        self.memory.release(self._reserved)

    def settle(self) -> None:
        """Wait for the job in flight, in case no one else does."""
        with self.queues.lock:
            job = self.job
            if job and not job.is_enqueued:
                job.drop()
        with contextlib.suppress(Error):
            if job and job.is_enqueued:
                job.finish()


class _Job:
    """Its thread may be the main one, so Ctrl-C may come at any point. Any thread can then finish or drop it again."""

    def __init__(self, owner: InlineQueue, compiled: Compiled, limits: _Limits) -> None:
        self._owner = owner
        self._limits = limits
        self._compiled = compiled
        self._enqueued = Enqueued()
        self._started = time.perf_counter()
        self._reservation: Reservation | None = None
        self._ticket: Ticket | None = None
        self._finishing = threading.Lock()
        self._ending: tuple[bytearray, BatchReport] | Error | None = None
        self.is_enqueued = False

    def enqueue(self, constants: Sequence[Constant], inputs: Sequence[tuple[int, Array]]) -> bool:
        owner, compiled, events = self._owner, self._compiled, self._enqueued.events
        plan, queue, buffers, staging = compiled.plan, owner.queue, owner.buffers, owner.staging.array
        if owner.order and compiled.widths:
            self._ticket = Ticket(compiled.widths.kernels, widens=False)
            if not owner.order.try_admit(self._ticket, compiled.widths):
                return False
        if (borrows := plan.scratch_bytes > _BLOCK_BYTES) or compiled.residents or compiled.images:
            reservation = self._reservation = Reservation(exact=True)
            scratch = owner.memory.borrow(reservation, plan.scratch_bytes) if borrows else buffers[2]
            residents = find_all_residents(owner.memory, compiled, constants, reservation) if compiled.residents else []
            images = [owner.memory.borrow_image(reservation, each) for each in compiled.images]
            if scratch is None or residents is None or any(image is None for image in images):
                return False
            buffers = [*buffers[:2], scratch, *residents, *images]
        for offset, array in inputs:
            np.ndarray(array.shape, native(array.dtype), staging, offset)[...] = array
        compiled.write_table(owner.staging, 0)
        if (bound := compiled.bound(ALONE)).job_values:
            buffers = [*buffers, *compiled.job_values(bound, owner.staging, constants)]
        if plan.input_bytes:
            events.append(cl.enqueue_copy(queue, buffers[0], staging[: plan.input_bytes], is_blocking=False))
        bound.enqueue_in_order(queue, buffers, self._enqueued)
        events.append(cl.enqueue_copy(queue, owner.output.array[: plan.output_bytes], buffers[1], is_blocking=False))
        queue.flush()
        self.is_enqueued = True
        return True

    def poll(self) -> bool:
        try:
            status, _ = poll(self._enqueued.events[-1], self._limits.poll_seconds)
        except cl.Error:
            return False
        return status <= 0

    def finish(self) -> tuple[bytearray, BatchReport]:
        with self._finishing:
            self._ending = self._ending or self._wait()
            self._release()
        if isinstance(self._ending, Error):
            raise self._ending
        return self._ending

    def drop(self) -> None:
        """For a job that was not enqueued in full."""
        with contextlib.suppress(cl.Error):
            self._owner.queue.finish()
        self._release()

    def _wait(self) -> tuple[bytearray, BatchReport] | Error:
        compiled, plan = self._compiled, self._compiled.plan
        try:
            self._owner.queues.wait(self._enqueued.events)
        except (cl.Error, DeviceError) as error:
            return translated(error) if isinstance(error, cl.Error) else error
        seconds = compiled.last_seconds = time.perf_counter() - self._started
        uploads = int(plan.input_bytes > 0)
        report = BatchReport(len(compiled.launches), uploads, 1, plan.input_bytes, plan.output_bytes, seconds)
        return bytearray(self._owner.output.array[: plan.output_bytes].data), report

    def _release(self) -> None:
        owner = self._owner
        if reservation := self._reservation:
            owner.memory.release(reservation)
            self._reservation = None  # only now, so that Ctrl-C leaves it to the next try
        if owner.order and self._ticket:
            owner.order.release(self._ticket)
        if owner.job is self:
            owner.job = None
