"""A connection for one thread, which sends a message and waits for its answer."""

import contextlib
import select
import socket
import time
from collections.abc import Iterator

from clspool.engine.msgpack_format import BytesLike, Parts
from clspool.engine.server import protocol
from clspool.engine.server.addresses import SILENT_PEER_SECONDS, Address, connect_to
from clspool.engine.server.frames import FrameReader, FrameWriter
from clspool.errors import FormatError, ServerError

_LARGEST_WELCOME = 1 << 20


class BlockingSocket:
    """Making one connects and says hello, or raises `ServerError`."""

    def __init__(self, address: Address, token: str | None) -> None:
        hello = protocol.hello(token)
        self.reader, self._writer = FrameReader(_check_welcome), FrameWriter()
        with _connecting(address), contextlib.ExitStack() as stack:
            self.socket = stack.enter_context(connect_to(address, SILENT_PEER_SECONDS))
            self.welcome = protocol.read_welcome(self.exchange(hello, SILENT_PEER_SECONDS))
            stack.pop_all()
        self.reader.check = lambda size: None
        self._poll = select.poll()
        self._poll.register(self.socket, select.POLLIN)

    @property
    def is_lost(self) -> bool:
        """While no answer is due, a server sends only its last words."""
        return bool(self._poll.poll(0)) or not self.reader.is_between_frames

    def exchange(self, message: Parts, seconds: float | None) -> BytesLike:
        """Raises `OSError`, or after `seconds` a `TimeoutError` with no errno. Then it must be closed."""
        connection, reader, writer = self.socket, self.reader, self._writer
        deadline = None if seconds is None else time.monotonic() + seconds
        writer.add(message)
        with contextlib.suppress(ConnectionError):  # the server may have said why before it closed
            while writer.backlog:
                self._wait_until(deadline)
                writer.advance(connection.sendmsg(writer.next_parts()))
        while (frame := reader.next_frame()) is None:
            self._wait_until(deadline)
            reader.advance(connection.recv_into(reader.space()))
        return frame

    def _wait_until(self, deadline: float | None) -> None:
        if deadline is not None:
            self.socket.settimeout(min(max(deadline - time.monotonic(), 1e-6), 1e6))
        elif self.socket.gettimeout() is not None:
            self.socket.settimeout(None)


def hang_up(connection: socket.socket) -> None:
    """`close` alone would not end it while a forked child has a copy."""
    with connection, contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def lost(address: Address, error: Exception) -> ServerError:
    return ServerError(f"the connection to {address.url()} has ended: {getattr(error, 'strerror', None) or error}")


@contextlib.contextmanager
def _connecting(address: Address) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise ServerError(f"{address.url()} does not speak this client's protocol: {error}") from None
    except (OSError, ServerError) as error:
        raise ServerError(f"cannot connect to {address.url()}: {getattr(error, 'strerror', None) or error}") from None


def _check_welcome(size: int) -> None:
    if size > _LARGEST_WELCOME:
        raise FormatError("if that is the port of --http, use that of --listen")
