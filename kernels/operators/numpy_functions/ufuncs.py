"""Calls of ufuncs, and so Python's operators, with NumPy's promotion and broadcasting."""

import operator
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.codegen.formulas import NAMES
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Kind, Node, formula
from clspool.kernels.operators.numpy_functions.operands import (
    as_dtype,
    as_node,
    as_operand,
    as_symbol,
    as_target,
    cast,
    refuse_complex,
    scalar_or_array,
    weak_type,
)
from clspool.kernels.tracing.number import Number, computed_number
from clspool.kernels.tracing.protocols import dispatch, implements
from clspool.kernels.tracing.symbol import Scalar, Symbol
from clspool.kernels.tracing.tracer import tracer

_TWO_RESULTS = {
    "divmod": ("floor_divide", "remainder"),
    "modf": ("modf_fraction", "trunc"),
    "frexp": ("frexp_mantissa", "frexp_exponent"),
}
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_FLOAT_POWERS = {2: "square", 0.5: "sqrt", -1: "reciprocal", 1: "positive"}
_MULTIPLIED_POWERS = range(1, 17)
_NEGATIVE_POWER = "integers to negative integer powers are not allowed; make either a float"


@implements(np.ufunc)
def ufunc_method(ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
    # Another library's ufunc may have the name of one of NumPy's, and another meaning.
    name = ufunc.__name__
    is_element_wise = (name in NAMES or name in _TWO_RESULTS) and getattr(np, name, None) is ufunc
    if is_element_wise and method == "outer":
        first, second = map(as_symbol, inputs)
        return _call(ufunc, first[(..., *[None] * second.ndim)], second, **keywords)
    if is_element_wise and method == "__call__":
        return _call(ufunc, *inputs, **keywords)
    return dispatch(name, ufunc if method == "__call__" else (ufunc, method), *inputs, **keywords)


def _call(
    ufunc: np.ufunc, *inputs: Any, out: Any = None, where: Any = True, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    operands = [as_operand(each) for each in inputs]
    targets = [None if each is None else as_target(each) for each in out or [None] * ufunc.nout]
    if ufunc in _COMPARISONS and all(map(weak_type, operands)):
        operands[0] = as_symbol(operands[0])
    given = (*[weak_type(each) or each.dtype for each in operands], *[getattr(each, "dtype", None) for each in targets])
    signature: Any = {} if dtype is None else {"signature": (None,) * ufunc.nin + (as_dtype(dtype),) * ufunc.nout}
    loop = [*map(as_dtype, ufunc.resolve_dtypes(given, casting=casting, **signature))]
    refuse_complex(*loop)
    mask = None if where is True else as_mask(where)

    if ufunc in _COMPARISONS and int in map(weak_type, operands) and all(map(_is_integer, operands)):
        results = [_compare_with_int(ufunc.__name__, loop[0], *operands)]
    elif ufunc is np.power:
        results = [_power(as_node(operands[0], loop[0]), operands[1], mask)]
    else:
        arguments = [as_node(each, wanted) for each, wanted in zip(operands, loop, strict=False)]
        names = _TWO_RESULTS.get(ufunc.__name__, [ufunc.__name__])
        results = [formula(name, result, *arguments) for name, result in zip(names, loop[ufunc.nin :], strict=True)]
    outputs = [_output(result, target, mask, operands) for result, target in zip(results, targets, strict=True)]
    return outputs[0] if ufunc.nout == 1 else tuple(outputs)


def as_mask(where: Any) -> Node:
    """The value of a `where` argument."""
    return cast(as_node(where), np.dtype(bool), "safe" if hasattr(where, "dtype") else "unsafe")


def store_where(target: Symbol, value: Node, mask: Node | None) -> None:
    old = target.node
    value = cast(value, old.dtype)
    target.assign(nodes.broadcast_to(formula("where", old.dtype, mask, value, old) if mask else value, old.shape))


def _output(result: Node, target: Symbol | None, mask: Node | None, operands: list[Any]) -> Symbol:
    if target is not None:
        store_where(target, result, mask)
        return target
    shape = nodes.broadcast_shapes(result.shape, mask.shape if mask else ())
    return scalar_or_array(nodes.broadcast_to(result, shape), *operands)


def _is_integer(operand: Any) -> bool:
    return weak_type(operand) is int or (isinstance(operand, Symbol) and operand.dtype.kind in "iu")


def _compare_with_int(name: str, dtype: DType, first: Any, second: Any) -> Node:
    """The int may lie outside the dtype. Its nearest value stands for it, and the side that it lies on breaks ties."""
    limits = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    values, sides = zip(
        *[
            (computed_number(_nearest, each, *limits), computed_number(_side, each, *limits))
            if weak_type(each)
            else (each, 0)
            for each in (first, second)
        ],
        strict=True,
    )
    arguments = [as_node(each, dtype) for each in values]
    result = formula(name, bool, *arguments)
    if not any(isinstance(each, Number) or each for each in sides):
        return result
    tie = formula(name, bool, *[as_node(each, np.int8) for each in sides])
    return formula("where", bool, formula("equal", bool, *arguments), tie, result)


def _nearest(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)


def _side(value: int, low: int, high: int) -> int:
    return (value > high) - (value < low)


def _power(base: Node, given: Any, mask: Node | None) -> Node:
    dtype = base.dtype
    if dtype.kind == "i" and weak_type(given):
        given = computed_number(_not_negative, given)
    exponent = as_node(given, dtype)
    literal = exponent.detail.item() if exponent.kind is Kind.SCALAR else None
    if dtype.kind == "f" and literal in _FLOAT_POWERS:
        return formula(_FLOAT_POWERS[literal], dtype, base)
    if dtype.kind != "f" and literal in _MULTIPLIED_POWERS:
        result = base
        for bit in f"{literal:b}"[1:]:
            result = formula("square", dtype, result)
            result = formula("multiply", dtype, result, base) if bit == "1" else result
        return result
    if dtype.kind == "i" and isinstance(given, Symbol) and given.dtype.kind not in "bu" and all(base.shape):
        is_negative = formula("less", bool, exponent, as_node(0, dtype))
        tracer().fail_if(formula("logical_and", bool, is_negative, mask) if mask else is_negative, _NEGATIVE_POWER)
    return formula("power", dtype, base, exponent)


def _not_negative(exponent: int) -> int:
    if exponent < 0:
        raise ValueError(_NEGATIVE_POWER)
    return exponent


@implements(operator.pow)
def power(base: Any, exponent: Any) -> Any:
    """`**` on an array takes short cuts for some exponents, and with them other dtypes than `np.power` gives."""
    if not isinstance(base, Scalar) and base.dtype.kind == "b" and isinstance(exponent, Number):
        raise InvalidJobError("the dtype of a boolean array's power depends on the exponent; use astype first")
    if not isinstance(base, Scalar) and isinstance(exponent, int | float | np.number) and exponent in _FLOAT_POWERS:
        return np.power(base, exponent, dtype=(np.ones(1, base.dtype) ** exponent).dtype, casting="unsafe")
    return np.power(base, exponent)


@implements(operator.ipow)
def power_in_place(base: Any, exponent: Any) -> Any:
    return np.power(base, exponent, out=base)
