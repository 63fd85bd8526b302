"""A graph's steps for one device, with their kernels generated and their sizes still variables."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import C_TYPES
from clspool.kernels.authoring.job_table import Routine, TableOperator
from clspool.kernels.authoring.operator import Configuration, Operator, Recorder
from clspool.kernels.authoring.sizes import Guards, Size, SizeLike
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import Tensor, TensorInfo, unchecked_info
from clspool.kernels.authoring.window import Window
from clspool.kernels.codegen.filters import generate_filter
from clspool.kernels.codegen.formulas import is_cheap
from clspool.kernels.codegen.maps import generate_map
from clspool.kernels.codegen.reductions import generate_reduction
from clspool.kernels.graph.fusion import Kernel, fuse
from clspool.kernels.graph.graph import COPY, Graph, holder, is_built_in
from clspool.kernels.graph.nodes import Kind, Node
from clspool.kernels.tracing.origins import described


class Value(NamedTuple):
    """A tensor that a step reads or writes. Values with the same `key` share their memory."""

    key: Hashable
    info: TensorInfo
    size: SizeLike


class Step(NamedTuple):
    """`work` is a routine, or an operator that needs its sizes known, or nothing for an empty tensor."""

    work: Routine | Operator | None
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    kernel: Kernel


class Schedule:
    """It holds for the sizes for which `evaluate` gives a row of values, and not `None`."""

    def __init__(self, label: str, graph: Graph, guards: Guards, target: Target, constants: frozenset[int]) -> None:
        self.label = label
        self.graph = graph
        self.target = target
        self.constants = constants
        with guards.active():
            self.steps = [self._step(kernel) for kernel in fuse(graph, constants, _is_cheap)]
            self.inputs = [Value(number, info, info.size) for number, info in enumerate(graph.inputs)]
            self.outputs = list(map(_value, graph.outputs))
        # A generated kernel may read tables of its own, beside the graph's.
        read = [each.key for step in self.steps for each in step.inputs if isinstance(each.key, Node)]
        self.captured = {node: node.detail for node in (*graph.nodes, *read) if node.kind is Kind.CONSTANT}
        works = [step.work for step in self.steps if not step.kernel.is_derived]
        # Whether jobs of unlike sizes can share some launches, and whether they can share all.
        self.reads_table = any(isinstance(work, Routine) for work in works)
        self.shares_launches = not any(isinstance(work, Operator) for work in works)
        sizes = {size.text: size for size in self._sizes() if type(size) is Size}
        self._columns = {text: column for column, text in enumerate(sizes)}
        self.evaluate = guards.function(list(sizes.values()))

    def reader(self, row: Sequence[SizeLike]) -> Callable[[SizeLike], SizeLike]:
        """What gives a size's value, from a row of `evaluate` or from the columns of many."""
        columns = self._columns
        return lambda size: row[columns[size.text]] if type(size) is Size else size

    def record(self, queue: Recorder, sizes: Sequence[int]) -> None:
        """For jobs of one shape."""
        value, tensors = self.reader(self.evaluate(*sizes) or ()), self.given_tensors(queue)
        homes = {output.key: tensor for output, tensor in zip(self.outputs, queue.outputs, strict=True)}
        for step in self.steps:
            record_step(step, queue, tensors, homes, value)

    def given_tensors(self, queue: Recorder) -> dict[Hashable, Tensor]:
        captured = [(node, queue.constant(constant)) for node, constant in self.captured.items()]
        return dict([*enumerate(queue.inputs), *captured])

    def _step(self, kernel: Kernel) -> Step:
        root = kernel.roots[0]
        if root.kind is Kind.CALL:
            operator, infos = root.detail
            inputs = tuple(map(_value, root.operands))
            outputs = tuple(Value((root, number), info, info.size) for number, info in enumerate(infos))
            if not (isinstance(operator, TableOperator) and is_built_in(operator)):
                return Step(operator, inputs, outputs, kernel)
            routine, _ = self._fitted(lambda target: (operator.routine(target, *(each.info for each in inputs)), []))
            return Step(routine, inputs, outputs, kernel)

        outputs = tuple(map(_value, kernel.roots))
        if not all(root.shape):
            return Step(None, (), outputs, kernel)
        self._check_precision(kernel)
        routine, reads = self._fitted(functools.partial(self._generate, kernel))
        return Step(routine, tuple(map(_value, reads)), outputs, kernel)

    def _generate(self, kernel: Kernel, target: Target) -> tuple[Routine, list[Node]]:
        if kernel.filter:
            return generate_filter(target, self.label, kernel.filter, kernel.roots, kernel.reads)
        if kernel.roots[0].kind is Kind.REDUCE:
            return generate_reduction(target, self.label, kernel.roots[0], kernel.reads)
        return generate_map(target, self.label, kernel.roots, kernel.reads)

    def _fitted(self, make: Callable[[Target], tuple[Routine, list[Node]]]) -> tuple[Routine, list[Node]]:
        """If a program turns out to take only smaller work-groups, it is made again as if the device did."""
        target = self.target
        while True:
            routine, reads = make(target)
            limits = [(target.for_program(launch.program), launch.group) for launch in routine.launches]
            limited = next((each for each, group in limits if each is not target and each.max_local_size < group), None)
            if limited is None:
                return routine, reads
            target = limited

    def _check_precision(self, kernel: Kernel) -> None:
        for node in () if "fp64" in self.target.features else (*kernel.roots, *kernel.fused):
            for dtype in (node.dtype, *(operand.dtype for operand in node.operands)):
                if C_TYPES[dtype].startswith("double"):
                    reason = f"this device has no {dtype}; use float32 or another device"
                    raise InvalidJobError(described(node.origin._replace(name=node.origin.name or self.label), reason))

    def _sizes(self) -> Iterator[SizeLike]:
        yield from (value.size for value in self.inputs)
        for work, inputs, outputs, _ in self.steps:
            yield from (value.size for value in (*inputs, *outputs))
            if isinstance(work, Routine):
                yield from (info.size for info in work.scratch)
                for launch in work.launches:
                    yield from (launch.items, *(size for _, size in launch.fields))
            else:
                yield from (size for value in (*inputs, *outputs) for size in value.info.shape)


