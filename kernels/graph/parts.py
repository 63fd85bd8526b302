"""Finds the smaller graph that computes just a box of some nodes, from boxes of the arrays that they depend on.

The sizes must be known. A pass from the outputs back finds the boxes that are needed of each node, and a pass forwards
makes a node for each of those. Each primitive has a rule for both.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from typing import NamedTuple

from clspool.kernels.authoring.operator import Cut, Operator
from clspool.kernels.authoring.sizes import Guards, SizeLike, variables_of
from clspool.kernels.authoring.window import ceil_div
from clspool.kernels.graph import boxes, nodes
from clspool.kernels.graph.boxes import Box, shape_of, start_of, whole
from clspool.kernels.graph.graph import Graph
from clspool.kernels.graph.nodes import Kind, Node, current_origin, index_at, position

_SPARE = 1.5  # a filter's result is copied without its halo only if it is this many times as large with it


class Part(NamedTuple):
    """`node` holds a larger array's elements from `start` on. Only those that were asked for are sure to be right."""

    node: Node
    start: tuple[int, ...]

    def cropped(self, box: Box) -> Node:
        if (self.start, self.node.shape) == (start_of(box), shape_of(box)):
            return self.node
        return self.mapped(box, [position(axis) for axis in range(len(box))])

    def mapped(self, box: Box, index: Sequence[SizeLike]) -> Node:
        """That box of the array whose elements are the larger array's at `index`."""
        moved = [each - first for each, first in zip(_from_start(index, box), self.start, strict=True)]
        with Guards({}).active():
            return nodes.index_map(self.node, shape_of(box), moved)


class Excerpt(NamedTuple):
    """The `parts` that were asked for, from the boxes in `reads`. Calls, reductions and filters take those `passed`."""

    parts: list[Part]
    reads: list[tuple[Node, Box]]
    passed: list[tuple[Node, Box]]


class _Rule(NamedTuple):
    """For one box of a node: what it `needs`, and how to `make` it from a part for each of those."""

    needs: Sequence[tuple[Node, Box]]
    make: Callable[..., Part]


class _Call(NamedTuple):
    """A call's own box has an axis for each of its `cuts`."""

    operator: Operator
    cuts: tuple[Cut, ...]


