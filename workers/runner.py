"""Takes a batch of arrays through a backend: plan, stage, execute, collect."""

import functools
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from clspool.kernels.authoring.caches import PerOperator, RecentlyUsed, sizes_of
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.planning.plan import Plan
from clspool.kernels.planning.recorder import Recording, record_plan
from clspool.workers.backend import Backend, BatchReport, DeviceBatch, TooLargeError, shortage
from clspool.workers.compiling.variants import Variants
from clspool.workers.memory.pool import Block, HostPool
from clspool.workers.memory.staging import Column, Stager
from clspool.workers.timeline import Track

_PLANS_FOR_AN_OPERATOR = 256
_BYTES_FOR_A_LAUNCH = 1024  # of Python objects, roughly


class JobSignature(NamedTuple):
    """A job without its data. `constants` are positions in `inputs`."""

    inputs: tuple[TensorInfo, ...]
    constants: tuple[int, ...]
    outputs: tuple[TensorInfo, ...]


@dataclass(eq=False, slots=True)
class HostBatch:
    """A batch, with a column for each input that is not constant. Set `withdrawn` to skip it if it is not too late."""

    operator: Operator
    signature: JobSignature
    constants: tuple[Constant, ...]
    columns: Sequence[Column]
    jobs: int
    withdrawn: bool = False


class WithdrawnError(Exception):
    pass


class _Prepared(NamedTuple):
    plan: Plan
    captured: tuple[Constant, ...]
    compiled: Any
    staged_inputs: list[TensorInfo]


class Runner:
    """Safe from several threads. `on_unused` gets the key of a constant whose last reference has gone."""

    def __init__(
        self,
        backend: Backend,
        pool: HostPool,
        variants: Variants,
        track: Track | None,
        on_unused: Callable[[str], None],
    ) -> None:
        self._backend = backend
        self._pool = pool
        self._stager = Stager(pool)
        self._variants = variants
        self._track = track
        self._on_unused = on_unused
        self._lock = threading.Lock()
        self._plans: PerOperator[RecentlyUsed[Hashable, _Prepared]] = PerOperator(
            lambda: RecentlyUsed(_PLANS_FOR_AN_OPERATOR)
        )
        self._watched: weakref.WeakKeyDictionary[Constant, weakref.finalize[..., Constant]] = (
            weakref.WeakKeyDictionary()
        )

    def run(self, work: HostBatch, report: BatchReport) -> list[Column]:
        """The output columns. A batch that does not fit runs in halves."""
        return self._run(work, 0, work.jobs, report)

    def close(self) -> None:
        self._stager.close()
        for finalizer in list(self._watched.values()):
            finalizer.detach()

    def _run(self, work: HostBatch, start: int, stop: int, report: BatchReport, *, retry: bool = True) -> list[Column]:
        try:
            prepared = self._prepare(work, stop - start)
            return self._execute(work, prepared, start, stop, report)
        except TooLargeError as error:
            if stop - start == 1 and not retry:
                inputs = ", ".join(map(str, work.signature.inputs))
                raise TooLargeError(f"{work.operator.label} on {inputs}: {error}") from None
        if stop - start == 1:  # the failure emptied the pools, which may be enough
            return self._run(work, start, stop, report, retry=False)
        middle = (start + stop) // 2
        halves = self._run(work, start, middle, report), self._run(work, middle, stop, report)
        return [[*first, *second] for first, second in zip(*halves, strict=True)]

    def _prepare(self, work: HostBatch, jobs: int) -> _Prepared:
        key = work.signature, jobs
        with self._lock:
            prepared = self._plans[work.operator].get(key)
        if prepared is None:
            record = functools.partial(self._record, work, jobs)
            recording, compiled = self._variants.prepare(record, self._backend.compile, self._run_trial)
            signature = work.signature
            staged = [info for position, info in enumerate(signature.inputs) if position not in signature.constants]
            prepared = _Prepared(recording.plan, recording.captured, compiled, staged)
            with self._lock:
                plans = self._plans[work.operator]
                own_size = {key: len(prepared.plan.launches) * _BYTES_FOR_A_LAUNCH}
                plans.put(key, prepared, sizes_of(prepared.captured) | own_size)
                self._plans.note_size(work.operator, plans.nbytes)
        return prepared

    def _record(self, work: HostBatch, jobs: int, target: Target) -> Recording:
        signature = work.signature
        recording = record_plan(work.operator, target, signature.inputs, constants=signature.constants, jobs=jobs)
        plan, capacity = recording.plan, self._backend.capacity
        if plan.nbytes > capacity.total:
            raise TooLargeError(f"needs {plan.nbytes:,} bytes on a device limited to {capacity.total:,}")
        if plan.largest_buffer > capacity.largest:
            raise TooLargeError(
                f"needs a buffer of {plan.largest_buffer:,} bytes on a device whose largest is {capacity.largest:,}"
            )
        return recording

    def _run_trial(self, recording: Recording, inputs: Column, memory: Array) -> None:
        """One job, outside the statistics and the trace. Its outputs are written over what `memory` holds."""
        plan, compiled = recording.plan, self._backend.compile(recording.plan)
        self._watch(recording.captured)
        staging, output = self._take_blocks(plan)
        try:
            infos = [TensorInfo(array.shape, array.dtype) for array in inputs]
            uploads = self._stager.stage(plan, infos, [[array] for array in inputs], staging)
            output.array[: memory.size] = memory
            self._backend.execute(
                DeviceBatch(compiled, recording.captured, staging, uploads, output, uploads_output=True)
            )
            memory[:] = output.array[: memory.size]
        finally:
            self._pool.give_back(output)
            self._pool.give_back(staging)

    def _take_blocks(self, plan: Plan) -> tuple[Block, Block]:
        try:
            return self._pool.take(plan.input_bytes), self._pool.take(plan.output_bytes)
        except (OSError, MemoryError) as error:
            raise shortage(error) from None

    def _execute(
        self, work: HostBatch, prepared: _Prepared, start: int, stop: int, report: BatchReport
    ) -> list[Column]:
        plan = prepared.plan
        constants = (*work.constants, *prepared.captured)
        self._watch(constants)
        staging, output = self._take_blocks(plan)
        try:
            if plan.output_bytes:
                columns = [column[start:stop] for column in work.columns]
                uploads = self._stager.stage(plan, prepared.staged_inputs, columns, staging)
                if work.withdrawn:
                    raise WithdrawnError
                done = self._backend.execute(DeviceBatch(prepared.compiled, constants, staging, uploads, output))
                report.add(done)
                if self._track:
                    self._track.write(done.intervals, work.operator.label, stop - start)
        except BaseException:
            self._pool.give_back(output)
            raise
        finally:
            self._pool.give_back(staging)
        return self._stager.collect(plan, work.signature.outputs, stop - start, output)

    def _watch(self, constants: Sequence[Constant]) -> None:
        for constant in constants:
            if constant not in self._watched:
                finalizer = weakref.finalize(constant, self._on_unused, constant.key)
                finalizer.atexit = False
                self._watched[constant] = finalizer
