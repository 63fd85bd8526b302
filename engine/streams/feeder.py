"""Admits a `map`'s items to an engine: in runs on the trio thread, or through the loader if they are slow."""

import contextlib
import inspect
import math
import time
from collections import deque
from collections.abc import AsyncIterable, Iterable, Iterator
from itertools import chain, islice

import trio

from clspool.engine.dispatch.admission import InvalidJob, UntracedError
from clspool.engine.jobs import Options
from clspool.engine.streams.base_feeder import SLICE_SECONDS, BaseFeeder
from clspool.engine.streams.intake import Intake
from clspool.engine.streams.items import Item, Load, copy_of, inputs_of, snapshot
from clspool.engine.streams.loader import Admitted, Loader, bytes_of
from clspool.engine.streams.repeats import END, repeater
from clspool.engine.streams.stream import Stream
from clspool.engine.threads import loading_threads
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.window import ceil_div

_LONGEST_RUN = 4096


class Feeder(BaseFeeder):
    _stream: Stream

    def __init__(self, stream: Stream, operator: Operator, options: Options, load: Load | None) -> None:
        self._stream = stream
        self._operator = operator
        self._options = options
        self._load = load
        self._admit = stream.dispatcher.admission.admit
        self._loader = Loader(stream, self._admit_aside, options, loading_threads() if load else 1)
        self._held: deque[Item] = deque()

    def offer(self, items: list[Item]) -> int:
        """Any items beyond the credit are held until the next call."""
        held = self._held
        held += items
        while held and self._may_read():
            self._accept_from(_popping(held), math.inf)
        if held:
            return 0
        return self._loader_room() if self._uses_loader else self._loader.room

    async def _feed(self, items: Iterable[Item] | AsyncIterable[Item]) -> None:
        await (self._feed_async(items) if isinstance(items, AsyncIterable) else self._feed_sync(iter(items)))

    async def _feed_async(self, items: AsyncIterable[Item]) -> None:
        iterator = aiter(items)
        async with contextlib.AsyncExitStack() as stack:
            if inspect.isasyncgen(iterator):  # left to the collector, its clean-up could not await
                stack.push_async_callback(iterator.aclose)
            while await self._wait_for_room():
                slice_ends = time.perf_counter() + SLICE_SECONDS
                while self._may_read() and time.perf_counter() < slice_ends:
                    if (item := await anext(iterator, END)) is END:
                        return
                    await self._accept_alone(item)

    async def _feed_sync(self, items: Iterator[Item]) -> None:
        while await self._wait_for_room():
            # The first item leaves alone, in case the second is slow to come.
            slice_ends = time.perf_counter() + (SLICE_SECONDS if self._stream.accepted else 0)
            while self._may_read():
                if self._options.copy:
                    if (item := next(items, END)) is END:
                        return
                    await self._accept_alone(item)
                elif not self._accept_from(items, slice_ends):
                    return
                if time.perf_counter() > slice_ends:
                    break

    async def _accept_alone(self, item: Item) -> None:
        if self._options.copy:
            item = await snapshot(item, convert=self._load is None)
        if self._stream.reading:
            self._stream.dispatcher.check_open()
            self._accept_from(iter([item]), 0)

    def _accept_from(self, items: Iterator[Item], slice_ends: float) -> bool:
        """Accept items while the credit and the time last. False once the items have ended."""
        clock, intake = time.perf_counter, Intake(self._stream, self._options, self._stream.accepted)
        last_id, job = intake.next_id + _LONGEST_RUN, None
        item = next(items, END)
        try:
            while item is not END:
                if (job := self._admit_here(item)) is None:
                    intake.flush()
                    self._loader.add(item)
                    return True
                intake.add(job)
                more = min(intake.jobs_left, last_id - intake.next_id)
                if more < 1 or intake.bytes_left <= 0 or isinstance(job, InvalidJob) or clock() > slice_ends:
                    return True
                like, item = item, next(items, END)
                if repeat := repeater(like, item):
                    more = min(more, ceil_div(intake.bytes_left, job.type.job_bytes))
                    if (item := repeat(intake, job, like, chain([item], islice(items, more - 1)), slice_ends)) is END:
                        return True
            return False
        finally:
            intake.flush()
            if job:
                self._loader.job_bytes = bytes_of(job) or 1

    def _admit_here(self, item: Item) -> Admitted | None:
        """`None` for an item that must go through the loader: it is slow, or must keep its place behind one that is."""
        if self._load or self._loader.pending:
            return None
        inputs = item if isinstance(item, tuple) else (item,)
        try:
            return self._admit(self._operator, inputs, may_trace=False)
        except UntracedError:
            return None
        except Exception as error:
            return InvalidJob.because(error, inputs)

    def _admit_aside(self, item: Item) -> Admitted:
        inputs: tuple[object, ...] = ()
        try:
            if self._load:
                item = copy_of(self._load(item)) if self._options.copy else self._load(item)
            inputs = inputs_of(item)
            return self._admit(self._operator, inputs)
        except Exception as error:
            return InvalidJob.because(error, inputs)
        except BaseException as error:  # such as a `sys.exit`, which would otherwise end the whole map
            return InvalidJob.because(self._operator.refusal(f"loading or tracing an item raised {error!r}"), inputs)

    @property
    def _is_loading(self) -> bool:
        return bool(self._loader.pending)

    @property
    def _uses_loader(self) -> bool:
        return bool(self._load or self._loader.pending)

    def _loader_room(self) -> int:
        """Without `load`, only one chunk is traced at a time, after which items are admitted here again."""
        loader = self._loader
        if self._load:
            return max(loader.room, 0)
        return 0 if loader.has_started else max(min(loader.room, loader.chunk_size - loader.pending), 0)

    def _may_read(self) -> bool:
        stream = self._stream
        return stream.reading and stream.credit.has_room and (not self._uses_loader or self._loader_room() > 0)

    async def _wait_for_room(self) -> bool:
        stream = self._stream
        await trio.lowlevel.checkpoint()
        while stream.reading and not self._may_read():
            await stream.feeders.park()
        stream.dispatcher.check_open()
        return stream.reading


def _popping(items: deque[Item]) -> Iterator[Item]:
    while items:
        yield items.popleft()
