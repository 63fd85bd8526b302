"""Runs plans on one OpenCL device, in this process."""

import functools
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import pyopencl as cl

from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.window import round_up
from clspool.kernels.planning.plan import Plan
from clspool.workers.backend import BatchReport, Capacity, DeviceBatch, InlineJob, Part, TooLargeError
from clspool.workers.compiling.programs import ProgramCache
from clspool.workers.memory.staging import Upload
from clspool.workers.opencl.compiled import ALONE, Compiled, Layout
from clspool.workers.opencl.device_memory import DeviceMemory, Reservation
from clspool.workers.opencl.errors import translated
from clspool.workers.opencl.inline import InlineQueue, is_quick
from clspool.workers.opencl.launches import BoundPlan, Enqueued
from clspool.workers.opencl.pinning import PinnedBlocks
from clspool.workers.opencl.queues import Queues
from clspool.workers.opencl.residents import fetch_residents
from clspool.workers.opencl.targets import target_of
from clspool.workers.quirks.drivers import quirks_of
from clspool.workers.quirks.pocl_launch_order import LAUNCH_ORDER, widths_of

# This many bytes cross to a device faster than a command is enqueued, so overlapping them gains nothing.
_BYTES_FOR_A_COMMAND = 128 << 10
# The inline queue keeps device memory of its own. With less than this in all, batches need it more.
_AMPLE_MEMORY = 256 << 20
_BORROWED = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR


class _Commands(NamedTuple):
    """What a batch enqueues: copies to (buffer, offset), each part's launches and their values, and one download."""

    uploads: list[tuple[cl.Buffer, int, Array]]
    parts: list[tuple[BoundPlan, list[Any]]]
    outputs: cl.Buffer
    result: Array


