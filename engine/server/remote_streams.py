"""A connection's `map` and channels: the engine's queue of results, with a link in place of the dispatcher."""

import contextlib
import inspect
import time
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import trio

from clspool.engine.dispatch.admission import InvalidJob
from clspool.engine.jobs import InputLike, Job, Options
from clspool.engine.results import Result
from clspool.engine.server import protocol
from clspool.engine.server.link import Link
from clspool.engine.streams.base_feeder import SLICE_SECONDS, BaseFeeder
from clspool.engine.streams.channel import JobChannel, packable_id
from clspool.engine.streams.items import Item, Load, copy_of, inputs_of, snapshot
from clspool.engine.streams.result_queue import ResultQueue
from clspool.engine.threads import loading_threads, run_aside
from clspool.errors import InvalidJobError
from clspool.schedules.credit import Credit

_FIRST_JOBS = 32  # that a map sends before it knows the size of an output


class RemoteStream(ResultQueue):
    """A job takes credit for its frame, and for outputs as large as the latest until its own have come."""

    def __init__(self, link: Link, nursery: trio.Nursery, *, ordered: bool, packed: bool) -> None:
        # Half of the server's allowance, so that a call of `run` beside one stream need not wait for it.
        credit = Credit(max(link.limits.pending_jobs // 2, 1), max(link.limits.pending_bytes // 2, 1))
        super().__init__(nursery, credit, ordered=ordered, packed=packed)
        self.link = link
        self.frame_bytes = 1
        self.output_bytes: int | None = None
        self._pending: set[int] = set()

    def check_open(self) -> None:
        self.link.check_open()

    def send(self, job_id: Any, name: str, inputs: Sequence[InputLike], options: Options) -> None:
        request_id = next(self.link.ids)
        try:
            frame = protocol.job(request_id, name, inputs, options, self.link.limits)
        except Exception as error:
            self.reject(job_id, InvalidJob.because(error, inputs))
            return
        frame_bytes = self.frame_bytes = protocol.size_of(frame)
        job_bytes = frame_bytes + (self.output_bytes or 0)

        def receive(result: Result, _: Mapping[object, Any]) -> None:
            self._pending.remove(request_id)
            output_bytes = sum([output.nbytes for output in result.outputs])
            if result.error is None:
                self.output_bytes = output_bytes
            self.credit.bytes += frame_bytes + output_bytes - job_bytes
            result.id = job_id
            self.put([result], frame_bytes + output_bytes)

        self.accepted += 1
        self.credit.take(1, job_bytes)
        self._pending.add(request_id)
        self.link.submit(request_id, frame, options.priority, receive)

    def _cancel_jobs(self) -> None:
        while self._pending:
            self.link.cancel(self._pending.pop())


class RemoteJobChannel(JobChannel):
    _stream: RemoteStream

    async def _accept(self, value: Job) -> None:
        stream = self._stream
        inputs = await snapshot(tuple(value.inputs)) if value.copy else value.inputs
        await self._wait_for_room()
        job_id = stream.accepted if value.id is None else value.id
        job_id, error = packable_id(job_id) if stream.packed else (job_id, None)
        if error:
            stream.reject(job_id, InvalidJob.because(error, inputs))
        else:
            stream.send(job_id, value.op, inputs, Options(value.priority, value.timeout))


class RemoteFeeder(BaseFeeder):
    _stream: RemoteStream

    def __init__(self, stream: RemoteStream, name: str, options: Options, load: Load | None) -> None:
        self._stream = stream
        self._name = name
        self._options = options
        self._load = load
        self._threads = loading_threads()
        self._next_id = self._loading = 0

    def offer(self, items: Iterable[Item]) -> int:
        stream = self._stream
        for item in items:
            if self._load:
                self._loading += 1
                stream.nursery.start_soon(self._load_and_send, self._next_id, item)
            else:
                stream.send(self._next_id, self._name, inputs_of(item), self._options)
            self._next_id += 1
        room = stream.credit.room_for(stream.frame_bytes + (stream.output_bytes or 0))
        if stream.output_bytes is None:
            room = min(room, max(_FIRST_JOBS - stream.credit.jobs, 0))
        return max(min(room, self._threads) - self._loading, 0) if self._load else room

    async def _feed(self, items: Iterable[Item] | AsyncIterable[Item]) -> None:
        stream, slice_ends, end = self._stream, 0.0, object()
        async with contextlib.AsyncExitStack() as stack:
            iterator = aiter(items) if isinstance(items, AsyncIterable) else iter(items)
            if inspect.isasyncgen(iterator):  # left to the collector, its clean-up could not await
                stack.push_async_callback(iterator.aclose)
            while stream.reading:
                item = next(iterator, end) if isinstance(iterator, Iterator) else await anext(iterator, end)
                if item is end:
                    return
                if self._options.copy:
                    item = await snapshot(item, convert=self._load is None)
                stream.check_open()
                if stream.reading and self.offer([item]) and time.perf_counter() < slice_ends:
                    continue
                await trio.lowlevel.checkpoint()
                while stream.reading and not self.offer(()):
                    await stream.feeders.park()
                slice_ends = time.perf_counter() + SLICE_SECONDS

    @property
    def _is_loading(self) -> bool:
        return bool(self._loading)

    async def _load_and_send(self, job_id: int, item: Item) -> None:
        loaded = await run_aside(self._loaded, item)
        if self._stream.reading and isinstance(loaded, InvalidJob):
            self._stream.reject(job_id, loaded)
        elif self._stream.reading:
            self._stream.send(job_id, self._name, loaded, self._options)
        self._loading -= 1
        self._stream.feeders.unpark_all()

    def _loaded(self, item: Item) -> Sequence[InputLike] | InvalidJob:
        assert self._load
        try:
            return inputs_of(copy_of(self._load(item)) if self._options.copy else self._load(item))
        except Exception as error:
            return InvalidJob.because(error, ())
        except BaseException as error:  # such as a `sys.exit`, which would otherwise end the whole map
            return InvalidJob(InvalidJobError(f"{self._name}: loading an item raised {error!r}"), 0)
