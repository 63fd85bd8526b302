"""Works around an abort in PoCL before 6: a kernel's first launch on a wider grid runs apart from its other launches.

That driver loads a new copy of a kernel for each grid that is wider than any before, and counts the launches that use
each copy. When a launch ends, it lowers the count of the newest copy, whichever was used, and aborts if that is zero
already. The copies belong to the process, so all its workers share one `LaunchOrder`.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from clspool.kernels.planning.plan import Plan

_WIDTHS_KEPT = 100  # PoCL starts to unload copies at 128, after which any width may be new to it
_LONGEST_WAIT_SECONDS = 30.0  # a kernel that never ends must not stop the others for good


@dataclass(eq=False)
class _Batch:
    kernels: set[str]  # by name alone, since PoCL shares copies between sources that preprocess alike
    widens: bool
    deadline: float = 0.0
    started: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)

    def clashes_with(self, other: "_Batch") -> bool:
        return (self.widens or other.widens) and not self.kernels.isdisjoint(other.kernels)


class LaunchOrder:
    """Admits batches in order of arrival. Those that share a kernel overlap unless one has its widest grid so far."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unfinished: list[_Batch] = []
        self._widest: dict[object, int] = {}
        self._copies = 0

    @contextmanager
    def admit(self, plan: Plan) -> Iterator[bool]:
        """Wait until the plan may run; run it to its end inside. Gives True if its own launches must not overlap."""
        with self._lock:
            batch = _Batch({each.kernel for each in plan.launches}, self._widen(plan))
            ahead = list(self._unfinished)
            self._unfinished.append(batch)
        try:
            for other in ahead:
                if batch.clashes_with(other):
                    other.started.wait()
                    other.ended.wait(other.deadline - time.monotonic())
            batch.deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
            batch.started.set()
            yield batch.widens
        except BaseException:
            # The wider launch may never have started, so any batch that is still waiting may be the first.
            with self._lock:
                self._widest.clear()
                for other in self._unfinished:
                    other.widens = True
            raise
        finally:
            with self._lock:
                self._unfinished.remove(batch)
            batch.started.set()
            batch.ended.set()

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


LAUNCH_ORDER = LaunchOrder()
