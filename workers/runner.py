"""Takes a batch of arrays through a backend: plan, stage, execute, collect."""

import contextlib
import math
import time
import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from itertools import chain, islice
from typing import Any, TypeAlias

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.window import round_up
from clspool.kernels.planning.recorder import Recording
from clspool.workers.backend import (
    Backend,
    BatchReport,
    CompileLimitError,
    DeviceBatch,
    InlineJob,
    JobValueError,
    Part,
    TooLargeError,
    shortage,
)
from clspool.workers.compiling.variants import Variants
from clspool.workers.host_batch import HostBatch, JobSignature
from clspool.workers.memory.pool import Block, HostPool
from clspool.workers.memory.staging import Column, Stack, Stager, is_worth_reading_in_place
from clspool.workers.planner import KernelKey, Planner, Prepared
from clspool.workers.timeline import WorkerTimeline

# A compile happens inside this. It gives a function that hears of each set of kernels before they are compiled.
Compiling: TypeAlias = Callable[[], AbstractContextManager[Callable[[Collection[KernelKey]], None]]]
_Parts: TypeAlias = list[tuple[Prepared, Sequence[int]]]


class WithdrawnError(Exception):
    pass


def _no_precompiling() -> AbstractContextManager[Callable[[Collection[KernelKey]], None]]:
    return contextlib.nullcontext(lambda kernels: None)


