"""Which worker takes a line's jobs now, and how many of them."""

import math
from collections.abc import Collection, Hashable
from typing import NamedTuple

from clspool.schedules.costs import KindCosts
from clspool.schedules.fleet import Fleet, Status, WorkerState
from clspool.schedules.waiting import Line
from clspool.schedules.work import Group

MAX_BATCH_JOBS = 1024
MAX_BATCH_SECONDS = 0.01

# Work that is handed over cannot be overtaken or recalled, so a worker gets only this much ahead.
HORIZON = 0.025
# Past the horizon, one job may still upload and one download while a third computes.
OVERLAPPED_JOBS = 3

# A batch under all of these is mostly overhead. It waits for the one in flight, and grows meanwhile.
SMALL_JOBS, SMALL_BYTES, SMALL_SECONDS = 256, 1 << 20, 0.002

# A worker found too slow is measured again after this many of its job times, and seconds.
STALE_JOB_TIMES, STALE_SECONDS = 50, 0.5


class Offer(NamedTuple):
    """`predicted` is `None` for a probe: one job, to learn the worker's speed."""

    worker: WorkerState
    jobs: int
    predicted: float | None
    from_back: bool = False


class Placement:
    """One round of decisions, at one instant."""

    def __init__(self, fleet: Fleet, now: float) -> None:
        self._fleet = fleet
        self._now = now
        # Workers that an earlier line is waiting for. Later lines must let them drain.
        self.reserved: set[WorkerState] = set()
        # When a worker that was left idle might be worth using after all.
        self.review_at = math.inf

    def offer(
        self, line: Line, waiting: int, costs: KindCosts, refused: Collection[Hashable]
    ) -> Offer | None:
        """`waiting` counts the jobs in all the lines of the group. `refused` are models that cannot run it."""
        group, fastest = line.group, costs.fastest
        if fastest and (fastest.status is not Status.READY or fastest.spec.model in refused):
            fastest = None
        workers = self._fleet.sample(refused)
        if fastest and fastest.has_room and fastest not in workers:
            workers.append(fastest)

        unmeasured, measured = [], []
        for worker in workers:
            backlog = worker.backlog(self._now)
            if worker in self.reserved or not self._may_queue(worker, backlog, line):
                self.reserved.add(worker)
            elif (cost := costs.cost(worker)) is None:
                unmeasured.append(worker.index)
            else:
                seconds = cost * max(group.job_bytes, 1)
                measured.append((backlog + seconds, worker.index, seconds))

        if unmeasured and (waiting > 1 or not measured):
            idlest = min(unmeasured, key=lambda index: (len(self._fleet[index].batches), index))
            return Offer(self._fleet[idlest], 1, None, from_back=fastest is not None)
        for finish, index, seconds in sorted(measured):
            if offer := self._share(
                self._fleet[index], finish - seconds, seconds, group, waiting, costs, fastest
            ):
                return offer
        for worker in workers:
            self._fleet.pass_over(worker)
        return None

    def _may_queue(self, worker: WorkerState, backlog: float, line: Line) -> bool:
        return backlog < HORIZON or (
            worker.spec.overlaps
            and len(worker.batches) < OVERLAPPED_JOBS
            and all(batch.group == line.group for batch in worker.batches)
            and self._now + backlog < line.head.request.deadline
        )

    def _share(
        self,
        worker: WorkerState,
        backlog: float,
        seconds: float,
        group: Group,
        waiting: int,
        costs: KindCosts,
        fastest: WorkerState | None,
    ) -> Offer | None:
        """As many jobs as this worker finishes before the fleet would have finished them all."""
        job_bytes = max(group.job_bytes, 1)
        limit = min(MAX_BATCH_JOBS, worker.spec.batch_bytes // job_bytes, int(MAX_BATCH_SECONDS / seconds))
        jobs = min(waiting, max(limit, 1))
        is_small = jobs < SMALL_JOBS and jobs * job_bytes < SMALL_BYTES and jobs * seconds < SMALL_SECONDS
        if is_small and jobs < limit and any(batch.group == group for batch in worker.batches):
            return None
        if fastest is None:
            return Offer(worker, jobs, jobs * seconds)

        best_seconds = (costs.cost(fastest) or 0) * job_bytes
        drain = max(waiting * job_bytes / costs.rate, best_seconds)
        if worker is fastest:
            share = math.ceil(drain / seconds)
        else:
            # A probe in flight there could take any time, so the fastest cannot be counted on.
            share = int(
                min((fastest.backlog(self._now) + drain - backlog) / seconds, math.ceil(drain / seconds))
            )
        if share >= 1:
            jobs = min(jobs, share)
            # A much slower worker takes the jobs that the others would reach last, so that it does
            # not hold up ordered results.
            return Offer(worker, jobs, jobs * seconds, from_back=seconds > 2 * best_seconds)
        if not worker.batches:
            age = self._now - costs.measured_at(worker)
            if waiting > 1 and age > max(STALE_JOB_TIMES * seconds, STALE_SECONDS):
                return Offer(worker, 1, None, from_back=True)
            self.review_at = min(self.review_at, self._now + max(seconds, 0.001))
        return None