class Cutter:
    """Makes excerpts of one graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.calls = {node: _call_of(node) for node in graph.nodes if node.kind is Kind.CALL}

    def excerpt(self, wanted: Sequence[tuple[Node, Box]], given: Container[Node]) -> Excerpt:
        """It reads the nodes that are `given`, as it does inputs and constants."""
        needs: defaultdict[Node, list[Box]] = defaultdict(list)
        for node, box in wanted:
            needs[node].append(box)
        steps: list[tuple[Node, Box, _Rule | None]] = []
        for node in reversed(self.graph.nodes):
            for box in boxes.merged(needs.pop(node, ())):
                rule = None if is_read(node, given) else self._rule(node, box)
                steps.append((node, box, rule))
                for operand, needed in rule.needs if rule else ():
                    needs[operand].append(needed)

        made: defaultdict[Node, list[tuple[Box, Part]]] = defaultdict(list)
        reads: list[tuple[Node, Box]] = []

        def part_of(need: tuple[Node, Box]) -> Part:
            return next(part for box, part in made[need[0]] if boxes.contains(box, need[1]))

        for node, box, rule in reversed(steps):
            if rule is None:
                part = Part(Node(Kind.INPUT, shape_of(box), node.dtype, detail=len(reads)), start_of(box))
                reads.append((node, box))
            else:
                token = current_origin.set(node.origin)
                try:
                    part = rule.make(*map(part_of, rule.needs))
                finally:
                    current_origin.reset(token)
            made[node].append((box, part))
        heavy = [rule for node, _, rule in steps if rule and node.kind in (Kind.CALL, Kind.REDUCE, Kind.FILTER)]
        return Excerpt(list(map(part_of, wanted)), reads, [need for rule in heavy for need in rule.needs])

    def _rule(self, node: Node, box: Box) -> _Rule:
        if node.kind is Kind.CALL:
            return _call(node, box, self.calls[node])
        if node.kind is Kind.RESULT:
            return _result(node, box, self.calls[node.operands[0]])
        if node.kind in (Kind.MAP, Kind.RESHAPE):
            return _across_seams(node, box)
        return _RULES[node.kind](node, box)


def is_read(node: Node, given: Container[Node]) -> bool:
    return node.kind in (Kind.INPUT, Kind.CONSTANT) or node in given


def _exact(box: Box, needs: Sequence[tuple[Node, Box]], make: Callable[..., Node]) -> _Rule:
    """For a `make` that takes nodes of just the boxes that it needs, and gives one of just `box`."""

    def cropping(*parts: Part) -> Part:
        operands = [part.cropped(needed) for part, (_, needed) in zip(parts, needs, strict=True)]
        with Guards({}).active():
            return Part(make(*operands), start_of(box))

    return _Rule(needs, cropping)


def _from_start(index: Sequence[SizeLike], box: Box) -> tuple[SizeLike, ...]:
    """The same index, for positions that count from the start of the box."""
    return index_at(index, [position(axis) + span.start for axis, span in enumerate(box)])


def _scalar(node: Node, box: Box) -> _Rule:
    return _exact(box, [], lambda: node)


def _position(node: Node, box: Box) -> _Rule:
    return _exact(box, [], lambda: nodes.index_value(_from_start(node.index, box)[0], shape_of(box)))


def _formula(node: Node, box: Box) -> _Rule:
    needs = [(operand, box) for operand in node.operands]
    exact = _exact(box, needs, lambda *operands: nodes.formula(node.detail, node.dtype, *operands))

    def make(*parts: Part) -> Part:
        """It keeps a filter's halo, since a crop between the two would part their kernels."""
        arrays = [part for part in parts if not _is_one_value(part.node)]
        frames = {(part.start, part.node.shape) for part in arrays}
        if len(frames) != 1 or arrays[0].node.kind not in (Kind.FILTER, Kind.FORMULA):
            return exact.make(*parts)
        ((start, shape),) = frames
        own = [part.node if part in arrays else replace(part.node, shape=shape) for part in parts]
        return Part(nodes.formula(node.detail, node.dtype, *own), start)

    return _Rule(needs, make)


def _is_one_value(node: Node) -> bool:
    return node.kind is Kind.MAP and not variables_of(node.index)


def _map(node: Node, box: Box) -> _Rule:
    (source,) = node.operands
    reached = tuple([boxes.reach(index, box, size) for index, size in zip(node.index, source.shape, strict=True)])
    return _Rule([(source, reached)], lambda part: Part(part.mapped(box, node.index), start_of(box)))


def _reshape(node: Node, box: Box) -> _Rule:
    """Each run of the operand's axes is flattened, and indexed by the offset in the matching run of the node's."""
    (source,) = node.operands
    reached: Box = ()
    lengths, offsets, index = [], [], []
    for own, other in boxes.matching_axes(node.shape, source.shape):
        first, last = (boxes.offset_of([span[end] for span in box[own]], node.shape[own]) for end in (0, -1))
        run = boxes.between(first, last, source.shape[other])
        reached += run
        lengths.append(boxes.volume(run))
        offsets.append(boxes.offset_of(start_of(run), source.shape[other]))
        index.append(boxes.offset_of(map(position, range(own.start, own.stop)), node.shape[own]))

    def make(operand: Node) -> Node:
        if operand.size == boxes.volume(box):
            return nodes.reshape(operand, shape_of(box))
        return Part(nodes.reshape(operand, lengths), tuple(offsets)).mapped(box, index)

    return _exact(box, [(source, reached)], make)


