"""Histograms, and the search for an element's place among edges."""

import itertools
import operator
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import Array, DType
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node
from clspool.kernels.operators.numpy_functions.bin_counts import BinCounts
from clspool.kernels.operators.numpy_functions.lines import working_dtype
from clspool.kernels.operators.numpy_functions.operands import (
    as_node,
    as_operand,
    as_symbol,
    cast,
    common_dtype,
    is_traced,
    refuse_complex,
    require,
    scalar_or_array,
)
from clspool.kernels.tracing.protocols import implements
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.tracer import tracer

_INTP, _FLOAT64 = np.dtype(np.intp), np.dtype(np.float64)


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> tuple[Any, Any]:
    a = _as_samples(a)
    edges, ends = _edges(a, bins, range)
    count = int(as_node(edges).size) - 1
    if weights is not None and (weights := as_node(weights)).shape != a.node.shape:
        raise InvalidJobError(f"weights has the shape {weights.shape}; it must have that of a, {a.node.shape}")

    if a.dtype.kind == "f" or a.dtype.itemsize > 2:
        indices = as_node(_bins_of(a, edges, ends), np.min_scalar_type(count))
    else:
        indices = _bins_of_small_integers(a, edges, ends)
    counts: Any = Symbol(counted(indices, count, weights, weights.dtype if weights else _INTP))
    if density:
        counts = counts / np.diff(edges).astype(_FLOAT64) / counts.sum()
    return counts, Symbol(as_node(edges))


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Symbol:
    return Symbol(as_node(_edges(_as_samples(a), bins, range)[0]))


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Symbol:
    x, length = as_symbol(x), operator.index(minlength)
    if length < 1:
        raise InvalidJobError("the result's length would depend on values; give a minlength that exceeds them all")
    if x.ndim != 1 or x.dtype.kind not in "biu":
        raise InvalidJobError(f"x is {x.node.info}; it must be a row of integers, so use ravel or astype")
    if weights is not None and (weights := as_node(weights, _FLOAT64)).shape != x.node.shape:
        raise InvalidJobError(f"weights has the shape {weights.shape}; it must have that of x, {x.node.shape}")
    x = x.astype(np.uint8) if x.dtype.kind == "b" else x
    if x.dtype.kind == "i" or np.iinfo(x.dtype).max >= length:
        reason = f"a value is negative, or not below the minlength of {length}, which fixes the result's length"
        tracer().fail_if(((x < 0) | (x >= length)).node, reason)
    return Symbol(counted(x.node, length, weights, _FLOAT64 if weights and weights.size else _INTP))


@implements(np.searchsorted, "searchsorted")
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Symbol:
    require("side", side, "left", "right")
    require("sorter", sorter, None)
    if as_node(a).ndim != 1:
        raise InvalidJobError(f"a has the shape {as_node(a).shape}; it must have one dimension")
    dtype = np.result_type(as_node(a).dtype, as_node(v).dtype)
    return scalar_or_array(as_node(_search(as_node(a, dtype), Symbol(as_node(v, dtype)), side), _INTP))


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    if is_traced(bins):
        raise InvalidJobError("bins must be a captured array or a list; for others that rise, use searchsorted")
    bins, side = np.asarray(bins), "left" if right else "right"
    np.digitize([], bins)  # refuses bins that neither rise nor fall
    if bins.size and bins[0] > bins[-1]:
        return bins.size - searchsorted(bins[::-1], x, side)
    return searchsorted(bins, x, side)


def _as_samples(a: Any) -> Any:
    node = as_node(a)
    refuse_complex(node.dtype)
    return Symbol(cast(node, np.dtype(np.uint8)) if node.dtype.kind == "b" else node)


def _edges(a: Any, bins: Any, range: Any) -> tuple[Any, tuple[Any, Any] | None]:
    """The edges, as an array if no job's values decide them. If the bins are equal, also the ends of their range."""
    if isinstance(bins, str) or is_traced(bins):
        raise InvalidJobError("bins must be a fixed number, or edges in a captured array or a list")
    if np.ndim(bins) or not (is_traced(range) or (range is None and a.node.size)):
        edges = np.histogram_bin_edges(np.empty(0, a.dtype), bins, range)
        if edges.size < 2:
            raise InvalidJobError(f"bins is {bins}; it must have at least two edges")
        return edges, None if np.ndim(bins) else _widened(*((0, 1) if range is None else range))
    if (count := operator.index(bins)) < 1:
        raise InvalidJobError(f"bins is {bins}; it must be positive")

    ends = (a.min(), a.max()) if range is None else tuple(map(as_operand, range))
    dtype = common_dtype(*ends, a)
    dtype = dtype if dtype.kind == "f" else _FLOAT64
    first, last = (Symbol(as_node(each, common_dtype(*ends, 0.0))) for each in ends)
    if first.ndim or last.ndim:
        raise InvalidJobError("range must be two numbers")
    is_point = first == last
    first, last = np.where(is_point, first - 0.5, first), np.where(is_point, last + 0.5, last)  # type: ignore[assignment]
    steps = Symbol(nodes.index_value(nodes.position(0), (count + 1,)))
    spaced: Any = np.where(steps == count, last, steps.astype(first.dtype) * ((last - first) / count) + first)
    spaced = spaced.astype(dtype)
    reason = "the range is not finite, is reversed, or is too narrow for so many bins"
    tracer().fail_if((~(spaced[:-1] < spaced[1:]) | np.isinf(spaced[1:])).node, reason)
    return spaced, (first.astype(dtype), last.astype(dtype))


