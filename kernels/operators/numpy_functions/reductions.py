"""Sums, extremes, means and their like, over any axes."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node, formula
from clspool.kernels.operators.numpy_functions.lines import Lines, mean_dtype, sum_dtype, working_dtype
from clspool.kernels.operators.numpy_functions.operands import (
    as_node,
    cast,
    common_dtype,
    require,
)
from clspool.kernels.tracing.protocols import implements
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.tracer import tracer


def _total(
    name: str,
    skips_nan: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Symbol:
    lines = Lines(a, _ufunc_axis(a, axis), keepdims, where, skips_nan=skips_nan)
    dtype = sum_dtype(lines.node.dtype, dtype, out)
    if name == "add":
        total = lines.sum(lines.node, dtype)
    else:
        total = lines.reduce(name, cast(cast(lines.node, dtype), working_dtype(dtype)), 1)
    if initial is not None:
        total = formula(name, total.dtype, total, cast(_as_initial(initial, dtype), total.dtype))
    return lines.result(cast(total, dtype), out)


def _extreme(
    name: str,
    skips_nan: bool,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
    *,
    dtype: Any = None,
) -> Symbol:
    lines = Lines(Symbol(as_node(a, dtype)), _ufunc_axis(a, axis), keepdims, where, skips_nan=skips_nan)
    dtype, worst = lines.node.dtype, _worst(name, lines.node.dtype)
    if initial is None and (where is not True or lines.length == 0):
        raise InvalidJobError(f"the {name} of no elements is undefined, so give initial with where or an empty axis")
    best = lines.reduce(name, lines.node, worst) if lines.length else as_node(worst, dtype)
    if lines.skips_nan and lines.mask:
        best = formula("where", dtype, lines.reduce("maximum", lines.mask, False), best, as_node(np.nan, dtype))
    if initial is not None:
        best = formula(f"f{name[:3]}" if lines.skips_nan else name, dtype, best, _as_initial(initial, dtype))
    return lines.result(best, out)


def _place_of_extreme(
    name: str, skips_nan: bool, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Symbol:
    lines = Lines(a, axis if axis is None else _ufunc_axis(a, operator.index(axis)), keepdims, skips_nan=skips_nan)
    if lines.length == 0:
        raise InvalidJobError("an empty axis has no extreme")
    if lines.mask:
        is_all_nan = formula("logical_not", bool, lines.reduce("maximum", lines.mask, False))
        tracer().fail_if(is_all_nan, "all-NaN slice encountered")
    place = lines.reduce(name, lines.node, _worst(name, lines.node.dtype)) if lines.axes else nodes.index_value(0)
    return lines.result(place, out)


def _truth(
    name: str,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
    initial: Any = None,
    dtype: Any = bool,
) -> Symbol:
    """Of booleans, the maximum is `any` and the minimum `all`."""
    require("dtype", np.dtype(dtype).name, "bool")
    lines, identity = Lines(Symbol(as_node(a, bool)), _ufunc_axis(a, axis), keepdims, where), name == "minimum"
    truth = lines.reduce(name, lines.node, identity) if lines.length else as_node(identity)
    return lines.result(
        truth if initial is None else formula(name, bool, truth, _as_initial(initial, truth.dtype)), out
    )


def _mean(
    skips_nan: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Symbol:
    lines = Lines(a, axis, keepdims, where, skips_nan=skips_nan)
    dtype = mean_dtype(lines.node.dtype, dtype, out)
    return lines.result(cast(lines.mean(lines.node, dtype), dtype), out)


def _spread(
    takes_root: bool,
    skips_nan: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Symbol:
    if correction is not None and not (isinstance(ddof, int) and ddof == 0):
        raise InvalidJobError("ddof and correction mean the same; give only one")
    lines, ddof = Lines(a, axis, keepdims, where, skips_nan=skips_nan), ddof if correction is None else correction
    is_dtype_given, dtype = dtype is not None, mean_dtype(lines.node.dtype, dtype, out)
    if dtype.kind != "f":
        raise InvalidJobError(f"dtype={dtype} is not supported; use a float, and astype on the result")
    centre = Symbol(lines.mean(lines.node, dtype)) if mean is None else mean
    deviations: Any = Symbol(cast(lines.node, working_dtype(np.result_type(lines.node.dtype, dtype)))) - centre
    if mean is not None and not is_dtype_given:
        dtype = common_dtype(Symbol(cast(lines.node, dtype)), mean)
    floats = working_dtype(dtype)
    squares = Symbol(lines.sum(nodes.broadcast_to(as_node(np.square(deviations)), lines.node.shape), floats))
    freedom: Any = Symbol(cast(lines.count(), floats)) - Symbol(as_node(ddof, floats))
    variance = squares / np.where(freedom > 0, freedom, np.nan if lines.skips_nan else 0)
    return lines.result(as_node(np.sqrt(variance) if takes_root else variance, dtype), out)


def _as_ufunc_method(function: Callable[..., Symbol]) -> Callable[..., Symbol]:
    """`ufunc.reduce` has another default for the axis, and NumPy gives it `out` in a tuple."""

    def reduce(a: Any, *, axis: Any = 0, out: Any = (None,), **keywords: Any) -> Symbol:
        if keywords.get("dtype", 0) is None:
            del keywords["dtype"]
        return function(a, axis=axis, out=out[0], **keywords)

    return reduce


for _function, _ufunc, _names in [
    (partial(_total, "add", False), np.add, (np.sum, "sum")),
    (partial(_total, "add", True), None, (np.nansum,)),
    (partial(_total, "multiply", False), np.multiply, (np.prod, "prod")),
    (partial(_total, "multiply", True), None, (np.nanprod,)),
    (partial(_extreme, "minimum", False), np.minimum, (np.min, np.amin, "min")),
    (partial(_extreme, "minimum", True), np.fmin, (np.nanmin,)),
    (partial(_extreme, "maximum", False), np.maximum, (np.max, np.amax, "max")),
    (partial(_extreme, "maximum", True), np.fmax, (np.nanmax,)),
    (partial(_place_of_extreme, "argmin", False), None, (np.argmin, "argmin")),
    (partial(_place_of_extreme, "argmin", True), None, (np.nanargmin,)),
    (partial(_place_of_extreme, "argmax", False), None, (np.argmax, "argmax")),
    (partial(_place_of_extreme, "argmax", True), None, (np.nanargmax,)),
    (partial(_truth, "minimum"), np.logical_and, (np.all, "all")),
    (partial(_truth, "maximum"), np.logical_or, (np.any, "any")),
    (partial(_mean, False), None, (np.mean, "mean")),
    (partial(_mean, True), None, (np.nanmean,)),
    (partial(_spread, False, False), None, (np.var, "var")),
    (partial(_spread, False, True), None, (np.nanvar,)),
    (partial(_spread, True, False), None, (np.std, "std")),
    (partial(_spread, True, True), None, (np.nanstd,)),
]:
    implements(*_names)(_function)
    if _ufunc:
        implements((_ufunc, "reduce"))(_as_ufunc_method(_function))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return np.subtract(np.max(a, axis, keepdims=keepdims), np.min(a, axis, keepdims=keepdims), out=out)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Symbol:
    return _total("add", False, Symbol(as_node(a, bool)), axis, np.intp, keepdims=keepdims)


def _ufunc_axis(a: Any, axis: Any) -> Any:
    """Unlike means, the reductions of ufuncs let a 0-d array have an axis."""
    return None if axis in (0, -1) and not as_node(a).ndim else axis


def _as_initial(initial: Any, dtype: DType) -> Node:
    node = as_node(initial, dtype)
    if node.ndim:
        raise InvalidJobError(f"initial has the shape {node.shape}; it must be a single number")
    return node


def _worst(name: str, dtype: DType) -> Any:
    """The value that any element is as good as, for a minimum or a maximum."""
    limits: Any = (False, True) if dtype.kind == "b" else (-np.inf, np.inf)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype).min, np.iinfo(dtype).max
    return limits["min" in name]
