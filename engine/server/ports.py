"""The names of an operator's inputs and outputs, which HTTP needs and a socket does not."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from clspool.engine.dispatch.admission import JobType
from clspool.engine.server.inference import datatype_of
from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import Array, DType
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.operators.parameters import POSITIONAL, names_its_inputs, parameters_of


def input_names(operator: Operator, count: int) -> list[str]:
    """At least `count`, unless the operator names all that it takes."""
    parameters = parameters_of(operator) if names_its_inputs(operator) else {}
    names = [name for name, each in parameters.items() if each.kind in POSITIONAL]
    takes_more = not parameters or any(each.kind is each.VAR_POSITIONAL for each in parameters.values())
    return names + [f"input{number}" for number in range(len(names), count if takes_more else 0)]


def output_names(operator: Operator, names: Sequence[str] | None, count: int) -> list[str]:
    if model := model_of(operator):
        return [port.name for port in model.outputs]
    return list(names or (f"output{number}" for number in range(count)))


def in_order(label: str, operator: Operator, inputs: Mapping[str, Array]) -> list[Any]:
    """A parameter that is left out before a later one gets its default."""
    names = input_names(operator, len(inputs))
    if unknown := [name for name in inputs if name not in names]:
        raise InvalidJobError(f"{label} has no input {reprlib.repr(unknown[0])}; it has {reprlib.repr(names)}")
    parameters = parameters_of(operator) if names_its_inputs(operator) else {}
    defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
    while names and names[-1] in defaults and names[-1] not in inputs:
        names.pop()
    if missing := [name for name in names if name not in inputs and name not in defaults]:
        raise InvalidJobError(f"{label} needs the input {missing[0]!r}")
    return [inputs[name] if name in inputs else defaults[name] for name in names]


def describe(operator: Operator, latest: JobType | None) -> dict[str, list[dict[str, object]]]:
    """Only a model declares dtypes and shapes. Any other operator has the dtypes and ranks of its `latest` job."""
    if model := model_of(operator):
        return {"inputs": [_port(*each) for each in model.inputs], "outputs": [_port(*each) for each in model.outputs]}
    inputs, outputs = (latest.signature.inputs, latest.outputs) if latest else ((), ())
    return {
        "inputs": _ports(input_names(operator, len(inputs) or 1), inputs),
        "outputs": _ports(output_names(operator, latest and latest.names, len(outputs)), outputs),
    }


def model_of(operator: Operator) -> Any:
    """Found by its attribute, since ONNX's modules need a package that may be missing."""
    return getattr(operator, "model", None) if names_its_inputs(operator) else None


def _ports(names: Sequence[str], infos: Sequence[TensorInfo]) -> list[dict[str, object]]:
    known = [_port(name, info.dtype, [-1] * len(info.shape)) for name, info in zip(names, infos, strict=False)]
    return known + [_port(name, None, None) for name in names[len(infos) :]]


def _port(name: str, dtype: DType | None, shape: Sequence[int | str] | None) -> dict[str, object]:
    sizes = [-1] if shape is None else [size if type(size) is int else -1 for size in shape]
    return {"name": name, "datatype": datatype_of(dtype), "shape": sizes}
