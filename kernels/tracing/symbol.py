"""`Symbol`, the stand-in that a pipeline's function gets for an array."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array, DType
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.tensor import SCALAR_INFOS, TensorInfo
from clspool.kernels.graph.nodes import Kind, Node
from clspool.kernels.tracing.number import Number
from clspool.kernels.tracing.protocols import (
    BINARY_OPERATORS,
    NO_VALUES,
    Traced,
    dispatch,
    implements,
    refuse,
)
from clspool.kernels.tracing.tracer import Adapt, tracer
from clspool.kernels.tracing.views import Layout, Memory, View

_IN_DOUBT = (
    "this array may share memory, through reshape, ravel, view or an index that differs for each job, with one that "
    "{} has since written to; call copy() where the two part"
)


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
        refuse("round", f"{NO_VALUES}, so they cannot become Python numbers; use np.round")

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
    is_selection = True

    def __init__(self, values: Node, mask: Node, axes: range) -> None:
        super().__init__(values)
        self.values, self.mask, self.axes = Symbol(values), mask, axes

    @property
    def node(self) -> NoReturn:
        refuse(
            "",
            "the shape of array[mask] depends on values, as does that of a column from RegionProps, so it takes only "
            "element-wise functions, sum, mean and their like, and assignment through the same mask; use np.where",
        )

    @property
    def ndim(self) -> int:
        return self.values.ndim - len(self.axes) + 1

    def __repr__(self) -> str:
        return f"<selection from {self.values}>"


for _name in BINARY_OPERATORS:
    setattr(Scalar, f"__i{_name}__", getattr(Scalar, f"__{_name}__"))

Operand: TypeAlias = Symbol | Constant | Array


def _shape(symbol: Symbol) -> tuple[int, ...]:
    return symbol.node.shape


@implements(Operator)
def _run_operator(adapt: Adapt | None, op: Operator, *operands: Any) -> tuple[Symbol, ...]:
    current = tracer()
    numbers = {i: each for i, each in enumerate(operands) if type(each) in (*SCALAR_INFOS, Number, tuple, np.void)}
    if numbers and getattr(op, "takes_numbers", False):  # a user's kernel, which takes them by value
        fixed = {i: each for i, each in numbers.items() if type(each) is not Number}
        op = op.with_numbers(dict.fromkeys(numbers) | fixed, len(operands))  # type: ignore[attr-defined]
        operands = tuple(each for i, each in enumerate(operands) if i not in fixed)
    inputs = [
        each.to(np.dtype(each.kind)) if isinstance(each, Number) else current.node_of(each, f"{op.label}: input {i}")
        for i, each in enumerate(operands)
    ]
    if adapt:
        op = adapt(op, [node.info for node in inputs], current.inputs)
    return tuple(Symbol(node, Layout.CONTIGUOUS) for node in current.apply(op, inputs))
