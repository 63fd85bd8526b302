"""Rewrites a model once, when it is loaded, so that each product's kernel does all that it can."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.operators.network.epilogue import Epilogue
from clspool.kernels.operators.onnx.interpreter import Interpreter
from clspool.kernels.operators.onnx.model import Body, Model, Step
from clspool.kernels.operators.onnx.operators.normalisations import folded
from clspool.kernels.operators.onnx.patterns import PATTERNS, match
from clspool.kernels.operators.onnx.table import TABLE

_FUNCTIONS: dict[str, Any] = {"Gelu": "gelu", "Swish": "silu", "HardSwish": "hardswish"}


def optimised(model: Model) -> Model:
    graph = _Graph(model.body)
    try:
        graph.rewrite(_fold_constants)
        graph.rewrite(_recognise_functions)
        graph.rewrite(_stabilise_log_sums)
        graph.rewrite(_gemm_as_matmul)
        graph.rewrite(_use_integers)
        graph.rewrite(_fuse_into_product)
        graph.rewrite(_join_projections)
    except InvalidJobError as error:
        raise InvalidJobError(f"{model.name}: {error}") from None
    return model._replace(body=graph.body)


class _Graph:
    """The steps by their places, which a pass replaces in turn."""

    def __init__(self, body: Body) -> None:
        self.body = body
        self.constants = dict(body.constants)

    def rewrite(self, rule: Callable[["_Graph", Step], None]) -> None:
        self._places: dict[Step, list[Step]] = {step: [step] for step in self.body.steps}
        self.makers = {name: step for step in self.body.steps for name in step.outputs}
        self.readers: defaultdict[str, list[Step]] = defaultdict(list)
        for step in self.body.steps:
            for name in step.inputs:
                self.readers[name].append(step)
        self._reads = Counter(self.body.reads)
        for step in self.body.steps:
            if self.is_untouched(step):
                rule(self, step)
        steps, needed = [], set(self.body.outputs)
        for each in reversed([step for own in self._places.values() for step in own]):
            if needed.intersection(each.outputs):
                steps.append(each)
                needed.update(each.reads)
        self.constants = {name: value for name, value in self.constants.items() if name in needed}
        self.body = Body(steps[::-1], self.constants, self.body.outputs)

    def put(self, old: Step, *new: Step) -> None:
        """Whatever no step needs any more goes at the end of the pass."""
        self._places[old] = list(new)

    def is_untouched(self, step: Step) -> bool:
        return self._places[step] == [step]

    def only_reader(self, step: Step) -> Step | None:
        reader = next(iter(self.readers[step.outputs[0]]), None) if self._reads[step.outputs[0]] == 1 else None
        return reader if reader and self.is_untouched(reader) else None

    def add(self, value: Array) -> str:
        name = f"\0{id(value)}"  # no model's own name
        self.constants[name] = value
        return name

    def floats(self, name: str) -> Any:
        """The constant of that name if it is float32, or else `None`."""
        value = self.constants.get(name)
        return value if value is not None and value.dtype == np.float32 else None


def _fold_constants(graph: _Graph, step: Step) -> None:
    """Quantised weights stay as they are, and so does whatever a branch might need."""
    entry = TABLE.get(step.op)
    if (
        step.op == "ReduceMean" and len(step.inputs) == 2 and step.inputs[1] in graph.constants
    ):  # one form to search for
        step.attributes["axes"] = graph.constants[step.inputs.pop()].tolist()
    if not entry or entry.needs_device or step.op in ("DequantizeLinear", "If"):
        return
    if all(name in graph.constants for name in step.reads):
        outputs = Interpreter().outputs_of(step, graph.constants)
        if outputs.keys() >= set(filter(None, step.outputs)):
            graph.constants |= {name: np.require(value, requirements="C") for name, value in outputs.items()}
            graph.put(step)


def _recognise_functions(graph: _Graph, step: Step) -> None:
    for form, op, inputs, numbers, attributes in PATTERNS:
        found = match(form, step.outputs[0], {}, graph.makers, graph.constants)
        if found and all(
            np.ndim(graph.floats(found[name])) == 0 and found[name] in graph.constants for name in numbers
        ):
            own = {**attributes, **{name: graph.constants[found[name]].item() for name in numbers}}
            graph.put(step, replace(step, op=op, inputs=[found[name] for name in inputs], attributes=own))
            return


def _stabilise_log_sums(graph: _Graph, step: Step) -> None:
    """Written out, the logarithm of a sum of exponentials overflows, and loses the small terms."""
    total = graph.makers.get(step.inputs[0]) if step.op == "Log" else None
    if total and total.op == "ReduceSum" and (powers := graph.makers.get(total.inputs[0])) and powers.op == "Exp":
        graph.put(
            step, replace(total, op="ReduceLogSumExp", inputs=powers.inputs + total.inputs[1:], outputs=step.outputs)
        )


def _gemm_as_matmul(graph: _Graph, step: Step) -> None:
    if step.op != "Gemm" or step.attributes["transA"]:
        return
    (a, b, c, *_), attributes = [*step.inputs, ""], step.attributes
    weights, bias = graph.floats(b), graph.floats(c)
    if weights is None or weights.ndim != 2:
        return
    weights = weights.T if attributes["transB"] else weights
    if not c or (bias is not None and bias.shape == weights.shape[1:]):
        inputs = [a, graph.add(np.multiply(weights, attributes["alpha"], order="C"))]
        inputs += [] if bias is None else [graph.add(bias * attributes["beta"])]
        graph.put(step, replace(step, op="MatMul", inputs=inputs, attributes={}))


def _use_integers(graph: _Graph, step: Step) -> None:
    """A product of two dequantised operands is one of their bytes, which can quantise its own result."""
    is_plain_gemm = step.op == "Gemm" and [step.attributes[key] for key in ("alpha", "beta", "transA")] == [1, 1, 0]
    if not (step.op in ("Conv", "MatMul") or is_plain_gemm):
        return
    is_transposed = step.op == "Conv" or step.attributes.get("transB")
    x, w = _bytes_of(graph, step.inputs[0], None), _bytes_of(graph, step.inputs[1], 0 if is_transposed else 1)
    if not (x and w):
        return
    bias, result, last = [*step.inputs, ""][2], ["", ""], step
    given, factor = graph.makers.get(bias), graph.constants[x[1]] * graph.constants[w[1]]
    if given and given.op == "DequantizeLinear" and all(name in graph.constants for name in given.reads):
        whole, scale, *zero = (graph.constants[name] for name in given.reads)
        is_alike = scale.size in (1, factor.size) and np.allclose(scale.ravel(), factor.ravel(), 1e-6, 0)
        bias = (
            given.inputs[0] if whole.dtype == np.int32 and whole.ndim == 1 and is_alike and not np.any(zero) else bias
        )
    reader = graph.only_reader(step)
    if reader and reader.op == "QuantizeLinear" and _are_per_tensor(graph, reader) and bias != [*step.inputs, "?"][2]:
        result, last = reader.inputs[1:3], reader
    if step.op == "Gemm":
        op, inputs, attributes = "com.microsoft.QGemm", [*x, *w, bias, *result], {"transB": is_transposed}
    else:
        op, inputs, attributes = f"QLinear{step.op}", [*x, *w, *result, bias], step.attributes
    graph.put(last, replace(step, op=op, inputs=inputs, outputs=last.outputs, attributes=attributes))


def _bytes_of(graph: _Graph, name: str, axis: int | None) -> list[str] | None:
    """The bytes, scale and zero point that a value is dequantised from. A constant's may vary along `axis`."""
    step = graph.makers.get(name)
    if (
        not step
        or step.op != "DequantizeLinear"
        or step.attributes.get("block_size")
        or step.attributes.get("output_dtype")
    ):
        return None
    values, scale, zero, *_ = [*step.inputs, ""]
    typed, weights = graph.constants.get(zero, graph.constants.get(values)), graph.constants.get(values)
    if typed is None or typed.dtype.itemsize != 1 or (scales := graph.floats(scale)) is None:
        return None
    is_by_column = weights is not None and weights.ndim >= 2 and step.attributes.get("axis", 1) % weights.ndim == axis
    return [values, scale, zero] if scales.size == 1 or (is_by_column and (axis == 0 or weights.ndim == 2)) else None  # type: ignore[union-attr]


