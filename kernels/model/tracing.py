"""Finds the steps of a pipeline by calling its function on stand-ins for the inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, NoReturn, TypeAlias

from clspool.kernels.errors import InvalidJobError
from clspool.kernels.model.constant import Constant
from clspool.kernels.model.dtypes import Array, DType, as_array
from clspool.kernels.model.tensor import TensorInfo

if TYPE_CHECKING:
    from clspool.kernels.model.operator import Operator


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
        """The same cells in another shape, at no cost."""
        sizes = shape if isinstance(shape, Sequence) else (shape,)
        return replace(self, info=self.info.reshape(*sizes, *more))

    def __bool__(self) -> NoReturn:
        raise InvalidJobError("a pipeline's tensors have no values yet; branch on shape or dtype only")

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise InvalidJobError("a pipeline's tensors have no values yet; pass them to operators, not to NumPy")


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


class _Tracer:
    def __init__(self, capture: Callable[[Array], Constant]) -> None:
        self.capture = capture
        self.id = object()
        self.values = 0
        self.steps: list[Step] = []
        self.constants: dict[int, Constant] = {}

    def new_symbol(self, info: TensorInfo) -> Symbol:
        self.values += 1
        return Symbol(info, self.values - 1, self.id)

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


_tracer: ContextVar[_Tracer] = ContextVar("tracer")


def trace(
    function: Callable[..., object],
    name: str,
    inputs: Sequence[TensorInfo],
    capture: Callable[[Array], Constant],
) -> Trace:
    tracer = _Tracer(capture)
    token = _tracer.set(tracer)
    try:
        returned = function(*map(tracer.new_symbol, inputs))
    finally:
        _tracer.reset(token)
    values = returned if isinstance(returned, tuple | list) else (returned,)
    if not values or not all(isinstance(value, Symbol) for value in values):
        raise InvalidJobError(f"{name} returned {returned!r}; it must return a tensor or a tuple of tensors")
    outputs = tuple(tracer.symbol_for(value, f"{name}: an output") for value in values)
    return Trace(_needed(tracer.steps, outputs), tracer.constants, outputs)


def add_step(operator: Operator, operands: Sequence[Operand]) -> Symbol | tuple[Symbol, ...]:
    tracer = _tracer.get(None)
    if tracer is None:
        raise operator.refusal(
            "operators are called only inside a @pipeline; to compute a result, use engine.run(op, array)"
        )
    inputs = tuple(
        tracer.symbol_for(operand, f"{operator.label}: input {index}")
        for index, operand in enumerate(operands)
    )
    outputs = tuple(map(tracer.new_symbol, operator.validate(*(symbol.info for symbol in inputs))))
    tracer.steps.append(Step(operator, inputs, outputs))
    return outputs[0] if len(outputs) == 1 else outputs


def _needed(steps: list[Step], outputs: Sequence[Symbol]) -> list[Step]:
    wanted = {symbol.value for symbol in outputs}
    needed = []
    for step in reversed(steps):
        if any(symbol.value in wanted for symbol in step.outputs):
            wanted.update(symbol.value for symbol in step.inputs)
            needed.append(step)
    return needed[::-1]
