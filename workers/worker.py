"""A worker takes batches and reports their ends, on threads of its own."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from clspool.errors import DeviceError, Error
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.workers import interpreter_exit
from clspool.workers.backend import Backend, BatchReport, InlineJob
from clspool.workers.compiling.variants import Variants
from clspool.workers.host_batch import HostBatch, JobSignature
from clspool.workers.lane_queue import LaneQueue
from clspool.workers.memory.pool import HostPool
from clspool.workers.memory.staging import SMALLEST_DIRECT_UPLOAD, Column, Stack, views
from clspool.workers.planner import KernelKey
from clspool.workers.runner import Runner, WithdrawnError
from clspool.workers.timeline import WorkerTimeline

if TYPE_CHECKING:
    from clspool.workers.process.precompiler import Precompiler


class BatchOutcome(NamedTuple):
    """How a batch ended: with `outputs`, or an `error`, or neither if it was withdrawn in time.

    After a `DeviceError` the worker must be replaced. Any other error concerns the batch alone.
    """

    report: BatchReport
    outputs: list[Column] | None = None
    error: Exception | None = None
    ended: float = 0.0  # by `time.monotonic`, for outputs only


class InlineRun(NamedTuple):
    """A job that its caller's thread has enqueued, and where its outputs will be."""

    job: InlineJob
    outputs: Sequence[Stack]

    def wait(self) -> BatchOutcome:
        try:
            memory, report = self.job.finish()
        except Error as error:
            return BatchOutcome(BatchReport(), error=error.with_traceback(None))
        return BatchOutcome(report, views(memory, self.outputs), None, time.monotonic())


class Worker:
    """Each of `lanes` threads takes one batch from staging to results, so that many overlap in plain code.

    A lane that has to compile starts another in its place, and ends with its batch.
    """

    def __init__(
        self,
        backend: Backend,
        variants: Variants,
        *,
        lanes: int,
        host_budget: int,
        shared: bool = False,
        timeline: WorkerTimeline | None = None,
        precompiler: Precompiler | None = None,
    ) -> None:
        self.backend = backend
        self._shared = shared
        self._precompiler = precompiler
        self._calls: LaneQueue[Callable[[], None] | None] = LaneQueue()
        self._pool = HostPool(host_budget, shared=shared, on_drop=self._later(backend.forget_block))
        variants.attach(backend.target)
        self._runner = Runner(backend, self._pool, variants, timeline, self._later(backend.forget_constant))
        self._lanes = lanes
        self._threads = 0
        self._lock = threading.Lock()
        self._thread = threading.local()
        self._closed = threading.Event()
        interpreter_exit.watch(self)
        for _ in range(lanes):
            self._start_lane()

    def submit(
        self,
        batch: HostBatch,
        on_end: Callable[[BatchOutcome], None],
        on_compile: Callable[[bool], None] = lambda is_compiling: None,
    ) -> None:
        """`on_end` is called once, on another thread. Before that, `on_compile` hears a compile begin and end."""
        self._calls.put(lambda: on_end(self._run(batch, on_compile)))

    def run_inline(
        self,
        operator: Operator,
        signature: JobSignature,
        constants: tuple[Constant, ...],
        arrays: Sequence[Array],
        may_block: bool,
    ) -> BatchOutcome | InlineRun | None:
        """Enqueue one small job from this thread, if that takes no waiting. Gives the outcome of a quick success."""
        try:
            started = self._runner.start_inline(operator, signature, constants, arrays, may_block)
            if started is None:
                return None
            run = InlineRun(*started)
            if run.job.poll() and (outcome := run.wait()).outputs:
                return outcome
            self._calls.put(self.backend.settle_inline)  # the caller may never `watch` it
            return run
        except BaseException:
            self._calls.put(self.backend.settle_inline)
            raise

    def watch(self, run: InlineRun, on_end: Callable[[BatchOutcome], None]) -> None:
        """`on_end` is called as for `submit`."""
        self._calls.put(lambda: on_end(run.wait()))

    def empty(self, info: TensorInfo) -> Array:
        """An array that this worker uploads without staging. The driver pins it at its first upload."""
        # Shared blocks take file descriptors, so only they are limited.
        if info.nbytes < SMALLEST_DIRECT_UPLOAD or (self._shared and not self._pool.can_lease):
            return np.empty(info.shape, info.dtype)
        return np.ndarray(info.shape, info.dtype, self._pool.lease(self._pool.take(info.nbytes)))

    def close(self) -> None:
        """Returns at once. Batches that cannot be stopped keep their memory until they end."""
        self.backend.interrupt()
        if self._precompiler:
            self._precompiler.close()
        for _ in range(self._lanes):
            self._calls.put(None)

    def join(self, timeout: float | None = None) -> bool:
        """After `close`: whether everything was freed in time."""
        return self._closed.wait(timeout)

    def _later(self, forget: Callable[..., None]) -> Callable[[object], None]:
        """Finalizers run anywhere, so they leave the driver calls to a lane."""
        calls = self._calls
        return lambda key: calls.put(functools.partial(forget, key))

    def _start_lane(self) -> None:
        with self._lock:
            threading.Thread(target=self._serve, name="clspool-lane", daemon=True).start()
            self._threads += 1

    def _serve(self) -> None:
        self._thread.is_lane = True
        while self._thread.is_lane and (call := self._calls.get()):
            call()
            del call  # an idle lane must not keep its last batch's arrays
        with self._lock:
            self._threads -= 1
            is_last = not self._threads
        if is_last:
            self._free()

    def _run(self, batch: HostBatch, on_compile: Callable[[bool], None]) -> BatchOutcome:
        report = BatchReport()
        try:
            if batch.withdrawn:
                raise WithdrawnError
            if self._precompiler:
                self._precompiler.note(batch.operator)
            outputs = self._runner.run(batch, report, lambda: self._compiling(batch, on_compile))
            return BatchOutcome(report, outputs, ended=time.monotonic())
        except WithdrawnError:
            return BatchOutcome(report)
        except Error as error:
            # Its frames would keep the batch's memory for as long as the user keeps the result.
            error.__context__ = None
            return BatchOutcome(report, error=error.with_traceback(None))
        except Exception as error:  # from a user's operator, who needs the traceback
            return BatchOutcome(report, error=error)
        except BaseException as error:  # such as its `sys.exit`, which would only end this lane
            return BatchOutcome(report, error=batch.operator.refusal(f"planning it raised {error!r}"))

    @contextlib.contextmanager
    def _compiling(
        self, batch: HostBatch, on_compile: Callable[[bool], None]
    ) -> Iterator[Callable[[Collection[KernelKey]], None]]:
        has_run = False

        def precompile(kernels: Collection[KernelKey]) -> None:
            nonlocal has_run
            if self._precompiler:
                has_run = self._precompiler.precompile(batch, kernels, has_run=has_run)

        if self._thread.is_lane:
            self._start_lane()
            self._thread.is_lane = False
            threading.current_thread().name = "clspool-compile"
        on_compile(True)
        try:
            yield precompile
        finally:
            on_compile(False)

    def _free(self) -> None:
        self._pool.close()
        self._runner.close()
        if self._precompiler:
            self._precompiler.join()
        with contextlib.suppress(DeviceError):
            self.backend.close()
        interpreter_exit.unwatch(self)
        self._closed.set()
