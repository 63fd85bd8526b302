"""A client's plain sockets, each of which serves one waiting caller at a time."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from clspool.engine.msgpack_format import Parts
from clspool.engine.results import Result
from clspool.engine.server import protocol
from clspool.engine.server.addresses import Address
from clspool.engine.server.blocking_socket import BlockingSocket, hang_up, lost
from clspool.engine.server.protocol import Limits
from clspool.errors import FormatError, ServerError

_MOST_BUSY, _MOST_IDLE = 32, 4


class SocketPool:
    """Safe from several threads."""

    def __init__(self, address: Address, token: str | None) -> None:
        self._address, self._token = address, token
        self._idle: list[BlockingSocket] = []
        self._open: set[BlockingSocket] = set()
        self._callers = 0
        self._changed = threading.Condition(threading.Lock())
        weakref.finalize(self, _close_all, self._open)

    def connect(self) -> tuple[str, ...]:
        """Opens a socket for later, and gives the served names."""
        self._idle.append(opened := self._take())
        return opened.welcome.operators

    def request(
        self, make: Callable[[Limits], Parts], seconds: float | None
    ) -> tuple[Result, Mapping[object, Any]] | None:
        """`None` if too many wait already. Raises `TimeoutError` after `seconds`."""
        with self._changed:
            if self._callers >= _MOST_BUSY:
                return None
            self._callers += 1
        try:
            return self._exchange(self._take(), make, seconds)
        finally:
            with self._changed:
                self._callers -= 1
                self._changed.notify_all()

    def close(self, *, finish: bool) -> None:
        try:
            with self._changed:
                self._changed.wait_for(lambda: not (finish and self._callers))
        finally:
            for each in list(self._open):
                self._drop(each)

    def _take(self) -> BlockingSocket:
        with contextlib.suppress(IndexError):
            while (taken := self._idle.pop()).is_lost:
                self._drop(taken)
            return taken
        self._open.add(opened := BlockingSocket(self._address, self._token))
        return opened

    def _exchange(
        self, taken: BlockingSocket, make: Callable[[Limits], Parts], seconds: float | None
    ) -> tuple[Result, Mapping[object, Any]]:
        try:
            frame = make(taken.welcome.limits)
        except BaseException:
            self._idle.append(taken)
            raise
        try:
            answer = protocol.read_answer(taken.exchange(frame, seconds))
        except BaseException as error:
            self._drop(taken)  # which cancels the job
            is_late = isinstance(error, TimeoutError) and error.errno is None and seconds is not None
            if isinstance(error, OSError | FormatError | ServerError) and not is_late:
                raise lost(self._address, error) from None
            raise
        (self._idle.append if len(self._idle) < _MOST_IDLE else self._drop)(taken)
        return answer

    def _drop(self, taken: BlockingSocket) -> None:
        self._open.discard(taken)
        hang_up(taken.socket)


def _close_all(sockets: set[BlockingSocket]) -> None:
    """With no shutdown, since in a forked child they are the parent's too."""
    for each in sockets:
        each.socket.close()
