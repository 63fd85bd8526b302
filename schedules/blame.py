"""Decides whether a worker's crash was the fault of a job, of the device, or of neither."""

from collections.abc import Collection, Hashable

from clspool.schedules.fleet import Fleet, Status, WorkerState
from clspool.schedules.records import Span

# A kill from outside is no job's fault, unless it recurs: the job may be provoking Linux's out-of-memory killer.
KILLS_TO_SUSPECT, KILLS_TO_BLAME = 3, 6
CRASHES_TO_RETIRE = 3
INTERRUPTIONS_TO_RUN_ALONE = 2
# A job that crashed one worker waits no longer than this for another to become idle and try it.
RETRY_ELSEWHERE_SECONDS = 1.0


def is_suspect(span: Span) -> bool:
    """Whether its jobs may have caused a fault. They then run one at a time, so that the next fault shows which."""
    return bool(span.crashes) or span.kills >= KILLS_TO_SUSPECT or span.overran


def must_run_alone(span: Span) -> bool:
    """True of a suspect, and of a span that is interrupted again and again by kills that stop other jobs."""
    return is_suspect(span) or span.interruptions >= INTERRUPTIONS_TO_RUN_ALONE


def untried_workers(span: Span, fleet: Fleet, refused: Collection[Hashable], now: float) -> list[WorkerState]:
    """Workers that have not crashed with this job, and could soon try it."""
    tried = {crash.worker for crash in span.crashes}
    return [
        worker
        for worker in usable_workers(fleet, refused)
        if worker.index not in tried and all(now - batch.started < RETRY_ELSEWHERE_SECONDS for batch in worker.batches)
    ]


def usable_workers(fleet: Fleet, refused: Collection[Hashable]) -> list[WorkerState]:
    return [w for w in fleet.workers if w.status is not Status.RETIRED and w.spec.model not in refused]


def is_to_blame(span: Span, fleet: Fleet, refused: Collection[Hashable], now: float) -> bool:
    """Whether to fail a job that was alone on a worker that has just gone down."""
    if span.kills >= KILLS_TO_BLAME:
        return True
    if len(span.crashes) < 2:
        return False
    workers = {crash.worker for crash in span.crashes}
    return len(workers) > 1 or not untried_workers(span, fleet, refused, now)


def blame_workers(span: Span, worker: WorkerState, fleet: Fleet) -> list[WorkerState]:
    """The span succeeded on `worker`, so its crashes elsewhere count against those devices. Returns any to retire."""
    broken = []
    for crash in span.crashes:
        if crash.worker != worker.index:
            crash.jobs_in_doubt -= len(span)
            if crash.jobs_in_doubt == 0:
                crashed = fleet[crash.worker]
                crashed.unexplained_crashes += 1
                if crashed.unexplained_crashes == CRASHES_TO_RETIRE:
                    broken.append(crashed)
    return broken
