"""Hands the server's HTTP connections to hypercorn. It accepts none itself, so they count against the same limit."""

import contextlib
import json
import logging
import socket
from typing import Any, cast

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext

from clspool.engine.nurseries import open_plain_nursery
from clspool.engine.server.addresses import tuned
from clspool.engine.server.http_app import make_app
from clspool.engine.server.server import Endpoint
from clspool.engine.server.service import Service

_IDLE_SECONDS = 60  # between requests, and for a request's headers


def http_endpoint(service: Service, listener: socket.socket) -> Endpoint:
    app, config = ASGIWrapper(cast(Any, make_app(service))), Config()
    config.errorlog = logging.getLogger("clspool")
    config.keep_alive_timeout = _IDLE_SECONDS
    config.keep_alive_max_requests = 2**31

    async def serve(service: Service, connection: socket.socket) -> None:
        context = WorkerContext(None)

        async def end_at_shutdown() -> None:
            await service.closing.wait()
            await context.terminated.set()

        stream = trio.SocketStream(trio.socket.from_stdlib_socket(tuned(connection, bounds_sends=True)))
        async with open_plain_nursery() as nursery:
            nursery.start_soon(end_at_shutdown)
            await TCPServer(app, config, context, {}, cast(Any, stream)).run()
            nursery.cancel_scope.cancel()

    return Endpoint(listener, serve, _refuse)


def _refuse(connection: socket.socket, reason: str) -> None:
    body = json.dumps({"error": reason})
    head = f"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    with contextlib.suppress(OSError):
        connection.send((head + body).encode(), socket.MSG_DONTWAIT)