def _widened(first: Any, last: Any) -> tuple[Any, Any]:
    return (first - 0.5, last + 0.5) if first == last else (first, last)


def _bins_of(a: Any, edges: Any, ends: tuple[Any, Any] | None) -> Any:
    """Each element's bin, or the number of bins if it lies in none. The last bin includes its upper edge."""
    count = int(as_node(edges).size) - 1
    if ends is None:
        dtype = np.result_type(a.dtype, edges.dtype)
        a, edges = a.astype(dtype), edges.astype(dtype)
        return np.where((a >= edges[0]) & (a <= edges[-1]), _search(as_node(edges[1:-1]), a, "right"), count)
    first, last = ends
    span = last - first if is_traced(ends) else float(last) - float(first)
    values, edges = a.astype(edges.dtype), as_symbol(edges)
    # Rounding can leave this estimate one bin off, so the edges have the last word.
    index = np.clip(((values - first) / span * count).astype(np.int32), 0, count - 1)
    index = index - (values < edges.take(index, mode="clip"))
    index = index + ((values >= edges.take(index + 1, mode="clip")) & (index < count - 1))
    return np.where((a >= first) & (a <= last), index, count)


def _bins_of_small_integers(a: Any, edges: Any, ends: tuple[Any, Any] | None) -> Node:
    """They have so few values that a table of all their bins is the quickest, if they are not their own bins."""
    count, unsigned = int(as_node(edges).size) - 1, np.dtype(f"u{a.dtype.itemsize}")
    values, dtype = np.arange(256**unsigned.itemsize, dtype=unsigned).view(a.dtype), np.min_scalar_type(count)
    if isinstance(edges, Symbol):
        table = as_node(_bins_of(as_symbol(values), edges, ends), dtype)
    else:
        known = _known_bins(values, edges)
        if np.array_equal(known, np.where((values >= 0) & (values < count), values.astype(_INTP), count)):
            return as_node(a)
        table = as_node(known.astype(dtype))
    return nodes.gather(table, [as_node(a, unsigned)])


def _known_bins(values: Array, edges: Array) -> Array:
    inside = (values >= edges[0]) & (values <= edges[-1])
    return np.where(inside, np.searchsorted(edges[1:-1], values, "right"), edges.size - 1)


def counted(indices: Node, bins: int, weights: Node | None, dtype: DType) -> Node:
    if not indices.size:
        return nodes.zeros((bins,), dtype)
    operands = [indices]
    if weights:
        refuse_complex(weights.dtype)
        operands.append(
            cast(weights, np.dtype(np.uint8) if weights.dtype.kind == "b" else working_dtype(weights.dtype))
        )
    (partials,) = tracer().apply(BinCounts(bins), operands)
    total = nodes.reduce("add", partials if weights else cast(partials, dtype), [0])
    return cast(nodes.reshape(total, [bins]), dtype)


def _search(row: Node, values: Any, side: str) -> Any:
    """How many elements of the sorted row go before each value: a binary search, with NaN last."""
    rounds = next(rounds for rounds in itertools.count() if row.size < 2**rounds)
    found: Any = Symbol(nodes.zeros(values.node.shape, np.int32 if rounds < 31 else _INTP))
    length = Symbol(as_node(row.size, found.dtype))
    for step in [2**each for each in reversed(range(rounds))]:
        element = Symbol(row).take(found + (step - 1), mode="clip")
        precedes = _is_less(element, values) if side == "left" else ~_is_less(values, element)
        found = found + np.where(precedes & (found + step <= length), found.dtype.type(step), 0)
    return found


def _is_less(a: Any, b: Any) -> Any:
    return (a < b) | (np.isnan(b) & ~np.isnan(a)) if a.dtype.kind == "f" else a < b
