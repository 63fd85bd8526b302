"""Lets a pipeline's function look its tensors up in the arrays that it captures, as in `table[image]`.

NumPy asks only the array that is indexed, never the index, how to do that. So a function that fails by turning a
tensor into an array is tried again as a copy of itself, in which the captured arrays know of tensors.
"""

import contextlib
import operator
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.tracing.symbol import Symbol, Traced, dispatch
from clspool.kernels.tracing.tracer import tracer


class _Table(np.ndarray[Any, Any]):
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


def with_tables(function: Callable[..., object], copies: dict[object, Any] | None = None) -> Callable[..., object]:
    """It reaches the arrays that the function names: globals, variables around it, and defaults.

    So it does in the functions of the same module that it names.
    """
    if not isinstance(function, FunctionType):
        return function
    copies = {} if copies is None else copies
    if function in copies:
        return copies[function]  # type: ignore[no-any-return]

    def replaced(value: object) -> object:
        if type(value) is np.ndarray:
            return value.view(_Table)
        is_own = isinstance(value, FunctionType) and value.__globals__ is function.__globals__
        return with_tables(value, copies) if is_own else value  # type: ignore[arg-type]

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


def _symbol_of(array: Array) -> Symbol:
    return Symbol(tracer().node_of(array))
