"""NumPy's functions that are a few calls of others."""

import functools
import math
import operator
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.operators.numpy_functions.operands import (
    as_node,
    as_operand,
    as_shape,
    as_symbol,
    as_target,
    common_dtype,
    require,
    scalar_or_array,
)
from clspool.kernels.tracing.protocols import implements
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.tracer import tracer


@implements(np.choose, "choose")
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Symbol:
    require("mode", mode, "raise", "wrap", "clip")
    options = [*map(as_operand, choices)]
    index, dtype = as_symbol(a).astype(np.intp, casting="safe"), common_dtype(*options)
    if mode == "raise":
        tracer().fail_if(as_node((index < 0) | (index >= len(options))), "an index is not that of a choice")
    index = index % len(options) if mode == "wrap" else index
    result: Any = np.where(index > 0, Symbol(as_node(options[-1], dtype)), Symbol(as_node(options[0], dtype)))
    for number, option in enumerate(options[1:-1], 1):
        result = np.where(index == number, Symbol(as_node(option, dtype)), result)
    return scalar_or_array(result.node)


@implements(np.isin)
def isin(element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Symbol:
    found = (as_symbol(element)[..., None] == as_symbol(test_elements).ravel()).any(-1)
    return Symbol(as_node(~found if invert else found))


@implements(np.meshgrid)
def meshgrid(*rows: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Any, ...]:
    require("indexing", indexing, "xy", "ij")
    axes = [*range(len(rows))]
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shapes = [[-1 if other == axis else 1 for other in range(len(rows))] for axis in axes]
    grids = [as_symbol(row).reshape(shape) for row, shape in zip(rows, shapes, strict=True)]
    return tuple(each.copy() for each in (grids if sparse else np.broadcast_arrays(*grids)))


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    flat, sizes = as_symbol(indices).astype(np.intp, casting="same_kind"), as_shape(shape)
    tracer().fail_if(as_node((flat < 0) | (flat >= math.prod(sizes))), "an index is out of bounds for the shape")
    return tuple(flat // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    if v.ndim not in (1, 2):
        raise InvalidJobError("the array must have one or two dimensions")
    if v.ndim == 2:
        return v.diagonal(k)
    require("k", k, 0)
    return np.tril(np.triu(v))


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    target, value = as_target(a), as_node(val, a.dtype)
    if target.ndim != 2 or value.ndim:
        raise InvalidJobError("it takes a matrix and one value; use np.where")
    is_diagonal = np.tril(np.triu(np.ones_like(target, bool)))
    target.assign(as_node(np.where(is_diagonal, Symbol(value), target)))


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = as_symbol(a), as_symbol(b)
    ndim = max(a.ndim, b.ndim)
    outer, inner = ([1] * (ndim - each.ndim) + [*each.shape] for each in (a, b))
    left = a.reshape([each for size in outer for each in (size, 1)])
    right = b.reshape([each for size in inner for each in (1, size)])
    return (left * right).reshape([*map(operator.mul, outer, inner)])


@implements(np.cross)
def cross(a: Any, b: Any, *, axis: Any = -1) -> Any:
    a, b = (np.moveaxis(as_symbol(each).astype(common_dtype(as_symbol(a), as_symbol(b))), axis, 0) for each in (a, b))
    if a.shape[0] != 3 or b.shape[0] != 3:
        raise InvalidJobError("the vectors must have three elements")
    return np.stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], axis)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = as_symbol(y)
    heights = np.moveaxis(y, axis, -1)
    if x is not None:
        x = as_symbol(x)
        dx = np.diff(x if x.ndim == 1 else np.moveaxis(x, axis, -1))
    return (dx * (heights[..., 1:] + heights[..., :-1]) / 2.0).sum(-1)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    require("mode", mode, "valid", "same", "full")
    a, v = as_symbol(a), as_symbol(v)
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise InvalidJobError("it takes two rows, neither of them empty")
    if v.size > a.size:
        return correlate(v, a, mode)[::-1]
    margins = {"valid": 0, "same": (v.size // 2, v.size - 1 - v.size // 2), "full": v.size - 1}[mode]
    return np.lib.stride_tricks.sliding_window_view(np.pad(a, margins), v.size) @ v


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = np.atleast_1d(as_symbol(a), as_symbol(v))
    return correlate(v, a[::-1], mode) if v.size > a.size else correlate(a, v[::-1], mode)


@implements(np.cov)
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    arrays = [as_symbol(each) for each in (m, y) if each is not None]
    if any(each.ndim > 2 or (not rowvar and each.ndim == 2 and each.shape[0] == 1) for each in arrays):
        raise InvalidJobError("it takes rows or matrices, with several observations")
    rows = np.vstack([(each if rowvar else each.T).astype(np.float64) for each in arrays])
    rows = rows - rows.mean(1, keepdims=True)
    freedom = Symbol(as_node(rows.shape[1], np.float64)) - (int(not bias) if ddof is None else ddof)
    return (rows @ rows.T / np.maximum(freedom, 0)).squeeze()


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(covariance.diagonal())
    return np.clip(covariance / deviations[:, None] / deviations, -1, 1)


@implements(np.einsum)
def einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Symbol:
    """A sum over the operands' product, in which each is broadcast to all the labels."""
    if not isinstance(subscripts, str):
        raise InvalidJobError("the subscripts must be a string")
    arrays = [*map(as_symbol, operands)]
    np.einsum(subscripts, *[np.ones((1,) * each.ndim) for each in arrays])  # refuses bad subscripts
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    spans = [each.ndim - len(term.replace("...", "")) for term, each in zip(terms, arrays, strict=True)]
    dots = "0123456789"[: max(spans)]
    terms = [term.replace("...", dots[len(dots) - span :]) for term, span in zip(terms, spans, strict=True)]
    if any(len(set(term)) != each.ndim for term, each in zip(terms, arrays, strict=True)):
        raise InvalidJobError("an operand cannot repeat a label; use diagonal or trace")
    single = "".join(sorted(label for label in given if label.isalpha() and given.count(label) == 1))
    kept = wanted.replace("...", dots) if arrow else dots + single
    labels, dtype, factors = [*dict.fromkeys(kept + "".join(terms))], common_dtype(*arrays), []
    for term, each in zip(terms, arrays, strict=True):
        ordered = each.astype(dtype).transpose([term.index(label) for label in labels if label in term])
        factors.append(np.expand_dims(ordered, [axis for axis, label in enumerate(labels) if label not in term]))
    product = functools.reduce(np.multiply, factors)
    if len(labels) > len(kept):
        return scalar_or_array(as_node(product.sum(tuple(range(len(kept), len(labels))), dtype)))
    return arrays[0].perhaps_viewed(as_node(product)) if len(arrays) == 1 else scalar_or_array(as_node(product))
