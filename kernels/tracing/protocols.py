"""NumPy's protocols, by which a stand-in passes each call to its implementation in `FUNCTIONS`."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.tracing.origins import described, origin_of
from clspool.kernels.tracing.tracer import FUNCTIONS, NotAnArrayError, tracer

F = TypeVar("F", bound=Callable[..., Any])

BINARY_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor")
SELECTION = "array[mask]"  # the key of the implementation of every function of one
NO_VALUES = "a pipeline's tensors and numbers have no values yet"
_UNSUPPORTED = "a pipeline cannot run this; the manual's page on NumPy lists what it can"


def implements(*functions: object) -> Callable[[F], F]:
    """Register the implementation of NumPy functions, Python operators, and methods or properties by their names.

    Within one, a `shape` holds each `Size` as it is, and other implementations may be called through NumPy.
    """

    def register(implementation: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def refuse(name: str, reason: str) -> NoReturn:
    raise InvalidJobError(reason if tracer().is_inside_a_call else described(origin_of(name), reason))


def refuse_conversion(reason: str) -> NoReturn:
    raise NotAnArrayError(reason if tracer().is_inside_a_call else described(origin_of(""), reason))


def dispatch(name: str, function: object, /, *arguments: Any, **keywords: Any) -> Any:
    if function not in FUNCTIONS:
        refuse(name, _UNSUPPORTED)
    if any(isinstance(each, Traced) and each.is_selection for each in (*arguments, *keywords.values())):
        function, arguments = SELECTION, (function, *arguments)
    return tracer().call(name, FUNCTIONS[function], arguments, keywords)


class Traced(NDArrayOperatorsMixin):
    """What has no value until a job runs."""

    __slots__ = ()
    is_selection = False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A function that asks `isinstance` must go the way that it goes in NumPy. Only we see the stand-in alone."""
        is_ours = sys._getframe(1).f_globals.get("__name__", "").startswith("clspool.")
        return type(self) if is_ours else self._stands_for()

    def _stands_for(self) -> type:
        return np.ndarray

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return dispatch(name, np.ufunc, ufunc, method, *inputs, **keywords)

    def __array_function__(self, function: Any, types: object, arguments: Any, keywords: Any) -> Any:
        return dispatch(function.__name__, function, *arguments, **keywords)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        refuse_conversion(
            f"{NO_VALUES}, so they cannot go to another library, become NumPy arrays or be stored in one; use "
            "x.astype(np.uint8) for np.uint8(x), np.stack for a list, np.zeros_like for an array to fill, and "
            "np.asarray(table, like=x)[x] to look x up in a table"
        )

    def __bool__(self) -> NoReturn:
        refuse("", f"{NO_VALUES}; use np.where for `if`, np.maximum for `max` and & for `and`, or `is` for identity")

    def __index__(self) -> NoReturn:
        refuse_conversion(f"{NO_VALUES}, so they cannot be sizes or plain numbers; use NumPy's functions on them")

    def __eq__(self, other: object) -> Any:
        return np.equal(self, other) if _is_numeric(other) else NotImplemented  # type: ignore[call-overload]

    def __ne__(self, other: object) -> Any:
        return np.not_equal(self, other) if _is_numeric(other) else NotImplemented  # type: ignore[call-overload]

    __hash__ = object.__hash__


def _is_numeric(value: object) -> bool:
    return isinstance(value, Traced | Constant | numbers.Number | np.ndarray | np.generic | list | tuple)
