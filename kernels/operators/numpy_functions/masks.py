"""What can be done with `array[mask]`: each function runs on all of the array, and the mask is applied at the end."""

import operator
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Kind, Node
from clspool.kernels.operators.numpy_functions.indexing import indexed, spread
from clspool.kernels.operators.numpy_functions.operands import are_same_sizes, as_axis, as_node, fitted
from clspool.kernels.operators.numpy_functions.ufuncs import store_where
from clspool.kernels.tracing.protocols import SELECTION, implements
from clspool.kernels.tracing.symbol import Selection, Symbol
from clspool.kernels.tracing.tracer import FUNCTIONS, tracer

_POWERS = (operator.pow, operator.ipow, np.power)
_ELEMENT_WISE = {
    *(*_POWERS, np.where, np.clip, np.round, np.around, np.nan_to_num, np.isclose, np.sinc, np.astype),
    *(np.copy, np.zeros_like, np.ones_like, "astype", "clip", "round", "copy"),
}
_QUANTILES = (np.percentile, np.quantile, np.nanpercentile, np.nanquantile)
_METHODS = ("sum", "prod", "mean", "var", "std", "min", "max", "any", "all")
_REDUCTIONS: dict[object, Any] = {
    **{key: getattr(np, name) for name in _METHODS for key in (name, getattr(np, name))},
    **{each: each for each in (np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd)},
    np.amin: np.min,
    np.amax: np.max,
    np.count_nonzero: lambda values, **keywords: np.sum(values != 0, **keywords),
}


@implements(SELECTION)
def with_selections(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """Is given every call that has a selection among its arguments."""
    is_ufunc = function is np.ufunc and arguments[1] == "__call__" and not arguments[0].signature
    if is_ufunc or function in _ELEMENT_WISE:
        return _element_wise(function, list(arguments), keywords)
    if function in _REDUCTIONS and isinstance(arguments[0], Selection):
        return _reduce(_REDUCTIONS[function], *arguments, **keywords)
    if function in (np.median, np.nanmedian) and isinstance(arguments[0], Selection):
        return _reduce(FUNCTIONS[function], *arguments, **keywords)
    if function in _QUANTILES and isinstance(arguments[0], Selection):
        keywords |= {"q": arguments[1]} if arguments[1:] else {}
        return _reduce(FUNCTIONS[function], arguments[0], *arguments[2:], **keywords)
    if function in ("size", np.size) and len(arguments) + len(keywords) == 1:
        return np.sum(_whole_mask(*arguments, *keywords.values()))
    if function is operator.setitem and isinstance(arguments[2], Selection):
        return _assign(*arguments)
    return FUNCTIONS[function](*arguments, **keywords)  # it is refused as soon as it needs the selection's elements


def _element_wise(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    given = [each for each in (*arguments, *keywords.values(), *_outs(keywords)) if isinstance(each, Selection)]
    first = given[0]
    for other in given[1:]:
        _check_same_mask(first, other)

    def whole(value: Any) -> Any:
        if isinstance(value, Selection):
            return value.values
        is_array = isinstance(value, Symbol | Constant | np.ndarray | list | tuple) and as_node(value).ndim
        return Symbol(spread(as_node(value), first)) if is_array else value

    def selected(result: Symbol) -> Selection:
        shift = result.ndim - first.values.ndim
        fresh = Selection(result.node, first.mask, range(first.axes.start + shift, first.axes.stop + shift))
        return next((each for each in given if each.values is result), fresh)

    if not all(isinstance(each, Selection) for each in _outs(keywords)) or "shape" in keywords:
        raise InvalidJobError("the result has the length of array[mask], which depends on values; use np.where")
    is_power = (arguments[0] if function is np.ufunc else function) in _POWERS
    operands = [*map(whole, arguments)]
    if is_power and isinstance(arguments[-1], Selection):  # a negative exponent that is left out must not fail the job
        operands[-1] = np.where(Symbol(first.mask), operands[-1], np.zeros((), operands[-1].dtype))
    named = {
        name: tuple(map(whole, each)) if name == "out" and type(each) is tuple else whole(each)
        for name, each in keywords.items()
    }
    results = FUNCTIONS[function](*operands, **named)
    return tuple(map(selected, results)) if isinstance(results, tuple) else selected(results)


def _outs(keywords: dict[str, Any]) -> list[Any]:
    out = keywords.get("out")
    return [each for each in (out if isinstance(out, tuple) else [out]) if each is not None]


def _reduce(function: Any, selection: Selection, axis: Any = None, **keywords: Any) -> Any:
    if axis is not None and as_axis(axis, selection.ndim) != selection.axes.start:
        raise InvalidJobError("array[mask] can be reduced only whole or along the mask's axis; reduce the array first")
    if keywords.get("keepdims") or "where" in keywords:
        raise InvalidJobError("array[mask] takes neither keepdims nor where; pass the array, with where=mask")
    values, mask = selection.values, _whole_mask(selection)
    if function in (np.min, np.max) and "initial" not in keywords:
        tracer().fail_if(as_node(~np.any(mask if axis is None else Symbol(selection.mask))), "the mask selects nothing")
        kind = values.dtype.kind
        lowest, highest = (-np.inf, np.inf) if kind == "f" else (False, True) if kind == "b" else _range(values.dtype)
        keywords["initial"] = highest if function is np.min else lowest
    return function(values, axis=None if axis is None else tuple(selection.axes), where=mask, **keywords)


def _range(dtype: Any) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _whole_mask(selection: Selection) -> Any:
    return Symbol(nodes.broadcast_to(selection.mask, selection.values.shape))


def _assign(array: Symbol, key: Any, value: Selection) -> None:
    found = indexed(array, key)
    if not found.is_masked:
        raise InvalidJobError("array[mask] can be assigned only through the same mask; use np.where")
    _check_same_mask(found.selection(), value)
    store_where(found.view, fitted(value.values.node, found.view.shape), value.mask)


def _check_same_mask(first: Selection, second: Selection) -> None:
    if len(first.axes) != len(second.axes) or not _are_equal(first.mask, second.mask):
        raise InvalidJobError("two selections must have the same mask, and as many axes after it; use np.where")


def _are_equal(first: Node, second: Node) -> bool:
    """Whether the same steps compute both, as for the two masks in `a[~mask] = b[~mask]`."""
    waiting, seen = [(first, second)], set()
    while waiting:
        a, b = pair = waiting.pop()
        if a is b or pair in seen:
            continue
        seen.add(pair)
        details = [each.detail.tobytes() if each.kind is Kind.SCALAR else each.detail for each in pair]
        is_alike = (a.kind, a.dtype, len(a.operands)) == (b.kind, b.dtype, len(b.operands)) and details[0] == details[1]
        if not (is_alike and are_same_sizes(a.shape, b.shape) and are_same_sizes(a.index, b.index)):
            return False
        waiting += zip(a.operands, b.operands, strict=True)
    return True
