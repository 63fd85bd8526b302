"""`connect` and `Client`: a server's operators, for code without trio."""

import functools
import os
import threading
import weakref
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, Self

from clspool.engine.blocking.base import iterate, wait_for
from clspool.engine.blocking.maps import MapBridge, map_results
from clspool.engine.blocking.thread import EngineThread
from clspool.engine.jobs import InputLike, Options, Out
from clspool.engine.results import Result
from clspool.engine.server import protocol
from clspool.engine.server.addresses import Address
from clspool.engine.server.connection import CLOSED, checked_map_options, open_connection, patience_for
from clspool.engine.server.remote_streams import RemoteFeeder
from clspool.engine.server.socket_pool import SocketPool
from clspool.engine.statistics import Statistics
from clspool.engine.streams.items import Item, Load, copy_of
from clspool.errors import Error


class _Shared:
    """A `Connection` on a thread of its own, which ends with its last user."""

    def __init__(self, address: Address, token: str | None) -> None:
        self.thread = EngineThread(open_connection(address.url(), token=token))
        self.connection = self.thread.engine
        weakref.finalize(self, self.thread.abandon)


class Client:
    """`BlockingEngine`'s calls on a server, with a served name for each operator. Any number of threads may share it.

    It connects again by itself after a fork, and at the next call after the server has gone. No job is sent twice.

    Attributes
    ----------
    operators : tuple of str
        The names that the server had at first.
    """

    def __init__(self, address: Address, token: str | None) -> None:
        self._address, self._token = address, token
        self._is_closed = False
        self._reset()
        self.operators = self._pool.connect()
        _clients.add(self)

    def run(
        self,
        op: str,
        *inputs: InputLike,
        out: Out = None,
        priority: float = 0,
        timeout: float | None = None,
        copy: bool = False,
    ) -> Any:
        """Run one job of the operator named `op`.

        `inputs`, `out`, `priority`, `timeout` and `copy` are as for `BlockingEngine.run`, and so is what it returns.
        """
        self._check_open()
        if self._shared:
            self._shared.thread.check_may_wait()
        options, sent = Options(priority, timeout), copy_of(inputs) if copy else inputs
        options.check()
        # The caller uses a socket itself if it can, which saves two changes of thread.
        make = functools.partial(protocol.job, 0, op, sent, options)
        try:
            answer = self._pool.request(make, patience_for(options)) if out is None else None
        except TimeoutError:
            raise options.timeout_error(op) from None
        if answer:
            return answer[0].unwrap()
        return wait_for(self.submit(op, *sent, out=out, priority=priority, timeout=timeout))

    def submit(
        self,
        op: str,
        *inputs: InputLike,
        out: Out = None,
        priority: float = 0,
        timeout: float | None = None,
        copy: bool = False,
    ) -> Future[Any]:
        """Start a job, and give a `concurrent.futures.Future` for what `run` would return.

        `op`, `inputs`, `out`, `priority`, `timeout` and `copy` are as for `run`. Cancelling the future cancels the job.
        """
        shared, options = self._share(), Options(priority, timeout)
        sent = copy_of(inputs) if copy else inputs
        return shared.thread.call(lambda: shared.connection._run(op, sent, out, options), finish=True)

    def map(
        self,
        op: str,
        items: Iterable[Item],
        *,
        ordered: bool = True,
        priority: float = 0,
        timeout: float | None = None,
        copy: bool = False,
        load: Load | None = None,
    ) -> Generator[Result, None, None]:
        """Run a job of the operator named `op` for each of the `items`, and give an iterator of `Result`.

        `ordered`, `priority`, `timeout`, `copy` and `load` are as for `BlockingEngine.map`. If the connection ends,
        each job that was sent has a `ServerError` as its result, and then one is raised if items are left.
        """
        options = checked_map_options(op, Options(priority, timeout, copy and bool(load), from_start=True), load)
        shared = self._share()
        make_feeder = functools.partial(RemoteFeeder, name=op, options=options, load=load)
        bridge = MapBridge(shared.connection._open_stream(ordered=ordered), make_feeder)
        return self._results(shared, bridge, iterate(items, copy=copy, convert=load is None))

    def statistics(self) -> Statistics:
        """A snapshot of what the server's engine has done, for all its clients."""
        self._check_open()
        if answer := self._pool.request(lambda limits: protocol.ask_statistics(0), None):
            return protocol.statistics_of(answer[1])
        shared = self._share()
        shared.thread.check_may_wait()
        return wait_for(shared.thread.call(shared.connection.statistics, finish=True))

    def close(self) -> None:
        """Finish the jobs of `run` and `submit`, cancel those of unfinished maps, and disconnect."""
        self._close(finish=True)

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._close(finish=kind is None)

    def _reset(self) -> None:
        self._pool = SocketPool(self._address, self._token)
        self._sharing = threading.Lock()
        self._shared: _Shared | None = None

    def _check_open(self) -> None:
        if self._is_closed:
            raise Error(CLOSED)

    def _share(self) -> _Shared:
        self._check_open()
        with self._sharing:
            if self._shared is None or self._shared.connection._link.error:
                self._shared = _Shared(self._address, self._token)
            return self._shared

    def _results(self, shared: _Shared, bridge: MapBridge, items: Iterator[Item]) -> Generator[Result, None, None]:
        def while_open(item: Item) -> Item:
            shared.connection._link.check_open()
            return item

        yield from map_results(shared.thread, bridge, map(while_open, items))

    def _close(self, *, finish: bool) -> None:
        self._is_closed = True
        try:
            if self._shared:
                self._shared.thread.close(finish=finish)
        finally:
            self._pool.close(finish=finish)


def _leave_the_parents_sockets() -> None:
    for client in _clients:
        client._reset()


_clients: weakref.WeakSet[Client] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_parents_sockets)


def connect(address: str, *, token: str | None = None) -> Client:
    """Connect to a `clspool serve`, from code without trio. This needs no driver.

    Parameters
    ----------
    address : str
        Such as "unix:/run/clspool.sock" or "tcp://127.0.0.1:7000".
    token : str, optional
        What the server's `--token-file` holds.

    Returns
    -------
    Client
        Use it in a `with` block, or `close` it. Raises `ServerError` if the server is not there, or refuses.
    """
    return Client(Address.parse(address), token)
