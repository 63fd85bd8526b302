"""The stand-ins that a pipeline's function gets: a `Symbol` for an array, and a `Number` for a Python number.

They speak NumPy's protocols, and pass each call to its implementation in `FUNCTIONS`.
"""

from __future__ import annotations

import functools
import itertools
import math
import numbers
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array, DType
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.graph.nodes import Kind, Node
from clspool.kernels.tracing.numbers import Computation, Evaluate
from clspool.kernels.tracing.tracer import FUNCTIONS, Adapt, NotAnArrayError, described, origin_of, tracer
from clspool.kernels.tracing.views import Layout, Memory, View

F = TypeVar("F", bound=Callable[..., Any])

_NO_VALUES = "a pipeline's tensors and numbers have no values yet"
_UNSUPPORTED = "a pipeline cannot run this; the manual's page on NumPy lists what it can"
_IN_DOUBT = (
    "this array may share memory, through reshape, ravel, view or an index that differs for each job, with one that "
    "{} has since written to; call copy() where the two part"
)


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


def _not_an_array(reason: str) -> NoReturn:
    raise NotAnArrayError(reason if tracer().is_inside_a_call else described(origin_of(""), reason))


def dispatch(name: str, function: object, /, *arguments: Any, **keywords: Any) -> Any:
    if function not in FUNCTIONS:
        refuse(name, _UNSUPPORTED)
    if any(isinstance(each, Selection) for each in (*arguments, *keywords.values())):
        function, arguments = Selection, (function, *arguments)
    return tracer().call(name, FUNCTIONS[function], arguments, keywords)


class Traced(NDArrayOperatorsMixin):
    """What has no value until a job runs."""

    __slots__ = ()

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
        _not_an_array(
            f"{_NO_VALUES}, so they cannot go to another library, become NumPy arrays or be stored in one; use "
            "x.astype(np.uint8) for np.uint8(x), np.stack for a list, np.zeros_like for an array to fill, and "
            "np.asarray(table, like=x)[x] to look x up in a table"
        )

    def __bool__(self) -> NoReturn:
        refuse("", f"{_NO_VALUES}; use np.where for `if`, np.maximum for `max` and & for `and`, or `is` for identity")

    def __index__(self) -> NoReturn:
        _not_an_array(f"{_NO_VALUES}, so they cannot be sizes or plain numbers; use NumPy's functions on them")

    def __eq__(self, other: object) -> Any:
        return np.equal(self, other) if _is_numeric(other) else NotImplemented  # type: ignore[call-overload]

    def __ne__(self, other: object) -> Any:
        return np.not_equal(self, other) if _is_numeric(other) else NotImplemented  # type: ignore[call-overload]

    __hash__ = object.__hash__


