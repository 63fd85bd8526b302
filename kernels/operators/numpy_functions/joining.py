"""NumPy's functions that join, split and repeat arrays, and those that are made of shifted slices."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.sizes import SizeLike, computed
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node, index_value, position, positions
from clspool.kernels.operators.numpy_functions.indexing import take
from clspool.kernels.operators.numpy_functions.operands import (
    array_like,
    as_axes,
    as_axis,
    as_dtype,
    as_list,
    as_node,
    as_shape,
    as_size,
    as_sizes,
    as_symbol,
    cast,
    common_dtype,
    require,
    stored,
    weak_type,
)
from clspool.kernels.operators.numpy_functions.shapes import (
    atleast_1d,
    atleast_2d,
    atleast_3d,
    expand_dims,
    flatten,
    ndim,
    shape_of,
)
from clspool.kernels.tracing.protocols import Traced, implements
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.views import Layout


@implements(np.concatenate)
def concatenate(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Symbol:
    if out is not None and dtype is not None:
        raise InvalidJobError("it takes out or dtype, not both")
    arrays = list(arrays)
    common = common_dtype(*arrays)
    parts = [Symbol(as_node(each, common)) if weak_type(each) else as_symbol(each) for each in arrays]
    parts = [*map(flatten, parts)] if axis is None else parts
    axis, first = as_axis(axis or 0, parts[0].ndim), parts[0].shape
    for shape in map(shape_of, parts):
        if len(shape) != len(first) or _with(shape, axis, 0) != _with(first, axis, 0):
            raise InvalidJobError(f"the shapes {first} and {shape} may differ only along axis {axis}")
    dtype = out.dtype if out is not None else common if dtype is None else as_dtype(dtype)
    node = joined([cast(part.node, dtype, casting) for part in parts], axis)
    if out is not None:
        return stored(node, out)
    return Symbol(node, Layout.CONTIGUOUS if all(part.layout >= Layout.ORDERED for part in parts) else Layout.UNKNOWN)


def joined(parts: Sequence[Node], axis: int) -> Node:
    """A balanced tree, so that an element is found in few steps however many parts there are."""
    if len(parts) > 4:
        parts = [joined(parts[: len(parts) // 2], axis), joined(parts[len(parts) // 2 :], axis)]
    *starts, total = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    result = nodes.zeros(_with(parts[0].shape, axis, total), parts[0].dtype)
    for part, start in zip(parts, starts, strict=True):
        result = nodes.overlay(result, part, _with([0] * part.ndim, axis, start))
    return result


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, out: Any = None, **keywords: Any) -> Symbol:
    return concatenate([expand_dims(each, as_size(axis)) for each in arrays], axis, out, **keywords)


@implements(np.hstack)
def hstack(tup: Any, **keywords: Any) -> Symbol:
    parts = [*map(atleast_1d, tup)]
    return concatenate(parts, min(parts[0].ndim - 1, 1), **keywords)


implements(np.vstack)(lambda tup, **keywords: concatenate(map(atleast_2d, tup), 0, **keywords))
implements(np.dstack)(lambda tup: concatenate(map(atleast_3d, tup), 2))
implements(np.column_stack)(lambda tup: concatenate([atleast_2d(a).T if ndim(a) < 2 else a for a in tup], 1))
implements(np.append)(lambda arr, values, axis=None: concatenate(map(as_symbol, (arr, values)), axis))


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Symbol]:
    if np.ndim(indices_or_sections):
        cuts = [*as_sizes(indices_or_sections)]
    elif (count := as_size(indices_or_sections)) > 0:
        size = shape_of(ary)[axis]
        cuts = [size // count * part + computed(min, part, size % count) for part in range(1, count)]
    else:
        raise InvalidJobError("the number of sections must be positive")
    return [along(ary, axis, slice(*bounds)) for bounds in itertools.pairwise([None, *cuts, None])]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Symbol]:
    if np.ndim(indices_or_sections) or (count := as_size(indices_or_sections)) <= 0:
        return array_split(ary, indices_or_sections, axis)
    if (size := shape_of(ary)[axis]) % count:
        raise InvalidJobError(f"a size of {size} does not divide into {count} equal parts; use array_split")
    return [along(ary, axis, slice(size // count * part, size // count * (part + 1))) for part in range(count)]


implements(np.hsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, min(ndim(ary) - 1, 1)))
implements(np.vsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, as_axis(1, ndim(ary)) - 1))
implements(np.dsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))

if hasattr(np, "unstack"):  # NumPy 2.1
    implements(np.unstack)(lambda x, *, axis=0: tuple(along(x, axis, each) for each in range(x.shape[axis])))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Symbol:
    counts = as_shape(reps)
    node = expand_dims(A, range(len(counts) - ndim(A))).node
    axes = [*enumerate(zip(node.shape, (1,) * (node.ndim - len(counts)) + counts, strict=True))]
    index = [position(axis) % size if count > 1 and size else position(axis) for axis, (size, count) in axes]
    return Symbol(nodes.index_map(node, [size * count for _, (size, count) in axes], index))


@implements(np.repeat, "repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Symbol:
    array = flatten(a) if axis is None or not ndim(a) else as_symbol(a)
    node, axis, counts = array.node, as_axis(axis or 0, array.ndim), as_shape(repeats)
    if len(counts) == 1:
        index = _with(positions(node.shape), axis, position(axis) // max(counts[0], 1))
        return Symbol(
            nodes.index_map(node, _with(node.shape, axis, node.shape[axis] * counts[0]), index), Layout.CONTIGUOUS
        )
    if len(counts) != node.shape[axis]:
        raise InvalidJobError(f"there are {len(counts)} counts for {node.shape[axis]} elements")
    return take(array, np.arange(len(counts)).repeat(counts), axis)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Symbol:
    result = flatten(a) if axis is None else as_symbol(a)
    shifts = as_list(shift)
    axes = [as_axis(each, result.ndim) for each in as_sizes(0 if axis is None else axis)]
    for number, each in np.broadcast(np.arange(len(shifts)), axes):
        result = _rolled(result, shifts[number], int(each))
    return array_like(nodes.reshape(result.node, shape_of(a)), a)


def _rolled(array: Symbol, shift: Any, axis: int) -> Symbol:
    size = array.shape[axis]
    if size == 0:
        return array
    if isinstance(shift, Traced):
        return take(array, Symbol(index_value(position(0), (size,))) - shift, axis, mode="wrap")
    distance = abs(as_size(shift))
    distance = distance if distance < size else distance % size
    cut = size - distance if shift > 0 else distance
    return Symbol(joined([along(array, axis, part).node for part in (slice(cut, None), slice(cut))], axis))


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Symbol:
    result = as_symbol(a)
    if as_size(n) < 0:
        raise InvalidJobError(f"the order must not be negative, and is {n}")
    if n and (prepend is not None or append is not None):
        edge = _with(result.shape, as_axis(axis, result.ndim), 1)
        parts = [as_symbol(each) for each in (prepend, result, append) if each is not None]
        result = concatenate([each if each.ndim else np.broadcast_to(each, edge) for each in parts], axis)
    for _ in range(n):
        later, earlier = along(result, axis, slice(1, None)), along(result, axis, slice(-1))
        result = later != earlier if result.dtype == bool else later - earlier
    return result


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    require("edge_order", edge_order, 1)
    array = as_symbol(f)
    array = array.astype(np.float64) if array.dtype.kind in "iu" else array
    axes = range(array.ndim) if axis is None else as_axes(axis, array.ndim)
    spacings = varargs * len(axes) if len(varargs) == 1 else varargs or (1.0,) * len(axes)
    if len(spacings) != len(axes) or any(map(np.ndim, spacings)):
        raise InvalidJobError("the spacing must be one scalar, or one for each axis")
    results = []
    for each, spacing in zip(axes, spacings, strict=True):
        if array.shape[each] < 2:
            raise InvalidJobError(f"axis {each} of {array.shape} needs at least two elements")
        first, last = (diff(along(array, each, ends), axis=each) / spacing for ends in (slice(2), slice(-2, None)))
        inner = (along(array, each, slice(2, None)) - along(array, each, slice(-2))) / (2.0 * spacing)
        results.append(concatenate([first, inner, last], each, dtype=array.dtype))
    return results[0] if len(results) == 1 else tuple(results)


def along(a: Any, axis: Any, item: Any) -> Any:
    """`a[item]`, on this axis in place of the first."""
    return as_symbol(a)[(*[slice(None)] * as_axis(axis, ndim(a)), item)]


def _with(sizes: Sequence[SizeLike], axis: int, size: SizeLike) -> tuple[SizeLike, ...]:
    return (*sizes[:axis], size, *sizes[axis + 1 :])
