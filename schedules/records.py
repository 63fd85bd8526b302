"""What the scheduler keeps track of: groups, requests, spans and batches.

Jobs are never handled one by one. They arrive in requests and travel as spans of those, so a
thousand equal jobs cost the scheduler about as much as one.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Group(NamedTuple):
    """Jobs that can share a batch. Their shapes may differ, but they are at most 2**`size_class` bytes each.

    Groups of one `kind` and size class take about the same time for each byte.
    """

    key: Hashable
    kind: Hashable
    size_class: int = 0


class WorkerSpec(NamedTuple):
    """What the scheduler needs to know about a worker.

    Workers of one `model` accept the same jobs and are presumed equally fast until measured.
    `depth` batches may be in flight. A `discrete` device leaves the host's cores free, and can
    transfer beside a long kernel.
    """

    model: Hashable = ""
    depth: int = 2
    batch_bytes: int = 8 << 20
    discrete: bool = False
    killable: bool = False
    batch_jobs: int = 1024


class Timing(NamedTuple):
    """When a batch `ended`, which may be well before its report is read, and how long its kernels ran.

    A `warm_up` included a compile or an allocation.
    """

    ended: float
    kernel_seconds: float
    warm_up: bool = False


@dataclass(eq=False, slots=True)
class Request:
    """`count` jobs that share everything but their data, which `payload` holds for the caller.

    `job_bytes` is their mean size, and at least 1, since an empty job is not free.

    They expire together at the `deadline`, or each by itself once it has been on a worker for `time_limit` seconds.
    """

    group: Group
    count: int
    job_bytes: int
    flow: Hashable = None
    priority: float = 0
    deadline: float = math.inf
    time_limit: float = math.inf
    payload: Any = None
    spans: dict[Span, None] = field(default_factory=dict)  # those that have not ended


@dataclass(eq=False, slots=True)
class Crash:
    """A crash of `worker`. If all the jobs that it interrupted succeed elsewhere, the device is to blame."""

    worker: int
    jobs_in_doubt: int


@dataclass(eq=False, slots=True)
class Span:
    """The jobs `start` to `stop` of a request. It is waiting, or running in `batches`, or has ended."""

    request: Request
    start: int
    stop: int
    batches: tuple[Batch, ...] = ()
    crashes: tuple[Crash, ...] = ()
    kills: int = 0
    interruptions: int = 0  # times that its worker was killed to stop another job
    overran: bool = False  # it reached its time limit, but perhaps because of another job

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def ended(self) -> bool:
        return self not in self.request.spans

    def split(self, count: int, *, from_back: bool = False) -> Span:
        """Detach `count` of the jobs, fewer than all, as a new span."""
        if from_back:
            start, stop = self.stop - count, self.stop
            self.stop = start
        else:
            start, stop = self.start, self.start + count
            self.start = stop
        return self.copy(start, stop)

    def copy(self, start: int, stop: int) -> Span:
        """A new span of the request, with this one's record of faults."""
        span = Span(self.request, start, stop, (), self.crashes, self.kills, self.interruptions, self.overran)
        self.request.spans[span] = None
        return span


@dataclass(eq=False, slots=True)
class Batch:
    """Jobs of one group on one worker. `predicted` is in seconds, and `None` for a probe."""

    worker: int
    group: Group
    spans: list[Span]
    predicted: float | None
    started: float
    alone: bool = False  # nothing else may run beside it
    was_queued: bool = False  # other batches were ahead of it on its worker
    seconds: float = 0.0  # that it added to its worker's time, once it has ended
    grace: float = math.inf  # seconds that it may still take, once one of its jobs has ended without it
    open_spans: int = field(init=False)
    jobs: int = field(init=False)
    nbytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.open_spans, self.jobs, self.nbytes = len(self.spans), 0, 0
        for span in self.spans:
            self.jobs += span.stop - span.start
            self.nbytes += (span.stop - span.start) * span.request.job_bytes
