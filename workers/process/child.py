"""The worker process: an `Executor` that takes its batches from a socket."""

import mmap
import os
import resource
import selectors
import socket
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import numpy as np
import pyopencl as cl

from clspool.errors import DeviceError, Error
from clspool.kernels.authoring.constant import Constant
from clspool.workers.backend import DeviceBatch, Part
from clspool.workers.memory import shared_memory
from clspool.workers.memory.pool import Block
from clspool.workers.memory.staging import Upload
from clspool.workers.opencl.compiled import Compiled
from clspool.workers.opencl.executor import Executor
from clspool.workers.process.link import Link, decode_plan

_THREADS = 32  # enough for the lanes and for the compiles beside them


class _Server:
    """Plans, blocks and constants are looked up as a call arrives, so a later message cannot take them from it."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._threads = ThreadPoolExecutor(_THREADS)
        self._blocks: dict[int, Block] = {}
        self._constants: dict[str, Constant] = {}
        self._plans: dict[int, Compiled] = {}

    def start(self, call: int, platform: int, index: int, memory_limit: int | None, profile: bool) -> None:
        def open_device() -> object:
            device = cl.get_platforms()[platform].get_devices()[index]
            self._executor = Executor(device, memory_limit=memory_limit, profile=profile)
            return self._executor.target, self._executor.capacity

        self._answer(call, open_device)

    def compile(self, call: int, key: int, plan: bytes) -> None:
        self._answer(call, lambda: self._plans.update({key: self._executor.compile(decode_plan(plan))}))

    def execute(self, call: int, parts: list[Any], staging: int, uploads: list[Any], output: int, *flags: Any) -> None:
        batch = DeviceBatch(
            [Part(self._plans[plan], [self._constants[key] for key in keys], *starts) for plan, keys, *starts in parts],
            self._blocks[staging],
            [Upload(self._blocks[key], *place) for key, *place in uploads],
            self._blocks[output],
            *flags,
        )
        self._answer(call, lambda: self._executor.execute(batch))

    def add_block(self, key: int, *, memory: mmap.mmap) -> None:
        self._blocks[key] = Block(memory)

    def add_constant(self, key: str, nbytes: int, *, memory: mmap.mmap) -> None:
        # A copy, since a process may hold only so many maps.
        self._constants[key] = Constant(np.frombuffer(memory, np.uint8, nbytes).copy(), key)

    def forget_block(self, key: int) -> None:
        self._executor.forget_block(self._blocks.pop(key).key)

    def forget_constant(self, key: str) -> None:
        self._executor.forget_constant(self._constants.pop(key).key)

    def forget_plans(self, keys: Sequence[int]) -> None:
        for key in keys:
            del self._plans[key]

    def _answer(self, call: int, function: Callable[[], object]) -> None:
        def answer() -> None:
            try:
                self._link.send(call, function())
            except Error as error:
                self._link.send(call, error)
            except Exception as error:
                self._link.send(call, DeviceError(f"{type(error).__name__}: {error}"))

        self._threads.submit(answer)


def main() -> NoReturn:
    descriptor, parent = map(int, sys.argv[1:])
    os.set_inheritable(descriptor, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash is routine here, and a dump would hold every block
    link = Link(socket.socket(fileno=descriptor))
    server = _Server(link)
    incoming = selectors.DefaultSelector()
    incoming.register(descriptor, selectors.EVENT_READ)
    try:
        # The socket closes when the parent dies, unless a fork of the parent still holds it.
        while os.getppid() == parent:
            if incoming.select(1):
                (method, *arguments), fd = link.receive()
                getattr(server, method)(*arguments, **({} if fd is None else {"memory": _map(fd)}))
    except EOFError:
        pass
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)  # without waiting for kernels, which may never end


def _map(fd: int) -> mmap.mmap:
    try:
        return shared_memory.map_whole(fd)
    finally:
        os.close(fd)


if __name__ == "__main__":
    main()
