"""The items of a `map`, and snapshots of their arrays."""

import contextlib
import math
from collections.abc import Callable
from operator import is_
from typing import Any, TypeAlias

import numpy as np
import trio

from clspool.engine.stored import as_stored
from clspool.errors import Error
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import as_array
from clspool.kernels.authoring.tensor import SCALAR_INFOS

# An input, a tuple of inputs, or whatever the map's `load` takes.
Item: TypeAlias = Any
Load: TypeAlias = Callable[[Any], Any]

_COPIED_ON_TRIO = 256 << 10  # more bytes than this are copied on a thread


def check_load(load: object) -> None:
    if load is not None and not callable(load):
        raise TypeError(f"load is a {type(load).__name__}; it must be a function from an item to its inputs")


def inputs_of(item: Item) -> tuple[object, ...]:
    return item if isinstance(item, tuple) else (item,)


def copy_of(item: Item, *, convert: bool = True) -> Item:
    """An input, or a tuple of them, with its arrays copied. Admission judges anything else.

    Without `convert` only NumPy's arrays are copied, since the rest is for a `load` to read.
    """
    if isinstance(item, tuple):
        copies = [copy_of(each, convert=convert) for each in item]
        return item if all(map(is_, copies, item)) else getattr(type(item), "_make", tuple)(copies)
    if isinstance(item, np.ndarray | np.void):
        return item.copy()
    if convert and not isinstance(item, Constant) and type(item) not in SCALAR_INFOS:
        with contextlib.suppress(Error):
            return as_array(as_stored(item, "") or item, "").copy()
    return item


async def snapshot(item: Item, *, convert: bool = True) -> Item:
    """`copy_of`, without holding up other tasks."""
    if sum(map(_bytes_to_copy, inputs_of(item))) <= _COPIED_ON_TRIO:
        return copy_of(item, convert=convert)
    return await trio.to_thread.run_sync(lambda: copy_of(item, convert=convert), abandon_on_cancel=True)


def _bytes_to_copy(value: object) -> float:
    """A stored array may block however small it is."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    with contextlib.suppress(Error):
        size = math.inf if as_stored(value, "") else getattr(value, "nbytes", 0)
        return size if isinstance(size, int | float) else 0
    return 0
