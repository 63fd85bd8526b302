"""NumPy's element-wise functions that are not ufuncs."""

import functools
import operator
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import formula
from clspool.kernels.operators.numpy_functions.operands import (
    array_like,
    as_dtype,
    as_node,
    as_operand,
    as_symbol,
    as_target,
    cast,
    common_dtype,
    is_traced,
    refuse_complex,
    require,
    scalar_or_array,
    stored,
    weak_type,
)
from clspool.kernels.tracing.number import Number, computed_number
from clspool.kernels.tracing.protocols import implements
from clspool.kernels.tracing.symbol import Scalar, Symbol
from clspool.kernels.tracing.tracer import tracer
from clspool.kernels.tracing.views import Layout


@implements("astype")
def astype(
    a: Symbol, dtype: Any, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
) -> Symbol:
    require("order", order, "K", "C")
    node = cast(a.node, as_dtype(dtype), casting)
    if isinstance(a, Scalar):
        return Scalar(node)
    if not copy and node.dtype == a.dtype:
        return a if order == "K" or a.layout is Layout.CONTIGUOUS else a.perhaps_viewed(node)
    return Symbol(node, Layout.CONTIGUOUS) if order == "C" else array_like(node, a)


implements(np.astype)(lambda x, dtype, *, copy=True: astype(x, dtype, copy=copy))


@implements("view")
def view(a: Symbol, dtype: Any = None) -> Symbol:
    if dtype is None or np.dtype(dtype) == a.dtype:
        return a
    if as_dtype(dtype).itemsize != a.dtype.itemsize:
        raise InvalidJobError(f"{a.dtype} can be viewed only as a dtype of its size; use shifts")
    node = formula("view", dtype, a.node)
    return Scalar(node) if isinstance(a, Scalar) else a.perhaps_viewed(node)


@implements(np.where)
def where(condition: Any, *choices: Any) -> Symbol:
    if len(choices) != 2:
        raise InvalidJobError("it needs both x and y, since the number of true elements depends on values")
    operands = [as_operand(each) for each in choices]
    dtype = common_dtype(*operands)
    if dtype.kind in "iu":
        operands = [computed_number(_as_chosen, each, dtype) if weak_type(each) else each for each in operands]
    node = formula("where", dtype, as_node(condition, bool), *[as_node(each, dtype) for each in operands])
    return array_like(node, condition, *operands)


def _as_chosen(value: int, dtype: DType) -> int:
    """NumPy's version decides whether `where` wraps an int that does not fit, or refuses it."""
    return int(np.where(True, value, dtype.type(0)))


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Symbol:
    if not len(condlist) == len(choicelist) > 0 or any(as_symbol(each).dtype != bool for each in condlist):
        raise InvalidJobError("it needs one boolean condition for each choice, and at least one")
    dtype = common_dtype(*choicelist, default)
    result = as_symbol(default).astype(dtype)
    for condition, choice in reversed([*zip(condlist, choicelist, strict=True)]):
        result = where(condition, as_symbol(choice).astype(dtype), result)
    return as_symbol(result)


