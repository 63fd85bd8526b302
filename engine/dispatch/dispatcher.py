"""Joins the scheduler to the workers. Everything here runs on the trio thread, and none of it blocks."""

import contextlib
import logging
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Protocol

import trio
from trio.lowlevel import enable_ki_protection

from clspool.engine.dispatch.admission import Admission, ValidJob
from clspool.engine.dispatch.worker_set import WorkerSlot
from clspool.engine.jobs import Options
from clspool.engine.results import Result
from clspool.engine.statistics import Statistics, WorkerStatistics
from clspool.errors import DeviceError, Error
from clspool.kernels.authoring.dtypes import Array
from clspool.schedules.commands import Command, Deliver, Expire, Fail, Restart, Retire, Start, Withdraw
from clspool.schedules.fleet import Status
from clspool.schedules.records import Batch, Request, Span, Timing
from clspool.schedules.scheduler import Scheduler
from clspool.workers.backend import BatchReport, WorkerKilledError
from clspool.workers.memory.staging import Column
from clspool.workers.runner import HostBatch
from clspool.workers.worker import BatchOutcome

CLOSED = "the engine is closed; use it inside its `with` block"
FORKED = "an engine cannot be used after fork; use multiprocessing's 'spawn' method instead"
ABANDONED = "the engine was closed before this job ended"

_log = logging.getLogger("clspool")


class Receiver(Protocol):
    def __call__(self, submission: "Submission", start: int, results: list[Result], /) -> None:
        """Takes the results of a submission's jobs, from its job `start` on."""


@dataclass(eq=False, slots=True)
class Submission:
    """Valid jobs of one group, like `first`. `columns` has the arrays of all of them, input by input.

    `position` is the first job's place in its stream, and `seconds` the time that its jobs have taken on workers.
    """

    first: ValidJob
    columns: Sequence[Sequence[Array]]
    ids: Sequence[Any]
    options: Options
    deadline: float
    receiver: Receiver
    position: int = 0
    seconds: float = 0.0


