"""The engine for code without trio: scripts, notebooks, threads and asyncio."""

import functools
import math
import os
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import trio
from numpy.typing import DTypeLike

from clspool.engine.blocking.base import BlockingBase, Out, iterate, wait_for
from clspool.engine.blocking.thread import EngineThread
from clspool.engine.dispatch.admission import check_operator
from clspool.engine.engine import DeviceChoice, Engine, open_engine
from clspool.engine.jobs import Input, Options
from clspool.engine.results import Result
from clspool.engine.statistics import Statistics
from clspool.engine.streams.sources import Feeder, Item
from clspool.engine.streams.stream import ResultChannel, Stream
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Operator

_SLICE_SECONDS = 0.001  # the longest that items already read wait while more are read
# Before a slow source is asked again, results are waited for: for at most this share of the time that it last took,
# and after a wait in vain, not for the next few items. A longer wait would cost the overlap of reading and computing.
_WAIT_SHARE, _WAITS_SKIPPED = 1 / 8, 4


class BlockingEngine(BlockingBase[Engine]):
    """An engine on a thread of its own. Any number of threads may share it, and their jobs gather."""

    def map(
        self,
        op: Operator,
        items: Iterable[Item],
        *,
        ordered: bool = True,
        priority: float = 0,
        timeout: float | None = None,
        copy: bool = False,
    ) -> Generator[Result, None, None]:
        """Run a job for each item. Items are read on the thread that takes the results.

        Parameters
        ----------
        op : Operator
            What to compute.
        items : iterable
            Each is an input, or a tuple of inputs. They are read only as fast as results are taken.
        ordered : bool
            Give results in the order of the items, and not as they end.
        priority : float
            Higher goes first.
        timeout : float, optional
            Seconds for each item, from when it reaches a worker.
        copy : bool
            Snapshot the inputs as each item is read. Otherwise they are borrowed until its result arrives.

        Returns
        -------
        iterator of Result
            A result's `id` is its item's index. Closing or dropping the iterator cancels what is left.
        """
        self._thread.check_open()
        options = Options(priority, timeout, from_start=True)
        options.check()
        check_operator(op)
        bridge = _MapBridge(self._thread.engine, op, options, ordered)
        return self._results(bridge, iterate(items, copy=copy))

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike) -> Array:
        """A pinned array of `shape` and `dtype` to decode into, which the first device uploads with no copy."""
        self._thread.check_open()
        return self._thread.engine.empty(shape, dtype)

    def statistics(self) -> Statistics:
        """A snapshot of what the engine has done."""
        self._thread.check_process()
        return self._thread.engine.statistics()

    async def _run(self, op: Operator, inputs: tuple[Input, ...], out: Out, options: Options) -> Any:
        return await self._thread.engine._run(op, inputs, out, options)

    def _results(self, bridge: "_MapBridge", items: Iterator[Item]) -> Generator[Result, None, None]:
        thread, reader = self._thread, _ItemReader(items)
        holder = thread.call(bridge.hold, finish=False)
        pending, room = 0, 1
        try:
            while (chunk := reader.read(room)) or pending:
                thread.check_may_wait()
                pending += len(chunk)
                exchange = functools.partial(bridge.exchange, chunk, reader.seconds)
                results, room = wait_for(thread.call(exchange, finish=False))
                pending -= len(results)
                # Results lease pinned memory, so keep none that the caller has had.
                results.reverse()
                while results:
                    yield results.pop()
        finally:
            holder.cancel()
        if reader.error is not None:
            raise reader.error