def _across_seams(node: Node, box: Box) -> _Rule:
    """A box that needs both ends of its operand is joined from two, so as not to need all that lies between."""
    rule = _RULES[node.kind]
    sides = boxes.split_at_seam(box, lambda side: boxes.volume(rule(node, side).needs[0][1]))
    if sides is None:
        return rule(node, box)
    first, second = (_across_seams(node, side) for side in sides)

    def make(*parts: Part) -> Part:
        joined = nodes.zeros(shape_of(box), node.dtype)
        for side in first.make(*parts[: len(first.needs)]), second.make(*parts[len(first.needs) :]):
            joined = nodes.overlay(
                joined, side.node, [at - span.start for at, span in zip(side.start, box, strict=True)]
            )
        return Part(joined, start_of(box))

    return _Rule([*first.needs, *second.needs], make)


def _overlay(node: Node, box: Box) -> _Rule:
    (base, patch), steps = node.operands, node.detail
    axes = list(zip(box, node.index, steps, patch.shape, strict=True))
    inner = tuple(
        range(max(ceil_div(span.start - start, step), 0), min(ceil_div(span.stop - start, step), size))
        for span, start, step, size in axes
    )
    if not all(inner):
        return _Rule([(base, box)], lambda part: part)
    if shape_of(inner) == shape_of(box):
        return _exact(box, [(patch, inner)], lambda operand: operand)
    starts = [start + own.start * step - span.start for own, (span, start, step, _) in zip(inner, axes, strict=True)]
    return _exact(box, [(base, box), (patch, inner)], lambda under, over: nodes.overlay(under, over, starts, steps))


def _gather(node: Node, box: Box) -> _Rule:
    """An index that is data may point anywhere along its axis."""
    source, *indices = node.operands
    reached = tuple(
        boxes.reach(index.index[0], box, size) if index.kind is Kind.POSITION else range(size)
        for index, size in zip(indices, source.shape, strict=True)
    )

    def make(operand: Node, *own: Node) -> Node:
        pairs = zip(own, reached, strict=True)
        moved = [nodes.index_value(i.index[0] - span.start, i.shape) if span.start else i for i, span in pairs]
        return nodes.gather(operand, moved, in_range=node.detail)

    return _exact(box, [(source, reached), *((index, box) for index in indices)], make)


def _reduce(node: Node, box: Box) -> _Rule:
    (source,), (name, axes) = node.operands, node.detail
    reached = tuple([range(size) if axis in axes else box[axis] for axis, size in enumerate(source.shape)])
    return _exact(box, [(source, reached)], lambda operand: nodes.reduce(name, operand, axes))


def _filter(node: Node, box: Box) -> _Rule:
    """The box is filtered with its halo, which comes out wrong. At the array's ends, the mode does the rest."""
    source, *others = node.operands
    reached, index = [], []
    for axis, (span, size) in enumerate(zip(box, node.shape, strict=True)):
        before, after = node.detail.reach(axis)
        start, stop, place = span.start - before, span.stop + after, position(axis)
        if node.detail.modes[axis] != "wrap":
            start, stop = max(start, 0), min(stop, size)
        elif stop - start >= size:
            start, stop = 0, size
        elif start < 0 or stop > size:
            place = (place + size) % size
        reached.append(range(start, stop))
        index.append(place)
    halo, operand = tuple(reached), _Rule([(source, tuple(reached))], lambda part: part)
    if not boxes.contains(whole(node.shape), halo):
        operand = _across_seams(Node(Kind.MAP, node.shape, source.dtype, (source,), index=tuple(index)), halo)

    def make(*parts: Part) -> Part:
        part, rest = operand.make(*parts[len(others) :]), [each.node for each in parts[: len(others)]]
        frame = tuple([range(first, first + size) for first, size in zip(part.start, part.node.shape, strict=True)])
        if boxes.volume(frame) > _SPARE * boxes.volume(halo) or not boxes.contains(whole(node.shape), frame):
            part = Part(part.cropped(halo), start_of(halo))
        return Part(nodes.filtered(part.node, node.detail, node.dtype, *rest), part.start)

    return _Rule([*((each, whole(each.shape)) for each in others), *operand.needs], make)


