"""Reads and checks an ONNX file. This is the only module that sees its messages."""

import contextlib
import graphlib
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import helper, numpy_helper

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import C_TYPES, Array, DType
from clspool.kernels.operators.onnx import operators  # noqa: F401 (importing it fills the table)
from clspool.kernels.operators.onnx.model import Body, Model, Port, Step
from clspool.kernels.operators.onnx.table import TABLE

_OLDEST_OPSET = 7
_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


def read_model(source: object) -> Model:
    path = Path(source).absolute() if isinstance(source, str | os.PathLike) else None
    try:
        proto = _parse(path or source)
        opsets = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in proto.opset_import}
        _check_opset(opsets)
        reader = _Reader(opsets, path.parent if path else None)
        graph = proto.graph
        given = {each.name for each in graph.initializer}
        inputs = [reader.port(each, "input") for each in graph.input if each.name not in given]
        outputs = [reader.port(each, "output") for each in graph.output]
        body = reader.graph(graph, {each.name for each in inputs})
        reader.check_support()
    except InvalidJobError as error:
        raise InvalidJobError(f"{path.name if path else 'the ONNX model'}: {error}") from None
    files = (path, *reader.files) if path else ()
    return Model(path.name if path else graph.name or "model", inputs, outputs, body, files)


def function_body(step: Step, inputs: Sequence[Any]) -> tuple[list[str], Body]:
    """ONNX's own definition of the step for inputs of these shapes and dtypes, and its names for the inputs."""
    node = onnx.NodeProto.FromString(step.node)
    schema: Any = onnx.defs.get_schema(step.op, step.opset)
    if schema.has_context_dependent_function:
        types = [
            onnx.TypeProto()
            if each is None
            else helper.make_tensor_type_proto(
                helper.np_dtype_to_tensor_dtype(each.dtype),
                [size if type(size) is int else None for size in each.shape],
            )
            for each in inputs
        ]
        version = _nearest(schema.context_dependent_function_opset_versions, step.opset)
        data = schema.get_context_dependent_function_with_opset_version(
            version, step.node, [each.SerializeToString() for each in types]
        )
    else:
        data = schema.get_function_with_opset_version(_nearest(schema.function_opset_versions, step.opset))
    function = onnx.FunctionProto.FromString(data)
    if not function.node:
        raise InvalidJobError("ONNX defines it for no such inputs and attributes")
    defaults = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.name}
    opsets = {each.domain: each.version for each in function.opset_import}
    reader = _Reader(opsets, None, defaults | {each.name: each for each in node.attribute})
    steps = list(map(reader.step, function.node))
    reader.check_support()
    return list(function.input), Body(steps, {}, list(function.output)[: len(step.outputs)])


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((each for each in versions if each <= opset), default=min(versions))


def _parse(source: object) -> onnx.ModelProto:
    try:
        data = source.read_bytes() if isinstance(source, Path) else source
        proto = onnx.ModelProto.FromString(bytes(data)) if isinstance(data, bytes | bytearray | memoryview) else data
    except OSError as error:
        raise InvalidJobError(f"cannot be read: {error.strerror}") from None
    except ValueError as error:  # a path that no file can have
        raise InvalidJobError(f"cannot be read: {error}") from None
    except DecodeError:
        raise InvalidJobError("it is not an ONNX model, or it is cut short") from None
    if not isinstance(proto, onnx.ModelProto):
        raise InvalidJobError(f"got a {type(source).__name__}; pass a path, bytes or an onnx.ModelProto")
    if not (proto.graph.output and proto.opset_import):
        missing = "opset" if proto.graph.output else "graph with an output"
        raise InvalidJobError(f"it has no {missing}, so it is not an ONNX model, or it is cut short")
    try:
        return onnx.inliner.inline_local_functions(proto) if proto.functions else proto
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise InvalidJobError(f"its functions are invalid: {error}") from None


def _check_opset(opsets: Mapping[str, int]) -> None:
    opset, newest = opsets.get("", _OLDEST_OPSET), onnx.defs.onnx_opset_version()
    if opset < _OLDEST_OPSET:
        raise InvalidJobError(f"its opset is {opset}; export it again with {_OLDEST_OPSET} or later")
    if opset > newest:
        raise InvalidJobError(f"its opset is {opset}, and the installed onnx knows up to {newest}; upgrade onnx")


