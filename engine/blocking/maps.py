"""A `map` whose items and results are on the caller's thread, and whose stream is on trio's."""

import functools
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractAsyncContextManager
from itertools import islice
from typing import Any

import trio

from clspool.engine.blocking.base import wait_for
from clspool.engine.blocking.thread import EngineThread
from clspool.engine.results import Result
from clspool.engine.streams.base_feeder import SLICE_SECONDS, BaseFeeder
from clspool.engine.streams.items import Item
from clspool.engine.streams.result_queue import Q, ResultChannel, ResultQueue

# A map reads its items on the caller's thread, so a slow iterable delays results that are nearly ready. Before the next
# read, the map waits for them for this share of the last read's time. More would lose the overlap with the jobs.
_WAIT_SHARE = 1 / 8
_WAITS_SKIPPED = 4  # after a wait that brought no result


def map_results(thread: EngineThread[Any], bridge: "MapBridge", items: Iterator[Item]) -> Generator[Result, None, None]:
    reader = _ItemReader(items)
    holder = thread.call(bridge.hold, finish=False)
    pending, room = 0, 1
    try:
        while (chunk := reader.read(room)) or pending:
            thread.check_may_wait()
            pending += len(chunk)
            exchange = functools.partial(bridge.exchange, chunk, reader.seconds)
            results, room = wait_for(thread.call(exchange, finish=False))
            pending -= len(results)
            # Results hold pinned memory, so keep none that the caller has had.
            results.reverse()
            while results:
                yield results.pop()
    finally:
        holder.cancel()
    if reader.error is not None:
        raise reader.error


class _ItemReader:
    """The caller's side of a map. An exception from the items waits until earlier results are out."""

    def __init__(self, items: Iterator[Item]) -> None:
        self._items = items
        self.error: Exception | None = None
        self.seconds = 0.0  # that the last read took

    def read(self, room: int) -> list[Item]:
        chunk: list[Item] = []
        clock = time.perf_counter
        started = clock()
        slice_ends = started + SLICE_SECONDS
        try:
            for item in islice(self._items, room):
                chunk.append(item)
                if clock() > slice_ends:
                    break
        except Exception as error:
            self.error, self._items = error, iter(())
        self.seconds = clock() - started
        return chunk


class MapBridge:
    """The trio side of a map. Threads are changed once for each chunk of items, not for each job."""

    def __init__(self, opener: AbstractAsyncContextManager[Q], make_feeder: Callable[[Q], BaseFeeder]) -> None:
        self._opener: AbstractAsyncContextManager[ResultQueue] = opener
        self._make_feeder: Callable[[Any], BaseFeeder] = make_feeder
        self._opened = trio.Event()
        self._waits_to_skip = 0

    async def hold(self) -> None:
        """Keeps the stream open until it is cancelled."""
        async with self._opener as self._stream:
            self._feeder = self._make_feeder(self._stream)
            self._opened.set()
            await trio.sleep_forever()

    async def exchange(self, items: list[Item], reading_seconds: float) -> tuple[list[Result], int]:
        """The results that are ready, and how many items may come next. Waits if it is given none."""
        if not self._opened.is_set():
            await self._opened.wait()
        self._feeder.offer(items)
        if items and reading_seconds > 2 * SLICE_SECONDS:
            await self._wait_briefly(reading_seconds * _WAIT_SHARE)
        results = await ResultChannel[Result](self._stream).receive_many() if self._stream.ready or not items else []
        return results, self._feeder.offer([])

    async def _wait_briefly(self, seconds: float) -> None:
        if self._waits_to_skip:
            self._waits_to_skip -= 1
            return
        with trio.move_on_after(seconds) as waiting:
            await self._feeder.finish_loading()
            await self._stream.finish()
        if waiting.cancelled_caught:
            self._waits_to_skip = _WAITS_SKIPPED
