"""Joins the scheduler to the workers, on the trio thread. Only `run_inline` and the statistics serve other threads."""

import contextlib
import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, repeat

import trio
from trio.lowlevel import enable_ki_protection

from clspool.engine.dispatch.admission import Admission, UntracedError, ValidJob
from clspool.engine.dispatch.callers import Callers
from clspool.engine.dispatch.submissions import Started, Submission, gather
from clspool.engine.dispatch.worker_set import WorkerSlot
from clspool.engine.jobs import Options
from clspool.engine.results import Result
from clspool.engine.statistics import Statistics, WorkerStatistics
from clspool.engine.threads import loading_threads, run_aside
from clspool.errors import DeviceError, Error, InvalidJobError
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.tracing.status import JobStatus
from clspool.schedules.commands import Command, Deliver, Expire, Fail, Restart, Retire, Return, Start, Withdraw
from clspool.schedules.fleet import Status
from clspool.schedules.records import Batch, Group, Request, Span, Timing
from clspool.schedules.scheduler import Scheduler
from clspool.workers.backend import BatchReport, WorkerKilledError
from clspool.workers.host_batch import HostBatch
from clspool.workers.memory.staging import Column
from clspool.workers.worker import BatchOutcome, InlineRun

CLOSED = "the engine is closed; use it inside its `with` block"
FORKED = "an engine cannot be used after fork; use multiprocessing's 'spawn' method instead"
ABANDONED = "the engine was closed before this job ended"

_SHORTEST_INLINE_TIMEOUT = 0.01  # an inline job is not timed until the scheduler hears of it

_log = logging.getLogger("clspool")


