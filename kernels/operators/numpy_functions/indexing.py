"""Reading and assigning with `[]`, and `take`."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.sizes import Size, SizeLike
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node, formula, index_value, position
from clspool.kernels.operators.numpy_functions.operands import (
    as_axis,
    as_node,
    as_size,
    as_symbol,
    fitted,
    is_traced,
    require,
    scalar_or_array,
    stored,
)
from clspool.kernels.operators.numpy_functions.shapes import flatten, moveaxis
from clspool.kernels.operators.numpy_functions.ufuncs import store_where
from clspool.kernels.tracing.number import Number
from clspool.kernels.tracing.protocols import implements
from clspool.kernels.tracing.symbol import Scalar, Selection, Symbol
from clspool.kernels.tracing.tracer import tracer
from clspool.kernels.tracing.views import View


class Indexed(NamedTuple):
    """An array after a key's integers and slices. The key's `arrays` remain, and index the `axes` of the `view`."""

    view: Symbol
    arrays: list[Any]
    axes: range

    @property
    def is_masked(self) -> bool:
        """Whether a mask with no values yet selects the elements."""
        masks = [each for each in self.arrays if isinstance(each, Symbol) and each.dtype.kind == "b"]
        if masks and len(self.arrays) > 1:
            raise InvalidJobError("a computed mask cannot be combined with other index arrays; use np.where")
        return bool(masks)

    def selection(self) -> Selection:
        node, mask = self.view.node, self.arrays[0].node
        return Selection(node, nodes.reshape(mask, [*mask.shape, *[1] * (node.ndim - self.axes.stop)]), self.axes)


@implements(operator.getitem)
def getitem(a: Symbol, key: Any) -> Symbol:
    view, arrays, axes = found = indexed(a, key)
    items = key if isinstance(key, tuple) else (key,)
    if found.is_masked:
        return found.selection()
    node = view.node
    if arrays:
        pairs = zip(arrays, axes, strict=True)
        node = _gathered(node, [_checked(each, node.shape[axis]) for each, axis in pairs], axes)
    if not node.ndim and not any(item is ... for item in items):
        return Scalar(node)
    if not arrays:
        return view
    # In NumPy these are plain integers, which give a view.
    return a.perhaps_viewed(node) if all(isinstance(each, Scalar) for each in arrays) else Symbol(node)


@implements(operator.setitem)
def setitem(a: Symbol, key: Any, value: Any) -> None:
    if isinstance(a, Scalar):
        raise InvalidJobError("a scalar cannot be written to")
    view, arrays, axes = found = indexed(a, key)
    if found.is_masked:
        selection = found.selection()
        store_where(view, fitted(spread(as_node(value, a.dtype), selection), view.shape), selection.mask)
    elif arrays:
        _scatter(view, arrays, axes, as_node(value, a.dtype))
    elif not _is_same_view(view, value):  # `a[key] += 1` ends by assigning the view to itself
        view.assign(fitted(as_node(value, a.dtype), view.shape))


def spread(node: Node, selection: Selection) -> Node:
    """An operand that broadcasts against a selection, as one that does so against all of its array."""
    axis = node.ndim - (selection.values.ndim - selection.axes.stop) - 1
    if axis < 0:
        return node
    if node.shape[axis] != 1:
        raise InvalidJobError(f"the length of array[mask] depends on values, so {node.shape} cannot fit; use np.where")
    return nodes.reshape(node, [*node.shape[:axis], *[1] * len(selection.axes), *node.shape[axis + 1 :]])


def indexed(array: Symbol, key: Any) -> Indexed:
    items = [_as_item(each) for each in (key if isinstance(key, tuple) else (key,))]
    spare = array.ndim - sum(map(_axes_taken, items))
    if spare < 0:
        raise InvalidJobError(f"too many indices for an array of {array.ndim} dimensions")
    if (ellipses := sum(item is ... for item in items)) > 1:
        raise InvalidJobError("an index can have only one ellipsis")

    sizes = array.node.shape
    shape: list[SizeLike] = []
    index: list[SizeLike] = []
    arrays: list[Any] = []
    axes: list[int] = []
    for item in items if ellipses else [*items, ...]:
        if item is None:
            shape.append(1)
        elif isinstance(item, int | Size):
            index.append(_within(item, sizes[len(index)]))
        elif isinstance(item, slice):
            start, step, count = _slice(item, sizes[len(index)])
            index.append(start + step * position(len(shape)))
            shape.append(count)
        else:
            whole = sizes[len(index) :][: spare if item is ... else _axes_taken(item)]
            added = range(len(shape), len(shape) + len(whole))
            index += map(position, added)
            shape += whole
            if item is not ...:
                arrays += _index_arrays(item, whole)
                axes += added
    view = (Symbol(array.node) if isinstance(array, Scalar) else array).viewed(View.of(shape, index))

    # The arrays' axes go first if anything but an integer stands between two arrays, or between one and an integer.
    places = [place for place, item in enumerate(items) if not isinstance(item, slice | None | type(...))]
    if arrays and places[-1] - places[0] >= len(places):
        return Indexed(moveaxis(view, axes, range(len(axes))), arrays, range(len(axes)))
    return Indexed(view, arrays, range(axes[0], axes[-1] + 1) if axes else range(0))


def _as_item(item: Any) -> Any:
    """An integer, a slice, `None`, an ellipsis, or an array of integers or booleans, known or not."""
    if item is None or item is ... or isinstance(item, slice | Size):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    array = (
        Scalar(as_node(item)) if isinstance(item, Number) else as_symbol(item) if is_traced(item) else np.array(item)
    )
    if isinstance(array, np.ndarray) and not array.size and not isinstance(item, np.ndarray):
        return array.astype(np.intp)
    if array.dtype.kind not in "biu":
        raise InvalidJobError(f"an index must be of integers or booleans, not of {array.dtype}; use astype")
    if array.dtype.kind == "b" and not array.ndim:
        raise InvalidJobError("a mask needs at least one dimension; use np.where")
    return array


def _axes_taken(item: Any) -> int:
    if isinstance(item, Symbol | np.ndarray) and item.dtype.kind == "b":
        return item.ndim
    return 0 if item is None or item is ... else 1


def _index_arrays(item: Array | Symbol, sizes: Sequence[SizeLike]) -> Sequence[Any]:
    """A mask whose values are known stands for the indices of its true elements."""
    if item.dtype.kind == "b" and item.shape != sizes:
        raise InvalidJobError(f"a mask of the shape {item.shape} does not match the sizes {sizes} that it indexes")
    return item.nonzero() if item.dtype.kind == "b" and isinstance(item, np.ndarray) else [item]


def _within(index: SizeLike, size: SizeLike) -> SizeLike:
    if not -size <= index < size:
        raise InvalidJobError(f"the index {index} is out of bounds for an axis of size {size}")
    return index + size if index < 0 else index


def _slice(item: slice, size: SizeLike) -> tuple[SizeLike, int, SizeLike]:
    """The first index, the step and the count."""
    step = 1 if item.step is None else operator.index(item.step)
    if not step:
        raise InvalidJobError("a slice's step cannot be zero")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def bound(given: Any, default: SizeLike) -> SizeLike:
        if given is None:
            return default
        value = as_size(given)
        return max(value + size, low) if value < 0 else min(value, high)

    start, stop = bound(item.start, low if step > 0 else high), bound(item.stop, high if step > 0 else low)
    span = stop - start if step > 0 else start - stop
    if span <= 0:
        return 0, 1, 0
    if abs(step) > 1 and span <= abs(step):  # such a step may be too large for a kernel's integers
        return start, 1, 1
    return start, step, (span + abs(step) - 1) // abs(step)


def _is_same_view(view: Symbol, value: Any) -> bool:
    shares = isinstance(value, Symbol) and value.memory is view.memory and view.is_writeable
    return shares and [each.text for each in value.views] == [each.text for each in view.views]


def _checked(index: Array | Symbol, size: SizeLike) -> Node:
    """Indices counted from the start of an axis. A job fails if one is out of range."""
    if isinstance(index, np.ndarray):
        for extreme in (index.min(), index.max()) if index.size else ():
            _within(int(extreme), size)
        if index.min(initial=0) >= 0:
            return as_node(index)
    elif not (index.dtype.kind == "u" and np.iinfo(index.dtype).max < size):
        wide: Any = index.astype(np.int64)
        outside = (wide < Symbol(index_value(-size))) | (wide >= Symbol(index_value(size)))
        tracer().fail_if(outside.node, "an index is out of bounds")
    if index.dtype.kind == "u" and index.dtype.itemsize < 8:
        return as_node(index)
    wide = Symbol(as_node(index, np.int64))
    return as_node(np.where(wide < 0, wide + Symbol(index_value(size)), wide))


def _gathered(node: Node, indices: Sequence[Node], axes: range) -> Node:
    """`node[:, ..., *indices]`, where the indices are for these axes."""
    middle = nodes.broadcast_shapes(*(each.shape for each in indices))
    after = node.shape[axes.stop :]
    shape = (*node.shape[: axes.start], *middle, *after)
    whole = [index_value(position(axis), shape) for axis in range(len(shape))]
    placed = [nodes.reshape(each, [*each.shape, *[1] * len(after)]) for each in indices]
    return nodes.gather(node, [*whole[: axes.start], *placed, *whole[len(shape) - len(after) :]])


def _scatter(view: Symbol, arrays: Sequence[Any], axes: range, value: Node) -> None:
    """Assigns by a gather, with a table that says which of the values each element takes, or -1 for none."""
    if any(isinstance(each, Symbol) for each in arrays):
        raise InvalidJobError("cannot assign through indices that differ for each job; use a mask or np.where")
    middle = np.broadcast_shapes(*(each.shape for each in arrays))
    before, after, count = view.shape[: axes.start], view.shape[axes.stop :], int(np.prod(middle))
    table = np.full([*map(int, view.shape[axes.start : axes.stop])], -1, np.min_scalar_type(-count - 1))
    table[tuple(arrays)] = np.arange(count).reshape(middle)
    values = fitted(value, (*before, *middle, *after))
    if value.ndim > len(after):
        listed = nodes.reshape(values, [*before, count, *after])
        value = _gathered(listed, [as_node(table)], range(axes.start, axes.start + 1))
    store_where(view, value, as_node((table >= 0).reshape(*table.shape, *[1] * len(after))))


@implements(np.take, "take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Symbol:
    require("mode", mode, "raise", "wrap", "clip")
    node = flatten(a).node if axis is None or not as_node(a).ndim else as_node(a)
    axis = as_axis(axis or 0, node.ndim)
    size, index = node.shape[axis], _as_integers(indices)
    if mode == "raise" or (size == 0 and all(node.shape[:axis] + node.shape[axis + 1 :])):
        places = _checked(index, size)
    else:
        places = as_node(index, np.int64 if mode == "wrap" or index.dtype == np.uint64 else None)
        places = formula("remainder", np.int64, places, index_value(size)) if mode == "wrap" else places
    return stored(_gathered(node, [places], range(axis, axis + 1)), out)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Symbol:
    node, index = flatten(arr).node if axis is None else as_node(arr), _as_integers(indices)
    axis = as_axis(axis or 0, node.ndim)
    if index.ndim != node.ndim:
        raise InvalidJobError(f"the indices have {index.ndim} dimensions, and need the array's {node.ndim}")
    shape = (*node.shape[:axis], 1, *node.shape[axis + 1 :])
    places = [index_value(position(each), shape) for each in range(node.ndim)]
    places[axis] = _checked(index, node.shape[axis])
    return scalar_or_array(nodes.gather(node, places))


def _as_integers(indices: Any) -> Any:
    index = as_symbol(indices) if is_traced(indices) else np.asarray(indices)
    if index.dtype.kind not in "biu" and (isinstance(index, Symbol) or index.size):
        raise InvalidJobError(f"indices must be integers, not {index.dtype}; use astype")
    return index if index.dtype.kind in "iu" else index.astype(np.uint8)
