"""Keeps an engine busy through `map`, channels and `run` at once, and kills its workers if asked."""

import contextlib
import math
import os
import random
import signal
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from operator import attrgetter

import trio

from clspool.commands.stress.accounts import JobAccounts
from clspool.commands.stress.cases import Case, Workload
from clspool.engine.engine import Engine
from clspool.engine.jobs import Job
from clspool.engine.results import Result
from clspool.errors import Error

_STALL_SECONDS = 120  # without any result, after which the open jobs count as lost
_ROUND_SECONDS = 2


class LoadGenerator:
    """Each task that sends jobs has its own random generator, so a seed fixes its jobs whatever the timing."""

    def __init__(
        self,
        engine: Engine,
        workloads: Sequence[Workload],
        accounts: JobAccounts,
        seed: int,
        is_over: Callable[[], bool],
    ) -> None:
        self.kills = 0
        self._engine = engine
        self._workloads = workloads
        self._accounts = accounts
        self._seeds = random.Random(seed)
        self._is_over = is_over
        self._round_ends = 0.0

    async def run(self, *, faults: bool) -> None:
        """Rounds of heavy load alternate with lone calls, which take another path on an idle engine."""
        sources = [self._maps, self._maps, self._maps, self._channel, self._calls, self._calls, self._crowds]
        *source_rngs, lone_rng, kill_rng = (random.Random(self._seeds.random()) for _ in range(len(sources) + 2))
        async with trio.open_nursery() as helpers:
            helpers.start_soon(self._cancel_if_stalled, helpers.cancel_scope)
            if faults:
                helpers.start_soon(self._kill_workers, kill_rng)
            while not self._is_over():
                self._round_ends = time.monotonic() + _ROUND_SECONDS
                async with trio.open_nursery() as nursery:
                    for source, rng in zip(sources, source_rngs, strict=True):
                        nursery.start_soon(source, rng)
                await self._lone_calls(lone_rng)
            helpers.cancel_scope.cancel()
        self._accounts.count_open_as_lost()

    def _is_in_round(self) -> bool:
        return time.monotonic() < self._round_ends and not self._is_over()

    async def _maps(self, rng: random.Random) -> None:
        while self._is_in_round():
            workload = rng.choice(self._workloads)
            cases = [workload.draw(rng) for _ in range(rng.randint(1, workload.longest_run))]
            leave_after = rng.randrange(len(cases)) if rng.random() < 0.1 else None
            job_ids: list[int] = []

            def opened(cases: Sequence[Case] = cases, job_ids: list[int] = job_ids) -> Iterator[Case]:
                for case in cases:
                    job_ids.append(self._accounts.open(case))
                    yield case

            load = attrgetter("inputs") if rng.random() < 0.25 else None
            items = opened() if load else (case.inputs for case in opened())
            ordered, priority, received = rng.random() < 0.5, rng.randint(-1, 1), 0
            stream = self._engine.map(workload.operator, items, ordered=ordered, priority=priority, load=load)
            async with stream as results:
                with contextlib.suppress(trio.EndOfChannel):
                    while leave_after is None or received <= leave_after:
                        for result in await results.receive_many():
                            # An ordered result is checked against the job that is due, not the one that it names.
                            self._accounts.close(job_ids[received if ordered else result.id], result)
                            received += 1
            if leave_after is not None:
                self._accounts.cancel(job_ids)

    async def _channel(self, rng: random.Random) -> None:
        in_flight = trio.Semaphore(200)

        async def send() -> None:
            async with jobs:
                while self._is_in_round():
                    workload = rng.choice(self._workloads)
                    case = workload.draw(rng)
                    timeout = rng.uniform(0, 0.02) if rng.random() < 0.05 else None
                    await in_flight.acquire()
                    label = [self._accounts.open(case), timeout is not None]
                    priority = rng.randint(-1, 2)
                    await jobs.send(Job(workload.operator, *case.inputs, id=label, priority=priority, timeout=timeout))

        async with self._engine.open_channels(packed=True) as (jobs, frames), trio.open_nursery() as nursery:
            nursery.start_soon(send)
            async for frame in frames:
                result = Result.unpack(frame, copy=False)
                self._accounts.close(result.id[0], result, may_time_out=result.id[1])
                in_flight.release()

    async def _calls(self, rng: random.Random) -> None:
        while self._is_in_round():
            await self._random_call(rng.choice(self._workloads), rng)()

    async def _crowds(self, rng: random.Random) -> None:
        """Tasks that call `run` at the same moment, whose jobs the engine submits together."""
        while self._is_in_round():
            workloads = rng.sample(self._workloads, 2)
            async with trio.open_nursery() as nursery:
                for workload in rng.choices(workloads, k=rng.randint(2, 64)):
                    nursery.start_soon(self._random_call(workload, rng))

    async def _lone_calls(self, rng: random.Random) -> None:
        """Each is repeated, since only a job that has run before is enqueued from the calling thread."""
        for workload in rng.choices(self._workloads, k=20):
            call = self._random_call(workload, rng)
            for _ in range(5):
                await call()

    def _random_call(self, workload: Workload, rng: random.Random) -> Callable[[], Awaitable[None]]:
        case, priority = workload.draw(rng), rng.randint(0, 2)
        cancel_after = rng.uniform(0, 0.01) if rng.random() < 0.3 else math.inf

        async def call() -> None:
            job_id = self._accounts.open(case)
            with trio.move_on_after(cancel_after) as scope:
                try:
                    output = await self._engine.run(workload.operator, *case.inputs, priority=priority)
                    self._accounts.close(job_id, Result(None, (output,)))
                except Error as error:
                    self._accounts.close(job_id, Result(None, error=error))
            if scope.cancelled_caught:
                self._accounts.cancel([job_id])

        return call

    async def _kill_workers(self, rng: random.Random) -> None:
        """Only the engine's own processes, and each only once it has done some work."""
        jobs_at_last_kill: dict[str, int] = {}
        while not self._is_over():
            await trio.sleep(rng.uniform(0.05, 0.5))
            workers = self._engine.statistics().workers
            ready = [
                each for each in workers if each.healthy and each.jobs_done > jobs_at_last_kill.get(each.id, 0) + 500
            ]
            if ready:
                victim = rng.choice(ready)
                jobs_at_last_kill[victim.id] = victim.jobs_done
                with contextlib.suppress(ProcessLookupError):
                    os.kill(victim.pid, signal.SIGKILL)
                    self.kills += 1

    async def _cancel_if_stalled(self, scope: trio.CancelScope) -> None:
        while (quiet := time.monotonic() - self._accounts.last_progress) < _STALL_SECONDS:  # noqa: ASYNC110
            await trio.sleep(_STALL_SECONDS - quiet)
        scope.cancel()
