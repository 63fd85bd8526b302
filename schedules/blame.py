"""Who is at fault when a worker goes down: a job, the device, or neither."""

from collections.abc import Collection, Hashable

from clspool.schedules.fleet import Fleet, Status, WorkerState
from clspool.schedules.records import Span

# A kill comes from outside, unless the job keeps provoking the kernel's out-of-memory killer.
KILLS_TO_SUSPECT, KILLS_TO_CONVICT = 3, 6
CRASHES_TO_RETIRE = 3
INTERRUPTIONS_TO_RUN_ALONE = 2
# A second opinion is not worth a longer wait than this, in seconds.
PATIENCE = 1.0


def is_suspect(span: Span) -> bool:
    """Suspects run one at a time with nothing beside them, so that the next fault proves something."""
    return bool(span.incidents) or span.kills >= KILLS_TO_SUSPECT or span.overran


def must_run_alone(span: Span) -> bool:
    """Also a span that others' timeouts keep interrupting. Its own jobs share one deadline, so they stay together."""
    return is_suspect(span) or span.interruptions >= INTERRUPTIONS_TO_RUN_ALONE


def second_opinions(span: Span, fleet: Fleet, refused: Collection[Hashable], now: float) -> list[WorkerState]:
    """Workers that have not crashed with this job, and could soon try it."""
    tried = {incident.worker for incident in span.incidents}
    return [
        worker
        for worker in usable_workers(fleet, refused)
        if worker.index not in tried and all(now - batch.started < PATIENCE for batch in worker.batches)
    ]


def usable_workers(fleet: Fleet, refused: Collection[Hashable]) -> list[WorkerState]:
    return [w for w in fleet.workers if w.status is not Status.RETIRED and w.spec.model not in refused]


def is_guilty(span: Span, fleet: Fleet, refused: Collection[Hashable], now: float) -> bool:
    """For a job that has just been alone on a worker that went down."""
    if span.kills >= KILLS_TO_CONVICT:
        return True
    if len(span.incidents) < 2:
        return False
    workers = {incident.worker for incident in span.incidents}
    return len(workers) > 1 or not second_opinions(span, fleet, refused, now)


def acquit(span: Span, worker: WorkerState, fleet: Fleet) -> list[WorkerState]:
    """The span succeeded on `worker`. Returns the workers that this shows to be broken."""
    broken = []
    for incident in span.incidents:
        if incident.worker != worker.index:
            incident.jobs_in_doubt -= len(span)
            if incident.jobs_in_doubt == 0:
                crashed = fleet[incident.worker]
                crashed.unexplained_crashes += 1
                if crashed.unexplained_crashes == CRASHES_TO_RETIRE:
                    broken.append(crashed)
    return broken