def open_blocking(
    devices: DeviceChoice = "auto",
    *,
    memory_limit: int | None = None,
    isolate: bool = False,
    trace: str | os.PathLike[str] | None = None,
    max_pending_jobs: int | None = None,
    max_pending_bytes: int | None = None,
) -> BlockingEngine:
    """Open an engine for code without trio: scripts, notebooks, threads and asyncio.

    Parameters
    ----------
    devices : str, Device or a list of them
        "auto" (every GPU and accelerator, else the CPU), "all", a kind, an id such as "gpu:1", a `Device` or a
        `pyopencl.Device`. A device named twice gets two workers.
    memory_limit : int, optional
        Bytes on each device. A larger job is cut into pieces.
    isolate : bool
        Put each worker in a process of its own, to survive crashing and endless kernels.
    trace : path, optional
        A file for a Chrome trace of every transfer and launch.
    max_pending_jobs, max_pending_bytes : int, optional
        How far each `map` or channel may run ahead of its reader.

    Returns
    -------
    BlockingEngine
        Use it in a `with` block, or `close` it. A normal exit finishes submitted jobs; an error abandons them.
    """
    opener = open_engine(
        devices,
        memory_limit=memory_limit,
        isolate=isolate,
        trace=trace,
        max_pending_jobs=max_pending_jobs,
        max_pending_bytes=max_pending_bytes,
    )
    return BlockingEngine(EngineThread(opener))


def run_as_item(
    engine: BlockingEngine, op: Operator, inputs: tuple[Input, ...], out: Out, timeout: float | None
) -> Any:
    """`run`, with a timeout that leaves out the wait for a worker, as that of a `map`'s item does."""
    options = Options(timeout=timeout, from_start=True)
    return wait_for(engine._thread.call(lambda: engine._run(op, inputs, out, options), finish=True))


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
        slice_ends = started + _SLICE_SECONDS
        try:
            for item in islice(self._items, room):
                chunk.append(item)
                if clock() > slice_ends:
                    break
        except Exception as error:
            self.error, self._items = error, iter(())
        self.seconds = clock() - started
        return chunk


class _MapBridge:
    """The trio side of a map. Threads are changed once for each chunk of items, not for each job."""

    def __init__(self, engine: Engine, op: Operator, options: Options, ordered: bool) -> None:
        self._opener = engine._open_stream(ordered=ordered)
        self._make_backlog = functools.partial(_Backlog, operator=op, options=options)
        self._opened = trio.Event()
        self._waits_to_skip = 0

    async def hold(self) -> None:
        """Keeps the stream open until it is cancelled."""
        async with self._opener as self._stream:
            self._backlog = self._make_backlog(self._stream)
            self._opened.set()
            await trio.sleep_forever()

    async def exchange(self, items: list[Item], reading_seconds: float) -> tuple[list[Result], int]:
        """The results that are ready, and how many items may come next. Waits if it is given none."""
        if not self._opened.is_set():
            await self._opened.wait()
        self._backlog.offer(items)
        if items and reading_seconds > 2 * _SLICE_SECONDS:
            await self._wait_briefly(reading_seconds * _WAIT_SHARE)
        results = await ResultChannel[Result](self._stream).receive_many() if self._stream.ready or not items else []
        return results, self._backlog.offer([])

    async def _wait_briefly(self, seconds: float) -> None:
        if self._waits_to_skip:
            self._waits_to_skip -= 1
            return
        with trio.move_on_after(seconds) as waiting:
            await self._stream.finish()
        if waiting.cancelled_caught:
            self._waits_to_skip = _WAITS_SKIPPED


class _Backlog(Feeder):
    """Holds the items that turned out larger than the room which the caller was told of."""

    def __init__(self, stream: Stream, operator: Operator, options: Options) -> None:
        super().__init__(stream, operator, options)
        self._held: list[Item] = []
        self._job_bytes = 0

    def offer(self, items: list[Item]) -> int:
        """Accept what the credit allows. Returns the room that is left for jobs like the last one."""
        stream, held = self._stream, self._held
        held += items
        while held and self.may_read():
            accepted, charged = stream.accepted, stream.credit.bytes
            if job := self.admit(held[0]):
                self.accept_run(job, held[0], islice(held, 1, None), math.inf)
            self._job_bytes = (stream.credit.bytes - charged) // (stream.accepted - accepted)
            del held[: stream.accepted - accepted]
        return stream.credit.room_for(self._job_bytes)
