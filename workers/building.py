"""Compiles OpenCL C, in turn with the other threads and processes that share PoCL's cache.

PoCL removes a cached program before it writes it again. A second build of the same source that falls into that gap
fails with an empty log. In turn, the first build writes the program and the others only read it.
"""

import contextlib
import fcntl
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import pyopencl as cl

from clspool.workers.caches import build_lock
from clspool.workers.targets import is_pocl

# A process that is stopped in mid-build keeps its lock, and must not stop the others for good.
_PATIENCE = 10.0


def build(context: cl.Context, source: str, options: list[str]) -> cl.Program:
    program = cl.Program(context, source)
    with _turn(build_lock(source)) if is_pocl(context.devices[0]) else contextlib.nullcontext():
        program.build(options)
    return program


@contextlib.contextmanager
def _turn(lock: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # the folder is gone, or its file system has no locks
            file = stack.enter_context(lock.open("wb"))
            _wait_for(file)
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # closing would leave it to a child forked meanwhile
        yield


def _wait_for(file: BinaryIO) -> None:
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(0.005)
