"""Products of vectors and matrices, norms, and weighted averages."""

import functools
import math
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node
from clspool.kernels.operators.gemm.product import MatMulInteger
from clspool.kernels.operators.network.matmul import MatMul
from clspool.kernels.operators.numpy_functions.lines import working_dtype
from clspool.kernels.operators.numpy_functions.operands import (
    as_axes,
    as_dtype,
    as_node,
    as_sizes,
    as_symbol,
    cast,
    refuse_complex,
    require,
    stored,
)
from clspool.kernels.tracing.protocols import implements
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.tracer import tracer

_UNROLLED = 4  # a sum of no more products is written out, so that it fuses with its neighbours
_DEEPEST_BYTES = 2**15  # so many products of bytes cannot overflow an int32


@implements(np.matmul)
def matmul(a: Any, b: Any, *, out: Any = (None,), dtype: Any = None) -> Symbol:
    a, b = _promoted(a, b, dtype)
    if not (a.ndim and b.ndim):
        raise InvalidJobError("an operand has no dimensions; use * for that")
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    if a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise InvalidJobError(
            f"the shapes are {a.shape} and {b.shape}; the first's columns must equal the second's rows"
        )
    batch = nodes.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    left, right = a if rows else nodes.reshape(a, [1, a.size]), b if columns else nodes.reshape(b, [b.size, 1])
    is_tuned = rows and columns and a.shape[-1] > _UNROLLED and a.size and b.size
    if is_tuned and (a.dtype == np.float32 or (a.dtype in (np.int8, np.uint8) and a.shape[-1] <= _DEEPEST_BYTES)):
        operands = [nodes.broadcast_to(a, batch + a.shape[-2:]), b]
        operands[1] = nodes.broadcast_to(b, batch + b.shape[-2:]) if b.ndim > 2 else b
        product = cast(tracer().apply(MatMul() if a.dtype.kind == "f" else MatMulInteger(), operands)[0], a.dtype)
    else:
        product = _sum_of_products(Symbol(left)[..., None].node, Symbol(right)[..., None, :, :].node, -2)
    return stored(nodes.reshape(product, [*batch, *rows, *columns]), out[0])


@implements(np.vecdot)
def vecdot(a: Any, b: Any, *, axis: Any = -1, out: Any = (None,), dtype: Any = None) -> Symbol:
    operands: list[Any] = [Symbol(each) for each in _promoted(a, b, dtype)]
    a, b = (as_node(np.moveaxis(each, axis, -1)) for each in operands)
    if a.shape[-1] != b.shape[-1]:
        raise InvalidJobError(f"the vectors have {a.shape[-1]} and {b.shape[-1]} elements; they must have as many")
    return stored(_sum_of_products(a, b, -1), out[0])


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Symbol:
    a, b = _promoted(a, b)
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = as_axes(of_a, a.ndim), as_axes(of_b, b.ndim)
    summed = [a.shape[axis] for axis in of_a]
    if summed != [b.shape[axis] for axis in of_b]:
        raise InvalidJobError(f"the axes {of_a} of {a.shape} do not match the axes {of_b} of {b.shape}")
    rows, columns = ([axis for axis in range(x.ndim) if axis not in own] for x, own in ((a, of_a), (b, of_b)))
    heights, widths = [a.shape[axis] for axis in rows], [b.shape[axis] for axis in columns]
    left = nodes.reshape(nodes.transpose(a, [*rows, *of_a]), [*heights, math.prod(summed)])
    right = nodes.transpose(b, [*of_b, *columns])
    right = nodes.reshape(right, [math.prod(summed), math.prod(widths)] if widths else [math.prod(summed)])
    return stored(nodes.reshape(matmul(Symbol(left), Symbol(right)).node, [*heights, *widths]), None)


@implements(np.dot, "dot")
def dot(a: Any, b: Any, out: Any = None) -> Symbol:
    a, b = as_symbol(a), as_symbol(b)
    return stored(tensordot(a, b, (-1, -min(b.ndim, 2)) if a.ndim and b.ndim else 0).node, out, "no")