def record_step(
    step: Step,
    queue: Recorder,
    tensors: dict[Hashable, Tensor],
    homes: dict[Hashable, Tensor],
    value: Callable[[SizeLike], int],
) -> None:
    """For jobs of one shape. Its outputs join `tensors`, and go to their `homes` if they have any."""

    def shaped(tensor: Tensor, wanted: Value) -> Tensor:
        return tensor.reshape(*map(value, wanted.info.shape))

    work, inputs = step.work, [tensors[each.key] for each in step.inputs]
    given = [homes.get(each.key) for each in step.outputs]
    if isinstance(work, Operator):
        given = [tensor and shaped(tensor, each) for tensor, each in zip(given, step.outputs, strict=True)]
        results = queue.record(work, *map(shaped, inputs, step.inputs), outputs=given)
    else:
        infos = tuple(
            tensor.info if tensor else unchecked_info((value(each.size),), each.info.dtype)
            for tensor, each in zip(given, step.outputs, strict=True)
        )
        # Given no outputs, the recorder would keep on the device all that is computed from constants alone.
        if work is None or not step.kernel.is_derived:
            given = [tensor or queue.scratch(info) for tensor, info in zip(given, infos, strict=True)]
        recorded = work and RoutineCall(work.configuration(value), infos, functools.partial(work.record, value=value))
        results = queue.record(recorded, *inputs, outputs=given) if recorded else tuple(filter(None, given))
    tensors.update(zip([each.key for each in step.outputs], results, strict=True))


@dataclass(eq=False)
class RoutineCall(Operator):
    """A routine whose sizes have their values, in the form that a recorder takes."""

    configuration: Configuration
    outputs: tuple[TensorInfo, ...]
    record: Callable[[Window, Recorder], None]

    @property
    def label(self) -> str:
        return self.configuration.program.name if self.configuration.program else self.configuration.config_id

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return self.outputs

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        return self.configuration

    def run(self, window: Window, queue: Recorder) -> None:
        self.record(window, queue)


def _value(node: Node) -> Value:
    owner = holder(node)
    key = (owner.operands[0], owner.detail) if owner.kind is Kind.RESULT else owner
    return Value(owner.detail if owner.kind is Kind.INPUT else key, node.info, node.size)


def _is_cheap(node: Node) -> bool:
    return node.detail == COPY or (isinstance(node.detail, str) and is_cheap(node.detail, node.dtype))