def _call_of(node: Node) -> _Call:
    operator = node.detail[0].for_pieces()
    cuts: dict[tuple[int, ...], Cut] = {}
    for cut in operator.cuts(*(operand.info for operand in node.operands)):
        if any(axis is not None for axis in cut.inputs):
            cuts.setdefault(cut.outputs, cut)
    return _Call(operator, tuple(cuts.values()))


def _call(node: Node, box: Box, call: _Call) -> _Rule:
    reached = [list(whole(operand.shape)) for operand in node.operands]
    starts = [max(span.start - cut.before, 0) for span, cut in zip(box, call.cuts, strict=True)]
    for span, start, cut in zip(box, starts, call.cuts, strict=True):
        cut_axes = [(own, axis) for own, axis in zip(reached, cut.inputs, strict=True) if axis is not None]
        # Lengths may differ, as by what a cropping stencil takes. All lose as much at the end, which keeps that so.
        ends = [own[axis].stop - cut.after for own, axis in cut_axes]
        ends += [info.shape[axis] for info, axis in zip(node.detail[1], cut.outputs, strict=True)]
        lost = max(min(ends) - span.stop, 0)
        for own, axis in cut_axes:
            own[axis] = range(min(start, own[axis].stop), own[axis].stop - lost)
    needs = [(operand, tuple(own)) for operand, own in zip(node.operands, reached, strict=True)]

    def make(*parts: Part) -> Part:
        if call.cuts and _are_results_alike(node, parts, call.cuts):  # cropping would copy them, to save a little halo
            operands, own = tuple([part.node for part in parts]), [parts[0].start[c.inputs[0] or 0] for c in call.cuts]
        else:
            operands, own = tuple([part.cropped(need[1]) for part, need in zip(parts, needs, strict=True)]), starts
        outputs = call.operator.validate(*(operand.info for operand in operands))
        return Part(Node(Kind.CALL, (), node.dtype, operands, (call.operator, outputs)), tuple(own))

    return _Rule(needs, make)


def _are_results_alike(call: Node, parts: Sequence[Part], cuts: Sequence[Cut]) -> bool:
    """Whether the operands are the same box of results of one shape, and each cut takes the same axis of them all."""
    places = {
        (part.node.kind, part.start, part.node.shape, of.shape) for part, of in zip(parts, call.operands, strict=True)
    }
    return len(places) == 1 and parts[0].node.kind is Kind.RESULT and all(len(set(c.inputs)) == 1 for c in cuts)


def _result(node: Node, box: Box, call: _Call) -> _Rule:
    axes = [cut.outputs[node.detail] for cut in call.cuts]

    def make(run: Part) -> Part:
        info, starts = run.node.detail[1][node.detail], dict(zip(axes, run.start, strict=True))
        start = tuple([starts.get(axis, 0) for axis in range(node.ndim)])
        if info.ndim != node.ndim or any(s.stop > at + n for s, at, n in zip(box, start, info.shape, strict=True)):
            raise call.operator.refusal(f"its cuts are wrong: a piece gives {info}, too little of {node.info}")
        return Part(Node(Kind.RESULT, info.shape, info.dtype, (run.node,), node.detail), start)

    return _Rule([(node.operands[0], tuple([box[axis] for axis in axes]))], make)


_RULES = {
    Kind.SCALAR: _scalar,
    Kind.POSITION: _position,
    Kind.FORMULA: _formula,
    Kind.MAP: _map,
    Kind.RESHAPE: _reshape,
    Kind.OVERLAY: _overlay,
    Kind.GATHER: _gather,
    Kind.REDUCE: _reduce,
    Kind.FILTER: _filter,
}
