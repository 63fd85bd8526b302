"""Plans how to cut a graph whose sizes are known: into stages, which run in turn, and each of those into pieces.

A reduction that every piece would need is *staged*: an earlier stage leaves it on the host, for later ones to read.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from clspool.kernels.authoring.sizes import Guards
from clspool.kernels.authoring.window import ceil_div
from clspool.kernels.graph import boxes
from clspool.kernels.graph.boxes import Box, volume
from clspool.kernels.graph.graph import Graph
from clspool.kernels.graph.nodes import Kind, Node
from clspool.kernels.graph.partials import elements_of, partials_of, summed_call
from clspool.kernels.graph.parts import Cutter, Part, is_read

_MOST_PARTS = 256  # from one cut. Those still too large are cut again just before they run
_OVERHEAD = 1.25  # the most that a cut may add to the work, by halos and the like, unless nothing else fits
_OVERHEADS = 1.04, 1.1, _OVERHEAD  # tried in turn, or the outermost axis would be cut until it is mostly halo
_SHRINKAGE = 16  # a staged node has at most this fraction of the elements that it comes from
_SHORTEST_RUN = 1024  # bytes. Reading a file in shorter runs costs more than a stage does


class Limits(NamedTuple):
    """The bytes that a piece should move, and those that may stay on the device for all of a stage's pieces."""

    piece: int
    shared: int


class Piece(NamedTuple):
    """It takes the `reads`, and gives `parts` for each of its stage's goals.

    `nbytes` cross to the device and back. `work` also counts those that calls and reductions go through.
    """

    box: Box
    reads: list[tuple[Node, Box]]
    parts: list[list[Part]]
    nbytes: int
    work: int


