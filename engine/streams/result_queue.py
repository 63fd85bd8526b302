"""The results of a `map` or a channel on their way to its reader, with their back-pressure."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any, Generic, TypeVar

import trio

from clspool.engine.dispatch.admission import InvalidJob
from clspool.engine.nurseries import open_plain_nursery
from clspool.engine.results import Result
from clspool.errors import FormatError
from clspool.schedules.credit import Credit

T = TypeVar("T")
Q = TypeVar("Q", bound="ResultQueue")

_PACKED_ON_TRIO = 256 << 10  # more bytes than this are packed on a thread
_SLICE_SECONDS = 100e-6  # how long `async for` may go on taking ready results before other tasks run


class ResultQueue(ABC):
    """Credit is taken when a job is accepted and returns when its result is received. A subclass runs the jobs."""

    def __init__(self, nursery: trio.Nursery, credit: Credit, *, ordered: bool, packed: bool) -> None:
        self.nursery = nursery
        self.credit = credit
        self.packed = packed
        self.has_senders = False
        self.accepted = 0
        self.reading = True
        self.sending = True
        self.source_error: Exception | None = None
        # Runs of results, each reversed, and the bytes that each job of a run was charged.
        self.ready: deque[tuple[list[Any], int]] = deque()
        self.readers = trio.lowlevel.ParkingLot()
        self.senders = trio.lowlevel.ParkingLot()
        self.feeders = trio.lowlevel.ParkingLot()
        self.ordered = ordered
        self._early: dict[int, tuple[list[Any], int]] = {}
        self._ended = 0
        self._finishing = trio.lowlevel.ParkingLot()

    @property
    def is_exhausted(self) -> bool:
        return not self.sending and self._ended == self.accepted

    @abstractmethod
    def check_open(self) -> None: ...

    @abstractmethod
    def _cancel_jobs(self) -> None: ...

    def reject(self, job_id: Any, job: InvalidJob) -> None:
        """An invalid job takes its place among the results."""
        self.accepted += 1
        self.credit.take(1, job.nbytes)
        result = Result(job_id, error=job.error)
        self._put([_pack(result) if self.packed else result], job.nbytes)

    def put(self, results: list[Result], job_bytes: int) -> None:
        """Jobs that each took `job_bytes` of credit have ended."""
        if not self.packed:
            self._put(results, job_bytes)
        elif len(results) * job_bytes <= _PACKED_ON_TRIO:
            self._put(_pack_all(results), job_bytes)
        else:
            self.nursery.start_soon(self._put_packed, results, job_bytes)

    def wake_producers(self) -> None:
        if self.feeders and self.credit.has_ample_room:
            self.feeders.unpark_all()
        if self.senders and self.credit.has_room:
            self.senders.unpark()

    def stop_sending(self, error: Exception | None = None) -> None:
        """`error` is raised to the reader after the last result."""
        self.sending = False
        self.source_error = self.source_error or error
        self._wake_all()

    def stop_reading(self) -> None:
        """Cancels the jobs that have not ended."""
        if self.reading:
            self.reading = False
            self.ready.clear()
            self._early.clear()
            self._cancel_jobs()
            self._wake_all()

    async def finish(self) -> None:
        """Wait until every accepted job has ended, received or not."""
        while self.reading and self._ended < self.accepted:
            await self._finishing.park()

    def _wake_all(self) -> None:
        for lot in (self.readers, self.senders, self.feeders, self._finishing):
            lot.unpark_all()

    async def _put_packed(self, results: list[Result], job_bytes: int) -> None:
        self._put(await trio.to_thread.run_sync(_pack_all, results, abandon_on_cancel=True), job_bytes)

    def _put(self, results: list[Any], job_bytes: int) -> None:
        if not self.reading:
            return
        results.reverse()
        if self.ordered:
            # Only a map is ordered, so the ids are the items' positions. Jobs of other groups may lie between them.
            if results[0].id - results[-1].id < len(results):
                self._early[results[-1].id] = results, job_bytes
            else:
                self._early.update({result.id: ([result], job_bytes) for result in results})
            while run := self._early.pop(self._ended, None):
                self._ended += len(run[0])
                self.ready.append(run)
        else:
            self._ended += len(results)
            self.ready.append((results, job_bytes))
        if self.ready and self.readers:
            self.readers.unpark_all()
        if self._finishing and self._ended == self.accepted:
            self._finishing.unpark_all()


class ResultChannel(trio.abc.ReceiveChannel[T], Generic[T]):
    """Results as they become ready. Closing it cancels the jobs that have not ended."""

    def __init__(self, stream: ResultQueue) -> None:
        self._stream = stream
        self._slice_ends = 0.0

    @trio.lowlevel.enable_ki_protection
    async def receive(self) -> T:
        """The next result. Raises `trio.EndOfChannel` after the last."""
        if self._stream.ready:
            await trio.lowlevel.checkpoint()
        if not self._stream.ready:
            await self._wait()
        return self._take()

    @trio.lowlevel.enable_ki_protection
    async def __anext__(self) -> T:
        # A pass through trio's loop costs more than a small job, so a quick reader makes one only now and then.
        if time.perf_counter() < self._slice_ends:
            await trio.lowlevel.checkpoint_if_cancelled()
        elif self._stream.ready:
            await trio.lowlevel.checkpoint()
            self._slice_ends = time.perf_counter() + _SLICE_SECONDS
        if not self._stream.ready:
            try:
                await self._wait()
            except trio.EndOfChannel:
                raise StopAsyncIteration from None
        return self._take()

    @trio.lowlevel.enable_ki_protection
    async def receive_many(self) -> list[T]:
        """All the results that are ready, at least one, for the price of one checkpoint."""
        stream = self._stream
        if stream.ready:
            await trio.lowlevel.checkpoint()
        if not stream.ready:
            await self._wait()
        received: list[T] = []
        while stream.ready:
            results, job_bytes = stream.ready.popleft()
            received += reversed(results)
            stream.credit.give_back(len(results), job_bytes)
        stream.wake_producers()
        return received

    async def aclose(self) -> None:
        """Cancel the jobs that have not ended."""
        self._stream.stop_reading()
        await trio.lowlevel.checkpoint()

    def _take(self) -> T:
        stream = self._stream
        results, job_bytes = stream.ready[0]
        result: T = results.pop()
        stream.credit.give_back(1, job_bytes)
        if not results:
            stream.ready.popleft()
        # A map's feeder refills in runs anyway, so it need not be considered for each result.
        if stream.has_senders or len(results) % 8 == 0:
            stream.wake_producers()
        return result

    async def _wait(self) -> None:
        stream = self._stream
        while not stream.ready:
            if not stream.reading:
                raise trio.ClosedResourceError("the results channel is closed")
            if stream.is_exhausted:
                await trio.lowlevel.checkpoint()
                error, stream.source_error = stream.source_error, None
                raise error or trio.EndOfChannel
            await stream.readers.park()


@contextlib.asynccontextmanager
async def open_queue(make: Callable[[trio.Nursery], Q]) -> AsyncIterator[Q]:
    """Leaving the block cancels the jobs that have not ended. After a normal exit, the others' results can be read."""
    async with open_plain_nursery() as nursery:
        queue = make(nursery)
        try:
            yield queue
        except BaseException:
            queue.stop_reading()
            raise
        if queue._ended < queue.accepted:
            queue.stop_reading()
        nursery.cancel_scope.cancel()


def _pack_all(results: list[Result]) -> list[bytes]:
    return [_pack(result) for result in results]


def _pack(result: Result) -> bytes:
    try:
        return result.pack()
    except FormatError as error:  # an output beyond msgpack's limit, or a name that it cannot hold
        return Result(result.id, error=error, device=result.device).pack()
