"""`open_connection` and `Connection`: a server's operators, for trio."""

import contextlib
import math
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, overload

import trio

from clspool.engine.dispatch.destinations import destinations_of, fill, match_out
from clspool.engine.jobs import InputLike, Options, Out
from clspool.engine.msgpack_format import Parts
from clspool.engine.nurseries import open_plain_nursery
from clspool.engine.results import Result
from clspool.engine.server import protocol
from clspool.engine.server.addresses import Address
from clspool.engine.server.blocking_socket import BlockingSocket, hang_up
from clspool.engine.server.link import Link
from clspool.engine.server.remote_streams import RemoteFeeder, RemoteJobChannel, RemoteStream
from clspool.engine.statistics import Statistics
from clspool.engine.streams.channel import JobChannel
from clspool.engine.streams.items import Item, Load, check_load, snapshot
from clspool.engine.streams.result_queue import ResultChannel, open_queue
from clspool.engine.threads import run_aside
from clspool.errors import Error
from clspool.kernels.authoring.tensor import info_of

CLOSED = "the connection is closed; use it inside its `with` block"
_TIMEOUT_GRACE = 0.25  # the server reports a timeout itself, unless it is stuck or the job has not reached it


class Connection:
    """`Engine`'s calls on a server, with a served name for each operator. Any number of tasks may share it.

    Attributes
    ----------
    operators : tuple of str
        The names that the server has.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self.operators = link.operators

    async def run(
        self,
        op: str,
        *inputs: InputLike,
        out: Out = None,
        priority: float = 0,
        timeout: float | None = None,
        copy: bool = False,
    ) -> Any:
        """Run one job of the operator named `op`. Cancelling this cancels it on the server.

        `inputs`, `out`, `priority`, `timeout` and `copy` are as for `Engine.run`, and so is what it returns.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        return await self._run(op, await snapshot(inputs) if copy else inputs, out, Options(priority, timeout))

    @contextlib.asynccontextmanager
    async def map(
        self,
        op: str,
        items: Iterable[Item] | AsyncIterable[Item],
        *,
        ordered: bool = True,
        priority: float = 0,
        timeout: float | None = None,
        copy: bool = False,
        load: Load | None = None,
    ) -> AsyncIterator[ResultChannel[Result]]:
        """Run a job of the operator named `op` for each of the `items`, and give a `ResultChannel`.

        `ordered`, `priority`, `timeout`, `copy` and `load` are as for `Engine.map`. If the connection ends, each
        job that was sent has a `ServerError` as its result, and then one is raised if items are left.
        """
        options = checked_map_options(op, Options(priority, timeout, copy, from_start=True), load)
        source = items if isinstance(items, AsyncIterable) else iter(items)
        async with self._open_stream(ordered=ordered) as stream:
            stream.nursery.start_soon(RemoteFeeder(stream, op, options, load).feed, source)
            try:
                yield ResultChannel(stream)
            finally:
                stream.stop_reading()

    @overload
    def open_channels(
        self, *, packed: Literal[False] = False
    ) -> AbstractAsyncContextManager[tuple[JobChannel, ResultChannel[Result]]]: ...

    @overload
    def open_channels(
        self, *, packed: Literal[True]
    ) -> AbstractAsyncContextManager[tuple[JobChannel, ResultChannel[bytes]]]: ...

    @contextlib.asynccontextmanager
    async def open_channels(self, *, packed: bool = False) -> AsyncIterator[tuple[JobChannel, ResultChannel[Any]]]:
        """As `Engine.open_channels`, `packed` included, for jobs such as `Job("edges", frame)`."""
        async with self._open_stream(packed=packed) as stream:
            yield RemoteJobChannel(stream), ResultChannel(stream)
            stream.stop_sending()
            await stream.finish()

    async def statistics(self) -> Statistics:
        """A snapshot of what the server's engine has done, for all its clients."""
        request_id = next(self._link.ids)
        result, fields = await self._request(request_id, protocol.ask_statistics(request_id), math.inf)
        result.unwrap()
        return protocol.statistics_of(fields)

    async def _run(self, name: str, inputs: Sequence[InputLike], out: Out, options: Options) -> Any:
        request_id = next(self._link.ids)
        frame = protocol.job(request_id, name, inputs, options, self._link.limits)
        with trio.move_on_after(patience_for(options) or math.inf) as waiting:
            result, _ = await self._request(request_id, frame, options.priority)
        if waiting.cancelled_caught:
            raise options.timeout_error(name)
        if out is not None and result.error is None:
            arrays = match_out(name, result.names, tuple(map(info_of, result.outputs)), out)
            await fill(destinations_of(name, arrays), result.outputs)
            result.outputs = arrays
        return result.unwrap()

    async def _request(self, request_id: int, frame: Parts, priority: float) -> tuple[Result, Mapping[object, Any]]:
        answers: list[tuple[Result, Mapping[object, Any]]] = []
        answered = trio.Event()

        def receive(result: Result, fields: Mapping[object, Any]) -> None:
            answers.append((result, fields))
            answered.set()

        self._link.submit(request_id, frame, priority, receive)
        try:
            await answered.wait()
        finally:
            self._link.cancel(request_id)
        return answers[0]

    def _open_stream(self, *, ordered: bool = False, packed: bool = False) -> AbstractAsyncContextManager[RemoteStream]:
        self._link.check_open()
        return open_queue(lambda nursery: RemoteStream(self._link, nursery, ordered=ordered, packed=packed))


def patience_for(options: Options) -> float | None:
    """How many seconds a client waits for a job's answer."""
    return None if options.timeout is None else options.timeout + _TIMEOUT_GRACE


def checked_map_options(name: str, options: Options, load: Load | None) -> Options:
    protocol.check_name(name)
    options.check()
    check_load(load)
    return options


@contextlib.asynccontextmanager
async def open_connection(address: str, *, token: str | None = None) -> AsyncIterator[Connection]:
    """Connect to a `clspool serve`. This needs no driver.

    Parameters
    ----------
    address : str
        Such as "unix:/run/clspool.sock" or "tcp://127.0.0.1:7000".
    token : str, optional
        What the server's `--token-file` holds.

    Returns
    -------
    async context manager
        Gives a `Connection`, or raises `ServerError`. A normal exit finishes its jobs; any other cancels them.
    """
    if not trio.lowlevel.in_trio_task():
        raise RuntimeError("open_connection needs trio; in asyncio or a notebook, use connect and its submit")
    place = Address.parse(address)
    opened = await run_aside(BlockingSocket, place, token)
    link = Link(place, opened)
    try:
        async with open_plain_nursery() as nursery:
            for task in (link.send, link.receive, link.frames.write_backlog):
                nursery.start_soon(task)
            yield Connection(link)
            await link.finish()
            nursery.cancel_scope.cancel()
    finally:
        link.fail(Error(CLOSED))
        hang_up(opened.socket)
