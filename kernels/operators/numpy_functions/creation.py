"""NumPy's functions that make, copy and fill arrays. Those that take no array come here by their `like` argument."""

import functools
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node, formula, index_value, position
from clspool.kernels.operators.numpy_functions.operands import (
    array_like,
    as_dtype,
    as_node,
    as_shape,
    as_size,
    as_symbol,
    as_target,
    cast,
    common_dtype,
    fitted,
    require,
    weak_type,
)
from clspool.kernels.operators.numpy_functions.ufuncs import as_mask, store_where
from clspool.kernels.tracing.protocols import implements
from clspool.kernels.tracing.symbol import Scalar, Symbol
from clspool.kernels.tracing.views import Layout


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Symbol:
    require("order", order, "C")
    require("device", device, None, "cpu")
    value = as_node(fill_value) if dtype is None else _copied(fill_value, as_dtype(dtype), "unsafe")
    return Symbol(fitted(value, as_shape(shape)), Layout.CONTIGUOUS)


@implements(np.full_like)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Symbol:
    require("order", order, "K", "C")
    array = as_symbol(a)
    result = full(array.shape if shape is None else shape, fill_value, array.dtype if dtype is None else dtype)
    return result if order == "C" or array.layout >= Layout.ORDERED else Symbol(result.node)


def _filled(value: int, shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Symbol:
    return full(shape, value, np.dtype(dtype), order, device=device)


def _filled_like(value: int, a: Any, *arguments: Any, **keywords: Any) -> Symbol:
    return full_like(a, value, *arguments, **keywords)


implements(np.zeros, np.empty)(functools.partial(_filled, 0))
implements(np.ones)(functools.partial(_filled, 1))
implements(np.zeros_like, np.empty_like)(functools.partial(_filled_like, 0))
implements(np.ones_like)(functools.partial(_filled_like, 1))


@implements(np.arange)
def arange(*arguments: Any, **keywords: Any) -> Symbol:
    return as_symbol(np.arange(*arguments, **keywords))


@implements(np.array)
def array(value: Any, dtype: Any = None, *, copy: Any = True) -> Symbol:
    require("copy", copy, True)
    return array_like(as_node(value, dtype), value)


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None) -> Symbol:
    result = array(a, dtype)
    if isinstance(a, Scalar) or not isinstance(a, Symbol | np.ndarray) or a.dtype != result.dtype:
        return result
    result.is_writeable = False  # in NumPy, a write would change the captured array
    return a if isinstance(a, Symbol) else result


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    result: Any = np.atleast_1d(asarray(a, dtype))
    return result.astype(result.dtype, order="C", copy=False)


@implements(np.copy)
def copy(a: Any, order: str = "K", subok: bool = False) -> Any:
    return array(a).astype(as_symbol(a).dtype, order)


implements("copy")(lambda a, order="C": a.astype(a.dtype, order))


@implements("fill")
def fill(a: Symbol, value: Any) -> None:
    if (node := as_node(value, a.dtype)).ndim:
        raise InvalidJobError(f"the value has the shape {node.shape}, and must be a scalar; use a[...] = value")
    a.assign(nodes.broadcast_to(node, a.shape))


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    target = as_target(dst)
    value = fitted(_copied(src, target.dtype, casting), target.shape)
    store_where(target, value, None if where is True else as_mask(where))


def _copied(value: Any, dtype: DType, casting: str) -> Node:
    return cast(as_node(value, common_dtype(dtype.type(0), value) if weak_type(value) else None), dtype, casting)


@implements(np.putmask)
def putmask(a: Any, mask: Any, values: Any) -> None:
    """The values are repeated in C order, not broadcast."""
    target = as_target(a)
    node = cast(as_node(values), target.dtype, "safe") if isinstance(values, Symbol) else as_node(values, target.dtype)
    if node.size == 0:
        return
    if node.size != target.size:
        node = nodes.index_map(nodes.reshape(node, [node.size]), [target.size], [position(0) % node.size])
    store_where(target, nodes.reshape(node, target.shape), nodes.reshape(as_node(mask, bool), target.shape))


def _triangle(comparison: str, m: Any, k: Any = 0) -> Symbol:
    node = as_node(m)
    shape = (node.shape[-2:] * 2)[:2]  # a row stands for a square
    if not shape:
        raise InvalidJobError("the array needs at least one dimension")
    is_kept = formula(comparison, bool, index_value(position(1) - position(0), shape), as_node(as_size(k), np.int64))
    return Symbol(formula("where", node.dtype, is_kept, node, as_node(0, node.dtype)))


implements(np.tril)(functools.partial(_triangle, "less_equal"))
implements(np.triu)(functools.partial(_triangle, "greater_equal"))
