"""Compiles OpenCL C: quietly, and in turn with the other threads and processes that share PoCL's cache.

PoCL removes a cached program before it writes it again. A second build of the same source that falls into that gap
fails with an empty log. In turn, the first build writes the program and the others only read it.
"""

import contextlib
import fcntl
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import pyopencl as cl

from clspool.workers.compiling.binaries import binary_of, binary_path, load_binary, save_binary
from clspool.workers.compiling.invokers import create_kernel
from clspool.workers.quirks.drivers import is_pocl
from clspool.workers.quirks.pocl_cache import build_lock

# A process that is stopped in mid-build keeps its lock, and must not stop the others for good.
_PATIENCE = 10.0


def build(context: cl.Context, source: str, options: list[str]) -> cl.Program:
    device = context.devices[0]
    path = binary_path(device, source, options)
    if path and (stored := _build_stored(context, path, options)):
        return stored
    with _turn(build_lock(source)) if is_pocl(device) else contextlib.nullcontext():
        program = _build_quietly(cl.Program(context, source), options)
    if path:
        with contextlib.suppress(cl.Error):
            save_binary(path, binary_of(program))
    return program


def build_binary(context: cl.Context, binary: bytes, options: list[str]) -> cl.Program:
    return _build_quietly(cl.Program(context, context.devices, [binary]), options)


def _build_stored(context: cl.Context, path: Path, options: list[str]) -> cl.Program | None:
    """`None` also if the binary does not tell its kernels' parameters, which launches are checked against."""
    if binary := load_binary(path):
        with contextlib.suppress(cl.Error):
            program = build_binary(context, binary, options)
            for name in program.kernel_names.split(";"):
                create_kernel(cl.Kernel, program, name).get_arg_info(0, cl.kernel_arg_info.TYPE_NAME)
            return program
    return None


def _build_quietly(program: cl.Program, options: list[str]) -> cl.Program:
    _thread.is_building = True
    try:
        program.build(options)
    finally:
        _thread.is_building = False
    return program


def _warn_unless_ours(text: str) -> None:
    if not getattr(_thread, "is_building", False):
        _warn_of_compiler_output(text)


# Drivers chat on success, and pyopencl turns that into a warning that says nothing. A warnings filter would not do:
# it would silence the user's own builds too, and any later filter, such as pytest's, overrides it.
_thread = threading.local()
_warn_of_compiler_output, cl.compiler_output = cl.compiler_output, _warn_unless_ours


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