class _Reader:
    """It notes all that is not supported, and reads on. `arguments` are the attributes of a function's caller."""

    def __init__(
        self, opsets: Mapping[str, int], folder: Path | None, arguments: Mapping[str, onnx.AttributeProto] | None = None
    ) -> None:
        self.files: set[Path] = set()
        self._opsets = opsets
        self._folder = folder
        self._arguments = arguments
        self._unsupported: defaultdict[str, list[str]] = defaultdict(list)

    def check_support(self) -> None:
        reasons = []
        for reason, names in self._unsupported.items():
            shown = ", ".join(repr(name) for name in names if name)
            reasons.append(f"{reason} ({shown})" if shown else reason)
        if reasons:
            raise InvalidJobError(f"these are not supported: {'; '.join(reasons)}")

    def port(self, value: onnx.ValueInfoProto, role: str) -> Port:
        kind, tensor = value.type.WhichOneof("value"), value.type.tensor_type
        if kind not in ("tensor_type", None):
            self._unsupported[f"an {role} of {kind}"].append(value.name)
        sizes = (each.dim_value if each.HasField("dim_value") else each.dim_param or "?" for each in tensor.shape.dim)
        shape = tuple("?" if type(size) is int and size < 0 else size for size in sizes)
        dtype = self._dtype(tensor.elem_type, f"an {role} of", value.name) if tensor.elem_type else None
        return Port(value.name, dtype, shape if tensor.HasField("shape") else None)

    def graph(self, graph: onnx.GraphProto, outer: Iterable[str] | None) -> Body:
        """`outer` has the names that it may use from outside. A branch's are checked with the graph around it."""
        for each in graph.sparse_initializer:
            self._unsupported["a sparse initializer"].append(each.values.name)
        constants = {each.name: self._tensor(each) for each in graph.initializer}
        body = Body(_in_order(list(map(self.step, graph.node))), constants, [each.name for each in graph.output])
        if outer is not None and not self._unsupported:
            _check_names(body, set(outer))
        return body

    def step(self, node: onnx.NodeProto) -> Step:
        domain = "" if node.domain == "ai.onnx" else node.domain
        op, opset = f"{domain}.{node.op_type}" if domain else node.op_type, self._opsets.get(domain, 0)
        if not all(isinstance(each, str) for each in (op, node.op_type, node.name, *node.input, *node.output)):
            raise InvalidJobError("it is damaged: a node has a name that is not text")
        step, entry = Step(op, list(node.input), list(node.output), {}, opset, node.name), TABLE.get(op)
        schema: Any = onnx.defs.get_schema(op, opset) if not domain and onnx.defs.has(op, opset) else None
        given = self._attributes(node)
        if schema and self._arguments is None:
            _check_node(node, schema, step)
        if entry is None and schema and (schema.has_function or schema.has_context_dependent_function):
            step.node = helper.make_node(op, node.input, node.output).SerializeToString() + b"".join(
                onnx.NodeProto(attribute=[each]).SerializeToString() for each in given.values()
            )
        elif entry is None or not (schema or domain):
            self._unsupported[f"{op} in opset {opset}" if entry else op].append(node.name)
        else:
            listed = schema.attributes.items() if schema else ()
            defaults = {name: each.default_value for name, each in listed if each.default_value.name}
            for name, attribute in (defaults | given).items():
                value = self._value(name, attribute, step)
                if name in entry.parameters:
                    step.attributes[name] = value
                elif name not in defaults or value != self._value(name, defaults[name], step):
                    self._unsupported[f"{op} with {name}={value!r}"].append(node.name)
        return step

    def _attributes(self, node: onnx.NodeProto) -> dict[str, onnx.AttributeProto]:
        given = {}
        for each in node.attribute:
            if own := (self._arguments or {}).get(each.ref_attr_name) if each.ref_attr_name else each:
                given[each.name] = own
                if own is not each:
                    given[each.name] = onnx.AttributeProto.FromString(own.SerializeToString())
                    given[each.name].name = each.name
        return given

    def _value(self, name: str, attribute: onnx.AttributeProto, step: Step) -> Any:
        try:
            value = helper.get_attribute_value(attribute)
        except ValueError:
            raise InvalidJobError(f"the node {step} is invalid: its {name} has no type") from None
        if isinstance(value, onnx.TensorProto):
            return self._tensor(value)
        if isinstance(value, onnx.GraphProto):
            return self.graph(value, None)
        if name in _DTYPE_ATTRIBUTES and type(value) is int:
            return self._dtype(value, f"{step.op} to", step.name) if value else None
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _dtype(self, number: int, role: str, name: str) -> DType:
        is_known = number in helper.get_all_tensor_dtypes()
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(number) if is_known else object)
        if dtype not in C_TYPES or dtype.kind == "c":
            kind = onnx.TensorProto.DataType.Name(number).lower() if is_known else f"type {number}"
            self._unsupported[f"{role} {kind}"].append(name)
        return dtype

    def _tensor(self, tensor: onnx.TensorProto) -> Array:
        dtype = self._dtype(tensor.data_type, "a tensor of", tensor.name)
        try:
            if dtype not in C_TYPES:
                return np.zeros(0)
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                return self._external(tensor, dtype)
            return numpy_helper.to_array(tensor)
        except InvalidJobError:
            raise
        except (ValueError, TypeError, OverflowError) as error:
            raise InvalidJobError(f"the tensor {tensor.name!r} is invalid: {error}") from None

    def _external(self, tensor: onnx.TensorProto, dtype: DType) -> Array:
        facts = {each.key: each.value for each in tensor.external_data}
        location, offset = facts.get("location", ""), int(facts.get("offset", 0))
        subject = f"the tensor {tensor.name!r} is in the file {location!r}"
        if self._folder is None:
            raise InvalidJobError(f"{subject}; pass the model's path, so that it can be found")
        path = Path(os.path.realpath(self._folder / location))
        if not path.is_relative_to(self._folder.resolve()):
            raise InvalidJobError(
                f"{subject}, which leads out of the model's folder; copy it there, in place of any link"
            )
        nbytes = math.prod(tensor.dims) * dtype.itemsize
        if min(offset, *tensor.dims, 0) < 0 or int(facts.get("length", nbytes)) != nbytes:
            raise ValueError("its shape, offset and length do not agree")
        try:
            if not path.is_file():
                raise InvalidJobError(f"{subject}, which is missing from {self._folder}")
            if (size := path.stat().st_size) < offset + nbytes:
                raise InvalidJobError(f"{subject}, which is cut short: it has {size:,} bytes of {offset + nbytes:,}")
            self.files.add(path)
            return np.fromfile(path, dtype, nbytes // dtype.itemsize, offset=offset).reshape(tensor.dims)
        except OSError as error:
            raise InvalidJobError(f"{subject}, which cannot be read: {error.strerror}") from None


def _check_node(node: onnx.NodeProto, schema: Any, step: Step) -> None:
    """Not by ONNX's checker, which also refuses models that every runtime takes, and looks at files."""
    given = {each.name: each.type for each in node.attribute}
    reasons = [f"it has no attribute {name!r}" for name in given if name not in schema.attributes]
    for name, attribute in schema.attributes.items():
        if given.get(name, None if attribute.required else int(attribute.type)) != int(attribute.type):
            reasons.append(f"its attribute {name!r} must be given as {attribute.type.name}")
    for kind, names, least, most in (
        ("inputs", node.input, schema.min_input, schema.max_input),
        ("outputs", node.output, schema.min_output, schema.max_output),
    ):
        if not least <= len(names) <= most:
            reasons.append(f"it has {len(names)} {kind}")
    if reasons:
        raise InvalidJobError(f"the node {step} is invalid in opset {step.opset}: {reasons[0]}")


def _in_order(steps: list[Step]) -> list[Step]:
    """ONNX asks for sorted nodes, but tools such as onnxruntime's converter to float16 append theirs."""
    makers = {name: number for number, step in enumerate(steps) for name in step.outputs}
    needs = {number: [makers[name] for name in step.reads if name in makers] for number, step in enumerate(steps)}
    if any(other > number for number, others in needs.items() for other in others):
        with contextlib.suppress(graphlib.CycleError):  # `_check_names` will name a node
            return [steps[number] for number in graphlib.TopologicalSorter(needs).static_order()]
    return steps


def _check_names(body: Body, outer: set[str]) -> None:
    known = outer | body.constants.keys() | {""}
    for step in body.steps:
        if missing := [name for name in step.inputs if name not in known]:
            raise InvalidJobError(f"the node {step} reads {missing[0]!r}, which no input or earlier node gives")
        if repeated := [name for name in step.outputs if name and name in known]:
            raise InvalidJobError(f"the node {step} gives {repeated[0]!r}, which exists already")
        for branch in (each for each in step.attributes.values() if isinstance(each, Body)):
            _check_names(branch, known)
        known.update(step.outputs)
    if missing := [name for name in body.outputs if not name or name not in known]:
        raise InvalidJobError(f"no node gives the output {missing[0]!r}")
