"""The workers, and how busy each one is."""

import math
from collections import Counter, OrderedDict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import islice

from clspool.schedules.work import Batch, WorkerSpec

# Placement weighs this many idle and this many busy workers, so its cost does not grow with the fleet.
SAMPLE = 4


class Status(Enum):
    READY = auto()
    RESTARTING = auto()
    RETIRED = auto()


@dataclass(eq=False, slots=True)
class WorkerState:
    index: int
    spec: WorkerSpec
    status: Status = Status.READY
    batches: list[Batch] = field(default_factory=list)
    # Both are cleared by a success.
    unexplained_crashes: int = 0
    overdue_kills: int = 0
    # Batches in flight share the passing time equally. `_service` is one such share, accumulated,
    # so its growth over a batch's life is that batch's cost, however the batches overlapped.
    _service: float = 0.0
    _updated: float = 0.0

    def service(self, now: float) -> float:
        if self.batches:
            self._service += (now - self._updated) / len(self.batches)
        self._updated = now
        return self._service

    def backlog(self, now: float) -> float:
        """Seconds until it is idle. A batch that is late is expected to be as late again."""
        service, total = self.service(now), 0.0
        for batch in self.batches:
            if batch.predicted is None:
                return math.inf
            total += abs(batch.predicted - (service - batch.service_at_start))
        return total

    @property
    def has_room(self) -> bool:
        full = len(self.batches) >= self.spec.depth or (self.batches and self.batches[0].alone)
        return self.status is Status.READY and not full


class Fleet:
    def __init__(self, specs: Sequence[WorkerSpec]) -> None:
        self.workers = [WorkerState(index, spec) for index, spec in enumerate(specs)]
        self.models = Counter(spec.model for spec in specs)  # of the workers that are not retired
        self._idle = OrderedDict.fromkeys(self.workers)
        self._busy_with_room: OrderedDict[WorkerState, None] = OrderedDict()

    def __getitem__(self, index: int) -> WorkerState:
        return self.workers[index]

    @property
    def has_room(self) -> bool:
        return bool(self._idle or self._busy_with_room)

    def sample(self, excluded_models: Collection[Hashable]) -> list[WorkerState]:
        """A few workers with room, those that most recently finished something first."""
        return [
            worker
            for workers in (self._idle, self._busy_with_room)
            for worker in islice((w for w in workers if w.spec.model not in excluded_models), SAMPLE)
        ]

    def pass_over(self, worker: WorkerState) -> None:
        """Let others into the next sample."""
        (self._busy_with_room if worker.batches else self._idle).move_to_end(worker)

    def begin(self, batch: Batch, now: float) -> None:
        worker = self.workers[batch.worker]
        batch.service_at_start = worker.service(now)
        worker.batches.append(batch)
        self._refile(worker)

    def end(self, batch: Batch, now: float) -> float:
        """Returns the batch's cost in seconds."""
        worker = self.workers[batch.worker]
        seconds = worker.service(now) - batch.service_at_start
        worker.batches.remove(batch)
        self._refile(worker)
        return seconds

    def set_status(self, worker: WorkerState, status: Status) -> None:
        worker.status = status
        if status is Status.RETIRED:
            self.models -= Counter([worker.spec.model])
        self._refile(worker)

    def _refile(self, worker: WorkerState) -> None:
        self._idle.pop(worker, None)
        self._busy_with_room.pop(worker, None)
        if worker.has_room:
            workers = self._busy_with_room if worker.batches else self._idle
            workers[worker] = None
            workers.move_to_end(worker, last=False)
