"""The fastest loops for reading a `map`'s items: those for items that are just like the one before."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from clspool.engine.dispatch.admission import ValidJob
from clspool.engine.streams.intake import Intake
from clspool.engine.streams.items import Item
from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.tensor import SCALAR_INFOS

END: Any = object()  # in place of an item
_LEAST = -(2**63)


def repeater(like: Item, item: Item) -> Callable[[Intake, ValidJob, Any, Iterator[Item], float], Item] | None:
    """The loop for items like these two, if they are alike. It adds them without admitting each.

    It takes the job of `like` and the items that follow, and gives an unlike item that ended them.
    """
    if type(item) is np.ndarray is type(like):
        return _repeat_arrays if item.shape == like.shape and item.dtype == like.dtype else None
    return _repeat_tuples if type(like) is tuple and _is_like(item, like) else None


def _repeat_arrays(intake: Intake, job: ValidJob, like: Any, items: Iterator[Item], slice_ends: float) -> Item:
    arrays, shape, dtype, clock = [], like.shape, like.dtype, time.perf_counter
    try:
        for item in items:
            if type(item) is not np.ndarray or item.shape != shape or item.dtype != dtype:
                return item
            arrays.append(item)
            if clock() > slice_ends:
                break
        return END
    finally:
        intake.repeat([arrays], len(arrays))


def _repeat_tuples(intake: Intake, job: ValidJob, like: Any, items: Iterator[Item], slice_ends: float) -> Item:
    rows, numbers, clock = [], job.type.numbers, time.perf_counter
    try:
        for item in items:
            if not _is_like(item, like):
                return item
            if numbers:
                try:
                    numbers.check(item)
                except InvalidJobError:
                    return item
            rows.append(item)
            if clock() > slice_ends:
                break
        return END
    finally:
        given = [position for position in range(len(like)) if position not in job.type.signature.constants]
        intake.repeat([[row[position] for row in rows] for position in given], len(rows))


def _is_like(item: Any, like: tuple[Any, ...]) -> bool:
    if type(item) is not tuple or len(item) != len(like):
        return False
    for value, other in zip(item, like):  # noqa: B905 (the keyword would double its cost)
        if (kind := type(value)) is not type(other):
            return False
        if kind is np.ndarray:
            if value.shape != other.shape or value.dtype != other.dtype:
                return False
        elif kind is int:
            if not (_LEAST <= value < -_LEAST and _LEAST <= other < -_LEAST):  # admission gives these another dtype
                return False
        elif kind not in SCALAR_INFOS and not (kind is Constant and value is other):
            return False
    return True
