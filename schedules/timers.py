"""Times at which something is due."""

import heapq
import itertools
import math
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Timers(Generic[T]):
    """At most one time for each item. A discarded item is let go at once, however distant its time."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int]] = []
        self._items: dict[int, T] = {}
        self._entries: dict[T, tuple[float, int]] = {}
        self._counter = itertools.count()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def __contains__(self, item: T) -> bool:
        return item in self._entries

    @property
    def next_due(self) -> float:
        while self._heap and self._heap[0][1] not in self._items:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else math.inf

    def add(self, item: T, due: float) -> None:
        """An item that already has a time keeps the earlier one."""
        if item in self._entries and self._entries[item][0] <= due:
            return
        self.discard(item)
        entry = self._entries[item] = due, next(self._counter)
        self._items[entry[1]] = item
        heapq.heappush(self._heap, entry)

    def discard(self, item: T) -> None:
        if item in self._entries:
            del self._items[self._entries.pop(item)[1]]
            if len(self._heap) > 2 * len(self._items) + 64:
                self._heap = sorted(entry for entry in self._heap if entry[1] in self._items)

    def pop_due(self, now: float) -> Iterator[T]:
        while self.next_due <= now:
            item = self._items[self._heap[0][1]]
            self.discard(item)
            yield item
