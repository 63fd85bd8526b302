"""A server's address, which is a socket file or a host and port, and the options of a socket to it."""

import contextlib
import socket
from typing import NamedTuple
from urllib.parse import urlsplit

_SEND_BUFFER = 4 << 20  # Linux caps it at net.core.wmem_max
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}
SILENT_PEER_SECONDS = 30


class Address(NamedTuple):
    """`place` is a host, or without a `port` the path of a socket file."""

    place: str
    port: int | None = None

    @classmethod
    def parse(cls, text: object) -> "Address":
        if isinstance(text, str) and "\0" not in text:
            if text.startswith("unix:") and (path := text.removeprefix("unix:").removeprefix("//")):
                return cls(path)
            with contextlib.suppress(ValueError):
                url = urlsplit(text)
                if text == f"tcp://{url.netloc}" and url.hostname and url.port is not None and "@" not in text:
                    return cls(url.hostname, url.port)
        raise ValueError(f"the address is {text!r}; it must be like unix:/run/clspool.sock or tcp://127.0.0.1:7000")

    def url(self, scheme: str = "tcp") -> str:
        if self.port is None:
            return f"unix:{self.place}"
        return f"{scheme}://{f'[{self.place}]' if ':' in self.place else self.place}:{self.port}"


def connect_to(address: Address, seconds: float) -> socket.socket:
    """Blocks, and raises `OSError`."""
    if address.port is not None:
        return tuned(socket.create_connection((address.place, address.port), seconds), bounds_sends=True)
    with contextlib.ExitStack() as stack:
        connection = stack.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(seconds)
        connection.connect(address.place)
        stack.pop_all()
    return tuned(connection)


def tuned(connection: socket.socket, *, bounds_sends: bool = False) -> socket.socket:
    """Over TCP, a peer whose host has gone is noticed. With `bounds_sends`, so is one that takes no bytes."""
    if connection.family == socket.AF_UNIX:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
        return connection
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    options = {"TCP_NODELAY": 1, "TCP_USER_TIMEOUT": 1000 * SILENT_PEER_SECONDS if bounds_sends else 0, **_KEEPALIVE}
    for name, value in options.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection
