"""Keeps a network's images with their channels last, as the tuned kernels want them, though ONNX has them first."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from clspool.kernels.graph import nodes
from clspool.kernels.tracing.symbol import Symbol

F = TypeVar("F", bound=Callable[..., Any])


class ChannelsFirst(Symbol):
    """A view of `stored` in ONNX's order. A step that does not know of it reads through the transposition."""

    __slots__ = ("stored",)

    def __init__(self, stored: Any) -> None:
        super().__init__(nodes.transpose(stored.node, [0, stored.ndim - 1, *range(1, stored.ndim - 1)]))
        self.stored = stored


def channels_last(x: Any, ndim: int | None = None) -> Any:
    """With `ndim`, an array that would be broadcast to that rank."""
    if isinstance(x, ChannelsFirst) and ndim in (None, x.ndim):
        return x.stored
    return np.moveaxis(x[(None,) * ((ndim or x.ndim) - x.ndim)], 1, -1)


def stored_axis(axis: int, ndim: int) -> int:
    """Where an axis is once the channels are last."""
    return [0, ndim - 1, *range(1, ndim - 1)][axis]


def keeps_layout(function: F) -> F:
    """For an element-wise function: if an operand has its channels last, so has the result."""

    @functools.wraps(function)
    def in_layout(*operands: Any, **keywords: Any) -> Any:
        ndim = max(getattr(each, "ndim", 0) for each in operands)
        if not any(isinstance(each, ChannelsFirst) and each.ndim == ndim for each in operands):
            return function(*operands, **keywords)
        moved = [channels_last(each, ndim) if getattr(each, "ndim", 0) else each for each in operands]
        return ChannelsFirst(function(*moved, **keywords))

    return cast(F, in_layout)


def along(values: Any, axis: int, ndim: int) -> Any:
    """One value, or one for each place on an axis, in the shape that broadcasts along that."""
    if values.size == 1:
        return values.reshape(())
    return values.reshape(-1, *[1] * (ndim - 1 - np.lib.array_utils.normalize_axis_index(axis, ndim)))
