"""Jobs on a cluster: their timeouts, and the gathering of single ones into chunks."""

import contextlib
from collections import deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import trio
from distributed import Client

from clspool.engine.cluster.chunk_sender import POLL_SECONDS, ChunkSender
from clspool.engine.cluster.chunks import CHUNK_BYTES, ChunkSizer
from clspool.engine.cluster.worker_plugin import EnginePlugin, RunJobs
from clspool.engine.dispatch.admission import Admission, ValidJob
from clspool.engine.dispatch.destinations import check_out, destinations_of, fill
from clspool.engine.jobs import Input, Options, Out
from clspool.engine.nurseries import open_plain_nursery
from clspool.engine.results import Result
from clspool.engine.streams.items import Item
from clspool.engine.threads import loading_threads, run_aside
from clspool.kernels.authoring.caches import PerOperator
from clspool.kernels.authoring.operator import Operator


@dataclass(eq=False)
class _PendingJob:
    """A single job. Once it is sent, `chunk` holds its chunk's jobs that are still wanted."""

    job: ValidJob
    deadline: float
    ended: trio.Event = field(default_factory=trio.Event)
    result: Result | None = None
    chunk: "_Chunk | None" = None


@dataclass(eq=False)
class _Chunk:
    wanted: int
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)


class ClientEngine:
    def __init__(self, sender: ChunkSender, nursery: trio.Nursery) -> None:
        self.sender = sender
        self._nursery = nursery
        self._admission = Admission()
        self._readers = trio.CapacityLimiter(loading_threads())
        self._sizers = PerOperator(ChunkSizer)
        self._waiting: dict[tuple[Operator, Options], deque[_PendingJob]] = {}
        self._in_flight = 0
        self._changed = trio.Event()
        nursery.start_soon(self._gather)

    async def run(self, op: Operator, inputs: Sequence[Input], out: Out, options: Options) -> Any:
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            options.check()
            job = self._admission.admit(op, inputs)
            destinations = None if out is None else check_out(job, out)
            if job.type.is_stored:  # the workers may not see its store
                async with self._readers:
                    job = await run_aside(self._admission.in_memory, job)
            result = await self._run_alone(job, options)
            result.unwrap()
            if destinations:
                await fill(destinations_of(job.operator.label, destinations), result.outputs)
                result.outputs = destinations
        except Exception:
            self.sender.totals.count(1, failed=1)
            raise
        self.sender.totals.count(1, failed=0)
        return result.unwrap()

    async def run_mapped(self, work: RunJobs, items: list[Item], sizer: ChunkSizer) -> list[Result]:
        """The results, without ids, of a chunk of a map. The worker times each job, as a local map would."""
        if not items:
            return []
        options, results = Options(timeout=work.timeout), None
        async with open_plain_nursery() as nursery:
            nursery.start_soon(self._cancel_without_workers, nursery.cancel_scope, options.deadline())
            results = await self._run_chunk(work, items, sizer)
            nursery.cancel_scope.cancel()
        return results or [_timed_out(work.op, options) for _ in items]

    async def _cancel_without_workers(self, scope: trio.CancelScope, deadline: float) -> None:
        await trio.sleep_until(deadline)
        while self.sender.totals.alive:  # noqa: ASYNC110  (the workers are counted by polling too)
            await trio.sleep(POLL_SECONDS)
        scope.cancel()

    async def _run_chunk(self, work: RunJobs, items: list[Item], sizer: ChunkSizer) -> list[Result]:
        return [
            Result(None, error=value) if isinstance(value, Exception) else Result(None, *value)
            for value in await self.sender.send(work, items, work.priority, sizer)
        ]

    async def _run_alone(self, job: ValidJob, options: Options) -> Result:
        pending = _PendingJob(job, options.deadline())
        self._waiting.setdefault((job.operator, options), deque()).append(pending)
        self.sender.totals.jobs_waiting += 1
        self._changed.set()
        try:
            with trio.move_on_at(pending.deadline):
                await pending.ended.wait()
        finally:
            pending.ended.set()
            if pending.chunk is None:
                self.sender.totals.jobs_waiting -= 1
            else:
                pending.chunk.wanted -= 1
                if not pending.chunk.wanted:
                    pending.chunk.scope.cancel()
        return pending.result or _timed_out(job.operator, options)

    async def _gather(self) -> None:
        """As in the engine, a chunk forms when there is room for one, so a lone job leaves at once."""
        while True:
            await self._changed.wait()
            self._changed = trio.Event()
            while self._waiting and self._in_flight < self.sender.capacity:
                self._start_chunk()

    def _start_chunk(self) -> None:
        key = op, options = max(self._waiting, key=lambda key: key[1].priority)
        waiting, sizer = self._waiting.pop(key), self._sizers[op]
        jobs: list[_PendingJob] = []
        nbytes = 0
        while waiting and len(jobs) < sizer.jobs and nbytes < CHUNK_BYTES:
            if not (pending := waiting.popleft()).ended.is_set():
                jobs.append(pending)
                nbytes += pending.job.type.job_bytes
        if waiting:
            self._waiting[key] = waiting  # now last, so that equal priorities take turns
        if jobs:
            chunk = _Chunk(len(jobs))
            for pending in jobs:
                pending.chunk = chunk
            self.sender.totals.jobs_waiting -= len(jobs)
            self._in_flight += 1
            self._nursery.start_soon(self._send, chunk, jobs, options, sizer)

    async def _send(self, chunk: _Chunk, jobs: list[_PendingJob], options: Options, sizer: ChunkSizer) -> None:
        # The time left travels, not the deadline, so that the clocks need not agree.
        left = None if options.timeout is None else max(round(jobs[-1].deadline - trio.current_time(), 3), 0)
        work = RunJobs(jobs[0].job.operator, options.priority, left)
        with chunk.scope:
            try:
                results = await self._run_chunk(work, [item_of(each.job) for each in jobs], sizer)
            except Exception as error:
                results = [Result(None, error=error)] * len(jobs)
            for pending, result in zip(jobs, results, strict=True):
                pending.result = result
                pending.ended.set()
        self._in_flight -= 1
        self._changed.set()


@contextlib.asynccontextmanager
async def open_client_engine(client: Client, host: EnginePlugin) -> AsyncIterator[ClientEngine]:
    sender = ChunkSender(client)
    async with sender.serving(host), open_plain_nursery() as nursery:
        yield ClientEngine(sender, nursery)
        nursery.cancel_scope.cancel()


def item_of(job: ValidJob) -> Item:
    return tuple(job.inputs() if job.constants else job.arrays)


def _timed_out(op: Operator, options: Options) -> Result:
    return Result(None, error=options.timeout_error(op.label))
