"""A server on a thread or in a process, and a client that is written from docs/protocol.md alone."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import msgpack
import msgpack_numpy

import clspool
from clspool.engine.blocking.thread import EngineThread
from clspool.engine.nurseries import open_plain_nursery
from clspool.engine.server.addresses import Address, connect_to
from clspool.engine.server.handler import refuse_connection, serve_connection
from clspool.engine.server.listeners import address_of, listening
from clspool.engine.server.protocol import Limits
from clspool.engine.server.server import Endpoint, serve
from clspool.engine.server.service import Service
from tests.engine.helpers import DEVICE
from tests.engine.server import operators

ROOT = Path(__file__).parents[3]


class Server(NamedTuple):
    address: str
    tcp: str
    http: str
    service: Service
    thread: EngineThread

    def statistics(self):
        return self.service.engine.statistics()

    def shut_down(self):
        self.thread.soon(self.service.closing.set)
        wait_until(self.service.closing.is_set)


@contextlib.contextmanager
def served(*, token=None, http=False, more=(), engine=(), **limits):
    @contextlib.asynccontextmanager
    async def opener():
        async with clspool.open_engine(DEVICE, **dict(engine)) as opened, open_plain_nursery() as nursery:
            service = Service(opened, operators.ALL | dict(more), Limits(**limits), token, version="1.2")
            endpoints = [Endpoint(each, serve_connection, refuse_connection) for each in sockets[:2]]
            if http:
                from clspool.engine.server.http_server import http_endpoint

                endpoints.append(http_endpoint(service, sockets[2]))
            nursery.start_soon(serve, service, endpoints)
            yield service
            service.closing.set()

    with short_folder() as folder, contextlib.ExitStack() as stack:
        places = Address(f"{folder}/s"), Address("127.0.0.1", 0), Address("127.0.0.1", 0)
        sockets = [stack.enter_context(listening(each, has_token=False)) for each in places]
        unix, tcp, web = (address_of(each).url() for each in sockets)
        thread = EngineThread(opener())
        try:
            yield Server(unix, tcp, web.removeprefix("tcp://"), thread.engine, thread)
            thread.close(finish=True)
        finally:
            thread.close(finish=False)


def short_folder():
    """A socket's path holds about a hundred bytes, which pytest's folders can exceed."""
    return tempfile.TemporaryDirectory(prefix="clspool")


def serve_command(*arguments, device=DEVICE):
    return [sys.executable, "-m", "clspool", "serve", *map(str, arguments), "--device", device]


@contextlib.contextmanager
def server_process(*arguments, device=DEVICE):
    """Gives the process once it is ready, with that line as its `ready`."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(serve_command(*arguments, device=device), env=environment, **pipes) as process:
        try:
            process.ready = process.stdout.readline()
            assert process.ready.startswith("ready"), process.stderr.read()
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def framed(message):
    data = message if isinstance(message, bytes) else msgpack.packb(message, default=msgpack_numpy.encode)
    return len(data).to_bytes(4, "big") + data


class RawClient:
    def __init__(self, address, *, hello=True):
        self.socket = connect_to(Address.parse(address), 60)
        self._file = self.socket.makefile("rb")
        if hello:
            self.send({"version": 1})
            self.welcome = self.receive()

    def send(self, *messages):
        self.socket.sendall(b"".join(map(framed, messages)))

    def receive(self):
        """`None` at the end."""
        if length := self._file.read(4):
            return msgpack.unpackb(self._file.read(int.from_bytes(length, "big")), object_hook=msgpack_numpy.decode)
        return None

    def last_words(self):
        """The error with which the server ends the connection."""
        while (answer := self.receive())["id"] is not None:
            pass
        assert self.receive() is None
        return "{type}: {message}".format(**answer["error"])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
        self.socket.close()
