"""The workers, and how busy each one is."""

import math
from collections import Counter, OrderedDict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import islice

from clspool.schedules.records import Batch, Group, WorkerSpec

# Placement weighs this many idle and this many busy workers, so its cost does not grow with the fleet.
SAMPLE_SIZE = 4
# A worker sets aside at most this many batches that compile. Any more take up its depth.
MAX_COMPILING = 16


class Status(Enum):
    READY = auto()
    RESTARTING = auto()
    RETIRED = auto()


@dataclass(eq=False, slots=True)
class WorkerState:
    index: int
    spec: WorkerSpec
    status: Status = Status.READY
    # All its batches, and those that are not set aside while their kernels compile.
    batches: list[Batch] = field(default_factory=list)
    running: list[Batch] = field(default_factory=list)
    # A batch that succeeds clears both counts.
    unexplained_crashes: int = 0
    kills_in_a_row: int = 0
    # When it last finished a batch, or left idleness. Devices work through batches more or less in order.
    progressed: float = 0.0

    def backlog(self, now: float) -> float:
        """Seconds until it is idle. A batch that is late is expected to be as late again."""
        total = 0.0
        for position, batch in enumerate(self.running):
            if batch.predicted is None:
                return math.inf
            total += batch.predicted if position else abs(batch.predicted - (now - self.progressed))
        return total

    @property
    def has_room(self) -> bool:
        full = len(self.running) >= self.spec.depth or (self.batches and self.batches[0].alone)
        return self.status is Status.READY and not full

    @property
    def takes_any_batch(self) -> bool:
        """Even one beyond its depth."""
        return self.status is Status.READY and not any(batch.alone for batch in self.batches)

    def is_compiling(self, group: Group) -> bool:
        return any(batch.group == group and batch not in self.running for batch in self.batches)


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
            for worker in islice((w for w in workers if w.spec.model not in excluded_models), SAMPLE_SIZE)
        ]

    def pass_over(self, worker: WorkerState) -> None:
        """Move it to the back, so that the next sample holds other workers."""
        (self._busy_with_room if worker.running else self._idle).move_to_end(worker)

    def begin(self, batch: Batch) -> None:
        worker = self.workers[batch.worker]
        batch.was_queued = bool(worker.batches)
        worker.batches.append(batch)
        self._enter(worker, batch, batch.started)

    def set_compiling(self, batch: Batch, is_compiling: bool, now: float) -> None:
        worker = self.workers[batch.worker]
        if not is_compiling and batch not in worker.running:
            batch.was_queued |= bool(worker.running)
            self._enter(worker, batch, now)
        elif is_compiling and batch in worker.running and len(worker.batches) - len(worker.running) < MAX_COMPILING:
            worker.running.remove(batch)
            self._update_lists(worker)

    def end(self, batch: Batch, ended: float) -> float:
        """Returns the seconds that the batch added to its worker's time, beyond what it overlapped."""
        worker = self.workers[batch.worker]
        # Of two batches that overlapped and end together, the second must not seem to have taken no time.
        seconds = max(ended - max(worker.progressed, batch.started), (ended - batch.started) / 8)
        worker.progressed = max(worker.progressed, ended)
        worker.batches.remove(batch)
        if batch in worker.running:
            worker.running.remove(batch)
        self._update_lists(worker)
        return seconds

    def set_status(self, worker: WorkerState, status: Status) -> None:
        worker.status = status
        if status is Status.RETIRED:
            self.models -= Counter([worker.spec.model])
        self._update_lists(worker)

    def _enter(self, worker: WorkerState, batch: Batch, now: float) -> None:
        if not worker.running:
            worker.progressed = now
        worker.running.append(batch)
        self._update_lists(worker)

    def _update_lists(self, worker: WorkerState) -> None:
        self._idle.pop(worker, None)
        self._busy_with_room.pop(worker, None)
        if worker.has_room:
            workers = self._busy_with_room if worker.running else self._idle
            workers[worker] = None
            workers.move_to_end(worker, last=False)
