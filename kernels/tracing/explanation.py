"""Describes what a device would do for one job, in the user's terms and without compiling anything."""

import textwrap
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from clspool.kernels.authoring.dtypes import C_TYPES
from clspool.kernels.authoring.job_table import Routine
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.program import Program
from clspool.kernels.authoring.sizes import Guards
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import NumberInfo, TensorInfo
from clspool.kernels.graph.fusion import IS_AN_OUTPUT, Kernel
from clspool.kernels.graph.graph import COPY, in_order
from clspool.kernels.graph.nodes import Kind, Node, Origin
from clspool.kernels.planning.plan import Plan
from clspool.kernels.planning.recorder import record_plan
from clspool.kernels.tracing.composite import trace_of
from clspool.kernels.tracing.cutting import why_not_cut
from clspool.kernels.tracing.schedule import Schedule
from clspool.kernels.tracing.shapes import sizes_in
from clspool.kernels.tracing.traces import Trace

_NAMES_WIDTH = 56


class Stage(NamedTuple):
    """The launches of one fused kernel or one operator, each by its program. `steps` are lines of text."""

    launches: Sequence[Program]
    read: int
    written: int
    steps: Sequence[str]
    is_once: bool = False


class Explanation(NamedTuple):
    """`sharing` says whether jobs of other sizes share the launches, and `doubles` are the steps in float64."""

    stages: Sequence[Stage]
    sharing: str
    obstacle: str | None  # to cutting
    doubles: Sequence[str]

    def text(self) -> str:
        rows, count = [("Launch", "Bytes read", "Bytes written", "Steps")], 0
        for launches, read, written, (first, *others), is_once in self.stages:
            start, count = count + 1, count if is_once else count + len(launches)
            number = "once" if is_once else f"{start}-{count}" if count > start else str(count)
            rows += [(number, f"{read:,}", f"{written:,}", first), *(("", "", "", line) for line in others)]
        if len(each_job := [stage for stage in self.stages if not stage.is_once]) > 1:
            read, written = sum(stage.read for stage in each_job), sum(stage.written for stage in each_job)
            rows.append(("all", f"{read:,}", f"{written:,}", ""))
        a, b, c = (max(len(row[column]) for row in rows) for column in range(3))
        table = [
            f"{number:{a}}  {read:>{b}}  {written:>{c}}  {steps}".rstrip() for number, read, written, steps in rows
        ]
        facts = {
            "Other sizes": [self.sharing],
            "Cutting": [f"not possible: {self.obstacle}" if self.obstacle else "possible"],
            "float64": self.doubles or ["none"],
        }
        return "\n".join([*(table if self.stages else ["Nothing is launched."]), "", *labelled(facts)])

    def source(self) -> str:
        programs = dict.fromkeys(program for stage in self.stages for program in stage.launches)
        return "\n\n".join(f"// ==== {program.name} ====\n{program.source.rstrip()}" for program in programs)


def explanation_of(
    operator: Operator, target: Target, inputs: Sequence[TensorInfo], constants: Sequence[int]
) -> Explanation:
    """For valid inputs. `constants` are the positions of those that are constant."""
    if (trace := trace_of(operator, inputs)) is None:
        plan = record_plan(operator, target, inputs, constants=constants).plan
        return explanation_of_plan(operator, inputs, plan)
    infos, constants = trace.graph_inputs(inputs, constants)
    sizes = sizes_in(infos)
    schedule = trace.fused.schedule(target, constants, sizes)
    stages = [stage for stage in _stages(trace, schedule, trace.fused.guards_at(sizes)) if stage.launches]
    doubles = [node for node in schedule.graph.nodes if _computes_in_double(node)]
    return Explanation(stages, _sharing(trace, schedule), why_not_cut(operator, inputs), _lines(doubles))


def explanation_of_plan(operator: Operator, inputs: Sequence[TensorInfo], plan: Plan) -> Explanation:
    """For an operator that has no trace."""
    outputs = operator.validate(*inputs)
    stages = [stage for stage in _planned(plan, inputs, outputs, [operator.label]) if stage.launches]
    sharing = "share this launch" if plan.table else "need launches of their own"
    doubles = [operator.label] if _has_double([*inputs, *outputs]) else []
    return Explanation(stages, sharing, why_not_cut(operator, inputs), doubles)


def labelled(facts: Mapping[str, Sequence[str]]) -> Iterator[str]:
    for label, lines in facts.items():
        yield from (f"{'' if number else label + ':':13}{line}" for number, line in enumerate(lines))