@implements(np.inner)
def inner(a: Any, b: Any) -> Symbol:
    return tensordot(a, b, (-1, -1) if as_node(a).ndim and as_node(b).ndim else 0)


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Symbol:
    return vecdot(as_symbol(a).ravel(), as_symbol(b).ravel())


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(as_symbol(a).ravel()[:, None], as_symbol(b).ravel(), out=out)


@implements(np.trace, "trace")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None) -> Any:
    return as_symbol(a).diagonal(offset, axis1, axis2).sum(-1, dtype, out)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = as_symbol(x)
    refuse_complex(x.dtype)
    dtype = x.dtype if x.dtype.kind == "f" else np.dtype(np.float64)
    sizes = abs(x.astype(working_dtype(dtype)))
    dimensions = x.ndim if axis is None else len(as_sizes(axis))
    if dimensions not in (1, 2) and not (axis is None and ord is None):
        raise InvalidJobError(f"a norm is over one axis or two, not {dimensions}")
    if dimensions == 2:
        require("ord", ord, None, "fro")
    elif isinstance(ord, str):
        raise InvalidJobError(f"ord={ord!r} is not a norm of vectors; give a number")

    if ord in (None, "fro", 2):
        result = np.sqrt(np.square(sizes).sum(axis, keepdims=keepdims))
    elif ord in (np.inf, -np.inf):
        result = sizes.max(axis, keepdims=keepdims, initial=0) if ord > 0 else sizes.min(axis, keepdims=keepdims)
    elif ord == 0:
        result = np.count_nonzero(sizes, axis, keepdims=keepdims)
    else:
        result = (sizes**ord).sum(axis, keepdims=keepdims) ** (1 / ord)
    return result.astype(dtype)


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False) -> Any:
    a = as_symbol(a)
    axes = tuple(range(a.ndim)) if axis is None else as_axes(axis, a.ndim)
    sizes = tuple(a.node.shape[each] for each in axes)
    if weights is None:
        mean = a.mean(axes, keepdims=keepdims)
        total = as_node(math.prod(sizes), mean.dtype)
    else:
        weights = as_node(weights)
        if weights.shape != a.node.shape:
            if axis is None or weights.shape != sizes:
                raise InvalidJobError(
                    f"weights has the shape {weights.shape}; it must have a's, or that of its given axes"
                )
            weights = nodes.index_map(weights, a.node.shape, [nodes.position(each) for each in axes])
        dtype = np.result_type(a.dtype, weights.dtype, *[np.float64] * (a.dtype.kind != "f"))
        weights = Symbol(cast(weights, working_dtype(dtype)))
        scale = weights.sum(axes, keepdims=keepdims)
        tracer().fail_if((scale == 0).node, "the weights sum to zero")
        mean, total = ((a * weights).sum(axes, keepdims=keepdims) / scale).astype(dtype), cast(scale.node, dtype)
    return (mean, stored(nodes.broadcast_to(total, mean.node.shape), None)) if returned else mean


def _promoted(a: Any, b: Any, dtype: Any = None) -> tuple[Node, Node]:
    first, second = as_node(a), as_node(b)
    common: DType = np.result_type(first.dtype, second.dtype) if dtype is None else as_dtype(dtype)
    refuse_complex(common)
    return cast(first, common, "same_kind"), cast(second, common, "same_kind")


def _sum_of_products(a: Node, b: Node, axis: int) -> Node:
    """The operands have one dtype, and are broadcast. `axis` counts from the end."""
    dtype, shape = working_dtype(a.dtype), nodes.broadcast_shapes(a.shape, b.shape)
    first: Any = Symbol(nodes.broadcast_to(cast(a, dtype), shape))
    second: Any = Symbol(nodes.broadcast_to(cast(b, dtype), shape))
    if not 0 < shape[axis] <= _UNROLLED:
        return as_node((first * second).sum(axis, dtype), a.dtype)
    keys = [(..., step, *[slice(None)] * (-1 - axis)) for step in range(shape[axis])]
    return as_node(functools.reduce(np.add, [first[key] * second[key] for key in keys]), a.dtype)
