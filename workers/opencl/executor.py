"""Runs plans on one OpenCL device, in this process."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import pyopencl as cl

from clspool.errors import DeviceError, InvalidJobError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.tensor import Space
from clspool.kernels.planning.plan import Derived, Plan, Resident, Uploaded
from clspool.workers.backend import BatchReport, Capacity, DeviceBatch, TooLargeError
from clspool.workers.compiling.programs import ProgramCache
from clspool.workers.memory.staging import Upload
from clspool.workers.opencl.device_memory import Claim, DeviceMemory
from clspool.workers.opencl.launches import Binding, Enqueued, enqueue_launches
from clspool.workers.opencl.pinning import PinnedBlocks
from clspool.workers.opencl.queues import Queues
from clspool.workers.opencl.targets import target_of
from clspool.workers.quirks.drivers import quirks_of
from clspool.workers.quirks.pocl_launch_order import LAUNCH_ORDER

_STATUS = cl.status_code
_OUT_OF_MEMORY = {_STATUS.MEM_OBJECT_ALLOCATION_FAILURE, _STATUS.OUT_OF_HOST_MEMORY, _STATUS.INVALID_BUFFER_SIZE}
_BAD_LAUNCH = {
    _STATUS.INVALID_ARG_SIZE,
    _STATUS.INVALID_ARG_VALUE,
    _STATUS.INVALID_GLOBAL_WORK_SIZE,
    _STATUS.INVALID_KERNEL_ARGS,
    _STATUS.INVALID_WORK_DIMENSION,
    _STATUS.INVALID_WORK_GROUP_SIZE,
    _STATUS.INVALID_WORK_ITEM_SIZE,
}


@dataclass(eq=False, slots=True)
class Compiled:
    plan: Plan
    kernels: list[cl.Kernel]
    derived: dict[str, Compiled]
    nbytes: int
    has_run: bool = False


class Executor:
    """The `Backend` that calls the driver. Each thread that calls `execute` has one batch in flight."""

    def __init__(self, device: cl.Device, *, memory_limit: int | None = None, profile: bool = False) -> None:
        with self._translating_errors():
            self._quirks = quirks_of(device)
            self._context = cl.Context([device])
            self._queues = Queues(self._context, device, self._quirks, profile=profile)
            self.target = target_of(device)
        total = min(memory_limit or device.global_mem_size, device.global_mem_size)
        self.capacity = Capacity(total, min(total, device.max_mem_alloc_size))
        self.pid = os.getpid()
        self._in_host_memory = "shared_memory" in self.target.features
        self.memory = DeviceMemory(self._context, self.capacity, in_host_memory=self._in_host_memory)
        self._programs = ProgramCache(self._context, self._quirks)
        self._pinned = PinnedBlocks(self._context, device, mapped=not self._in_host_memory)

    def compile(self, plan: Plan) -> Compiled:
        with self._translating_errors():
            kernels = [self._programs.kernel(launch) for launch in plan.launches]
        derived = {each.digest: self.compile(each.plan) for each in plan.residents if isinstance(each, Derived)}
        nbytes = plan.nbytes + sum(each.nbytes for each in derived.values())
        return Compiled(plan, kernels, derived, nbytes)

    def execute(self, task: DeviceBatch) -> BatchReport:
        compiled: Compiled = task.compiled
        report = BatchReport(warm_up=not compiled.has_run)
        claim = Claim(exact=8 * compiled.nbytes + (1 << 20) > self.capacity.total)
        try:
            with self._translating_errors():
                try:
                    self._execute(task, claim, report)
                finally:
                    self.memory.release(claim)
        except TooLargeError:
            self.memory.trim()
            raise
        compiled.has_run = True
        report.warm_up |= claim.allocated
        return report

    def forget_block(self, key: int) -> None:
        self._pinned.unpin(key)

    def forget_constant(self, key: str) -> None:
        self.memory.forget_constant(key)

    def interrupt(self) -> None:
        """OpenCL cannot stop a command."""

    def close(self) -> None:
        self._pinned.unpin_all()
        self.memory.trim()

    def _execute(self, task: DeviceBatch, claim: Claim, report: BatchReport) -> None:
        compiled: Compiled = task.compiled
        plan = compiled.plan
        for block in (task.output, task.staging, *(upload.block for upload in task.uploads)):
            report.warm_up |= self._pinned.pin(block)

        with self.memory.acquiring(claim):
            residents = self._residents(compiled, task.constants, claim, report)
            if self._in_host_memory:
                # The kernels work in the host's blocks. Drivers skip a transfer onto itself.
                self.memory.count(claim, plan.input_bytes + plan.output_bytes)
                inputs = self._pinned[task.staging]
                outputs = self._pinned[task.output]
            else:
                inputs = self.memory.take(claim, max(plan.input_bytes, 1))
                outputs = self.memory.take(claim, plan.output_bytes)
            bindings = _bind(plan, (inputs, outputs, self._scratch(plan, claim)), residents)

        destinations = [self._destination(upload, plan, inputs, bindings) for upload in task.uploads]
        queues = self._queues
        result = task.output.array[: plan.output_bytes]
        if task.uploads_output:
            cl.enqueue_copy(queues.upload, outputs, result)
        with self._commands(plan) as enqueued:
            enqueued_ns = time.monotonic_ns()
            for (block, start, nbytes, _), (buffer, offset) in zip(task.uploads, destinations, strict=True):
                source = block.array[start : start + nbytes]
                enqueued.events.append(
                    cl.enqueue_copy(queues.upload, buffer, source, dst_offset=offset, is_blocking=False)
                )
            queues.upload.flush()
            last = enqueue_launches(queues.compute, plan, compiled.kernels, bindings, enqueued)
            queues.compute.flush()
            enqueued.events.append(cl.enqueue_copy(queues.download, result, outputs, wait_for=last, is_blocking=False))
            queues.download.flush()

        uploaded = sum(upload.nbytes for upload in task.uploads)
        report.add(BatchReport(len(plan.launches), len(task.uploads), 1, uploaded, plan.output_bytes))
        first = enqueued.events[len(task.uploads)]
        report.kernel_seconds = (max(event.profile.end for event in last) - first.profile.start) / 1e9
        if queues.profile:
            names = [
                *[("upload", "upload")] * len(task.uploads),
                *(("compute", launch.kernel) for launch in plan.launches),
                ("download", "download"),
            ]
            for (queue, name), event in zip(names, enqueued.events, strict=True):
                report.intervals.append(queues.interval(queue, name, event, enqueued_ns))

    def _destination(
        self, upload: Upload, plan: Plan, inputs: cl.Buffer, bindings: list[Binding]
    ) -> tuple[cl.Buffer, int]:
        """Where an upload goes. A device in the host's memory reads a whole input where it lies."""
        buffer = self._pinned[upload.block]
        is_in_reach = upload.start % self.target.alignment == 0 and upload.start + upload.nbytes <= buffer.size
        if self._in_host_memory and is_in_reach:
            for position in plan.inputs:
                if (plan.slots[position].offset, plan.slots[position].nbytes) == (upload.offset, upload.nbytes):
                    bindings[position] = Binding(buffer, upload.start)
                    return buffer, upload.start
        return inputs, upload.offset

    def _scratch(self, plan: Plan, claim: Claim) -> cl.Buffer | None:
        return self.memory.take(claim, plan.scratch_bytes) if plan.scratch_bytes else None

    def _residents(
        self, compiled: Compiled, constants: Sequence[Constant], claim: Claim, report: BatchReport
    ) -> list[cl.Buffer]:
        """The buffers of the plan's resident slots, in order."""

        def fetch(resident: Resident) -> cl.Buffer:
            if isinstance(resident, Uploaded):
                constant = constants[resident.constant]
                return self.memory.resident(
                    claim, ("", constant.key), resident.nbytes, lambda buffer: self._upload(constant, buffer, report)
                )
            key = (resident.digest, *(constants[position].key for position in resident.constants))
            derived = compiled.derived[resident.digest]
            return self.memory.resident(
                claim, key, resident.nbytes, lambda buffer: self._derive(derived, constants, buffer, report)
            )

        return [fetch(resident) for resident in compiled.plan.residents]

    def _upload(self, constant: Constant, buffer: cl.Buffer, report: BatchReport) -> None:
        if constant.array.nbytes:
            cl.enqueue_copy(self._queues.upload, buffer, constant.array.reshape(-1))
            report.add(BatchReport(uploads=1, bytes_uploaded=constant.array.nbytes))

    def _derive(
        self, compiled: Compiled, constants: Sequence[Constant], output: cl.Buffer, report: BatchReport
    ) -> None:
        plan, claim = compiled.plan, Claim(exact=True)
        try:
            residents = self._residents(compiled, constants, claim, report)
            bindings = _bind(plan, (None, output, self._scratch(plan, claim)), residents)
            with self._commands(plan) as enqueued:
                enqueue_launches(self._queues.compute, plan, compiled.kernels, bindings, enqueued)
                self._queues.compute.flush()
            report.launches += len(plan.launches)
        finally:
            self.memory.release(claim)

    @contextmanager
    def _commands(self, plan: Plan) -> Iterator[Enqueued]:
        """Enqueue inside; on leaving, all of it has ended, even after an error."""
        with LAUNCH_ORDER.admit(plan) if self._quirks.miscounts_launches else nullcontext(False) as one_by_one:
            enqueued = Enqueued(one_by_one=one_by_one)
            try:
                with self._queues.lock:
                    yield enqueued
                self._queues.wait(enqueued.events)
            except BaseException:
                self._queues.settle(enqueued.events)
                raise

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except cl.Error as error:
            if error.code in _OUT_OF_MEMORY:
                raise TooLargeError(f"the driver is out of memory ({error})") from None
            if error.code in _BAD_LAUNCH:
                raise InvalidJobError(f"the driver refused a launch: {error}") from None
            raise DeviceError(str(error)) from None


def _bind(plan: Plan, blocks: Sequence[cl.Buffer | None], residents: Sequence[cl.Buffer]) -> list[Binding]:
    remaining = iter(residents)
    return [
        Binding(next(remaining) if slot.space == Space.RESIDENT else blocks[slot.space], slot.offset)
        for slot in plan.slots
    ]
