"""The queue that a worker's lanes take their work from."""

import contextlib
from collections import deque
from queue import SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")


class LaneQueue(Generic[T]):
    """First in, first out, but wakes the thread that has waited least.

    Its caches are warm, which makes a lone job much faster than on threads that take turns, as they would on a
    `SimpleQueue`. `put` takes no lock, so a finalizer may call it.
    """

    def __init__(self) -> None:
        self._items: deque[T] = deque()
        self._sleepers: list[SimpleQueue[None]] = []

    def put(self, item: T) -> None:
        self._items.append(item)
        self._wake_one()

    def get(self) -> T:
        while True:
            with contextlib.suppress(IndexError):
                return self._items.popleft()
            wake_up: SimpleQueue[None] = SimpleQueue()
            self._sleepers.append(wake_up)
            if self._items:  # put just before there was a sleeper to wake
                self._wake_one()
            wake_up.get()

    def _wake_one(self) -> None:
        with contextlib.suppress(IndexError):
            # One call into C pops a sleeper and wakes it. Ctrl-C between two calls would leave it asleep for good.
            next(map(SimpleQueue.put, iter(self._sleepers.pop, None), [None]))
