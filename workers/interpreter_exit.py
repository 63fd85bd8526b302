"""Lets the interpreter exit promptly and cleanly while a driver is still at work."""

import atexit
import contextlib
import ctypes
import os
import time
from typing import Protocol

_CLOSING_SECONDS = 0.3


class _Closable(Protocol):
    def close(self) -> None: ...
    def join(self, timeout: float | None = None) -> bool: ...


_open: set[_Closable] = set()


def watch(worker: _Closable) -> None:
    _open.add(worker)


def unwatch(worker: _Closable) -> None:
    _open.discard(worker)


@atexit.register
def _close_all() -> None:
    workers = list(_open)
    for worker in workers:
        worker.close()
    deadline = time.monotonic() + _CLOSING_SECONDS
    if not all(worker.join(max(deadline - time.monotonic(), 0)) for worker in workers):
        _skip_c_destructors()
        _park_late_lanes()


def _skip_c_destructors() -> None:
    """A driver's destructors would wait for an endless kernel, or pull the compiler from under a build.

    Python still finalises as usual. Then `_exit`, the newest C exit handler, gets the status first.
    """
    with contextlib.suppress(AttributeError, OSError, TypeError):  # on_exit is glibc's
        libc = ctypes.CDLL(None)
        libc.on_exit(libc._exit, None)


def _park_late_lanes() -> None:
    """Python unwinds a thread that leaves the driver while it finalises, and pyopencl's C++ then aborts.

    With `pause` as the handler of `std::terminate`, that thread waits for the exit instead.
    """
    with contextlib.suppress(AttributeError, OSError, TypeError):
        set_terminate = ctypes.CDLL("libstdc++.so.6")["_ZSt13set_terminatePFvvE"]
        set_terminate(ctypes.CDLL(None).pause)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)
