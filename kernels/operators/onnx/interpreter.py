"""Runs a model's steps by the table: on the host where their inputs are known, and else on a pipeline's tensors.

`Shape` gives an array of objects, each a `Size` or an int, so that one trace can hold for inputs of any size.
"""

from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.sizes import Size
from clspool.kernels.graph.nodes import current_origin
from clspool.kernels.operators.numpy_functions.operands import as_symbol
from clspool.kernels.operators.onnx.model import Body, Step
from clspool.kernels.operators.onnx.reading import function_body
from clspool.kernels.operators.onnx.table import TABLE, Entry, NotKnownError
from clspool.kernels.tracing.symbol import Symbol

_REFUSALS = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, MemoryError)


class Interpreter:
    """Unless `keeps_sizes`, each size that a step reads becomes a plain number, and the trace holds only for that."""

    def __init__(self, precision: str = "float32", *, keeps_sizes: bool = True) -> None:
        self._precision = precision
        self._keeps_sizes = keeps_sizes

    def run(self, body: Body, outer: MutableMapping[str, Any]) -> list[Any]:
        values = ChainMap(dict(body.constants), outer)
        for step in body.steps:
            values.update(self.outputs_of(step, values))
        if missing := [name for name in body.outputs if name not in values]:
            raise _no_such_output(missing[0], body.steps)
        return [_plain(values[name]) for name in body.outputs]

    def outputs_of(self, step: Step, values: MutableMapping[str, Any]) -> dict[str, Any]:
        token = current_origin.set(current_origin.get()._replace(name=step.op))
        try:
            if missing := [name for name in step.inputs if name and name not in values and not step.node]:
                raise InvalidJobError(f"it reads {missing[0]!r}, an optional output that is not supported")
            inputs = [values.get(name) for name in step.inputs]
            with np.errstate(all="ignore"):
                results = self._by_function(step, inputs) if step.node else self._by_table(step, inputs, values)
        except _REFUSALS as error:
            raise (NotKnownError if type(error) is NotKnownError else InvalidJobError)(f"{step}: {error}") from None
        finally:
            current_origin.reset(token)
        return {name: self._settled(value) for name, value in zip(step.outputs, results, strict=False) if name}

    def _by_function(self, step: Step, inputs: Sequence[Any]) -> Sequence[Any]:
        inputs = list(map(_plain, inputs))
        names, body = function_body(step, inputs)
        given = {**dict.fromkeys(names), **dict(zip(names, inputs, strict=False))}
        wanted = [own for own, name in zip(body.outputs, step.outputs, strict=True) if name]
        results = iter(self.run(body._replace(outputs=wanted), given))
        return [next(results) if name else None for name in step.outputs]

    def _by_table(self, step: Step, inputs: Sequence[Any], values: MutableMapping[str, Any]) -> Sequence[Any]:
        entry = TABLE[step.op]
        context = {
            "opset": step.attributes.get("opset", step.opset),  # onnxruntime's own operators state ONNX's
            "outputs": len(step.outputs),
            "precision": self._precision,
            "run": lambda body: self.run(body, values),
        }
        keywords = step.attributes | {name: value for name, value in context.items() if name in entry.parameters}
        results = entry.function(*_arguments(entry, inputs), **keywords)
        return results if isinstance(results, tuple | list) else (results,)

    def _settled(self, value: Any) -> Any:
        if isinstance(value, Symbol):
            return value
        array = np.asarray(value, object if type(value) is Size else None)
        return array if self._keeps_sizes and _has_sizes(array) else _plain(array)


def _arguments(entry: Entry, inputs: Sequence[Any]) -> list[Any]:
    names = [*entry.parameters, *[""] * len(inputs)]
    given = list(zip(names, inputs, strict=False))
    if unknown := [name for name, value in given if name in entry.known and isinstance(value, Symbol)]:
        raise NotKnownError(f"its {unknown[0]} must not depend on a job's values; make that a constant of the model")
    is_traced = any(isinstance(value, Symbol) or (name in entry.known and _has_sizes(value)) for name, value in given)
    arguments: list[Any] = []
    for name, value in given:
        if value is not None and name in entry.known:
            value = value.tolist()
        elif value is not None and (is_traced or entry.needs_device or not entry.takes_sizes):
            # One tensor is enough to take a call to the device, and the others may be of use as they are.
            is_first = not arguments and (is_traced or entry.needs_device)
            value = as_symbol(_plain(value)) if is_first else _plain(value)
        arguments.append(value)
    return arguments


def _has_sizes(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object and any(type(each) is Size for each in value.flat)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.array([int(each) for each in value.flat], np.int64).reshape(value.shape)
    return value


def _no_such_output(name: str, steps: Sequence[Step]) -> InvalidJobError:
    step = next((each for each in steps if name in each.outputs), "a function")
    return InvalidJobError(f"{step}: its optional output {name!r} is not supported")