def _stages(trace: Trace, schedule: Schedule, guards: Guards) -> Iterator[Stage]:
    """`guards` has the job's sizes."""

    def known(info: TensorInfo) -> TensorInfo:
        return TensorInfo(map(guards.example, info.shape), info.dtype)

    order = {node: number for number, node in enumerate(schedule.graph.nodes)}
    needed = set(in_order(schedule.graph.outputs[:-1] if trace.status else schedule.graph.outputs))
    constants: set[Hashable] = {*schedule.constants, *schedule.captured}
    for step in schedule.steps:
        work, kernel = step.work, step.kernel
        inputs, outputs = ([known(each.info) for each in values] for values in (step.inputs, step.outputs))
        lines = _lines(sorted([*kernel.fused, *kernel.roots], key=order.__getitem__)) or [schedule.label]
        if needed.isdisjoint(kernel.roots):
            lines.append("(only checks the job's data)")
        elif kernel.reason != IS_AN_OUTPUT and step is not schedule.steps[-1]:
            lines.append(f"({kernel.roots[0].origin.name or 'it'} is not fused: {kernel.reason})")
        if isinstance(work, Routine):
            programs, written = [launch.program for launch in work.launches], sum(each.nbytes for each in outputs)
            yield Stage(programs, _bytes_read(kernel, inputs, guards), written, lines, kernel.is_derived)
        elif work is not None:
            positions = [number for number, each in enumerate(step.inputs) if each.key in constants]
            plan = record_plan(work, schedule.target, inputs, constants=positions).plan
            stages = _planned(plan, inputs, outputs, lines)
            yield from (stage._replace(is_once=stage.is_once or kernel.is_derived) for stage in stages)
        if kernel.is_derived:
            constants.update(each.key for each in step.outputs)


def _planned(
    plan: Plan, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo], lines: Sequence[str]
) -> Iterator[Stage]:
    for _, derived in plan.derivations:
        programs, read = [launch.program for launch in derived.launches], sum(each.nbytes for each in derived.residents)
        yield Stage(programs, read, derived.output_bytes, [f"{lines[0]}, on its constants"], is_once=True)
    read, written = (sum(info.nbytes for info in infos) for infos in (inputs, outputs))
    yield Stage([launch.program for launch in plan.launches], read, written, lines)


def _bytes_read(kernel: Kernel, inputs: Sequence[TensorInfo], guards: Guards) -> int:
    """Each element counts once. Of an array that is only sliced or indexed, no more count than are picked."""
    nbytes, computed = sum(info.nbytes for info in inputs), [*kernel.roots, *kernel.fused]
    for source in kernel.reads:
        readers = [node for node in computed if source in node.operands]
        if readers and all(node.kind in (Kind.MAP, Kind.GATHER) and node.operands[0] is source for node in readers):
            unread = guards.example(source.size) - sum(guards.example(node.size) for node in readers)
            nbytes -= max(unread, 0) * source.dtype.itemsize
    return nbytes


def _sharing(trace: Trace, schedule: Schedule) -> str:
    kernels = [step.kernel for step in schedule.steps if isinstance(step.work, Operator) and not step.kernel.is_derived]
    alone, fixers = _placed(kernel.roots[0].origin for kernel in kernels), _placed(trace.size_fixers)
    if fixers and not trace.fused.is_general:
        return f"need launches of their own, since the sizes are fixed by {fixers}"
    if alone and not schedule.reads_table:
        return f"need launches of their own, for {alone}"
    exception = f" except those of {alone}" if alone else ""
    condition = f", if they agree in the sizes fixed by {fixers}" if fixers else ""
    return f"share these launches{exception}{condition}"


def _computes_in_double(node: Node) -> bool:
    if node.kind is Kind.CALL:
        return _has_double([*node.operands, *node.detail[1]])
    computes = node.kind in (Kind.FORMULA, Kind.REDUCE, Kind.FILTER) and node.detail != COPY
    return computes and _has_double([node, *node.operands])


def _has_double(values: Iterable[Node | TensorInfo]) -> bool:
    return any(C_TYPES[value.dtype].startswith("double") for value in values if type(value) is not NumberInfo)


def _lines(nodes: Iterable[Node]) -> list[str]:
    """The names of the steps that made these nodes, beside the user's lines."""
    names: dict[tuple[str, int], dict[str, None]] = {}
    for node in nodes:
        if node.origin.name and node.kind is not Kind.SCALAR:
            names.setdefault(node.origin[1:], {})[node.origin.name] = None
    places = {place: f"{Path(place[0]).name}:{place[1]}  " if place[0] else "" for place in sorted(names)}
    width = max(map(len, places.values()), default=0)
    return [
        f"{'' if number else text:{width}}{line}"
        for place, text in places.items()
        for number, line in enumerate(textwrap.wrap(", ".join(names[place]), _NAMES_WIDTH))
    ]


def _placed(origins: Iterable[Origin]) -> str:
    texts = (f"{name} ({Path(file).name}:{line})" if file else name for name, file, line in origins)
    return " and ".join(dict.fromkeys(texts))