class Stage:
    """Computes its `goals`, from boxes of one shape.

    For the goals that are `totals`, a box is one of the elements that they reduce, and gives a partial result.
    """

    def __init__(self, cutter: Cutter, goals: Sequence[Node], staged: Collection[Node], limits: Limits) -> None:
        self.goals = goals
        self.totals = {goal for goal in goals if goal in staged and goal.kind is Kind.REDUCE}
        self.given = set(staged) - set(goals)
        self.limits = limits
        self._cutter = cutter
        self._elements = [_elements(goal, staged) for goal in goals]
        self.shared: set[Node] = set()  # the arrays that pieces tend to need whole, and that stay on the device
        box = boxes.whole(self._elements[0][0].shape)
        self.whole = self.piece(box)
        if self.whole.nbytes > limits.piece:
            self.shared = self._to_share(box)
            self.whole = self.piece(box)._replace(nbytes=self.whole.nbytes)

    def piece(self, box: Box) -> Piece:
        excerpt = self._cutter.excerpt([(each, box) for own in self._elements for each in own], self.given)
        found = iter(excerpt.parts)
        parts = [[next(found) for _ in own] for own in self._elements]
        for number, goal in enumerate(self.goals):
            if goal in self.totals:
                with Guards({}).active():
                    partials = partials_of(goal, [part.cropped(box) for part in parts[number]])
                parts[number] = [Part(each, (0,) * each.ndim) for each in partials]
        written = sum(part.node.info.nbytes for own in parts for part in own)
        uploaded = [read for read in excerpt.reads if not self.is_shared(*read)]
        touched = [read for read in excerpt.reads if read[0] not in self.shared] + excerpt.passed
        reduced = volume(box) * len(self.totals)
        return Piece(box, excerpt.reads, parts, written + _nbytes(uploaded), written + _nbytes(touched) + reduced)

    def is_shared(self, node: Node, box: Box) -> bool:
        return node in self.shared and volume(box) == node.size

    def cheap_cut(self, piece: Piece, piece_bytes: int) -> list[Box]:
        """Parts of about `piece_bytes`, or fewer, along the outermost axis that adds little work. There may be none."""
        wanted = min(ceil_div(int(piece.nbytes * _OVERHEAD), max(piece_bytes, 1)), _MOST_PARTS)
        for overhead, axis in itertools.product(
            _OVERHEADS, range(len(piece.box)) if piece.nbytes > piece_bytes else ()
        ):
            keeps_runs = overhead < _OVERHEAD and 0 < axis == len(piece.box) - 1
            count = min(max(wanted, 2), len(piece.box[axis]) // (_SHORTEST_RUN if keeps_runs else 1))
            while count > 1:
                parts = boxes.split(piece.box, axis, count)
                if self._typical(parts).work * count <= piece.work * overhead:
                    return parts
                count = max(count // 2, 2) if count > 2 else 0
        return []

    def halves(self, piece: Piece) -> list[Box]:
        """The cut in two that adds the least work, however much. There is none if no half would be any smaller."""
        cuts = [boxes.split(piece.box, axis, 2) for axis, span in enumerate(piece.box) if len(span) > 1]
        works = [([self.piece(half).work for half in cut], cut) for cut in cuts]
        useful = [(sum(work), cut) for work, cut in works if min(work) < piece.work]
        return min(useful, key=lambda each: each[0])[1] if useful else []

    def usual_piece(self) -> Piece:
        """One from the middle, after all the cheap cuts."""
        piece = self.whole
        while parts := self.cheap_cut(piece, self.limits.piece):
            piece = self._typical(parts)
        return piece

    def smallest_piece(self) -> Piece:
        return self.piece(tuple(span[len(span) // 2 :][:1] for span in self.whole.box))

    def _typical(self, parts: Sequence[Box]) -> Piece:
        """The better of the two in the middle, since one may lie where unlike parts of an array meet."""
        middle = parts[(len(parts) - 1) // 2 : len(parts) // 2 + 1]
        return min(map(self.piece, middle), key=lambda piece: piece.work)

    def _to_share(self, box: Box) -> set[Node]:
        axis = next((axis for axis, span in enumerate(box) if len(span) > 1), None)
        if axis is None:
            return set()
        ends = [(*box[:axis], span, *box[axis + 1 :]) for span in (box[axis][:1], box[axis][-1:])]
        first, last = ([node for node, read in self.piece(end).reads if volume(read) == node.size] for end in ends)
        shared, room = set(), self.limits.shared
        for node in sorted((each for each in first if each in last), key=lambda node: node.info.nbytes):
            if (room := room - node.info.nbytes) >= 0:
                shared.add(node)
        return shared


def plan_stages(graph: Graph, limits: Limits) -> list[Stage]:
    """In the order to run them. Their goals are the staged nodes, and the outputs that are not empty."""
    cutter = Cutter(graph)
    outputs = [output for output in graph.outputs if output.size]
    staged = _to_stage(cutter, outputs, limits)
    goals = {*outputs, *staged}
    levels: dict[Node, int] = {}
    groups: defaultdict[tuple[int, tuple[int, ...]], list[Node]] = defaultdict(list)
    for node in graph.nodes:
        levels[node] = max((levels[each] + (each in staged) for each in node.operands), default=0)
        if node in goals:
            groups[levels[node], _elements(node, staged)[0].shape].append(node)

    stages = []
    for key in sorted(groups):
        together = Stage(cutter, groups[key], staged, limits)
        if len(together.goals) > 1 and (nbytes := together.usual_piece().nbytes) > limits.piece:
            # Each goal may forbid another axis.
            apart = [Stage(cutter, [goal], staged, limits) for goal in together.goals]
            if sum(stage.usual_piece().nbytes for stage in apart) < nbytes:
                stages += apart
                continue
        stages.append(together)
    return stages


def _to_stage(cutter: Cutter, outputs: Sequence[Node], limits: Limits) -> set[Node]:
    """For each goal that does not come apart well, the nearest small results that it depends on.

    A large reduction takes much of the host's memory, and so is the last resort.
    """
    reductions = {node for node in cutter.graph.nodes if node.kind is Kind.REDUCE}
    summaries = _summaries(cutter.graph) | set(filter(summed_call, reductions))
    staged: set[Node] = set()
    waiting = list(outputs)
    while waiting:
        goal = waiting.pop()
        stage, roots, done = Stage(cutter, [goal], staged, limits), _elements(goal, staged), {goal} & staged
        if _is_handy(stage.usual_piece(), limits):
            continue
        found = _nearest(roots, summaries - done, stage.given)
        if not found and stage.smallest_piece().nbytes > limits.piece:
            found = _nearest(roots, reductions - done, stage.given)
        staged.update(found)
        waiting += found if goal in found or not found else [goal, *found]
    return staged


def _summaries(graph: Graph) -> set[Node]:
    """The results of reductions and calls that are much smaller than an array that they come from."""
    largest: dict[Node, int] = {}
    for node in graph.nodes:
        largest[node] = max([node.size, *(largest[operand] for operand in node.operands)])
    small = {node for node in graph.nodes if node.size * _SHRINKAGE <= largest[node]}
    return {node for node in small if node.kind in (Kind.REDUCE, Kind.RESULT)}


def _nearest(roots: Iterable[Node], wanted: Collection[Node], given: Collection[Node]) -> list[Node]:
    seen, waiting = set(), list(roots)
    found = []
    while waiting:
        node = waiting.pop()
        if node not in seen and not is_read(node, given):
            seen.add(node)
            if node in wanted:
                found.append(node)
            else:
                waiting += node.operands
    return found


def _is_handy(piece: Piece, limits: Limits) -> bool:
    """Whether it is small enough, and reads nothing in short runs."""
    return piece.nbytes <= limits.piece and not any(
        len(box[-1]) < min(node.shape[-1], volume(box), _SHORTEST_RUN // node.dtype.itemsize)
        for node, box in piece.reads
        if box and _nbytes([(node, box)]) > limits.piece // 8
    )


def _elements(goal: Node, staged: Collection[Node]) -> tuple[Node, ...]:
    return elements_of(goal) if goal in staged and goal.kind is Kind.REDUCE else (goal,)


def _nbytes(reads: Iterable[tuple[Node, Box]]) -> int:
    return sum(volume(box) * node.dtype.itemsize for node, box in reads)
