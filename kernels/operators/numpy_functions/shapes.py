"""NumPy's functions that give an array another shape, or its axes another order. Nearly all give views."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.sizes import SizeLike, computed, is_same
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import position, positions
from clspool.kernels.operators.numpy_functions.operands import (
    as_axes,
    as_axis,
    as_node,
    as_shape,
    as_size,
    as_sizes,
    as_symbol,
    require,
)
from clspool.kernels.tracing.protocols import implements
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.views import Layout, View


@implements(np.shape)
def shape_of(a: Any) -> tuple[SizeLike, ...]:
    return as_node(a).shape


@implements(np.ndim)
def ndim(a: Any) -> int:
    return as_symbol(a).ndim


@implements(np.size, "size")
def size_of(a: Any, axis: Any = None) -> SizeLike:
    node = as_node(a)
    return node.size if axis is None else math.prod(node.shape[each] for each in as_axes(axis, node.ndim))


@implements(len)
def length(a: Symbol) -> SizeLike:
    if not a.ndim:
        raise InvalidJobError("a 0-d array has no length")
    return a.shape[0]


implements("itemsize")(lambda a: a.dtype.itemsize)
implements("nbytes")(lambda a: a.size * a.dtype.itemsize)


@implements(np.reshape)
def reshape(a: Any, shape: Any = None, order: str = "C", *, newshape: Any = None, copy: bool | None = None) -> Symbol:
    require("order", order, "C", "F")
    require("copy", copy, None, True)
    array, sizes = as_symbol(a), as_sizes(newshape if shape is None else shape)
    if order == "F":
        return transpose(reshape(transpose(array), sizes[::-1], copy=copy))
    node = array.node
    known = [size for size in sizes if not is_same(size, -1)]
    if len(known) == len(sizes) - 1 and (count := math.prod(known)) > 0 and node.size % count == 0:
        sizes = tuple(node.size // count if is_same(size, -1) else size for size in sizes)
    if any(size < 0 for size in sizes):
        raise InvalidJobError(f"cannot reshape {node.shape} to {sizes}")
    result = nodes.reshape(node, sizes)
    if copy:
        return Symbol(result, Layout.CONTIGUOUS)
    if array.layout is Layout.CONTIGUOUS:
        return array.viewed(View(sizes))
    old, new = ([axis for axis, size in enumerate(each) if not is_same(size, 1)] for each in (node.shape, sizes))
    if [node.shape[axis] for axis in old] == [sizes[axis] for axis in new]:
        index = [position(new[old.index(axis)]) if axis in old else 0 for axis in range(node.ndim)]
        return array.viewed(View.of(sizes, index))
    return array.perhaps_viewed(result)


@implements("reshape")
def reshape_method(a: Symbol, shape: Any, *more: Any, **keywords: Any) -> Symbol:
    return reshape(a, (*as_sizes(shape), *more), **keywords)


@implements(np.ravel, "ravel")
def ravel(a: Any, order: str = "C") -> Symbol:
    """Unlike `reshape`, it copies any array that is not contiguous."""
    array = _in_order(a, order)
    return (
        reshape(array, array.size) if array.layout is Layout.CONTIGUOUS else array.perhaps_viewed(flatten(array).node)
    )


@implements("flatten")
def flatten(a: Any, order: str = "C") -> Symbol:
    node = _in_order(a, order).node
    return Symbol(nodes.reshape(node, [node.size]))


def _in_order(a: Any, order: str) -> Symbol:
    require("order", order, "C", "F")
    return transpose(a) if order == "F" else as_symbol(a)


@implements(np.transpose, "T")
def transpose(a: Any, axes: Any = None) -> Symbol:
    array = as_symbol(a)
    order = range(array.ndim)[::-1] if axes is None else as_axes(axes, array.ndim)
    if len(order) != array.ndim:
        raise InvalidJobError(f"the axes {axes} do not match an array of {array.ndim} dimensions")
    return _with_axes(array, order)


@implements("transpose")
def transpose_method(a: Symbol, *axes: Any) -> Symbol:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, "swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Symbol:
    order = list(range(ndim(a)))
    first, second = as_axis(axis1, len(order)), as_axis(axis2, len(order))
    order[first], order[second] = second, first
    return transpose(a, order)


implements(np.matrix_transpose, np.linalg.matrix_transpose, "mT")(lambda x: swapaxes(x, -1, -2))


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Symbol:
    count = ndim(a)
    sources, destinations = as_axes(source, count), as_axes(destination, count)
    if len(sources) != len(destinations):
        raise InvalidJobError("source and destination must have the same number of axes")
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(count) if axis not in sources)
    return transpose(a, [moved[axis] if axis in moved else next(others) for axis in range(count)])


@implements(np.squeeze, "squeeze")
def squeeze(a: Any, axis: Any = None) -> Symbol:
    shape = shape_of(a)
    dropped = [each for each, size in enumerate(shape) if size == 1] if axis is None else as_axes(axis, len(shape))
    if any(shape[each] != 1 for each in dropped):
        raise InvalidJobError(f"cannot drop the axis {axis} of {shape}, since its size is not 1")
    return _with_axes(as_symbol(a), [each for each in range(len(shape)) if each not in dropped])


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Symbol:
    count = ndim(a) + len(as_sizes(axis))
    added, old = as_axes(axis, count), itertools.count()
    return _with_axes(as_symbol(a), [None if each in added else next(old) for each in range(count)])


def _with_axes(array: Symbol, axes: Sequence[int | None]) -> Symbol:
    """A view with these of the array's axes, and a new one for each `None`."""
    shape = array.node.shape
    index = [position(axes.index(axis)) if axis in axes else 0 for axis in range(array.ndim)]
    return array.viewed(View.of([1 if axis is None else shape[axis] for axis in axes], index))


