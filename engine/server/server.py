"""Accepts connections until the service closes, and then lets them finish."""

import logging
import socket
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import trio

from clspool.engine.nurseries import open_plain_nursery
from clspool.engine.server.service import Service

_ACCEPTS_AT_ONCE = 64  # under load a pass through the event loop is long, and one for each would fall behind
_RETRY_SECONDS = 0.1

_log = logging.getLogger("clspool")


class Endpoint(NamedTuple):
    """A listening socket, what serves each of its connections, and what turns one away with a reason."""

    listener: socket.socket
    serve: Callable[[Service, socket.socket], Awaitable[None]]
    refuse: Callable[[socket.socket, str], None]


async def serve(service: Service, endpoints: Sequence[Endpoint]) -> None:
    service.engine._dispatcher.max_compiles = service.limits.compiles
    async with open_plain_nursery() as connections, open_plain_nursery() as accepting:
        for endpoint in endpoints:
            accepting.start_soon(_accept, service, endpoint, connections)
        await service.closing.wait()
        accepting.cancel_scope.cancel()


async def _accept(service: Service, endpoint: Endpoint, connections: trio.Nursery) -> None:
    with endpoint.listener as listener:
        listener.setblocking(False)
        while True:
            await trio.lowlevel.wait_readable(listener)
            try:
                for _ in range(_ACCEPTS_AT_ONCE):
                    _admit(service, endpoint, listener.accept()[0], connections)
            except (BlockingIOError, ConnectionError):
                pass
            except OSError as error:  # such as for want of descriptors, which others will free
                _log.warning("cannot accept a connection: %s", error)
                await trio.sleep(_RETRY_SECONDS)


def _admit(service: Service, endpoint: Endpoint, connection: socket.socket, connections: trio.Nursery) -> None:
    if service.connections < service.limits.connections:
        service.connections += 1
        connections.start_soon(_serve_one, service, endpoint, connection)
    else:
        with connection:
            endpoint.refuse(
                connection, f"the server has {service.connections} connections; raise its --max-connections"
            )


async def _serve_one(service: Service, endpoint: Endpoint, connection: socket.socket) -> None:
    try:
        with connection:
            await endpoint.serve(service, connection)
    except OSError:
        pass
    except Exception:  # no client may end the server
        _log.exception("a connection failed")
    finally:
        service.connections -= 1
