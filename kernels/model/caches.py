"""Bounded caches of what was worked out for an operator."""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from clspool.kernels.model.operator import Operator
from clspool.kernels.model.pipeline import Pipeline

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class RecentlyUsed(Generic[K, V]):
    """Keeps the `size` most recently used values. Not safe from several threads."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: OrderedDict[K, V] = OrderedDict()

    def get(self, key: K) -> V | None:
        value = self._values.get(key)
        if value is not None:
            self._values.move_to_end(key)
        return value

    def put(self, key: K, value: V) -> V:
        self._values[key] = value
        if len(self._values) > self._size:
            self._values.popitem(last=False)
        return value


class PerOperator(Generic[V]):
    """A value for each operator. It keeps no pipeline alive, since that would keep its constants too."""

    def __init__(self, make: Callable[[], V]) -> None:
        self._make = make
        self._pipelines: weakref.WeakKeyDictionary[Pipeline, V] = weakref.WeakKeyDictionary()
        self._others: RecentlyUsed[Operator, V] = RecentlyUsed(256)

    def __getitem__(self, operator: Operator) -> V:
        if type(operator) is Pipeline:
            value = self._pipelines.get(operator)
            return self._pipelines.setdefault(operator, self._make()) if value is None else value
        value = self._others.get(operator)
        return self._others.put(operator, self._make()) if value is None else value
