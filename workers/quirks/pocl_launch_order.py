"""Keeps a kernel's widest launch so far apart from its other launches, which PoCL needs before version 6.

That driver loads a kernel again for each grid wider than any before, and counts the launches that use each copy. But
it takes a launch that ends off the count of the newest copy, and aborts the process if that is already zero. The
copies belong to the process, so all its workers share one record.
"""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import pyopencl as cl

from clspool.kernels.planning.plan import Plan
from clspool.workers.quirks.drivers import is_pocl

_WIDTHS_KEPT = 100  # PoCL starts to unload copies at 128, after which any width may be new to it
_PATIENCE = 30.0  # a kernel that never ends must not stop the others for good


def miscounts_launches(device: cl.Device) -> bool:
    return is_pocl(device) and re.match(r"[0-5]\.", device.driver_version) is not None


@dataclass(eq=False)
class _Turn:
    kernels: set[str]  # by name alone, since PoCL shares copies between sources that preprocess alike
    widens: bool
    deadline: float = 0.0
    started: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)

    def clashes_with(self, other: "_Turn") -> bool:
        return (self.widens or other.widens) and not self.kernels.isdisjoint(other.kernels)


class Turns:
    """Batches pass in order of arrival, and side by side unless one of them widens a kernel."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: list[_Turn] = []
        self._widest: dict[object, int] = {}
        self._copies = 0

    @contextmanager
    def take(self, plan: Plan) -> Iterator[bool]:
        """Run the plan inside, to its end. If this gives True, its own launches must not overlap either."""
        with self._lock:
            turn = _Turn({each.kernel for each in plan.launches}, self._widen(plan))
            ahead = list(self._open)
            self._open.append(turn)
        try:
            for other in ahead:
                if turn.clashes_with(other):
                    other.started.wait()
                    other.ended.wait(other.deadline - time.monotonic())
            turn.deadline = time.monotonic() + _PATIENCE
            turn.started.set()
            yield turn.widens
        except BaseException:
            # The wider launch may never have started, and then falls to any that counted on it.
            with self._lock:
                self._widest.clear()
                for other in self._open:
                    other.widens = True
            raise
        finally:
            with self._lock:
                self._open.remove(turn)
            turn.started.set()
            turn.ended.set()

    def _widen(self, plan: Plan) -> bool:
        """Record the plan's widths, and say whether any is new."""
        if self._copies > _WIDTHS_KEPT:
            self._widest.clear()
            self._copies = 0
        before = self._copies
        for launch in plan.launches:
            # Without a local size, the driver picks one by the grid. It leaves z out of the width.
            key = launch.program, launch.kernel, launch.local_size or (None, launch.global_size)
            width = max(launch.global_size[:2])
            if width > self._widest.get(key, 0):
                self._widest[key] = width
                self._copies += 1
        return self._copies > before


TURNS = Turns()
