"""The two ways in which jobs enter a stream: sent one by one, or read from the items of a `map`."""

import contextlib
import inspect
import reprlib
import time
from collections.abc import AsyncIterable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import trio

from clspool.engine import msgpack_format
from clspool.engine.dispatch.admission import InvalidJob, ValidJob
from clspool.engine.jobs import Input, Job, Options
from clspool.engine.streams.stream import Stream
from clspool.errors import FormatError, InvalidJobError
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Operator

Item: TypeAlias = Input | tuple[Input, ...]

_COPIED_IN_PLACE = 256 << 10  # more bytes than this are copied on a thread
_SLICE_SECONDS = 0.001  # the longest that reading items may keep other tasks, or the jobs read, waiting
_LONGEST_RUN = 1024
_END: Any = object()


async def snapshot(job: ValidJob) -> ValidJob:
    """The job with copies of its arrays."""

    def copy() -> ValidJob:
        return job._replace(arrays=[array.copy() for array in job.arrays])

    if sum(array.nbytes for array in job.arrays) <= _COPIED_IN_PLACE:
        return copy()
    return await trio.to_thread.run_sync(copy, abandon_on_cancel=True)


class JobChannel(trio.abc.SendChannel[Job]):
    """The jobs of `Engine.open_channels`. `send` waits while too many results are pending."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        stream.has_senders = True

    async def send(self, value: Job) -> None:
        """Submit the job `value`. If it is invalid, its result says so."""
        if not isinstance(value, Job):
            raise TypeError(f"this channel takes clspool.Job(op, *inputs), not {type(value).__name__}")
        self._check_open()
        await trio.lowlevel.checkpoint()
        await self._wait_for_room()
        try:
            await self._accept(value)
        finally:
            # Senders are woken one at a time, so each wakes the next, also if it was cancelled.
            if self._stream.senders and self._stream.credit.has_room:
                self._stream.senders.unpark()

    async def aclose(self) -> None:
        """Send no more. The jobs that were sent still run."""
        self._stream.stop_sending()
        await trio.lowlevel.checkpoint()

    async def _accept(self, value: Job) -> None:
        stream = self._stream
        options = Options(value.priority, value.timeout, value.copy)
        job: ValidJob | InvalidJob
        job_id = value.id
        try:
            try:
                job_id = msgpack_format.copy_id(job_id) if stream.packed else job_id
            except FormatError as error:
                job_id = _as_text(job_id)
                raise InvalidJobError(str(error)) from None
            options.check()
            job = stream.dispatcher.admit(value.op, value.inputs)
        except Exception as error:
            job = InvalidJob.because(error, value.inputs)
        if options.copy and isinstance(job, ValidJob):
            job = await snapshot(job)
            await self._wait_for_room()
        job_id = stream.accepted if job_id is None else job_id
        if isinstance(job, ValidJob):
            stream.accept(job, job.columns(), [job_id], options)
        else:
            stream.reject(job_id, job)

    async def _wait_for_room(self) -> None:
        self._check_open()
        while not self._stream.credit.has_room:
            await self._stream.senders.park()
            self._check_open()

    def _check_open(self) -> None:
        if not self._stream.sending:
            raise trio.ClosedResourceError("the jobs channel is closed")
        if not self._stream.reading:
            raise trio.BrokenResourceError("the results channel is closed")
        self._stream.dispatcher.check_open()


class Feeder:
    """Reads a `map`'s items, no further ahead than the credit allows."""

    def __init__(self, stream: Stream, operator: Operator, options: Options) -> None:
        self._stream = stream
        self._operator = operator
        self._options = options

    async def feed(self, items: Iterable[Item] | AsyncIterable[Item]) -> None:
        """An exception from the items reaches the reader after the results of the items before it."""
        try:
            if isinstance(items, AsyncIterable):
                await self._feed_async(items)
            else:
                await self._feed(iter(items))
        except Exception as error:
            self._stream.stop_sending(error)
        else:
            self._stream.stop_sending()

    async def _feed_async(self, items: AsyncIterable[Item]) -> None:
        iterator = aiter(items)
        async with contextlib.AsyncExitStack() as stack:
            if inspect.isasyncgen(iterator):  # left to the collector, its clean-up could not await
                stack.push_async_callback(iterator.aclose)
            while await self._wait_for_room():
                slice_ends = time.perf_counter() + _SLICE_SECONDS
                while self.may_read() and time.perf_counter() < slice_ends:
                    if (item := await anext(iterator, _END)) is _END:
                        return
                    await self._accept_alone(item)

    async def _feed(self, items: Iterator[Item]) -> None:
        item = _END
        while await self._wait_for_room():
            # The first item leaves alone, in case the second is slow to come.
            slice_ends = time.perf_counter() + (_SLICE_SECONDS if self._stream.accepted else 0)
            while self.may_read():
                if item is _END and (item := next(items, _END)) is _END:
                    return
                if self._options.copy:
                    await self._accept_alone(item)
                    item = _END
                else:
                    job = self.admit(item)
                    item = self.accept_run(job, item, items, slice_ends) if job else _END
                if time.perf_counter() > slice_ends:
                    break

    def accept_run(self, job: ValidJob, first: Item, items: Iterator[Item], slice_ends: float) -> Item:
        """Accept `job` and the items like it that follow, as one. Returns the unlike item that ended the run."""
        stream, clock = self._stream, time.perf_counter
        rows: list[Any] = [first]
        more = min(stream.credit.room_for(job.type.group.job_bytes), _LONGEST_RUN) - 1
        following = islice(items, max(more, 0) if clock() < slice_ends else 0)
        try:
            if type(first) is np.ndarray:
                shape, dtype = first.shape, first.dtype
                for item in following:
                    if type(item) is not np.ndarray or item.shape != shape or item.dtype != dtype:
                        return item
                    rows.append(item)
                    if clock() > slice_ends:
                        break
            else:
                for item in following:
                    if not _is_like(item, first):
                        return item
                    rows.append(item)
                    if clock() > slice_ends:
                        break
            return _END  # type: ignore[no-any-return]
        finally:
            ids = range(stream.accepted, stream.accepted + len(rows))
            stream.accept(job, _columns(job, rows), ids, self._options)

    async def _accept_alone(self, item: Item) -> None:
        if job := self.admit(item):
            if self._options.copy:
                job = await snapshot(job)
            if self._stream.reading:
                self._stream.dispatcher.check_open()
                self._stream.accept(job, job.columns(), [self._stream.accepted], self._options)

    def admit(self, item: Item) -> ValidJob | None:
        """`None` for an invalid item, whose error has then taken its place among the results."""
        inputs = item if isinstance(item, tuple) else (item,)
        try:
            return self._stream.dispatcher.admit(self._operator, inputs)
        except Exception as error:
            self._stream.reject(self._stream.accepted, InvalidJob.because(error, inputs))
            return None

    def may_read(self) -> bool:
        return self._stream.reading and self._stream.credit.has_room

    async def _wait_for_room(self) -> bool:
        stream = self._stream
        await trio.lowlevel.checkpoint()
        while stream.reading and not stream.credit.has_room:
            await stream.feeders.park()
        stream.dispatcher.check_open()
        return stream.reading


def _as_text(job_id: object) -> str:
    """What stands for an id that cannot be packed."""
    try:
        return ascii(job_id)
    except Exception:  # it is nested too deeply, or its `__repr__` is broken
        return reprlib.repr(job_id).encode("ascii", "backslashreplace").decode()


def _is_like(item: Item, first: Item) -> bool:
    """Whether two tuples have the same constants, and plain arrays of the same shapes and dtypes."""
    return (
        type(item) is tuple is type(first)
        and len(item) == len(first)
        and all(
            (a.shape == b.shape and a.dtype == b.dtype) if type(a) is np.ndarray is type(b) else a is b
            for a, b in zip(item, first, strict=True)
        )
    )


def _columns(job: ValidJob, rows: list[Any]) -> list[list[Array]]:
    if len(rows) == 1:
        return job.columns()
    if type(rows[0]) is np.ndarray:
        return [rows]
    constants = job.type.signature.constants
    return [list(column) for position, column in enumerate(zip(*rows, strict=True)) if position not in constants]
