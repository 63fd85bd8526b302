"""`np.pad`."""

from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.sizes import SizeLike, computed
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node, position
from clspool.kernels.operators.numpy_functions.joining import joined
from clspool.kernels.operators.numpy_functions.operands import (
    as_list,
    as_node,
    as_shape,
    as_symbol,
    is_sequence,
    require,
)
from clspool.kernels.tracing.protocols import implements
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.views import Layout


@implements(np.pad)
def pad(
    array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0, reflect_type: str = "even"
) -> Symbol:
    require("mode", mode, "constant", "edge", "reflect", "symmetric", "wrap", "empty")
    require("reflect_type", reflect_type, "even")
    source = as_symbol(array)
    node = source.node
    widths = [as_shape(pair) for pair in _pairs(pad_width, node.ndim)]
    shape = tuple(before + size + after for size, (before, after) in zip(node.shape, widths, strict=True))
    if mode not in ("constant", "empty"):
        index = [_source(mode, axis, node.shape[axis], *pair) for axis, pair in enumerate(widths)]
        node = nodes.index_map(node, shape, index)
    elif not is_sequence(constant_values):
        fill = nodes.broadcast_to(as_node(constant_values, node.dtype), shape)
        node = nodes.overlay(fill, node, [before for before, _ in widths])
    else:
        for axis, values in enumerate(_pairs(constant_values, node.ndim)):
            first, last = (_border(node, axis, *side) for side in zip(widths[axis], values, strict=True))
            node = joined([first, node, last], axis)
    return Symbol(node, Layout.CONTIGUOUS if source.layout >= Layout.ORDERED else Layout.UNKNOWN)


def _border(node: Node, axis: int, width: int, value: Any) -> Node:
    return nodes.broadcast_to(as_node(value, node.dtype), (*node.shape[:axis], width, *node.shape[axis + 1 :]))


def _source(mode: str, axis: int, size: SizeLike, before: int, after: int) -> SizeLike:
    """The index that each place along a padded axis copies. It avoids `%`, which is slow, for all but wide borders."""
    place, width = position(axis) - before, max(before, after)
    if not width:
        return place
    if size == 0:
        raise InvalidJobError(f"axis {axis} is empty, so only a constant can pad it")
    if mode == "edge" or (mode == "reflect" and size == 1):
        return _clamped(place, size - 1)
    if mode == "wrap":
        if width > size:
            return (place + before * size) % size
        return place + size * (_clamped(-place, 1) - _clamped(place - size + 1, 1))
    repeated = int(mode == "symmetric")  # whether the mirror shows the outermost element again
    period = 2 * (size - 1 + repeated)
    place = (place + before * period) % period if width >= size else computed(max, place, -place - repeated)
    return computed(min, place, period - repeated - place)


def _clamped(value: SizeLike, highest: SizeLike) -> SizeLike:
    return computed(min, computed(max, value, 0), highest)


def _pairs(given: Any, ndim: int) -> list[list[Any]]:
    """What goes before and after each axis, from one value, one pair, or either for each axis."""
    rows = _broadcast(given, ndim) if is_sequence(given) and any(map(is_sequence, given)) else [given] * ndim
    return [_broadcast(row, 2) for row in rows]


def _broadcast(given: Any, count: int) -> list[Any]:
    items = as_list(given)
    if len(items) not in (1, count):
        raise InvalidJobError(f"{given} must be one value, one pair, or a pair for each axis")
    return items * (count // len(items))