class Symbol(Traced):
    """An array inside a pipeline. It has a shape and a dtype and takes NumPy's functions, but has no values yet."""

    __slots__ = ("_seen", "is_writeable", "layout", "memory", "trace_id", "views")

    def __init__(self, node: Node, layout: Layout = Layout.UNKNOWN) -> None:
        self.trace_id = tracer().id
        self.memory = Memory(node)
        self.views: tuple[View, ...] = ()
        self.layout = Layout.CONTIGUOUS if node.ndim < 2 or node.kind is Kind.INPUT else layout
        self.is_writeable = True
        self._seen = node, node  # a value of the memory, and this array's in it

    @property
    def node(self) -> Node:
        """Its value now, with all that was assigned to it or to an array that shares its memory."""
        if self.trace_id is not tracer().id:
            refuse("", "a tensor belongs to another pipeline; pass it in as an argument")
        if self.memory.is_in_doubt:
            refuse("", _IN_DOUBT.format(self.memory.writers[self.memory.writes_seen]))
        if self._seen[0] is not self.memory.node:
            self._seen = self.memory.node, self._chain(self.views)[-1]
        return self._seen[1]

    def viewed(self, view: View, *, is_writeable: bool = True) -> Symbol:
        base = self.node
        other = Symbol(view.read(base))
        other.memory, other._seen = self.memory, (self.memory.node, other.node)
        other.views = view.after(self.views, self.memory.node.shape)
        other.layout = min(self.layout, view.layout(base.shape))
        other.is_writeable = self.is_writeable and is_writeable
        return other

    def perhaps_viewed(self, node: Node) -> Symbol:
        """An array that may be a view in NumPy. After a write to either of the two, the other cannot be used."""
        other = Symbol(node)
        other.memory = Memory(node, self.memory.writers, self.memory.writes_seen)
        other.layout, other.is_writeable = Layout.UNKNOWN, self.is_writeable
        return other

    def assign(self, value: Node) -> None:
        """Replace all its elements by those of a node of the same shape and dtype."""
        if not self.is_writeable:
            raise InvalidJobError("the array is read-only; write to a copy of it")
        if value is self.node:
            return
        whole = value
        for view, base in zip(reversed(self.views), reversed(self._chain(self.views[:-1])), strict=False):
            whole = view.write(base, whole)
        self.memory.write(whole)
        self._seen = whole, value

    @property
    def dtype(self) -> DType:
        return self._seen[1].dtype

    @property
    def ndim(self) -> int:
        return self._seen[1].ndim

    @property
    def shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = tracer().call("shape", _shape, [self], {})
        return shape

    @property
    def info(self) -> TensorInfo:
        return TensorInfo(self.shape, self.dtype)

    def __len__(self) -> int:
        length: int = dispatch("len", len, self)
        return length

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return dispatch("indexing", operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        dispatch("assignment", operator.setitem, self, key, value)

    def __pow__(self, other: Any) -> Any:
        return dispatch("power", operator.pow, self, other)

    def __ipow__(self, other: Any) -> Any:
        return dispatch("power", operator.ipow, self, other)

    def __round__(self, digits: int | None = None) -> Any:
        refuse("round", f"{_NO_VALUES}, so they cannot become Python numbers; use np.round")

    def __copy__(self, memo: object = None) -> Any:
        return self.copy()

    __deepcopy__ = __copy__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a pipeline's tensors have no attribute {name!r}")
        method = functools.partial(dispatch, name, name, self)
        return method if callable(getattr(np.ndarray, name)) else method()

    def __repr__(self) -> str:
        return f"<tensor {self._seen[1].info}>"

    def _chain(self, views: Sequence[View]) -> list[Node]:
        return list(itertools.accumulate(views, lambda base, view: view.read(base), initial=self.memory.node))


class Scalar(Symbol):
    """A NumPy scalar, such as a sum. It never changes, so `+=` makes another."""

    __slots__ = ()

    def _stands_for(self) -> type:
        return self.dtype.type

    def __round__(self, digits: int | None = None) -> Any:
        return super().__round__() if digits is None else self.round(digits)

    def viewed(self, view: View, *, is_writeable: bool = True) -> Symbol:
        return Symbol(self.node).viewed(view, is_writeable=is_writeable) if view.shape else self

    def assign(self, value: Node) -> NoReturn:
        raise InvalidJobError("a scalar cannot be written to; use the result of the function, or a 0-d array")


class Selection(Symbol):
    """`array[mask]`, whose length depends on values. It keeps all of the array, for the few functions that take it.

    The mask has the sizes of the `axes` of the `values`, and a 1 for each axis after those.
    """

    __slots__ = ("axes", "mask", "values")

    def __init__(self, values: Node, mask: Node, axes: range) -> None:
        super().__init__(values)
        self.values, self.mask, self.axes = Symbol(values), mask, axes

    @property
    def node(self) -> NoReturn:
        refuse(
            "",
            "the shape of array[mask] depends on values, so it takes only element-wise functions, sum, mean and "
            "their like, and assignment through the same mask; use np.where",
        )

    @property
    def ndim(self) -> int:
        return self.values.ndim - len(self.axes) + 1

    def __repr__(self) -> str:
        return f"<selection from {self.values}>"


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
        _not_an_array(
            f"{_NO_VALUES}, so they cannot be sizes or go to another library; use a number as it is, or give it a "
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


for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():  # noqa: SIM905
    setattr(Scalar, f"__i{_name}__", getattr(Scalar, f"__{_name}__"))
    _function = getattr(operator, f"__{_name}__")
    setattr(Number, f"__{_name}__", _python_operator(_function, f"__{_name}__"))
    setattr(Number, f"__i{_name}__", _python_operator(_function, f"__{_name}__"))
    setattr(Number, f"__r{_name}__", _python_operator(_function, f"__r{_name}__", is_reflected=True))
for _name in "lt le gt ge eq ne neg pos abs invert floor ceil trunc".split():  # noqa: SIM905
    setattr(
        Number, f"__{_name}__", _python_operator(getattr(operator, _name, None) or getattr(math, _name), f"__{_name}__")
    )

Operand: TypeAlias = Symbol | Constant | Array


def _is_numeric(value: object) -> bool:
    return isinstance(value, Traced | Constant | numbers.Number | np.ndarray | np.generic | list | tuple)


def _shape(symbol: Symbol) -> tuple[int, ...]:
    return symbol.node.shape


@implements(Operator)
def _run_operator(adapt: Adapt | None, op: Operator, *operands: Any) -> tuple[Symbol, ...]:
    current = tracer()
    inputs = [
        each.to(np.dtype(each.kind)) if isinstance(each, Number) else current.node_of(each, f"{op.label}: input {i}")
        for i, each in enumerate(operands)
    ]
    if adapt:
        op = adapt(op, [node.info for node in inputs], current.inputs)
    return tuple(Symbol(node, Layout.CONTIGUOUS) for node in current.apply(op, inputs))
