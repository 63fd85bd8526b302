"""`Number`, the stand-in that a pipeline's function gets for a Python number."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.graph.nodes import Node
from clspool.kernels.tracing.number_uses import Computation, Evaluate
from clspool.kernels.tracing.protocols import (
    BINARY_OPERATORS,
    NO_VALUES,
    Traced,
    refuse_conversion,
)
from clspool.kernels.tracing.tracer import tracer


class Number(Traced):
    """A Python `bool`, `int` or `float` that differs from job to job. Python's arithmetic on it gives another."""

    def __init__(self, evaluate: Evaluate, kind: type) -> None:
        self.evaluate = evaluate
        self.kind = kind
        self.results: dict[object, Number] = {}

    def _stands_for(self) -> type:
        return self.kind

    def to(self, dtype: DType) -> Node:
        """As a 0-d array. A float may not become an integer."""
        return tracer().use(self.evaluate, dtype)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        refuse_conversion(
            f"{NO_VALUES}, so they cannot be sizes or go to another library; use a number as it is, or give it a "
            "dtype with np.asarray(number, dtype, like=x)"
        )

    def __round__(self, digits: int | None = None) -> Number:
        rounded: Number = computed_number(round, self, digits)
        return rounded

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __repr__(self) -> str:
        return f"<{self.kind.__name__} that differs for each job>"


def computed_number(function: Callable[..., Any], *operands: Any, kind: type | None = None) -> Any:
    """`function` of numbers, on the host. Its result must have one type: `kind`, or else the one that ones give."""
    traced = [each for each in operands if isinstance(each, Number)]
    if not traced:
        return function(*operands)
    # The same steps give the same number, which is then one argument of a kernel, and shows two masks to be equal.
    key = function, *[each.evaluate if isinstance(each, Number) else repr(each) for each in operands]
    if key not in traced[0].results:
        kind = kind or type(function(*(each.kind(1) if isinstance(each, Number) else each for each in operands)))
        getters = [each.evaluate if isinstance(each, Number) else functools.partial(_fixed, each) for each in operands]
        traced[0].results[key] = Number(Computation(function, getters, kind), kind)
    return traced[0].results[key]


def _fixed(value: object, inputs: object) -> object:
    return value


def _python_operator(function: Callable[..., Any], name: str, *, is_reflected: bool = False) -> Callable[..., Any]:
    """With Python numbers it is Python's operator, and with anything else NumPy's."""

    def method(self: Number, *others: Any) -> Any:
        if not all(type(other) in (bool, int, float, Number) for other in others):
            return getattr(Traced, name)(self, *others)
        return computed_number(function, *((*others, self) if is_reflected else (self, *others)))

    return method


for _name in BINARY_OPERATORS:
    _function = getattr(operator, f"__{_name}__")
    setattr(Number, f"__{_name}__", _python_operator(_function, f"__{_name}__"))
    setattr(Number, f"__i{_name}__", _python_operator(_function, f"__{_name}__"))
    setattr(Number, f"__r{_name}__", _python_operator(_function, f"__r{_name}__", is_reflected=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "floor", "ceil", "trunc"):
    _function = getattr(operator, _name, None) or getattr(math, _name)
    setattr(Number, f"__{_name}__", _python_operator(_function, f"__{_name}__"))
