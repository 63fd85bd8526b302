"""Works around an abort in PoCL before 6: a kernel's first launch on a wider grid runs apart from its other launches.

That driver loads a new copy of a kernel for each grid that is wider than any before, and counts the launches that use
each copy. When a launch ends, it lowers the count of the newest copy, whichever was used, and aborts if that is zero
already. The copies belong to the process, so all its workers share one `LaunchOrder`.
"""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from clspool.kernels.planning.plan import Launch

_WIDTHS_KEPT = 100  # PoCL starts to unload copies at 128, after which any width may be new to it
_LONGEST_WAIT_SECONDS = 30.0  # a kernel that never ends must not stop the others for good


class Widths(NamedTuple):
    """A plan's kernels, and the widest grid for each copy that the driver keeps apart."""

    kernels: set[str]  # by name alone, since PoCL shares copies between sources that preprocess alike
    widest: dict[object, int]


def widths_of(launches: Sequence[Launch]) -> Widths:
    widest: dict[object, int] = {}
    for launch in launches:
        # Without a local size, the driver picks one by the grid. It leaves z out of the width.
        key = launch.program, launch.kernel, launch.local_size or (None, launch.global_size)
        widest[key] = max(widest.get(key, 0), *launch.global_size[:2])
    return Widths({launch.kernel for launch in launches}, widest)


@dataclass(eq=False)
class Ticket:
    """A batch's place in the order."""

    kernels: set[str]
    widens: bool
    deadline: float = math.inf  # until it starts
    has_ended: bool = False

    def clashes_with(self, other: "Ticket") -> bool:
        return (self.widens or other.widens) and not self.kernels.isdisjoint(other.kernels)


class LaunchOrder:
    """Admits batches in order of arrival. Those that share a kernel overlap unless one has its widest grid so far."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._unfinished: list[Ticket] = []
        self._widest: dict[object, int] = {}
        self._copies = 0

    @contextmanager
    def admit(self, *plans: Widths) -> Iterator[bool]:
        """Wait until the plans may run; run them to their end inside. Gives True if no two launches may overlap."""
        with self._lock:
            batch = Ticket({kernel for each in plans for kernel in each.kernels}, self._widen(plans))
            ahead = list(self._unfinished)
            self._unfinished.append(batch)
        try:
            with self._lock:
                for other in filter(batch.clashes_with, ahead):
                    while not other.has_ended and (left := other.deadline - time.monotonic()) > 0:
                        self._changed.wait(min(left, _LONGEST_WAIT_SECONDS))
                batch.deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
                self._changed.notify_all()
            yield batch.widens
        except BaseException:
            # The wider launch may never have started, so any batch that is still waiting may be the first.
            with self._lock:
                self._widest.clear()
                for other in self._unfinished:
                    other.widens = True
            raise
        finally:
            self.release(batch)

    def try_admit(self, batch: Ticket, plan: Widths) -> bool:
        """Admit a plan that need not wait, and widens nothing. `release` it once it has ended."""
        with self._lock:
            batch.deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
            for key, width in plan.widest.items():
                if width > self._widest.get(key, 0):
                    return False
            if any(map(batch.clashes_with, self._unfinished)):
                return False
            self._unfinished.append(batch)
        return True

    def release(self, batch: Ticket) -> None:
        with self._lock:
            if batch in self._unfinished:
                self._unfinished.remove(batch)
            batch.has_ended = True
            if self._unfinished:
                self._changed.notify_all()

    def _widen(self, plans: Sequence[Widths]) -> bool:
        """Record the plans' widths, and say whether any is new."""
        if self._copies > _WIDTHS_KEPT:
            self._widest.clear()
            self._copies = 0
        before = self._copies
        for plan in plans:
            for key, width in plan.widest.items():
                if width > self._widest.get(key, 0):
                    self._widest[key] = width
                    self._copies += 1
        return self._copies > before


LAUNCH_ORDER = LaunchOrder()