def _at_least(*added_axes: tuple[int, ...]) -> Callable[..., Any]:
    """Takes the axes to add to an array of no dimensions, to one of one, and so on."""

    def at_least(*arrays: Any) -> Any:
        results = [expand_dims(a, added_axes[ndim(a)]) if ndim(a) < len(added_axes) else as_symbol(a) for a in arrays]
        return results[0] if len(results) == 1 else tuple(results)

    return at_least


atleast_1d = implements(np.atleast_1d)(_at_least((0,)))
atleast_2d = implements(np.atleast_2d)(_at_least((0, 1), (0,)))
atleast_3d = implements(np.atleast_3d)(_at_least((0, 1, 2), (0, 2), (2,)))


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    axes = range(ndim(m)) if axis is None else as_axes(axis, ndim(m))
    return as_symbol(m)[tuple(slice(None, None, -1 if each in axes else 1) for each in range(ndim(m)))]


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Symbol:
    first, second = as_axes(axes, ndim(m))
    turns = as_size(k) % 4
    flipped: Symbol = flip(m, [(), second, (first, second), first][turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Symbol:
    source, sizes = as_symbol(array), as_shape(shape)
    return source.viewed(View.of(sizes, nodes.broadcast_index(source.shape, sizes)), is_writeable=False)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Symbol, ...]:
    shape = nodes.broadcast_shapes(*map(shape_of, args))
    return tuple(broadcast_to(each, shape) for each in args)


@implements(np.diagonal, "diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Symbol:
    offset = as_size(offset)
    corner: Symbol = moveaxis(a, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    *others, rows, columns = corner.shape
    index = [*map(position, range(corner.ndim - 1)), position(corner.ndim - 2)]
    return corner.viewed(View.of([*others, computed(min, rows, columns)], index), is_writeable=False)


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Symbol:
    require("writeable", writeable, False)
    windows, shape = as_shape(window_shape), list(shape_of(x))
    axes = range(len(shape)) if axis is None else [as_axis(each, len(shape)) for each in as_sizes(axis)]
    if len(axes) != len(windows):
        raise InvalidJobError(f"the window {windows} needs one size for each of the axes {tuple(axes)}")
    index = list(positions(tuple(shape)))
    for added, (each, window) in enumerate(zip(axes, windows, strict=True), len(shape)):
        if shape[each] < window:
            raise InvalidJobError(f"the window {windows} is larger than the array {shape_of(x)}")
        shape[each] -= window - 1
        index[each] += position(added)
    return as_symbol(x).viewed(View.of([*shape, *windows], index), is_writeable=False)
