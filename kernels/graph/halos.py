"""Describes a graph by `Cut`s: the axes along which each output element follows one input element, with a halo."""

from collections.abc import Sequence
from typing import NamedTuple

from clspool.kernels.authoring.operator import Cut
from clspool.kernels.authoring.sizes import SizeLike, is_same, variables_of
from clspool.kernels.graph.graph import Graph
from clspool.kernels.graph.nodes import Kind, Node, position


class _Need(NamedTuple):
    """What a piece needs of one node: its part of `axis` and a halo, or with no axis all of it."""

    axis: int | None = None
    before: int = 0
    after: int = 0

    def along(self, axis: int | None, before: int = 0, after: int = 0) -> "_Need":
        return _Need() if axis is None else _Need(axis, self.before + before, self.after + after)


class _NoCutError(Exception):
    pass


def cuts_of(graph: Graph, outputs: Sequence[Node], inputs: Sequence[int | None]) -> tuple[Cut, ...]:
    """The sizes must be known. `inputs` has the graph's number for each of the job's, or `None` for a Python number."""
    cuts = []
    for axis in range(min(output.ndim for output in outputs)):
        try:
            needs = _needs(graph, outputs, axis)
        except _NoCutError:
            continue
        axes = {node.detail: need.axis for node, need in needs.items() if node.kind is Kind.INPUT}
        halo = max(need.before for need in needs.values()), max(need.after for need in needs.values())
        cuts.append(Cut(tuple(map(axes.get, inputs)), (axis,) * len(outputs), *halo))
    return tuple(cuts)


def _needs(graph: Graph, outputs: Sequence[Node], axis: int) -> dict[Node, _Need]:
    needs = dict.fromkeys(outputs, _Need(axis))
    for node in reversed(graph.nodes):
        if node in needs and node.kind is not Kind.CALL:
            operands = node.operands[0].operands if node.kind is Kind.RESULT else node.operands
            own = [_Need()] * len(operands) if needs[node].axis is None else _of_operands(node, needs[node])
            for operand, need in zip(operands, own, strict=True):
                other = needs.setdefault(operand, need)
                if other.axis != need.axis:
                    raise _NoCutError
                needs[operand] = _Need(need.axis, max(need.before, other.before), max(need.after, other.after))
    return needs


def _of_operands(node: Node, need: _Need) -> list[_Need]:
    axis = need.axis or 0
    source = node.operands[0] if node.operands else node
    keeps_leading_axes = source.shape[: axis + 1] == node.shape[: axis + 1]
    match node.kind:
        case Kind.INPUT | Kind.FORMULA:
            return [need] * len(node.operands)
        case Kind.POSITION if not _moves_with(node.index[0], axis):
            return []
        case Kind.MAP:
            moving = [number for number, index in enumerate(node.index) if _moves_with(index, axis)]
            if not moving:
                return [need if keeps_leading_axes and node.shape[axis] == 1 else _Need()]
            own, *others = moving
            if not others and is_same(node.index[own], position(axis)) and source.shape[own] == node.shape[axis]:
                return [need.along(own)]
        case Kind.RESHAPE if keeps_leading_axes:
            return [need]
        case Kind.OVERLAY if node.operands[1].shape[axis] == node.shape[axis]:
            return [need, need]
        case Kind.GATHER:
            return [_Need(), *[need] * source.ndim]
        case Kind.REDUCE if axis not in node.detail.axes:
            return [need]
        case Kind.FILTER if node.detail.modes[axis] != "wrap" or node.detail.reach(axis) == (0, 0):
            return [need.along(axis, *node.detail.reach(axis)), *[_Need()] * len(node.operands[1:])]
        case Kind.RESULT:
            for cut in source.detail[0].cuts(*(operand.info for operand in source.operands)):
                if cut.outputs[node.detail] == axis:
                    return [need.along(each, cut.before, cut.after) for each in cut.inputs]
    raise _NoCutError


def _moves_with(index: SizeLike, axis: int) -> bool:
    return position(axis).text in variables_of([index])
