"""`connect` and `Client`: a server's operators, for code without trio."""

import functools
import os
import threading
import weakref
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, Self

from clspool.engine.blocking.base import iterate, wait_for
from clspool.engine.blocking.maps import MapBridge, map_results
from clspool.engine.blocking.thread import EngineThread
from clspool.engine.jobs import InputLike, Options, Out
from clspool.engine.msgpack_format import Parts
from clspool.engine.results import Result
from clspool.engine.server import protocol
from clspool.engine.server.addresses import Address
from clspool.engine.server.blocking_socket import BlockingSocket, hang_up, lost
from clspool.engine.server.connection import CLOSED, checked_map_options, open_connection, patience_for
from clspool.engine.server.remote_streams import RemoteFeeder
from clspool.engine.statistics import Statistics
from clspool.engine.streams.items import Item, Load, copy_of
from clspool.errors import Error, FormatError, ServerError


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
        The names that the server has.
    """

    def __init__(self, address: Address, token: str | None) -> None:
        self._address, self._token = address, token
        self._is_closed = False
        self._reset()
        self._connect()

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
        # A sole caller uses a socket itself, which saves two changes of thread.
        if out is not None or not self._calling.acquire(blocking=False):
            return wait_for(self.submit(op, *inputs, out=out, priority=priority, timeout=timeout, copy=copy))
        try:
            direct, options = self._connect(), Options(priority, timeout)
            frame = protocol.job(0, op, copy_of(inputs) if copy else inputs, options, direct.welcome.limits)
            result, _ = self._exchange(direct, frame, patience_for(options))
        except TimeoutError:
            raise options.timeout_error(op) from None
        finally:
            self._calling.release()
        return result.unwrap()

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
        if not self._calling.acquire(blocking=False):
            shared = self._share()
            shared.thread.check_may_wait()
            return wait_for(shared.thread.call(shared.connection.statistics, finish=True))
        try:
            return protocol.statistics_of(self._exchange(self._connect(), protocol.ask_statistics(0), None)[1])
        finally:
            self._calling.release()

    def close(self) -> None:
        """Finish the jobs of `run` and `submit`, cancel those of unfinished maps, and disconnect."""
        self._close(finish=True)

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._close(finish=kind is None)

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._calling, self._sharing = threading.Lock(), threading.Lock()
        self._direct: BlockingSocket | None = None
        self._shared: _Shared | None = None

    def _check_open(self) -> None:
        if self._is_closed:
            raise Error(CLOSED)
        if os.getpid() != self._pid:  # the sockets are the parent's
            self._reset()

    def _connect(self) -> BlockingSocket:
        if self._direct is None or self._direct.is_lost:
            self._disconnect()
            self._direct = BlockingSocket(self._address, self._token)
            weakref.finalize(self._direct, self._direct.socket.close)
            self.operators = self._direct.welcome.operators
        return self._direct

    def _disconnect(self) -> None:
        direct, self._direct = self._direct, None
        if direct:
            hang_up(direct.socket)

    def _exchange(
        self, direct: BlockingSocket, frame: Parts, seconds: float | None
    ) -> tuple[Result, Mapping[object, Any]]:
        try:
            return protocol.read_answer(direct.exchange(frame, seconds))
        except BaseException as error:
            self._disconnect()  # which cancels the job
            is_late = isinstance(error, TimeoutError) and error.errno is None and seconds is not None
            if isinstance(error, OSError | FormatError | ServerError) and not is_late:
                raise lost(self._address, error) from None
            raise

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
        if os.getpid() != self._pid:
            self._reset()
        self._is_closed = True
        try:
            if self._shared:
                self._shared.thread.close(finish=finish)
            if finish:
                with self._calling:
                    pass
        finally:
            self._disconnect()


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
