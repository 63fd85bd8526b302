"""The stand-ins that a pipeline's function gets: a `Symbol` for an array, and a `Number` for a Python number.

They speak NumPy's protocols, and pass each call to its implementation in `FUNCTIONS`.
"""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array, DType
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.tensor import NUMBER_INFOS, TensorInfo
from clspool.kernels.graph.nodes import Node
from clspool.kernels.tracing.numbers import Evaluate
from clspool.kernels.tracing.tracer import FUNCTIONS, Adapt, described, origin_of, tracer

F = TypeVar("F", bound=Callable[..., Any])

_NO_VALUES = "a pipeline's tensors and numbers have no values yet"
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


def dispatch(name: str, function: object, /, *arguments: Any, **keywords: Any) -> Any:
    if function not in FUNCTIONS:
        refuse(name, _UNSUPPORTED)
    return tracer().call(name, FUNCTIONS[function], arguments, keywords)


class Traced(NDArrayOperatorsMixin):
    """What has no value until a job runs."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:  # type: ignore[override]
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return dispatch(name, np.ufunc, ufunc, method, *inputs, **keywords)

    def __array_function__(self, function: Any, types: object, arguments: Any, keywords: Any) -> Any:
        return dispatch(function.__name__, function, *arguments, **keywords)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        refuse(
            "",
            f"{_NO_VALUES}, so they cannot become NumPy arrays or be stored in one; use astype in place of asarray, "
            "and zeros_like in place of zeros",
        )

    def __bool__(self) -> NoReturn:
        refuse("", f"{_NO_VALUES}; use np.where, branch on shape or dtype only, and tell two apart with `is`")

    def __index__(self) -> NoReturn:
        refuse("", f"{_NO_VALUES}, so they cannot be sizes or plain numbers; use NumPy's functions on them")

    def __eq__(self, other: object) -> Any:
        return np.equal(self, other) if _is_numeric(other) else NotImplemented  # type: ignore[call-overload]

    def __ne__(self, other: object) -> Any:
        return np.not_equal(self, other) if _is_numeric(other) else NotImplemented  # type: ignore[call-overload]

    __hash__ = object.__hash__


class View(NamedTuple):
    """How an array shares another's memory. `write(base, value)` gives the base with the view's elements replaced."""

    read: Callable[[Node], Node]
    write: Callable[[Node, Node], Node]


@dataclass(eq=False, slots=True)
class Memory:
    """The present value of an array that owns its elements."""

    node: Node


class Symbol(Traced):
    """An array inside a pipeline. It has a shape and a dtype and takes NumPy's functions, but has no values yet."""

    def __init__(self, node: Node, memory: Memory | None = None, views: tuple[View, ...] = ()) -> None:
        self.trace_id = tracer().id
        self.dtype: DType = node.dtype
        self.ndim: int = node.ndim
        self.memory = memory or Memory(node)
        self.views = views
        self._seen = self.memory.node, node

    @property
    def node(self) -> Node:
        """Its value now, with all that was assigned to it or to an array that shares its memory."""
        if self.trace_id is not tracer().id:
            refuse("", "a tensor belongs to another pipeline; pass it in as an argument")
        if self._seen[0] is not self.memory.node:
            self._seen = self.memory.node, self._chain()[-1]
        return self._seen[1]

    def viewed(self, view: View) -> Symbol:
        return type(self)(view.read(self.node), self.memory, (*self.views, view))

    def assign(self, value: Node) -> None:
        """Replace all its elements by those of a node of the same shape and dtype."""
        for view, base in zip(reversed(self.views), reversed(self._chain()[:-1]), strict=True):
            value = view.write(base, value)
        self.memory.node = value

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

    def _chain(self) -> list[Node]:
        chain = [self.memory.node]
        for view in self.views:
            chain.append(view.read(chain[-1]))
        return chain


class Number(Traced):
    """A Python `bool`, `int` or `float` that differs from job to job. Python's arithmetic on it gives another."""

    def __init__(self, evaluate: Evaluate, kind: type) -> None:
        self.evaluate = evaluate
        self.kind = kind

    def to(self, dtype: DType) -> Node:
        """As a 0-d array. A float may not become an integer."""
        return tracer().use(self.evaluate, dtype)

    def __round__(self, digits: int | None = None) -> Number:
        return computed_number(functools.partial(round, ndigits=digits), self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __repr__(self) -> str:
        return f"<{self.kind.__name__} that differs for each job>"


def computed_number(function: Callable[..., Any], *operands: Number | float, kind: type | None = None) -> Number:
    """`function` of numbers, on the host. Its result must have one type: `kind`, or else the one that ones give."""
    getters = [each.evaluate if isinstance(each, Number) else functools.partial(_fixed, each) for each in operands]
    kind = kind or type(function(*(each.kind(1) if isinstance(each, Number) else each for each in operands)))
    latest: list[tuple[object, Any]] = [(None, None)]

    def evaluate(inputs: Sequence[Any]) -> Any:
        # Remembered, or a chain of results that are each used twice would take exponential time.
        numbers_given = [each for each in inputs if type(each) in NUMBER_INFOS]
        known, value = latest[0]
        if known is None or not all(map(operator.is_, known, numbers_given)):  # type: ignore[call-overload]
            value = function(*[get(inputs) for get in getters])
            if type(value) is not kind:
                raise ValueError(f"they give the {type(value).__name__} {value}, where others give a {kind.__name__}")
            latest[0] = numbers_given, value
        return value

    return Number(evaluate, kind)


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
    return tuple(map(Symbol, current.apply(op, inputs)))