def _are_per_tensor(graph: _Graph, step: Step) -> bool:
    scale, zero = (graph.constants.get(name) for name in [*step.inputs, ""][1:3])
    return scale is not None and zero is not None and scale.size == zero.size == zero.itemsize == 1


def _fuse_into_product(graph: _Graph, step: Step) -> None:
    """Its readers in turn: any that scale or shift each channel, then a residual, then an activation."""
    if step.op not in ("Conv", "MatMul"):
        return
    x, w, b, *_ = [*step.inputs, ""]
    weights, bias = graph.floats(w), graph.floats(b)
    if weights is None or (b and bias is None) or (step.op == "MatMul" and weights.ndim != 2) or weights.ndim < 2:
        return
    if bias is not None and bias.shape != (weights.shape[step.op == "MatMul"],):  # its first job will say so
        return
    is_conv, last, residual, epilogue = step.op == "Conv", step, "", Epilogue()
    channels = (len(weights), *[1] * (weights.ndim - 2)) if is_conv else weights.shape[1:]
    while (reader := graph.only_reader(last)) and (terms := _affine(graph, reader, last, channels, is_conv=is_conv)):
        if terms[0] is not None:
            w = graph.add(weights := weights * (terms[0].reshape(-1, *channels[1:], 1) if is_conv else terms[0]))
        before = np.zeros(channels[0], np.float32) if bias is None else bias
        b, last = graph.add(bias := before * (1 if terms[0] is None else terms[0]) + terms[1]), reader
    if (reader := graph.only_reader(last)) and reader.op in ("Add", "Sum") and len(reader.inputs) == 2:
        residual, last = reader.inputs[reader.inputs[0] == last.outputs[0]], reader
        graph.put(last)  # so that a product on its other side does not take it too
    if (
        (reader := graph.only_reader(last))
        and reader.inputs[0] == last.outputs[0]
        and (own := _epilogue(graph, reader))
    ):
        epilogue, last = own, reader
    attributes = step.attributes | {"epilogue": epilogue}
    graph.put(last, replace(step, inputs=[x, w, b, residual], outputs=last.outputs, attributes=attributes))


