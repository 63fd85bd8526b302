"""What the scheduler asks its caller to do.

Each job gets one `Deliver`, `Fail`, `Expire` or `Return`, unless it is cancelled.
"""

from typing import NamedTuple, TypeAlias

from clspool.schedules.records import Batch, Span


class Start(NamedTuple):
    batch: Batch


class Withdraw(NamedTuple):
    """Nobody needs this batch any more, so skip it if it has not launched. Its end must still be reported."""

    batch: Batch


class Deliver(NamedTuple):
    """The span's results are in `batch`, from job `position` on."""

    span: Span
    batch: Batch
    position: int


class Fail(NamedTuple):
    span: Span
    error: Exception
    worker: int | None


class Expire(NamedTuple):
    span: Span


class Return(NamedTuple):
    """Submit the span's jobs again, in a group for each shape."""

    span: Span


class Restart(NamedTuple):
    """Replace the worker, forget its batches, and report `worker_ready` or `worker_unusable`."""

    worker: int


class Retire(NamedTuple):
    """Close the worker for good, and forget its batches."""

    worker: int


Command: TypeAlias = Start | Withdraw | Deliver | Fail | Expire | Return | Restart | Retire
