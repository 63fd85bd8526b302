"""Bounds the bytes that all threads together hold in large files."""

from __future__ import annotations

import threading
from typing import Self


class MemoryBudget:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.used = 0
        self.freed = threading.Condition()

    def reservation(self, *, free: int) -> Reservation:
        """For one file, in a `with` block. It takes nothing from the budget while it needs at most `free` bytes."""
        return Reservation(self, free)


class Reservation:
    def __init__(self, budget: MemoryBudget, free: int) -> None:
        self._budget = budget
        self._free = free
        self._held = 0

    def grow_to(self, nbytes: int) -> None:
        """Waits for room, but only the first time, or two files could wait for each other.

        A file larger than the whole budget waits until no other holds any of it.
        """
        budget = self._budget
        if nbytes <= max(self._free, self._held):
            return
        with budget.freed:
            budget.freed.wait_for(lambda: self._held or not budget.used or budget.used + nbytes <= budget.capacity)
            budget.used += nbytes - self._held
            self._held = nbytes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._held:
            with self._budget.freed:
                self._budget.used -= self._held
                self._budget.freed.notify_all()
