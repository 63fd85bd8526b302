"""Keeps Ctrl-C away from the linker that PoCL runs for a new kernel. If that is killed, PoCL aborts the process.

A terminal signals the whole process group. But the linker inherits the signal mask of PoCL's threads, and they that of
the thread that first lists the devices. No driver is known by then, so this cannot depend on a device's `Quirks`.
"""

import contextlib
import signal
from collections.abc import Iterator


@contextlib.contextmanager
def stop_signals_blocked() -> Iterator[None]:
    """No signal is lost: it goes to another thread, or comes at the end."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())  # apart, since a call may raise an earlier KeyboardInterrupt
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