class Executor:
    """The `Backend` that calls the driver. Each thread that calls `execute` has one batch in flight."""

    def __init__(self, device: cl.Device, *, memory_limit: int | None = None, profile: bool = False) -> None:
        try:
            quirks = quirks_of(device)
            self._context = cl.Context([device])
            self._queues = Queues(self._context, device, quirks, profile=profile)
            self.target = target_of(device)
        except cl.Error as error:
            raise translated(error) from None
        total = min(memory_limit or device.global_mem_size, device.global_mem_size)
        self.capacity = Capacity(total, min(total, device.max_mem_alloc_size))
        self.pid = os.getpid()
        self.reads_in_place = quirks.reads_any_host_array
        self._in_host_memory = "shared_memory" in self.target.features
        self.memory = DeviceMemory(self._context, self.capacity, in_host_memory=self._in_host_memory)
        self._programs = ProgramCache(self._context, quirks)
        self._pinned = PinnedBlocks(self._context, device, mapped=not self._in_host_memory)
        self._order = LAUNCH_ORDER if quirks.miscounts_launches else None
        self._inline: InlineQueue | None = None
        self._making_inline = threading.Lock()
        self._may_make_inline = total >= _AMPLE_MEMORY and not profile

    def compile(self, plan: Plan) -> Compiled:
        try:
            compiled = Compiled(plan, self._programs, self.target)
        except cl.Error as error:
            raise translated(error) from None
        for each in (compiled, *compiled.derivations.values()) if self._order else ():
            each.widths = widths_of(each.launches)
        return compiled

    def execute(self, batch: DeviceBatch) -> BatchReport:
        nbytes = sum(part.compiled.nbytes for part in batch.parts)
        reservation, report = Reservation(exact=8 * nbytes + (1 << 20) > self.capacity.total), BatchReport()
        try:
            try:
                self._execute(batch, reservation, report)
            except cl.Error as error:
                raise translated(error) from None
            finally:
                self.memory.release(reservation)
        except TooLargeError:
            self._free_memory()
            raise
        if self._may_make_inline:
            self._make_inline_queue(batch.parts[0].compiled)
        report.warm_up |= reservation.allocated
        for part in batch.parts:
            report.warm_up |= not part.compiled.has_run
            part.compiled.has_run = True
        return report

    def start_inline(
        self, compiled: Compiled, constants: Sequence[Constant], inputs: Sequence[tuple[int, Array]], may_block: bool
    ) -> InlineJob | None:
        inline = self._inline
        return inline.start(compiled, constants, inputs, may_block) if inline else None

    def settle_inline(self) -> None:
        if inline := self._inline:
            inline.settle()

    def forget_block(self, key: int) -> None:
        self._pinned.unpin(key)

    def forget_constant(self, key: str) -> None:
        self.memory.forget_constant(key)

    def interrupt(self) -> None:
        """OpenCL cannot stop a command."""

    def close(self) -> None:
        self._free_memory()
        self._pinned.unpin_all()
        # Each of these keeps the context, which costs a GPU hundreds of megabytes, and a closed engine may live long.
        del self._context, self._queues, self._programs, self._pinned, self.memory

    def _free_memory(self) -> None:
        with self._making_inline:  # a queue has its memory before it is stored
            inline = self._inline
        if inline:
            inline.close()
            self._inline = None
        self.memory.trim()

    def _execute(self, batch: DeviceBatch, reservation: Reservation, report: BatchReport) -> None:
        for block in (batch.output, batch.staging, *(upload.block for upload in batch.uploads)):
            report.warm_up |= self._pinned.pin(block)
        commands = self._commands(batch, reservation, report)
        if batch.uploads_output:
            cl.enqueue_copy(self._queues.upload, commands.outputs, commands.result)
        launches = sum(len(part.compiled.launches) for part in batch.parts)
        uploaded = sum(upload.nbytes for upload in batch.uploads)
        is_small = uploaded + commands.result.nbytes <= _BYTES_FOR_A_COMMAND * (launches + 4)
        # A CPU runs independent launches side by side, but only on an out-of-order queue.
        could_overlap = self.target.is_cpu and not (len(commands.parts) == 1 and commands.parts[0][0].is_chain)

        started = time.perf_counter()
        with self._in_launch_order([part.compiled for part in batch.parts]) as one_by_one:
            if is_small and not could_overlap and not self._queues.profile:
                report.kernel_seconds = self._run_serially(commands)
            else:
                self._run_overlapped(commands, batch, report, one_by_one=one_by_one)
        report.add(BatchReport(launches, len(batch.uploads), 1, uploaded, commands.result.nbytes))

        if len(batch.parts) == 1 and not batch.is_dry:
            batch.parts[0].compiled.last_seconds = time.perf_counter() - started

    def _make_inline_queue(self, compiled: Compiled) -> None:
        """Once a plan could use it. The caller holds no reservation, since making room may wait for every batch."""
        if not (compiled.has_run and is_quick(compiled)):
            return
        # After such an error, every job takes a lane.
        with self._making_inline, suppress(TooLargeError, MemoryError, OSError, cl.Error):
            if self._may_make_inline:
                self._may_make_inline, in_host = False, self._in_host_memory
                self._inline = InlineQueue(self._queues, self.memory, self._pinned, self._order, in_host=in_host)

    def _commands(self, batch: DeviceBatch, reservation: Reservation, report: BatchReport) -> _Commands:
        """Get the batch's buffers, and bind its plans to them."""
        last = batch.parts[-1]
        input_bytes = last.input_start + last.compiled.plan.input_bytes
        output_bytes = last.output_start + last.compiled.plan.output_bytes
        starts, scratch_bytes = [], 0
        for part in batch.parts:
            part.compiled.write_table(batch.staging, part.input_start)
            starts.append((part.input_start, part.output_start, round_up(scratch_bytes, self.target.alignment)))
            scratch_bytes = starts[-1][2] + part.compiled.plan.scratch_bytes

        with self.memory.acquiring(reservation):
            images = [[self.memory.take_image(reservation, each) for each in p.compiled.images] for p in batch.parts]
            residents = [self._residents(part, reservation, report) for part in batch.parts]
            if self._in_host_memory:
                # The kernels work in the host's blocks. Drivers skip a transfer onto itself.
                self.memory.count(reservation, input_bytes + output_bytes)
                inputs, outputs = self._pinned[batch.staging], self._pinned[batch.output]
            else:
                inputs = self.memory.take(reservation, max(input_bytes, 1))
                outputs = self.memory.take(reservation, output_bytes)
            scratch = self.memory.take(reservation, scratch_bytes) if scratch_bytes else None

        uploads, in_place, own_buffers = [], list[Any](), []
        for upload in batch.uploads:
            source = upload.block.array[upload.start : upload.start + upload.nbytes]
            if (slot := self._read_in_place(upload, batch)) is None:
                uploads.append((inputs, upload.offset, source))
            else:
                uploads.append((self._pinned[upload.block], upload.start, source))
                in_place.append((slot, upload.start))
                own_buffers.append(self._pinned[upload.block])
        for offset, array in batch.in_place:
            in_place.append((_input_slot(batch, offset, array.nbytes), 0))
            own_buffers.append(cl.Buffer(self._context, _BORROWED, hostbuf=array))
        parts = []
        for part, start, buffers, own_images in zip(batch.parts, starts, residents, images, strict=True):
            bound = part.compiled.bound(Layout(start, tuple(in_place), batch.is_dry))
            values = part.compiled.job_values(bound, batch.staging, part.constants)
            parts.append((bound, [inputs, outputs, scratch, *buffers, *own_buffers, *own_images, *values]))
        return _Commands(uploads, parts, outputs, batch.output.array[:output_bytes])

    def _read_in_place(self, upload: Upload, batch: DeviceBatch) -> int | None:
        """A device in the host's memory reads a whole input where it lies. Gives the slot, if this is one."""
        if not self._in_host_memory or upload.block is batch.staging or len(batch.parts) > 1:
            return None
        if upload.start % self.target.alignment or upload.start + upload.nbytes > self._pinned[upload.block].size:
            return None
        return _input_slot(batch, upload.offset, upload.nbytes)

    def _run_serially(self, commands: _Commands) -> float:
        """On one in-order queue, where commands cost the host half as much. Returns the kernels' seconds."""
        queues, enqueued = self._queues, Enqueued()
        events = enqueued.events
        with queues.serial() as queue:
            try:
                with queues.lock:
                    for buffer, offset, source in commands.uploads:
                        events.append(cl.enqueue_copy(queue, buffer, source, dst_offset=offset, is_blocking=False))
                    for bound, buffers in commands.parts:
                        bound.enqueue_in_order(queue, buffers, enqueued)
                    events.append(cl.enqueue_copy(queue, commands.result, commands.outputs, is_blocking=False))
                    queue.flush()
                return queues.serial_seconds(events[len(commands.uploads) : -1], queues.wait(events))
            except BaseException:
                queues.settle(queue, events)
                raise

    def _run_overlapped(
        self, commands: _Commands, batch: DeviceBatch, report: BatchReport, *, one_by_one: bool
    ) -> None:
        """On the three queues, where transfers overlap the kernels of other batches."""
        queues, enqueued = self._queues, Enqueued()
        events, ends = enqueued.events, []
        # OpenCL forbids using a sub-buffer and its buffer at once, even other bytes of it.
        one_by_one = one_by_one or any(bound.has_sub_buffers for bound, _ in commands.parts)
        try:
            with queues.lock:
                enqueued_ns = time.monotonic_ns()
                for buffer, offset, source in commands.uploads:
                    events.append(cl.enqueue_copy(queues.upload, buffer, source, dst_offset=offset, is_blocking=False))
                queues.upload.flush()
                last = uploads = events.copy()
                for bound, buffers in commands.parts:
                    last = bound.enqueue(
                        queues.kernel, buffers, enqueued, last if one_by_one else uploads, one_by_one=one_by_one
                    )
                    ends += last
                queues.kernel.flush()
                events.append(
                    cl.enqueue_copy(
                        queues.download, commands.result, commands.outputs, wait_for=ends, is_blocking=False
                    )
                )
                queues.download.flush()
            queues.wait(events)
        except BaseException:
            queues.settle(queues.kernel, events)
            raise
        if computed := events[len(uploads) : -1]:
            end = max(event.profile.end for event in (computed[-1], *ends) if event not in uploads)
            report.kernel_seconds = (end - computed[0].profile.start) / 1e9
        if queues.profile:
            names = [("upload", "upload")] * len(uploads)
            names += [("compute", name) for bound, _ in commands.parts for name in bound.command_names()]
            for (queue, name), event in zip([*names, ("download", "download")], events, strict=True):
                report.intervals.append(queues.interval(queue, name, event, enqueued_ns))

    def _residents(self, part: Part, reservation: Reservation, report: BatchReport) -> list[cl.Buffer]:
        if not part.compiled.residents:
            return []
        upload, derive = functools.partial(self._upload, report), functools.partial(self._derive, report, part)
        return fetch_residents(self.memory, part.compiled, part.constants, reservation, upload, derive)

    def _upload(self, report: BatchReport, constant: Constant, buffer: cl.Buffer) -> None:
        if constant.array.nbytes:
            cl.enqueue_copy(self._queues.upload, buffer, constant.array.reshape(-1))
            report.add(BatchReport(uploads=1, bytes_uploaded=constant.array.nbytes))

    def _derive(
        self, report: BatchReport, part: Part, compiled: Compiled, reservation: Reservation, buffers: list[Any]
    ) -> None:
        queues, enqueued, bound = self._queues, Enqueued(), compiled.bound(ALONE)
        images = [self.memory.take_image(reservation, each) for each in compiled.images]
        given = [*buffers, *images, *compiled.job_values(bound, None, part.constants)]
        with self._in_launch_order([compiled]), queues.serial() as queue:
            try:
                with queues.lock:
                    bound.enqueue_in_order(queue, given, enqueued)
                    queue.flush()
                queues.wait(enqueued.events)
            except BaseException:
                queues.settle(queue, enqueued.events)
                raise
        report.launches += len(compiled.launches)

    @contextmanager
    def _in_launch_order(self, plans: Sequence[Compiled]) -> Iterator[bool]:
        """Run the plans to their end inside. Gives True if their launches must not overlap."""
        widths = [compiled.widths for compiled in plans if compiled.widths]
        with self._order.admit(*widths) if self._order else nullcontext(False) as one_by_one:
            yield one_by_one


def _input_slot(batch: DeviceBatch, offset: int, nbytes: int) -> int | None:
    """The slot of the first part's input that is just these bytes."""
    plan: Plan = batch.parts[0].compiled.plan
    return next((slot for slot in plan.inputs if plan.slots[slot][1:3] == (offset, nbytes)), None)
