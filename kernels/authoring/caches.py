"""Caches that are bounded both in entries and in bytes."""

import weakref
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Generic, TypeVar

import numpy as np

from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.operator import Operator

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

MAX_CACHE_BYTES = 128 << 20
_OPERATORS_KEPT = 256


class RecentlyUsed(Generic[K, V]):
    """Keeps the `size` most recently used values, or fewer if they hold much memory. Not safe from several threads."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: OrderedDict[K, tuple[V, Mapping[Hashable, int]]] = OrderedDict()
        self._holders: Counter[Hashable] = Counter()
        self.nbytes = 0

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: K, value: V, holds: Mapping[Hashable, int] | None = None) -> V:
        """`holds` gives the bytes of each thing that the value keeps alive. One that values share counts once.

        What the newest value holds is in use anyway, so the limit applies only to the rest.
        """
        holds = holds or {}
        if key in self._entries:
            self._remove(key)
        self._entries[key] = value, holds
        self.nbytes += sum(nbytes for name, nbytes in holds.items() if name not in self._holders)
        self._holders.update(holds.keys())
        limit = MAX_CACHE_BYTES + sum(holds.values())
        while len(self._entries) > self._size or self.nbytes > limit:
            self._remove(next(iter(self._entries)))
        return value

    def _remove(self, key: K) -> None:
        for name, nbytes in self._entries.pop(key)[1].items():
            self._holders[name] -= 1
            if not self._holders[name]:
                del self._holders[name]
                self.nbytes -= nbytes


class PerOperator(Generic[V]):
    """A value for each operator.

    Most operators are made anew for each job, so recent ones are kept for their equals to find. One that has no
    equals, such as a pipeline, or that holds large arrays, is forgotten as soon as its owner drops it.
    """

    def __init__(self, make: Callable[[], V]) -> None:
        self._make = make
        self._recent: RecentlyUsed[Operator, V] = RecentlyUsed(_OPERATORS_KEPT)
        self._while_alive: weakref.WeakKeyDictionary[Operator, V] = weakref.WeakKeyDictionary()

    def __getitem__(self, operator: Operator) -> V:
        value = self._recent.get(operator)
        if value is None:
            value = self._while_alive.get(operator)
        if value is not None:
            return value
        if type(operator).__eq__ is object.__eq__ or array_bytes(operator) > MAX_CACHE_BYTES // _OPERATORS_KEPT:
            return self._while_alive.setdefault(operator, self._make())
        return self._recent.put(operator, self._make())

    def note_size(self, operator: Operator, nbytes: int) -> None:
        """The operator's value now holds `nbytes`."""
        if (value := self._recent.get(operator)) is not None:
            self._recent.put(operator, value, {operator: nbytes})


def sizes_of(constants: Iterable[Constant]) -> dict[Hashable, int]:
    """What `RecentlyUsed.put` takes as `holds`."""
    return {each.key: each.array.nbytes for each in constants}


def arguments_of(value: object) -> Iterator[object]:
    """An operator's arguments, with those in tuples and in other operators."""
    if isinstance(value, Operator) and is_dataclass(value):
        value = tuple(getattr(value, field.name, None) for field in fields(value))
    if isinstance(value, tuple):
        for item in value:
            yield from arguments_of(item)
    else:
        yield value


def array_bytes(operator: Operator, *, constants: bool = True) -> int:
    """The size of the arrays among an operator's arguments, such as a table."""
    values = (each.array if constants and isinstance(each, Constant) else each for each in arguments_of(operator))
    return sum(np.asarray(each).nbytes for each in values if isinstance(each, np.ndarray | bytes))