@implements(np.clip, "clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None) -> Any:
    array: Any = as_symbol(a)
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if array.dtype.kind in "iu":  # a Python int beyond the dtype's range is no limit
        limits = np.iinfo(array.dtype)
        low = computed_number(_larger, low, limits.min) if weak_type(low) is int else low
        high = computed_number(_smaller, high, limits.max) if weak_type(high) is int else high
    if low is None:
        return np.positive(array, out=out) if high is None else np.minimum(array, high, out=out)
    if high is None:
        return np.maximum(array, low, out=out)
    operands = [array, as_operand(low), as_operand(high)]
    refuse_complex(dtype := common_dtype(*operands))
    node = formula("clip", dtype, *[as_node(each, dtype) for each in operands])
    return scalar_or_array(node, array) if out is None else stored(nodes.broadcast_to(node, out.shape), out)


_larger, _smaller = max, min  # `clip` has arguments of these names


@implements(np.round, np.around, "round")
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Symbol:
    x: Any = as_symbol(a)
    digits, is_integer = operator.index(decimals), x.dtype.kind in "iu"
    if x.dtype.kind == "b" and digits:
        raise InvalidJobError("booleans have no decimals to round; use astype first")
    scale = functools.reduce(operator.mul, [10.0] * min(abs(digits), 400), 1.0)
    if digits < 0:
        x = (np.rint(x / scale) * scale).astype(x.dtype)
    elif not is_integer:
        x = np.rint(x * scale) / scale if digits else np.rint(x)
    return stored(x.node, out)


@implements(np.fix)
def fix(x: Any, out: Any = None) -> Any:
    return np.trunc(x, out=out)


@implements(np.nan_to_num)
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Symbol:
    array: Any = as_symbol(x)
    refuse_complex(array.dtype)
    result = array
    if array.dtype.kind == "f":
        largest = np.finfo(array.dtype).max
        for found, given, default in (np.isnan, nan, 0), (isposinf, posinf, largest), (isneginf, neginf, -largest):
            result = where(found(array), Symbol(as_node(default if given is None else given, array.dtype)), result)
    if copy or isinstance(x, Number | Scalar):
        return scalar_or_array(result.node, array)
    return stored(result.node, as_target(x))


@implements(np.isposinf)
def isposinf(x: Any, out: Any = None) -> Any:
    return np.equal(x, np.inf, out=out)


@implements(np.isneginf)
def isneginf(x: Any, out: Any = None) -> Any:
    return np.equal(x, -np.inf, out=out)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x, y = as_operand(a), as_operand(b)
    y = y * 1.0 if weak_type(y) else y.astype(common_dtype(y, 1.0))
    result = ((abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y)) | (x == y)
    return result | (np.isnan(x) & np.isnan(y)) if equal_nan else result


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return np.all(isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    x, y = as_symbol(a1), as_symbol(a2)
    if x.shape != y.shape:
        return Scalar(as_node(False))
    return np.all((x == y) | ((x != x) & (y != y)) if equal_nan else x == y)


@implements(np.real, "real", "conj", "conjugate")
def real(val: Any) -> Any:
    if isinstance(val, Number):
        raise InvalidJobError("a job's numbers are real; use the number itself")
    refuse_complex(val.dtype)
    return val


@implements(np.imag, "imag")
def imag(val: Any) -> Symbol:
    result = scalar_or_array(nodes.zeros(real(val).shape, val.dtype))
    result.is_writeable = False
    return result


@implements(np.sinc)
def sinc(x: Any) -> Any:
    angle = np.pi * as_symbol(x)
    angle = where(angle, angle, np.finfo(angle.dtype).eps)
    return np.sin(angle) / angle


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = as_symbol(x)
    result = np.zeros_like(x)
    for coefficient in as_symbol(p) if is_traced(p) else np.asarray(p):
        result = result * x + coefficient
    return result


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Symbol:
    if is_traced([xp, fp]):
        x, xp, fp = (Symbol(as_node(each, np.float64)) for each in (x, xp, fp))
        return _interp_computed(x, xp, fp, left, right)
    refuse_complex(np.asarray(fp).dtype)
    knots, values = np.asarray(xp, np.float64), np.asarray(fp, np.float64)
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size or not np.isfinite([knots, values]).all():
        raise InvalidJobError("xp and fp must be rows of finite numbers, of one length")
    if (np.diff(knots) < 0).any():
        raise InvalidJobError("xp must not decrease")
    with np.errstate(all="ignore"):
        slopes = np.append(np.diff(values) / np.diff(knots), 0)

    # A binary search for the last knot that is not above x. No x is above the NaNs that fill the table.
    point: Any = Symbol(as_node(x, np.float64))
    rounds = (knots.size - 1).bit_length()
    table = as_symbol(np.append(knots, np.full(2**rounds - knots.size, np.nan)))
    found: Any = as_symbol(np.int32(0))
    for step in reversed([2**each for each in range(rounds)]):
        found = where(table.take(found + step, mode="clip") <= point, found + step, found)
    knot, value, slope = (as_symbol(each).take(found, mode="clip") for each in (knots, values, slopes))
    result = where(point == knot, value, slope * (point - knot) + value) if rounds else value
    result = where(point < knots[0], values[0] if left is None else left, result)
    return scalar_or_array(where(point > knots[-1], values[-1] if right is None else right, result).node, point)


def _interp_computed(x: Any, knots: Any, values: Any, left: Any, right: Any) -> Symbol:
    if knots.ndim != 1 or knots.shape != values.shape or knots.size < 2:
        raise InvalidJobError("xp and fp must be rows of one length, with two numbers or more")
    is_sound = (np.diff(knots) >= 0) & np.isfinite(np.diff(knots)) & np.isfinite(np.diff(values))
    tracer().fail_if(as_node(~is_sound), "xp and fp must be finite, and xp must not decrease")
    after = np.searchsorted(knots, x, "right")
    (x0, x1), (y0, y1) = ([row.take(at, mode="clip") for at in (after - 1, after)] for row in (knots, values))
    result = where(x == x0, y0, (y1 - y0) / (x1 - x0) * (x - x0) + y0)
    result = where(x < knots[0], values[0] if left is None else left, result)
    return scalar_or_array(where(x > knots[-1], values[-1] if right is None else right, result).node, x)


@implements(np.result_type)
def result_type(*operands: Any) -> DType:
    return np.result_type(*map(_example, operands))


@implements(np.can_cast)
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(_example(from_), to, casting)


implements(np.iscomplexobj)(lambda x: common_dtype(x).kind == "c")
implements(np.isrealobj)(lambda x: common_dtype(x).kind != "c")


def _example(value: Any) -> Any:
    return value.kind() if isinstance(value, Number) else value.dtype if isinstance(value, Symbol) else value