class Runner:
    """Safe from several threads. `on_unused` gets the key of a constant whose last reference has gone."""

    def __init__(
        self,
        backend: Backend,
        pool: HostPool,
        variants: Variants,
        timeline: WorkerTimeline | None = None,
        on_unused: Callable[[str], None] = lambda key: None,
    ) -> None:
        self._backend = backend
        self._pool = pool
        self._stager = Stager(pool)
        self._planner = Planner(backend, variants, self._run_trial)
        self._compiles: weakref.WeakKeyDictionary[Operator, int] = weakref.WeakKeyDictionary()
        self._timeline = timeline
        self._on_unused = on_unused
        self._watched: weakref.WeakKeyDictionary[Constant, weakref.finalize[..., Constant]] = (
            weakref.WeakKeyDictionary()
        )

    def run(self, batch: HostBatch, report: BatchReport, compiling: Compiling = _no_precompiling) -> list[Column]:
        """The output columns. A batch that does not fit, or in which a job's number does not, runs in halves."""
        return self._run(batch, slice(0, len(batch.signatures)), report, compiling)

    def start_inline(
        self,
        operator: Operator,
        signature: JobSignature,
        constants: tuple[Constant, ...],
        arrays: Sequence[Array],
        may_block: bool,
    ) -> tuple[InlineJob, list[Stack]] | None:
        """Enqueue one small job that has run before, if that takes no waiting. Also gives where its outputs will be."""
        prepared = self._planner.cached(operator, signature, 1)
        if prepared is None or not prepared.plan.output_bytes:
            return None
        _, captured, compiled, input_offsets, output_offsets, numbers, *_ = prepared
        if numbers:
            arrays = [column[0] for column in numbers.columns([[each] for each in arrays], signature.constants)]
        inputs = [(offsets[0], np.asarray(array)) for offsets, array in zip(input_offsets, arrays, strict=True)]
        if job := self._backend.start_inline(compiled, constants + captured, inputs, may_block):
            return job, [(offsets[0], info, 1) for offsets, info in zip(output_offsets, signature.outputs, strict=True)]
        return None

    def close(self) -> None:
        self._stager.close()
        self._planner.close()
        for finalizer in list(self._watched.values()):
            finalizer.detach()

    def _run(
        self, batch: HostBatch, jobs: slice, report: BatchReport, compiling: Compiling, *, retry: bool = True
    ) -> list[Column]:
        start, stop = jobs.start, jobs.stop
        try:
            return self._execute(batch, jobs, self._plan(batch, jobs, report, compiling), report)
        except TooLargeError as error:
            if stop - start == 1 and not retry:
                inputs = ", ".join(map(str, batch.signatures[start].inputs))
                raise TooLargeError(f"{batch.operator.label} on {inputs}: {error}") from None
        except JobValueError as error:
            if stop - start == 1:
                batch.failures[start] = InvalidJobError(str(error))
                return [[np.empty(0)] for _ in batch.signatures[start].outputs]
        if stop - start == 1:  # the failure emptied the pools, which may be enough
            return self._run(batch, jobs, report, compiling, retry=False)
        middle = (start + stop) // 2
        halves = (self._run(batch, half, report, compiling) for half in (slice(start, middle), slice(middle, stop)))
        return [[*first, *second] for first, second in zip(*halves, strict=True)]

    def _plan(self, batch: HostBatch, jobs: slice, report: BatchReport, compiling: Compiling) -> _Parts:
        """Most batches compile nothing, so `compiling` is entered only at the first kernel that is new."""
        listeners: list[Callable[[Collection[KernelKey]], None]] = []

        def count_build(started: float) -> None:
            report.build_seconds += time.perf_counter() - started
            report.programs_built += self._planner.take_builds()

        def before_compile(kernels: Collection[KernelKey]) -> None:
            if not listeners:
                self._count_compile(batch)
                listeners.append(stack.enter_context(compiling()))
                stack.callback(count_build, time.perf_counter())
            listeners[0](kernels)

        started = time.perf_counter()
        with contextlib.ExitStack() as stack:
            parts = self._planner.parts(batch.operator, batch.signatures[jobs], before_compile)
        if len(parts) > 1 and not listeners:
            report.planning_seconds += time.perf_counter() - started
        return parts

    def _count_compile(self, batch: HostBatch) -> None:
        if batch.max_compiles < math.inf:
            if (count := self._compiles.get(batch.operator, 0)) >= batch.max_compiles:
                raise CompileLimitError(
                    f"{batch.operator.label}: these shapes or dtypes need new kernels, and the server has compiled for "
                    f"this operator {count} times; raise its --max-compiles"
                )
            self._compiles[batch.operator] = count + 1

    def _execute(self, batch: HostBatch, jobs: slice, planned: _Parts, report: BatchReport) -> list[Column]:
        signatures = batch.signatures[jobs]
        parts, inputs, outputs, input_bytes, output_bytes = self._lay_out(batch, jobs, planned)
        in_place = []
        if self._backend.reads_in_place and len(signatures) == 1 and planned[0][0].takes_any_address:
            in_place = [(offset, column[0]) for offset, column in inputs if is_worth_reading_in_place(column[0])]
            inputs = [(offset, column) for offset, column in inputs if not is_worth_reading_in_place(column[0])]

        staging, output = self._take_blocks(input_bytes, output_bytes)
        try:
            if output_bytes:
                uploads = self._stager.stage(inputs, input_bytes, staging)
                if batch.withdrawn:
                    raise WithdrawnError
                done = self._backend.execute(
                    DeviceBatch(parts, staging, uploads, output, is_dry=batch.is_dry, in_place=in_place)
                )
                report.add(done)
                if self._timeline:
                    self._timeline.write(done.intervals, batch.operator.label, len(signatures))
        except BaseException:
            self._pool.give_back(output)
            raise
        finally:
            self._pool.give_back(staging)
        return _in_job_order(self._stager.collect(outputs, output_bytes, output), planned)

    def _lay_out(
        self, batch: HostBatch, jobs: slice, planned: _Parts
    ) -> tuple[list[Part], list[tuple[int, Column]], list[Stack], int, int]:
        """The parts one after another: where their inputs and outputs lie, and the bytes of all of each."""
        signatures, columns = batch.signatures[jobs], [column[jobs] for column in batch.columns]
        parts: list[Part] = []
        inputs: list[tuple[int, Column]] = []
        outputs: list[Stack] = []
        input_bytes = output_bytes = 0
        for prepared, positions in planned:
            starts = [round_up(end, self._backend.target.alignment) for end in (input_bytes, output_bytes)]
            parts.append(Part(prepared.compiled, batch.constants + prepared.captured, *starts))
            self._watch(parts[-1].constants)
            own = columns if len(planned) == 1 else [[column[job] for job in positions] for column in columns]
            given = prepared.input_columns(own, signatures[0].constants)
            for offsets, arrays in zip(prepared.input_offsets, given, strict=True):
                inputs += _input_stacks(starts[0], offsets, arrays)
            for index, offsets in enumerate(prepared.output_offsets):
                pairs, count = zip(offsets, positions, strict=False), len(positions) // len(offsets)
                outputs += [(starts[1] + offset, signatures[job].outputs[index], count) for offset, job in pairs]
            input_bytes, output_bytes = starts[0] + prepared.plan.input_bytes, starts[1] + prepared.plan.output_bytes
        return parts, inputs, outputs, input_bytes, output_bytes

    def _run_trial(self, recording: Recording, compiled: Any, inputs: Column, memory: Array) -> None:
        """One job, outside the statistics and the trace. Its outputs are written over what `memory` holds."""
        plan = recording.plan
        self._watch(recording.captured)
        staging, output = self._take_blocks(plan.input_bytes, plan.output_bytes)
        try:
            columns = [(plan.slots[slot].offset, [array]) for slot, array in zip(plan.inputs, inputs, strict=True)]
            uploads = self._stager.stage(columns, plan.input_bytes, staging)
            output.array[: memory.size] = memory
            parts = [Part(compiled, recording.captured)]
            self._backend.execute(DeviceBatch(parts, staging, uploads, output, uploads_output=True))
            memory[:] = output.array[: memory.size]
        finally:
            self._pool.give_back(output)
            self._pool.give_back(staging)

    def _take_blocks(self, input_bytes: int, output_bytes: int) -> tuple[Block, Block]:
        if max(input_bytes, output_bytes) > self._backend.capacity.largest:  # the parts fit, but not together
            raise TooLargeError(f"needs a buffer of {max(input_bytes, output_bytes):,} bytes")
        try:
            return self._pool.take(input_bytes), self._pool.take(output_bytes)
        except (OSError, MemoryError) as error:
            raise shortage(error) from None

    def _watch(self, constants: Sequence[Constant]) -> None:
        for constant in constants:
            if constant not in self._watched:
                finalizer = weakref.finalize(constant, self._on_unused, constant.key)
                finalizer.atexit = False
                self._watched[constant] = finalizer


def _input_stacks(start: int, offsets: Sequence[int], arrays: Column) -> list[tuple[int, Column]]:
    if len(offsets) == 1:  # a column of numbers is one array
        return [(start + offsets[0], arrays if type(arrays[0]) is np.ndarray else [np.array(arrays)])]
    return [(start + offset, (array,)) for offset, array in zip(offsets, arrays, strict=True)]


def _in_job_order(stacks: list[Column], planned: _Parts) -> list[Column]:
    """A column for each output, from the stacks of each part's outputs in turn."""
    remaining = iter(stacks)
    by_part = [
        [list(chain.from_iterable(islice(remaining, len(offsets)))) for offsets in prepared.output_offsets]
        for prepared, _ in planned
    ]
    if len(planned) == 1:
        return list(by_part[0])
    positions = [job for _, jobs in planned for job in jobs]
    order = sorted(range(len(positions)), key=positions.__getitem__)
    columns = (list(chain.from_iterable(parts)) for parts in zip(*by_part, strict=True))
    return [[column[index] for index in order] for column in columns]
