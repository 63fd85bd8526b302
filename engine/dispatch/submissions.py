"""Jobs that go to the scheduler as one request, and how a batch's arrays are gathered from several."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

import trio

from clspool.engine.dispatch.admission import JobType, ValidJob
from clspool.engine.jobs import Options
from clspool.engine.results import Result
from clspool.kernels.authoring.dtypes import Array
from clspool.schedules.records import Request, Span
from clspool.workers.host_batch import HostBatch
from clspool.workers.worker import InlineRun, Worker

# Takes the results of a submission's jobs, from the job at that position on.
Receiver: TypeAlias = Callable[["Submission", int, list[Result]], None]


class Started(NamedTuple):
    """A job that was enqueued inline on `worker`, the one in that `slot`, and has not succeeded yet."""

    slot: int
    worker: Worker
    run: InlineRun


@dataclass(eq=False, slots=True)
class Ticket:
    """One job of a channel, and how to cancel it: by its `request` to the scheduler, or the `scope` of a task."""

    id: Any
    is_cancelled: bool = False
    request: Request | None = None
    scope: trio.CancelScope | None = None

    def note_request(self, request: Request) -> None:
        self.request = request

    def new_scope(self, deadline: float = math.inf) -> trio.CancelScope:
        self.scope = trio.CancelScope(deadline=-math.inf if self.is_cancelled else deadline)
        return self.scope


@dataclass(eq=False, slots=True)
class Submission:
    """Valid jobs of the group of `first`. `columns` has the arrays of all of them, input by input.

    `job_bytes` is their mean size. Flows of equal priority take turns. `seconds` is the time that the jobs have taken
    on workers.
    """

    first: ValidJob
    types: Sequence[JobType]
    columns: Sequence[Sequence[Array]]
    job_bytes: int
    ids: Sequence[Any]
    options: Options
    deadline: float
    receiver: Receiver
    flow: object = None
    on_request: Callable[[Request], None] | None = None
    ticket: Ticket | None = None
    is_one_shape: bool = False  # it shares batches only with jobs of its own shape
    is_dry: bool = False
    seconds: float = 0.0

    def job(self, index: int) -> ValidJob:
        return self.first._replace(type=self.types[index], arrays=[column[index] for column in self.columns])

    def by_shape(self, start: int, stop: int) -> Iterator[Submission]:
        """Those jobs, with a submission for each run of one shape."""
        for _, run in groupby(range(start, stop), lambda index: id(self.types[index])):
            first, *others = run
            jobs = slice(first, first + 1 + len(others))
            yield replace(
                self,
                first=self.job(first),
                types=self.types[jobs],
                columns=[column[jobs] for column in self.columns],
                ids=self.ids[jobs],
                is_one_shape=True,
            )


class AlikeJobs:
    """Collects jobs that can be one `Submission`."""

    __slots__ = ("columns", "first", "nbytes", "types")

    def __init__(self, first: ValidJob) -> None:
        self.first = first
        self.types = [first.type]
        self.columns = [[array] for array in first.arrays]
        self.nbytes = first.type.job_bytes

    def add(self, job: ValidJob) -> bool:
        """False if the job does not belong with the others."""
        job_type, first = job.type, self.first.type
        if job_type.group is not first.group or job_type.constants != first.constants:
            return False
        self.types.append(job_type)
        self.nbytes += job_type.job_bytes
        for column, array in zip(self.columns, job.arrays, strict=True):
            column.append(array)
        return True

    def repeat(self, columns: list[list[Array]], count: int) -> None:
        """Add `count` jobs that are just like the latest."""
        for column, more in zip(self.columns, columns, strict=True):
            column += more
        self.types += self.types[-1:] * count
        self.nbytes += self.types[-1].job_bytes * count

    def submission(
        self, ids: Sequence[Any], options: Options, deadline: float, receiver: Receiver, flow: object
    ) -> Submission:
        job_bytes = -(-self.nbytes // len(ids))
        return Submission(self.first, self.types, self.columns, job_bytes, ids, options, deadline, receiver, flow)


def gather(spans: Sequence[Span]) -> HostBatch:
    first, is_dry = spans[0].request.payload.first, spans[0].request.payload.is_dry
    columns: list[list[Array]] = [[] for _ in first.arrays]
    types: list[JobType] = []
    for span in spans:
        submission, jobs = span.request.payload, slice(span.start, span.stop)
        types += submission.types[jobs]
        for column, source in zip(columns, submission.columns, strict=True):
            column += source[jobs]
    return HostBatch(first.operator, [each.signature for each in types], first.constants, columns, is_dry)
