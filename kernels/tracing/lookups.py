"""Lets a pipeline's function use tensors where NumPy does not ask them: `table[x]`, `np.asarray(x)`, `out[0] = x`.

A function that fails by turning a tensor into an array is tried again as a copy of itself, in which the arrays that it
captures and the `np` that it names know of tensors.
"""

import contextlib
import enum
import operator
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.tracing.protocols import Traced, dispatch
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.tracer import tracer

_TAKING_LISTS = {
    *("array", "asarray", "asanyarray", "ascontiguousarray", "full", "interp"),
    *("max", "min", "sum", "mean", "median", "std", "any", "all"),
}
_MAKING_BLANKS = {"zeros", "ones", "empty", "full"}
_MAKING_TABLES = {"arange", "linspace", "eye", "identity", "interp", "concatenate", "stack", "where"}


class Help(enum.Enum):
    """What a copy of the function gets. Each is tried in turn, since the host fills a small array far more cheaply."""

    NONE = enum.auto()
    TABLES = enum.auto()
    BLANKS = enum.auto()  # also, `np.zeros` and its like give tensors


class _Table(np.ndarray[Any, Any]):
    stands_for: Array  # a captured array, by whose identity its snapshot is found again

    def __getitem__(self, key: Any) -> Any:
        if any(isinstance(each, Traced) for each in (key if isinstance(key, tuple) else (key,))):
            return dispatch("indexing", operator.getitem, self._as_symbol(), key)
        return super().__getitem__(key)

    def take(self, indices: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(indices, Traced):
            return np.take(self._as_symbol(), indices, *arguments, **keywords)
        return super().take(indices, *arguments, **keywords)

    def _as_symbol(self) -> Any:
        return tracer().call("indexing", _symbol_of, [self], {})


class _NumPy:
    def __init__(self, help_: Help) -> None:
        self._help = help_

    def __getattr__(self, name: str) -> Any:
        function = getattr(np, name)

        def call(*arguments: Any, **keywords: Any) -> Any:
            is_blank = self._help is Help.BLANKS and name in _MAKING_BLANKS
            if is_blank or (name in _TAKING_LISTS and _holds_traced([*arguments, *keywords.values()])):
                keywords.pop("like", None)
                return dispatch(name, function, *arguments, **keywords)
            result = function(*arguments, **keywords)
            return result.view(_Table) if type(result) is np.ndarray else result

        return call if name in _TAKING_LISTS | _MAKING_BLANKS | _MAKING_TABLES else function


def helped(function: Callable[..., object], help_: Help, copies: dict[object, Any] | None = None) -> Any:
    """It reaches what the function names: globals, variables around it, and defaults.

    So it does in the user's functions that it names.
    """
    if isinstance(function, MethodType):
        return MethodType(helped(function.__func__, help_), function.__self__)
    if help_ is Help.NONE or not isinstance(function, FunctionType):
        return function
    copies = {} if copies is None else copies
    if function in copies:
        return copies[function]

    def replaced(value: object) -> object:
        if type(value) is np.ndarray:
            table = value.view(_Table)
            table.stands_for = value
            return table
        if value is np:
            return _NumPy(help_)
        is_own = isinstance(value, FunctionType) and (value.__globals__ is function.__globals__ or _is_users(value))
        return helped(value, help_, copies) if is_own else value  # type: ignore[arg-type]

    cells, names = tuple(CellType() for _ in function.__closure__ or ()), dict(function.__globals__)
    copy = copies[function] = FunctionType(function.__code__, names, function.__name__, None, cells)
    names |= {name: replaced(names[name]) for name in _names_in(function.__code__) if name in names}
    for cell, original in zip(cells, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it is not assigned yet
            cell.cell_contents = replaced(original.cell_contents)
    copy.__defaults__ = tuple(map(replaced, function.__defaults__ or ()))
    copy.__kwdefaults__ = {name: replaced(value) for name, value in (function.__kwdefaults__ or {}).items()}
    return copy


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _is_users(function: FunctionType) -> bool:
    is_library = "-packages" in function.__code__.co_filename or str(function.__module__).startswith("clspool.")
    return not is_library and any(each is np for each in [*function.__globals__.values()])


def _holds_traced(value: object) -> bool:
    return any(map(_holds_traced, value)) if isinstance(value, list | tuple) else isinstance(value, Traced)


def _symbol_of(array: Array) -> Symbol:
    return Symbol(tracer().node_of(array))