class Dispatcher:
    def __init__(self, slots: Sequence[WorkerSlot], nursery: trio.Nursery) -> None:
        self.slots = slots
        self.admission = Admission()
        self.callers = Callers(self.submit, self.run_inline, self.cancel_job)
        self.readers = trio.CapacityLimiter(loading_threads())  # of stored arrays that are read whole
        self.max_compiles = math.inf  # for each operator on each worker
        self._nursery = nursery
        self._outside_scheduler = 0
        self._jobs_done = self._jobs_failed = 0
        self._scheduler = Scheduler([slot.spec for slot in slots])
        self._running: dict[Batch, HostBatch] = {}
        self._tracing: weakref.WeakKeyDictionary[Operator, tuple[trio.Lock, trio.CapacityLimiter]] = (
            weakref.WeakKeyDictionary()
        )
        self._totals = BatchReport()
        self._batch_sizes = [0] * ((max(slot.spec.batch_jobs for slot in slots) - 1).bit_length() + 1)
        self._counting = threading.Lock()  # for the statistics, which inline jobs add to from their own threads
        self._token = trio.lowlevel.current_trio_token()
        self._now = trio.lowlevel.current_clock().current_time
        self._pid = os.getpid()
        self._alarm = trio.CancelScope()
        self._alarm_at = math.inf
        self._drained = trio.lowlevel.ParkingLot()
        self._closed = False
        for index, slot in enumerate(slots):
            slot.on_exit = partial(self._from_thread, self._on_exit, index)
        nursery.start_soon(self._run_timers)

    def check_open(self) -> None:
        if os.getpid() != self._pid:
            raise DeviceError(FORKED)
        if self._closed:
            raise Error(CLOSED)

    async def admit(self, operator: Operator, inputs: Sequence[object]) -> ValidJob:
        """Awaits only if a pipeline must be traced."""
        with contextlib.suppress(UntracedError):
            return self.admission.admit(operator, inputs, may_trace=False)
        # A cancelled task's thread traces on, and keeps the limiter, so such threads cannot pile up.
        lock, limiter = self._tracing.setdefault(operator, (trio.Lock(), trio.CapacityLimiter(1)))
        with self.working():
            async with lock:
                with contextlib.suppress(UntracedError):  # the task before may have traced this shape
                    return self.admission.admit(operator, inputs, may_trace=False)
                return await run_aside(self.admission.admit, operator, inputs, limiter=limiter)

    def run_inline(self, job: ValidJob, options: Options, *, may_block: bool = False) -> Result | Started | None:
        """From any thread that has nothing else to do: enqueue a small job on an idle worker, and poll for a moment.

        The scheduler hears of it only if it has not succeeded by then: pass what is `Started` to `submit`.
        """
        index = self._scheduler.idle_worker_for(job.type.group)
        if (
            index is None
            or self._closed
            or job.type.is_stored
            or (options.timeout is not None and options.timeout < _SHORTEST_INLINE_TIMEOUT)
        ):
            return None
        slot = self.slots[index]
        worker, may_block = slot.worker, may_block and options.timeout is None
        outcome = worker.run_inline(job.operator, job.type.signature, job.constants, job.arrays, may_block)
        if not isinstance(outcome, BatchOutcome):
            return Started(index, worker, outcome) if outcome else None
        result = Result(None, tuple([column[0] for column in outcome.outputs or ()]), None, slot.id, job.type.names)
        if job.type.status:
            result = _judged(result, job.type.status)
        with self._counting:
            self._totals.add(outcome.report)
            self._batch_sizes[0] += 1
            slot.jobs_done += result.error is None
        return result

    @enable_ki_protection
    def submit(self, submission: Submission, *, worker: int | None = None, started: Started | None = None) -> None:
        """With `worker`, the jobs go there whatever its load."""
        if started and self.slots[started.slot].worker is started.worker:
            worker = started.slot
        options, group = submission.options, submission.first.type.group
        if submission.is_dry:  # its time says nothing of a real job's
            group = Group(submission, None)
        elif submission.is_one_shape:
            group = group._replace(key=(group.key, submission.first.type.signature.inputs))
        request = Request(
            group,
            len(submission.ids),
            submission.job_bytes,
            submission.flow,
            options.priority,
            submission.deadline,
            options.time_limit,
            submission,
        )
        if submission.on_request:
            submission.on_request(request)
        if self._closed:  # a stream in an outer task can outlive the engine
            self._fail(Span(request, 0, request.count), Error(CLOSED), None)
            return
        commands = self._scheduler.submit(request, self._now(), worker=worker)
        batch = commands[0].batch if commands and isinstance(commands[0], Start) else None
        if started and batch and batch.worker == worker and batch.spans[0].request is request and batch.jobs == 1:
            self._start(batch, started.run)
            del commands[0]
        self._execute(commands)

    def count(self, result: Result, jobs: int = 1) -> None:
        """Enter in the statistics that `jobs` jobs ended like this one, for good."""
        with self._counting:
            if result.error is None:
                self._jobs_done += jobs
            else:
                self._jobs_failed += jobs

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Marks an accepted job that is between submissions, so that `drain` waits for it."""
        self._outside_scheduler += 1
        try:
            yield
        finally:
            self._outside_scheduler -= 1
            self._drained.unpark_all()

    def cancel_job(self, request: Request, index: int) -> None:
        if not self._closed:
            self._execute(self._scheduler.cancel_job(request, index, self._now()))

    @enable_ki_protection
    def cancel_flow(self, flow: object) -> None:
        if not self._closed:
            requests = [request for request in self._scheduler.requests() if request.flow is flow]
            self._execute(self._scheduler.cancel(requests, self._now()))

    async def drain(self) -> None:
        """Wait until every accepted job has ended."""
        await trio.lowlevel.checkpoint()
        while self.callers.arriving or self._scheduler.has_jobs or self._outside_scheduler:
            if self.callers.arriving:
                await trio.lowlevel.checkpoint()
            else:
                await self._drained.park()

    @enable_ki_protection
    def close(self) -> None:
        """Whoever still waits for a job gets an error."""
        self._closed = True
        for host_batch in self._running.values():
            host_batch.withdrawn = True
        self._running.clear()
        for request in self._scheduler.requests():
            for span in list(request.spans):
                self._fail(span, Error(ABANDONED), None)
        self._scheduler.cancel(self._scheduler.requests(), self._now())

    def statistics(self) -> Statistics:
        workers = tuple(
            WorkerStatistics(
                id=slot.id,
                jobs_done=slot.jobs_done,
                pid=slot.worker.backend.pid,
                healthy=state.status is Status.READY,
                restarts=slot.restarts,
            )
            for slot, state in zip(self.slots, self._scheduler.fleet.workers, strict=True)
        )
        waiting, running = self._scheduler.count_jobs()
        return Statistics(
            jobs_done=self._jobs_done,
            jobs_failed=self._jobs_failed,
            jobs_waiting=waiting + len(self.callers.arriving),
            jobs_running=running,
            programs_built=self._totals.programs_built,
            build_seconds=self._totals.build_seconds,
            launches=self._totals.launches,
            uploads=self._totals.uploads,
            downloads=self._totals.downloads,
            bytes_uploaded=self._totals.bytes_uploaded,
            bytes_downloaded=self._totals.bytes_downloaded,
            batch_sizes=tuple(self._batch_sizes),
            workers=workers,
        )

    def _execute(
        self, commands: list[Command], outputs: Sequence[Column] = (), failures: Mapping[int, Exception] | None = None
    ) -> None:
        # Receivers may submit or cancel, so they hear last, when the workers match the scheduler again.
        for command in commands:
            if type(command) is not Deliver:
                self._direct_workers(command)
        for command in commands:
            match command:
                case Deliver():
                    self._deliver(command, outputs, failures)
                case Fail(span, error, worker):
                    self._fail(span, error, None if worker is None else self.slots[worker].id)
                case Expire(span):
                    submission: Submission = span.request.payload
                    self._fail(span, submission.options.timeout_error(submission.first.operator.label), None)
                case Return(span):
                    for one_shape in span.request.payload.by_shape(span.start, span.stop):
                        self.submit(one_shape)
        if (wake_at := self._scheduler.wake_at) < self._alarm_at:
            self._alarm.deadline = self._alarm_at = wake_at
        if self._drained and not self._scheduler.has_jobs:
            self._drained.unpark_all()

    def _direct_workers(self, command: Command) -> None:
        match command:
            case Start(batch):
                self._start(batch)
            case Withdraw(batch) if batch in self._running:
                self._running[batch].withdrawn = True
            case Restart(index):
                self._close_worker(index)
                self.slots[index].restarts += 1
                self._nursery.start_soon(self._restart, index)
            case Retire(index):
                self._close_worker(index)
                self.slots[index].starter.cancel()

    def _start(self, batch: Batch, started: InlineRun | None = None) -> None:
        host_batch = self._running[batch] = gather(batch.spans)
        host_batch.max_compiles = self.max_compiles
        worker, on_end = self.slots[batch.worker].worker, partial(self._from_thread, self._on_outcome, batch)
        if started:
            worker.watch(started, on_end)
        else:
            worker.submit(host_batch, on_end, partial(self._from_thread, self._on_compile, batch))

    def _deliver(self, command: Deliver, outputs: Sequence[Column], failures: Mapping[int, Exception] | None) -> None:
        span, batch, position = command
        submission: Submission = span.request.payload
        slot, jobs = self.slots[batch.worker], span.stop - span.start
        submission.seconds += batch.seconds * jobs / batch.jobs
        rows = zip(*[column[position : position + jobs] for column in outputs], strict=True)
        ids, job_type = submission.ids[span.start : span.stop], submission.first.type
        results = list(map(Result, ids, rows, repeat(None), repeat(slot.id), repeat(job_type.names)))
        runs, start = [results], span.start
        if failures:
            for index in range(jobs):
                if error := failures.get(position + index):
                    results[index] = Result(ids[index], (), error, slot.id)
        if status := None if submission.is_dry else job_type.status:
            results = [result if result.error else _judged(result, status) for result in results]
        if status or failures:  # a receiver takes the results of one call to have ended alike
            runs = [list(run) for _, run in groupby(results, lambda result: result.error is None)]
        for run in runs:
            count = len(run)  # the receiver may keep the list, and empty it
            with self._counting:
                slot.jobs_done += 0 if submission.is_dry or run[0].error else count
            submission.receiver(submission, start, run)
            start += count

    def _fail(self, span: Span, error: Exception, device: str | None) -> None:
        submission: Submission = span.request.payload
        results = [Result(id, (), error, device) for id in submission.ids[span.start : span.stop]]
        submission.receiver(submission, span.start, results)

    def _on_compile(self, batch: Batch, is_compiling: bool) -> None:
        if batch in self._running:
            self._execute(self._scheduler.batch_compiling(batch, is_compiling, self._now()))

    def _on_outcome(self, batch: Batch, outcome: BatchOutcome) -> None:
        with self._counting:
            self._totals.add(outcome.report)
        host_batch = self._running.pop(batch, None)
        if host_batch is None:  # its worker has been replaced since
            return
        now, error, report = self._now(), outcome.error, outcome.report
        if outcome.outputs is not None:
            with self._counting:
                self._batch_sizes[(batch.jobs - 1).bit_length()] += not host_batch.is_dry
            ended = max(now - (time.monotonic() - outcome.ended), batch.started)
            timing = Timing(ended, report.kernel_seconds + report.planning_seconds, report.warm_up)
            self._execute(self._scheduler.batch_done(batch, timing, now), outcome.outputs, host_batch.failures)
        elif error is None:
            self._execute(self._scheduler.batch_skipped(batch, now))
        elif isinstance(error, DeviceError):
            self._lose(batch.worker, error, host_batch.operator.label)
        elif batch.spans[0].request.payload.is_one_shape:
            self._execute(self._scheduler.batch_refused(batch, error, now))
        else:
            self._execute(self._scheduler.batch_returned(batch, now))

    def _on_exit(self, index: int, restarts: int, error: DeviceError) -> None:
        state = self._scheduler.fleet[index]
        # A busy worker's death arrives as the outcome of its batches.
        if restarts == self.slots[index].restarts and state.status is Status.READY and not state.batches:
            self._lose(index, error, "nothing")

    def _lose(self, index: int, error: DeviceError, operator: str) -> None:
        described = DeviceError(f"{self.slots[index].id} failed while running {operator}: {error}")
        _log.info("%s", described)
        killed = isinstance(error, WorkerKilledError)
        self._execute(self._scheduler.worker_lost(index, described, self._now(), killed=killed))

    def _close_worker(self, index: int) -> None:
        for batch in [batch for batch in self._running if batch.worker == index]:
            self._running.pop(batch).withdrawn = True
        self.slots[index].worker.close()

    @enable_ki_protection
    async def _restart(self, index: int) -> None:
        error = await self.slots[index].restart()
        if self._closed or self._scheduler.fleet[index].status is Status.RETIRED:
            return
        now = self._now()
        scheduler = self._scheduler
        self._execute(scheduler.worker_unusable(index, error, now) if error else scheduler.worker_ready(index, now))

    @enable_ki_protection
    async def _run_timers(self) -> None:
        while True:
            with self._alarm:
                await trio.sleep_forever()
            self._alarm, self._alarm_at = trio.CancelScope(), math.inf
            if not self._closed:
                self._execute(self._scheduler.tick(self._now()))

    def _from_thread(self, handler: Callable[..., None], *arguments: object) -> None:
        """From any thread: have `handler` run on ours, if the engine is still open then."""

        def handle() -> None:
            if not self._closed:
                handler(*arguments)

        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(handle)


def _judged(result: Result, status: JobStatus) -> Result:
    try:
        result.outputs = status.applied(result.outputs)
    except InvalidJobError as error:
        return Result(result.id, (), error.with_traceback(None), result.device)
    return result