def _join_projections(graph: _Graph, step: Step) -> None:
    """Products of one input that are then split into heads, as queries, keys and values are, become one."""

    def is_projection(each: Step) -> bool:
        is_plain = each.op == "MatMul" and each.attributes == {"epilogue": Epilogue()} and not each.inputs[3]
        return is_plain and any(reader.op == "Reshape" for reader in graph.readers[each.outputs[0]])

    if not is_projection(step):
        return
    steps = [each for each in graph.readers[step.inputs[0]] if is_projection(each) and each.inputs[0] == step.inputs[0]]
    weights = [graph.constants[each.inputs[1]] for each in steps]
    if len(steps) < 2 or len({len(each) for each in weights}) > 1:
        return
    widths = [each.shape[1] for each in weights]
    biases = [
        graph.constants.get(each.inputs[2], np.zeros(width, np.float32))
        for each, width in zip(steps, widths, strict=True)
    ]
    inputs = [step.inputs[0], graph.add(np.concatenate(weights, 1)), graph.add(np.concatenate(biases))]
    joined = replace(step, inputs=inputs, outputs=[f"{inputs[1]} product"])
    split = Step("Split", joined.outputs, [each.outputs[0] for each in steps], {"axis": -1, "split": widths})
    for each in steps:
        graph.put(each)
    graph.put(step, joined, split)


def _affine(
    graph: _Graph, step: Step, source: Step, channels: tuple[int, ...], *, is_conv: bool
) -> tuple[Any, Any] | None:
    """The step as a factor, or `None`, and a term, each for every channel, if that is all that it does."""
    others = [graph.floats(name) for name in step.inputs if name != source.outputs[0]]
    if any(each is None for each in others):
        return None
    if step.op == "BatchNormalization" and is_conv and len(step.outputs) == 1 and step.inputs[0] == source.outputs[0]:
        is_valid = all(np.shape(each) == channels[:1] for each in others)
        return folded(*others, epsilon=step.attributes["epsilon"]) if is_valid else None
    other = others[0] if step.op in ("Add", "Mul") and len(others) == 1 else None
    if other is None or other.shape not in ((), (1,), channels, *[(1, *channels)] * is_conv):
        return None
    values = np.broadcast_to(other.reshape(-1), channels[0])
    return (None, values) if step.op == "Add" else (values, 0) if np.isfinite(values).all() else None


def _epilogue(graph: _Graph, step: Step) -> Epilogue | None:
    attributes = step.attributes
    if step.op == "Clip":
        given = [
            graph.floats(name) if name else end
            for name, end in zip([*step.inputs, "", ""][1:], (-np.inf, np.inf), strict=False)
        ]
        if any(each is None or np.ndim(each) or np.isnan(each) for each in given):
            return None
        return Epilogue(float(attributes.get("min", given[0])), float(attributes.get("max", given[1])))
    if step.op in _FUNCTIONS and attributes.get("approximate", "none") == "none" and attributes.get("alpha", 1) == 1:
        return Epilogue(function=_FUNCTIONS[step.op])
    return {"Relu": Epilogue(low=0), "LeakyRelu": Epilogue(slope=attributes.get("alpha", 1))}.get(step.op)
