"""Chooses the worker for the next batch of waiting jobs, and the size of that batch."""

import math
from collections.abc import Collection, Hashable
from typing import NamedTuple

from clspool.schedules.costs import Estimate, KindCosts
from clspool.schedules.fleet import Fleet, Status, WorkerState
from clspool.schedules.waiting import Line

# This counts kernel time, and the planning of unlike shapes. Other overheads do not shrink with the batch, so counting
# them would shrink batches to one job whenever the host is busy.
MAX_BATCH_SECONDS = 0.01

# Work that is handed over cannot be overtaken or recalled, so a worker gets only this much ahead.
MAX_BACKLOG_SECONDS = 0.025
# Beyond that backlog, one job may still upload and one download while a third computes.
OVERLAPPED_JOBS = 3
# A job with a time limit is gathered, or queued behind others, only if it should then end within this share of it.
SHARE_OF_LIMIT = 0.5

# A batch under all of these is mostly overhead. It waits for the one in flight, and grows meanwhile.
SMALL_JOBS, SMALL_BYTES, SMALL_SECONDS = 256, 1 << 20, 0.002
# So does any under these bytes on a GPU, unless it is full. It has little transfer to overlap, and a long pipeline
# takes a GPU nearly as long for one job as for several.
SMALL_GPU_BYTES = 4 << 20
# Where kernels take this share of the time, two batches keep a device busy. A third waits likewise, unless it is full.
KERNEL_BOUND_SHARE = 0.75

# A slow worker can cost the others more than it adds. Each of its batches takes the host's Python time, so a
# batch must save the fastest worker some time. And a CPU device takes the cores that feed a GPU, so it may
# be only so many times slower. Neither rule holds while the fastest worker is stuck behind a long job.
MIN_SAVING_SECONDS, MAX_CPU_SLOWNESS, STUCK_SECONDS = 0.0015, 10, 0.25
REVIEW_SECONDS = 0.1  # after which a worker that was left idle is considered again


class Assignment(NamedTuple):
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

    def assign(self, line: Line, waiting: int, costs: KindCosts, refused: Collection[Hashable]) -> Assignment | None:
        """`waiting` counts the jobs in all the lines of the group. `refused` are models that cannot run it."""
        fastest = costs.fastest
        if fastest and (fastest.status is not Status.READY or fastest.spec.model in refused):
            fastest = None
        workers = self._fleet.sample(refused)
        if fastest and fastest.has_room and fastest not in workers:
            workers.append(fastest)

        unmeasured, measured = [], []
        for worker in workers:
            if worker.is_compiling(line.group):  # a second batch would only wait for the same compile
                continue
            backlog, estimate = worker.backlog(self._now), costs.estimate(worker)
            finish = backlog + (estimate.cost * line.job_bytes if estimate else 0)
            is_late = worker.running and finish > SHARE_OF_LIMIT * line.head.request.time_limit
            if worker in self.reserved or is_late or not self._may_queue(worker, backlog, line):
                self.reserved.add(worker)
            elif estimate:
                measured.append((finish, worker.index, estimate))
            else:
                unmeasured.append(worker.index)

        if unmeasured:
            idlest = min(unmeasured, key=lambda index: (len(self._fleet[index].running), index))
            return Assignment(self._fleet[idlest], 1, None, from_back=fastest is not None)
        for _, index, estimate in sorted(measured):
            if assignment := self._share(self._fleet[index], estimate, line, waiting, costs, fastest):
                return assignment
        for worker in workers:
            self._fleet.pass_over(worker)
        return None

    def _may_queue(self, worker: WorkerState, backlog: float, line: Line) -> bool:
        return backlog < MAX_BACKLOG_SECONDS or (
            worker.spec.discrete
            and len(worker.running) < OVERLAPPED_JOBS
            and all(batch.group == line.group for batch in worker.running)
            and self._now + backlog < line.head.request.deadline
        )

    def _share(
        self,
        worker: WorkerState,
        estimate: Estimate,
        line: Line,
        waiting: int,
        costs: KindCosts,
        fastest: WorkerState | None,
    ) -> Assignment | None:
        """As many jobs as this worker finishes before the fleet would have finished them all."""
        jobs, seconds = _batch_size(worker, estimate, line, waiting), estimate.cost * line.job_bytes
        if not jobs:
            return None
        if (limit := line.head.request.time_limit) < math.inf:
            jobs = max(min(jobs, int((SHARE_OF_LIMIT * limit - worker.backlog(self._now)) / seconds)), 1)
        if fastest is None:
            return Assignment(worker, _round_down(jobs), _round_down(jobs) * seconds)

        best_seconds = costs.seconds(fastest, line.job_bytes)
        drain = max(waiting * line.job_bytes / costs.rate, best_seconds)
        share = math.ceil(drain / seconds)
        is_slow = seconds > 2 * best_seconds
        if worker is not fastest:
            backlog = fastest.backlog(self._now)
            share = int(min(share, (backlog + drain - worker.backlog(self._now)) / seconds))
            spares_little = is_slow and min(jobs, share) * best_seconds < MIN_SAVING_SECONDS
            starves_host = fastest.spec.discrete > worker.spec.discrete and seconds > MAX_CPU_SLOWNESS * best_seconds
            if (spares_little or starves_host) and backlog < STUCK_SECONDS:
                share = 0
        if share >= 1:
            jobs = _round_down(min(jobs, share))
            # A slow worker takes the jobs that the others would reach last, so that it does not hold
            # up ordered results.
            return Assignment(worker, jobs, jobs * seconds, from_back=is_slow)
        if not worker.running:
            if waiting > 1 and estimate.is_stale(line.job_bytes, self._now):
                return Assignment(worker, 1, None, from_back=True)
            self.review_at = min(self.review_at, self._now + REVIEW_SECONDS)
        return None


def _round_down(jobs: int) -> int:
    """To 8, 12, 16, 24 and so on. Each new size needs a new plan, and a long one takes milliseconds to record."""
    dropped_bits = jobs.bit_length() - 2 if jobs > 8 else 0
    return jobs >> dropped_bits << dropped_bits


def _batch_size(worker: WorkerState, estimate: Estimate, line: Line, waiting: int) -> int:
    kernel_seconds = estimate.kernel_cost * line.job_bytes
    limit = min(
        worker.spec.batch_jobs, worker.spec.batch_bytes // line.job_bytes, int(MAX_BATCH_SECONDS / kernel_seconds)
    )
    if waiting >= limit:
        return max(limit, 1)
    nbytes = waiting * line.job_bytes
    if worker.spec.discrete:
        is_small = waiting < SMALL_JOBS and nbytes < SMALL_GPU_BYTES
    else:
        is_small = waiting < SMALL_JOBS and nbytes < SMALL_BYTES and waiting * kernel_seconds < SMALL_SECONDS
    ahead = sum(batch.group == line.group for batch in worker.running)
    is_kernel_bound = estimate.kernel_cost > KERNEL_BOUND_SHARE * estimate.cost
    return 0 if (is_small and ahead) or (is_kernel_bound and ahead >= 2) else waiting
