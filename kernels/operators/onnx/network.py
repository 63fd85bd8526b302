"""A model as the function of a pipeline."""

import contextlib
import functools
import inspect
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import Constant, next_serial
from clspool.kernels.authoring.sizes import example_of
from clspool.kernels.operators.numpy_functions.operands import as_node, as_symbol
from clspool.kernels.operators.onnx.interpreter import Interpreter
from clspool.kernels.operators.onnx.model import Model, Port
from clspool.kernels.operators.onnx.table import NotKnownError
from clspool.kernels.tracing.number import Number
from clspool.kernels.tracing.pipeline import Pipeline
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.tracer import tracer


class Network:
    """The whole model is one call on the tape, like a NumPy function's implementation, and so sees each `Size`."""

    def __init__(self, model: Model, precision: str) -> None:
        self.model = model
        self.precision = precision
        self.__name__ = model.name

    @property
    def __signature__(self) -> inspect.Signature:
        """Any number of inputs, since a model's names need not be Python's. `_run` checks them."""
        return inspect.Signature([inspect.Parameter("inputs", inspect.Parameter.VAR_POSITIONAL)])

    def __call__(self, *inputs: Any) -> Any:
        return tracer().call(self.model.name, self._run, inputs, {})

    def __reduce__(self) -> tuple[Any, ...]:
        return Network, (self.model, self.precision)

    @functools.cached_property
    def _weights(self) -> dict[int, Constant]:
        """By their arrays' identity. Those are the model's own, so they need no copy."""
        arrays = (each for each in self.model.body.constants.values() if each.flags.c_contiguous)
        return {id(array): Constant(array, str(next_serial())) for array in arrays}

    def _run(self, *inputs: Any) -> Any:
        try:
            values = dict(zip([port.name for port in self.model.inputs], self._checked(inputs), strict=True))
            tracer().snapshots.update(self._weights)
            outputs = None
            with contextlib.suppress(NotKnownError):  # what is computed from sizes is known once they are plain
                outputs = Interpreter(self.precision).run(self.model.body, values)
            outputs = outputs or Interpreter(self.precision, keeps_sizes=False).run(self.model.body, values)
            named = {port.name: _declared(port, each) for port, each in zip(self.model.outputs, outputs, strict=True)}
        except InvalidJobError as error:
            raise InvalidJobError(f"{self.model.name}: {error}") from None
        return named if len(outputs) > 1 else next(iter(named.values()))

    def _checked(self, inputs: Sequence[Any]) -> list[Symbol]:
        ports = self.model.inputs
        if len(inputs) != len(ports):
            listed = "; ".join(f"{port.name!r}, {port}" for port in ports)
            raise InvalidJobError(f"got {len(inputs)} inputs; it takes {len(ports)}{': ' * bool(ports)}{listed}")
        return [_checked_input(port, value) for port, value in zip(ports, inputs, strict=True)]


class OnnxPipeline(Pipeline):
    """What `load_onnx` gives."""

    @property
    def model(self) -> Model:
        return cast(Network, self._function).model

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(port.name for port in self.model.inputs)


def _checked_input(port: Port, value: Any) -> Symbol:
    kind = value.kind if isinstance(value, Number) else type(value)
    is_number = (
        kind in (bool, int, float) and port.dtype is not None and np.result_type(port.dtype, kind()) == port.dtype
    )
    symbol = Symbol(as_node(value, port.dtype)) if is_number else as_symbol(value)
    shape, declared = symbol.shape, symbol.shape if port.shape is None else port.shape
    fits = len(shape) == len(declared) and all(
        type(d) is not int or d == s for s, d in zip(shape, declared, strict=True)
    )
    if fits and (port.dtype is None or port.dtype == symbol.dtype):
        return symbol
    remedy = f"; convert it with astype(np.{port.dtype})" if fits else ""
    if len(shape) + 1 == len(declared) and (type(declared[0]) is not int or declared[0] == 1):
        remedy = "; for a batch of one, pass array[None]"
    given = f"{symbol.dtype} {tuple(map(example_of, shape))}"
    raise InvalidJobError(f"the input {port.name!r} is {given}; the model takes {port}{remedy}")


def _declared(port: Port, value: Any) -> Symbol:
    """An output, which is the caller's to write to."""
    if port.dtype is not None and port.dtype != value.dtype:
        raise InvalidJobError(f"its nodes give the output {port.name!r} as {value.dtype}, but it declares {port.dtype}")
    return Symbol(as_node(value))
