"""Finds the steps of a pipeline by calling its function on stand-ins for the inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from itertools import takewhile
from numbers import Number
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array, DType, as_array
from clspool.kernels.authoring.operator import Operator, current_tracer
from clspool.kernels.authoring.tensor import TensorInfo

_NO_BRANCHES = "a pipeline's tensors have no values yet; branch on shape or dtype only, and tell two apart with `is`"
_NOT_FOR_NUMPY = "a pipeline's tensors have no values yet; pass them to operators, not to NumPy"
_READ_NO_VALUES = (np.shape, np.ndim, np.result_type, np.can_cast, np.iscomplexobj, np.isrealobj)


@dataclass(frozen=True, eq=False)
class Symbol:
    """A tensor inside a pipeline. It has a shape and a dtype, and no values yet."""

    info: TensorInfo
    value: int
    trace_id: object = field(repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.info.shape

    @property
    def dtype(self) -> DType:
        return self.info.dtype

    @property
    def ndim(self) -> int:
        return self.info.ndim

    def reshape(self, shape: int | Sequence[int], *more: int) -> Symbol:
        """The same elements in another shape, at no cost."""
        sizes = shape if isinstance(shape, Sequence) else (shape,)
        return replace(self, info=self.info.reshape(*sizes, *more))

    def __bool__(self) -> NoReturn:
        raise InvalidJobError(_NO_BRANCHES)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise InvalidJobError(_NOT_FOR_NUMPY)

    def __array_ufunc__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise InvalidJobError(_NOT_FOR_NUMPY)

    def __array_function__(self, function: Any, types: object, arguments: Any, keywords: Any) -> Any:
        # Some functions, such as `array_equal`, would swallow the error of `__array__` and give an answer.
        if function not in _READ_NO_VALUES:
            raise InvalidJobError(_NOT_FOR_NUMPY)
        return function._implementation(*arguments, **keywords)

    def __eq__(self, other: object) -> bool:
        """Python would otherwise call a tensor unequal to every number, and a branch on that would be wrong."""
        if isinstance(other, Symbol | Constant | Number | np.ndarray | np.generic | list | tuple):
            raise InvalidJobError(_NO_BRANCHES)
        return NotImplemented

    __hash__ = object.__hash__


Operand: TypeAlias = Symbol | Constant | Array


class Step(NamedTuple):
    operator: Operator
    inputs: tuple[Symbol, ...]
    outputs: tuple[Symbol, ...]


@dataclass
class Trace:
    """The steps that lead to `outputs`. Values are numbered, the inputs first."""

    steps: list[Step]
    constants: dict[int, Constant]
    outputs: tuple[Symbol, ...]
    infos: list[TensorInfo]  # of each value, before any reshape

    def replay(self, values: dict[int, Symbol], *, pieces: bool = False) -> tuple[Symbol, ...]:
        """Add the steps to the pipeline being defined. `values` are the inputs and constants, or their pieces."""

        def lookup(symbol: Symbol) -> Symbol:
            kept, actual = self.axes_kept(symbol), values[symbol.value]
            return actual.reshape((*actual.shape[:kept], *symbol.shape[kept:]))

        for step in self.steps:
            operator = step.operator.for_pieces() if pieces else step.operator
            results = current_tracer.get().add_step(operator, [lookup(symbol) for symbol in step.inputs])
            values.update(zip((symbol.value for symbol in step.outputs), results, strict=True))
        return tuple(map(lookup, self.outputs))

    def axes_kept(self, symbol: Symbol) -> int:
        """How many of its value's leading axes the symbol's reshape left alone."""
        pairs = zip(self.infos[symbol.value].shape, symbol.shape, strict=False)
        return sum(1 for _ in takewhile(lambda sizes: sizes[0] == sizes[1], pairs))


class _Tracer:
    def __init__(self, capture: Callable[[Array], Constant]) -> None:
        self.capture = capture
        self.id = object()
        self.infos: list[TensorInfo] = []
        self.steps: list[Step] = []
        self.constants: dict[int, Constant] = {}

    def new_symbol(self, info: TensorInfo) -> Symbol:
        self.infos.append(info)
        return Symbol(info, len(self.infos) - 1, self.id)

    def symbol_for(self, operand: Operand, name: str) -> Symbol:
        if isinstance(operand, Symbol):
            if operand.trace_id is not self.id:
                raise InvalidJobError(f"{name} belongs to another pipeline; pass it in as an argument")
            return operand
        if not isinstance(operand, Constant):
            as_array(operand, name)
            operand = self.capture(operand)
        symbol = self.new_symbol(operand.info)
        self.constants[symbol.value] = operand
        return symbol

    def symbols_for(self, operator: Operator, operands: Sequence[Operand]) -> tuple[Symbol, ...]:
        return tuple(self.symbol_for(operand, f"{operator.label}: input {i}") for i, operand in enumerate(operands))

    def add_step(self, operator: Operator, operands: Sequence[Operand]) -> tuple[Symbol, ...]:
        inputs = self.symbols_for(operator, operands)
        infos = [symbol.info for symbol in inputs]
        if adapt := adapt_step.get():
            operator = adapt(operator, infos)
        outputs = tuple(map(self.new_symbol, operator.validate(*infos)))
        self.steps.append(Step(operator, inputs, outputs))
        return outputs


# A caller that knows more of the inputs than their shapes, such as a file's axes, sets this while it traces. It is
# given each step's operator and inputs, and gives the operator to use.
adapt_step: ContextVar[Callable[[Operator, Sequence[TensorInfo]], Operator] | None] = ContextVar("adapt", default=None)


def trace(
    function: Callable[..., object], name: str, inputs: Sequence[TensorInfo], capture: Callable[[Array], Constant]
) -> Trace:
    tracer = _Tracer(capture)
    token = current_tracer.set(tracer)
    try:
        returned = function(*map(tracer.new_symbol, inputs))
    finally:
        current_tracer.reset(token)
    values = returned if isinstance(returned, tuple | list) else (returned,)
    if not values or not all(isinstance(value, Symbol) for value in values):
        raise InvalidJobError(f"{name} returned {returned!r}; it must return a tensor or a tuple of tensors")
    outputs = tuple(tracer.symbol_for(value, f"{name}: an output") for value in values)
    return Trace(_needed(tracer.steps, outputs), tracer.constants, outputs, tracer.infos)


def _needed(steps: list[Step], outputs: Sequence[Symbol]) -> list[Step]:
    wanted = {symbol.value for symbol in outputs}
    needed = []
    for step in reversed(steps):
        if any(symbol.value in wanted for symbol in step.outputs):
            wanted.update(symbol.value for symbol in step.inputs)
            needed.append(step)
    return needed[::-1]
