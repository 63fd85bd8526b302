"""Opens a server's listening sockets, safely."""

import contextlib
import errno
import fcntl
import ipaddress
import os
import socket
import stat
from pathlib import Path

from clspool.engine.server.addresses import Address
from clspool.errors import ServerError

_BACKLOG = 1024


def address_of(listener: socket.socket) -> Address:
    name = listener.getsockname()
    return Address(name) if listener.family == socket.AF_UNIX else Address(*name[:2])


def listening(address: Address, *, has_token: bool) -> socket.socket:
    """A socket file is its owner's alone, and goes when the socket is closed."""
    try:
        return _listen_on_file(Path(address.place)) if address.port is None else _listen_on_port(address, has_token)
    except OSError as error:
        where = address.url().removeprefix("tcp://")
        raise ServerError(f"cannot listen on {where}: {error.strerror or error}") from None


class _FileListener(socket.socket):
    file: tuple[Path, os.stat_result] | None = None

    def close(self) -> None:
        """The file goes first. Afterwards it would look stale, and a new server's could have its name and inode."""
        file, self.file = self.file, None
        with contextlib.suppress(OSError):
            if file and os.path.samestat(file[0].lstat(), file[1]):
                file[0].unlink()
        super().close()


def _listen_on_port(address: Address, has_token: bool) -> socket.socket:
    family, *_, name = socket.getaddrinfo(address.place, address.port, type=socket.SOCK_STREAM)[0]
    if not (has_token or ipaddress.ip_address(name[0]).is_loopback):
        raise ServerError(f"other machines can reach {address.place}, so it needs --token-file")
    return socket.create_server(name, family=family, backlog=_BACKLOG)


def _listen_on_file(path: Path) -> socket.socket:
    folder = os.open(path.parent, os.O_RDONLY)
    listener = _FileListener(socket.AF_UNIX)
    try:
        # Two servers that start at once take turns, or each could take the other's file for a stale one.
        fcntl.flock(folder, fcntl.LOCK_EX)
        _remove_if_stale(path)
        listener.bind(str(path))
        listener.file = path.absolute(), path.lstat()
        path.chmod(0o600)  # nobody can connect before `listen`
        listener.listen(_BACKLOG)
    except BaseException:
        listener.close()
        raise
    finally:
        os.close(folder)
    return listener


def _remove_if_stale(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
        if not stat.S_ISSOCK(path.lstat().st_mode):
            raise OSError("a file of that name is there, and is not a socket")
        probe.setblocking(False)
        if (code := probe.connect_ex(str(path))) != errno.ECONNREFUSED:
            raise OSError("another server is listening there" if code in (0, errno.EAGAIN) else os.strerror(code))
        path.unlink()
