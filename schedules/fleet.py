"""The workers, and how busy each one is."""

import math
from collections import Counter, OrderedDict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import islice

from clspool.schedules.records import Batch, WorkerSpec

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
    # When it last finished a batch, or left idleness. Devices work through batches more or less in order.
    progressed: float = 0.0

    def backlog(self, now: float) -> float:
        """Seconds until it is idle. A batch that is late is expected to be as late again."""
        total = 0.0
        for position, batch in enumerate(self.batches):
            if batch.predicted is None:
                return math.inf
            total += batch.predicted if position else abs(batch.predicted - (now - self.progressed))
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

    def begin(self, batch: Batch) -> None:
        worker = self.workers[batch.worker]
        batch.had_wait = bool(worker.batches)
        if not worker.batches:
            worker.progressed = batch.started
        worker.batches.append(batch)
        self._refile(worker)

    def end(self, batch: Batch, ended: float) -> float:
        """Returns the seconds that the batch added to its worker's time, beyond what it overlapped."""
        worker = self.workers[batch.worker]
        # Two batches that end together did not get the second for nothing.
        seconds = max(ended - max(worker.progressed, batch.started), (ended - batch.started) / 8)
        worker.progressed = max(worker.progressed, ended)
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