class Dispatcher:
    def __init__(self, slots: Sequence[WorkerSlot], nursery: trio.Nursery) -> None:
        self.slots = slots
        self.admit = Admission().admit
        self._nursery = nursery
        self._outside_scheduler = 0
        self._jobs_done = self._jobs_failed = 0
        self._scheduler = Scheduler([slot.spec for slot in slots])
        self._running: dict[Batch, HostBatch] = {}
        self._totals = BatchReport()
        self._token = trio.lowlevel.current_trio_token()
        self._pid = os.getpid()
        self._alarm = trio.CancelScope()
        self._alarm_at = math.inf
        self._drained = trio.lowlevel.ParkingLot()
        self._closed = False
        for index, slot in enumerate(slots):
            slot.on_exit = self._from_thread(self._on_exit, index)
        nursery.start_soon(self._run_timers)

    def check_open(self) -> None:
        if os.getpid() != self._pid:
            raise DeviceError(FORKED)
        if self._closed:
            raise Error(CLOSED)

    @enable_ki_protection
    def submit(self, submission: Submission, flow: object = None) -> Request:
        """Flows of equal priority take turns."""
        group, options = submission.first.type.group, submission.options
        request = Request(
            group, len(submission.ids), flow, options.priority, submission.deadline, options.time_limit, submission
        )
        if self._closed:  # a stream in an outer task can outlive the engine
            self._fail(Span(request, 0, request.count), Error(CLOSED), None)
        else:
            self._execute(self._scheduler.submit(request, trio.current_time()))
        return request

    async def run(
        self, job: ValidJob, options: Options, deadline: float, *, flow: object = None
    ) -> tuple[Result, float]:
        """Submit one job and wait for it. Also gives its seconds on a worker. Cancelling this cancels the job."""
        self.check_open()
        ended, box = trio.Event(), []

        def receive(submission: Submission, start: int, results: list[Result]) -> None:
            box.extend(results)
            ended.set()

        request = self.submit(Submission(job, job.columns(), [None], options, deadline, receive), flow)
        try:
            await ended.wait()
        except BaseException:
            self.cancel([request])
            raise
        return box.pop(), request.payload.seconds

    def count(self, result: Result, jobs: int = 1) -> None:
        """Enter in the statistics that `jobs` jobs ended like this one, for good."""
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

    @enable_ki_protection
    def cancel(self, requests: Iterable[Request]) -> None:
        if not self._closed:
            self._execute(self._scheduler.cancel(requests, trio.current_time()))

    def cancel_flow(self, flow: object) -> None:
        self.cancel([request for request in self._scheduler.requests() if request.flow is flow])

    async def drain(self) -> None:
        """Wait until every accepted job has ended."""
        await trio.lowlevel.checkpoint()
        while self._scheduler.has_jobs or self._outside_scheduler:
            await self._drained.park()

    @enable_ki_protection
    def close(self) -> None:
        """Whoever still waits for a job gets an error."""
        self._closed = True
        for work in self._running.values():
            work.withdrawn = True
        self._running.clear()
        for request in self._scheduler.requests():
            for span in list(request.spans):
                self._fail(span, Error(ABANDONED), None)
        self._scheduler.cancel(self._scheduler.requests(), trio.current_time())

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
        return Statistics(
            jobs_done=self._jobs_done,
            jobs_failed=self._jobs_failed,
            launches=self._totals.launches,
            uploads=self._totals.uploads,
            downloads=self._totals.downloads,
            bytes_uploaded=self._totals.bytes_uploaded,
            bytes_downloaded=self._totals.bytes_downloaded,
            workers=workers,
        )

    def _execute(self, commands: list[Command], outputs: Sequence[Column] = ()) -> None:
        # Receivers may submit or cancel, so they hear last, when the workers match the scheduler again.
        for command in commands:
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
        for command in commands:
            match command:
                case Deliver(span, batch, position):
                    span.request.payload.seconds += batch.seconds * len(span) / batch.jobs
                    self._deliver(span, self.slots[batch.worker], outputs, position)
                case Fail(span, error, worker):
                    self._fail(span, error, None if worker is None else self.slots[worker].id)
                case Expire(span):
                    job: Submission = span.request.payload
                    self._fail(span, job.options.timeout_error(job.first.operator), None)
        if (wake_at := self._scheduler.wake_at) < self._alarm_at:
            self._alarm.deadline = self._alarm_at = wake_at
        if self._drained and not self._scheduler.has_jobs:
            self._drained.unpark_all()

    def _start(self, batch: Batch) -> None:
        first: ValidJob = batch.spans[0].request.payload.first
        columns: list[list[Array]] = [[] for _ in first.arrays]
        for span in batch.spans:
            for column, source in zip(columns, span.request.payload.columns, strict=True):
                column += source[span.start : span.stop]
        work = self._running[batch] = HostBatch(
            first.operator, first.type.signature, first.constants, columns, batch.jobs
        )
        self.slots[batch.worker].worker.submit(work, self._from_thread(self._on_outcome, batch))

    def _deliver(self, span: Span, slot: WorkerSlot, outputs: Sequence[Column], position: int) -> None:
        job: Submission = span.request.payload
        rows = zip(*[column[position : position + len(span)] for column in outputs], strict=True)
        results = list(map(Result, job.ids[span.start : span.stop], rows, repeat(None), repeat(slot.id)))
        slot.jobs_done += len(results)
        job.receiver(job, span.start, results)

    def _fail(self, span: Span, error: Exception, device: str | None) -> None:
        job: Submission = span.request.payload
        job.receiver(job, span.start, [Result(id, (), error, device) for id in job.ids[span.start : span.stop]])

    def _on_outcome(self, batch: Batch, outcome: BatchOutcome) -> None:
        self._totals.add(outcome.report)
        work = self._running.pop(batch, None)
        if work is None:  # its worker has been replaced since
            return
        now, error = trio.current_time(), outcome.error
        if outcome.outputs is not None:
            ended = max(now - (time.monotonic() - outcome.ended), batch.started)
            timing = Timing(ended, outcome.report.kernel_seconds, outcome.report.warm_up)
            self._execute(self._scheduler.batch_done(batch, timing, now), outcome.outputs)
        elif error is None:
            self._execute(self._scheduler.batch_skipped(batch, now))
        elif isinstance(error, DeviceError):
            self._lose(batch.worker, error, work.operator.label)
        else:
            self._execute(self._scheduler.batch_refused(batch, error, now))

    def _on_exit(self, index: int, restarts: int, error: DeviceError) -> None:
        state = self._scheduler.fleet[index]
        # A busy worker's death arrives as the outcome of its batches.
        if restarts == self.slots[index].restarts and state.status is Status.READY and not state.batches:
            self._lose(index, error, "nothing")

    def _lose(self, index: int, error: DeviceError, operator: str) -> None:
        described = DeviceError(f"{self.slots[index].id} failed while running {operator}: {error}")
        _log.info("%s", described)
        killed = isinstance(error, WorkerKilledError)
        self._execute(self._scheduler.worker_lost(index, described, trio.current_time(), killed=killed))

    def _close_worker(self, index: int) -> None:
        for batch in [batch for batch in self._running if batch.worker == index]:
            self._running.pop(batch).withdrawn = True
        self.slots[index].worker.close()

    @enable_ki_protection
    async def _restart(self, index: int) -> None:
        error = await self.slots[index].restart()
        if self._closed or self._scheduler.fleet[index].status is Status.RETIRED:
            return
        now = trio.current_time()
        scheduler = self._scheduler
        self._execute(scheduler.worker_unusable(index, error, now) if error else scheduler.worker_ready(index, now))

    @enable_ki_protection
    async def _run_timers(self) -> None:
        while True:
            with self._alarm:
                await trio.sleep_forever()
            self._alarm, self._alarm_at = trio.CancelScope(), math.inf
            if not self._closed:
                self._execute(self._scheduler.tick(trio.current_time()))

    def _from_thread(self, handler: Callable[..., None], *first: object) -> Callable[..., None]:
        """A function that any thread can call, to have `handler` run on ours while the engine is open."""

        def handle(*rest: object) -> None:
            if not self._closed:
                handler(*first, *rest)

        def call(*rest: object) -> None:
            with contextlib.suppress(trio.RunFinishedError):
                self._token.run_sync_soon(handle, *rest)

        return call
