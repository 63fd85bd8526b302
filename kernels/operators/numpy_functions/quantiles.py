"""Medians, percentiles and quantiles."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.target import Target
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node
from clspool.kernels.operators.numpy_functions.lines import Lines, mean_dtype, working_dtype
from clspool.kernels.operators.numpy_functions.operands import as_node, is_traced, require, stored, weak_type
from clspool.kernels.operators.numpy_functions.order_statistics import OrderStatistics
from clspool.kernels.tracing.number import computed_number
from clspool.kernels.tracing.protocols import implements
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.tracer import tracer

_PLACE = Path(__file__).with_name("quantile_place.cl").read_text(encoding="utf-8")
_PLACE_UNIT = 2**61


@dataclass(frozen=True)
class _PlaceInIntegers:
    """The formula for the "whole" or the "fraction" of a quantile's place."""

    part: str
    label = "quantile"

    def source(self, target: Target, name: str) -> str:
        return _PLACE.replace("NAME", name).replace("PART", self.part)


class _Sorted:
    """An array's lines as if they were sorted. Ranks and values have an axis of their own before the array's."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        counts = nodes.broadcast_to(lines.count(), (1, *(lines.reduced_shape if lines.mask else [1] * lines.node.ndim)))
        self.last: Any = np.maximum(Symbol(counts) - 1, 0)

    def at(self, *ranks: Any) -> list[Any]:
        """The values at each of these arrays of ranks, of one shape. Where NaN counts, a line with one gives NaN."""
        lines, count = self._lines, ranks[0].node.shape[0]
        node, axes = lines.node, lines.axes
        shows_nan = node.dtype.kind == "f" and not lines.skips_nan
        if lines.where:  # those that are left out go to the end
            highest = np.nan if node.dtype.kind == "f" else node.dtype.kind == "b" or np.iinfo(node.dtype).max
            node = nodes.formula("where", node.dtype, lines.where, node, as_node(highest, node.dtype))
        joined = as_node(np.concatenate([*ranks, self.last] if shows_nan else ranks))
        kept, start = [axis for axis in range(node.ndim) if axis not in axes], min(axes, default=0)
        if axes != tuple(range(start, start + len(axes))):
            node, start = nodes.transpose(node, [*kept, *axes]), len(kept)
        shape = [joined.shape[0], *[lines.node.shape[axis] for axis in kept]]
        operands = [node, nodes.reshape(joined, shape if lines.mask else shape[:1])]
        (found,) = tracer().apply(OrderStatistics(start, start + len(axes)), operands)
        values = Symbol(nodes.reshape(found, [shape[0], *lines.reduced_shape]))
        parts = [values[number * count : (number + 1) * count] for number in range(len(ranks))]
        return [np.where(np.isnan(values[-1:]), values[-1:], part) for part in parts] if shows_nan else parts


def _median(
    skips_nan: bool,
    a: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = False,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    """`where` is for `array[mask]`."""
    lines = Lines(a, axis, keepdims, where, skips_nan=skips_nan)
    dtype = mean_dtype(lines.node.dtype)
    if lines.length == 0:
        return lines.result(as_node(np.nan, dtype), out)
    line = _Sorted(lines)
    last = line.last
    low, high = (each.astype(working_dtype(dtype)) for each in line.at(last >> 1, (last + 1) >> 1))
    median: Any = np.where(last & 1, (low + high) / 2, low)
    if lines.where:
        median = np.where(Symbol(lines.count()), median, np.nan)
    return lines.result(as_node(median[0], dtype), out)


def _quantile(
    whole_range: int,
    skips_nan: bool,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = False,
    method: str = "linear",
    keepdims: Any = False,
    *,
    weights: Any = None,
    where: Any = True,
) -> Any:
    """`where` is for `array[mask]`."""
    require("method", method, "linear", "lower", "higher", "nearest", "midpoint")
    require("weights", weights, None)
    lines, q = Lines(a, axis, keepdims, where, skips_nan=skips_nan), _as_fractions(q, whole_range)
    if skips_nan and lines.node.size == 0:
        return np.nanmean(a, axis, out=out, keepdims=keepdims)
    if lines.length == 0:
        raise InvalidJobError("an empty axis has no quantiles")
    if lines.where:
        tracer().fail_if(as_node(~Symbol(lines.where).any(lines.axes)), "the mask selects nothing")
    line, given = _Sorted(lines), lines.node.dtype
    q_dtype, q_shape = (np.dtype(kind), ()) if (kind := weak_type(q)) else (q.dtype, q.node.shape)
    interpolates = method == "midpoint" or (method == "linear" and q_dtype.kind == "f")
    dtype = given
    if interpolates:
        dtype = np.result_type(given, 0.0 if kind else q_dtype if q_dtype.kind == "f" else np.float64)

    whole, fraction, unit = _place(line.last, q, lines.node.ndim, in_integers=bool(kind) and dtype != np.float64)
    if interpolates:
        fraction = np.where(fraction > 0, np.asarray(unit / 2, fraction.dtype), 0) if method == "midpoint" else fraction
        low, high = line.at(whole, np.minimum(whole + 1, line.last))
        weight, rest = (
            (each.astype(working_dtype(dtype)) * (1 / unit)).astype(dtype) for each in (fraction, unit - fraction)
        )
        values = np.where(fraction * 2 >= unit, high - (high - low) * rest, low + (high - low) * weight)
    elif method == "nearest":
        (values,) = line.at(whole + ((fraction * 2 > unit) | ((fraction * 2 == unit) & (whole & 1 == 1))))
    else:
        (values,) = line.at(whole + (fraction > 0) if method == "higher" else whole)
    return stored(nodes.reshape(as_node(values), [*q_shape, *lines.result_shape]), out)


def _as_fractions(q: Any, whole_range: int) -> Any:
    """From 0 to 1: still a Python number if it was one, and otherwise a `Symbol`."""

    def checked(q: Any) -> Any:
        if not np.all((q >= 0) & (q <= whole_range)):
            raise ValueError(f"q is {q}; it must lie from 0 to {whole_range}")
        return q if whole_range == 1 else q / whole_range

    if weak_type(q):
        return computed_number(checked, q)
    if as_node(q).ndim > 2:
        raise InvalidJobError(f"q has the shape {as_node(q).shape}; it must be a number or a row")
    if not is_traced(q):
        return Symbol(as_node(checked(np.asarray(q))))
    q = Symbol(as_node(q))
    tracer().fail_if((~((q >= 0) & (q <= whole_range))).node, f"q must lie from 0 to {whole_range}")
    return q if whole_range == 1 else q / whole_range


def _place(last: Any, q: Any, ndim: int, *, in_integers: bool) -> tuple[Any, Any, int]:
    """`last * q` as a whole number and a fraction, and the unit that the fraction counts up to."""

    def column(node: Node) -> Node:
        return nodes.reshape(node, [node.size, *[1] * ndim])

    if in_integers:
        bits = column(as_node(computed_number(_bits_of, q), np.uint64))
        parts = [nodes.formula(_PlaceInIntegers(part), np.int64, last.node, bits) for part in ("whole", "fraction")]
        return Symbol(parts[0]), Symbol(parts[1]), _PLACE_UNIT
    fractions = Symbol(column(as_node(q, q.dtype if isinstance(q, Symbol) and q.dtype.kind == "f" else np.float64)))
    place = last.astype(fractions.dtype) * fractions
    return np.floor(place).astype(np.int64), place - np.floor(place), 1


def _bits_of(q: float) -> int:
    return int(np.float64(q).view(np.uint64))


for _skips_nan, _prefix in [(False, ""), (True, "nan")]:
    implements(getattr(np, f"{_prefix}median"))(functools.partial(_median, _skips_nan))
    implements(getattr(np, f"{_prefix}quantile"))(functools.partial(_quantile, 1, _skips_nan))
    implements(getattr(np, f"{_prefix}percentile"))(functools.partial(_quantile, 100, _skips_nan))
