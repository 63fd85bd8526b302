"""The host's side of a job that is cut: its next piece's inputs, and where that piece's outputs go."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from clspool.engine.dispatch.admission import ValidJob
from clspool.engine.jobs import Input
from clspool.kernels.authoring.constant import Constant, constant
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.graph.boxes import Box, slices_of, volume
from clspool.kernels.graph.graph import Graph
from clspool.kernels.graph.nodes import Kind, Node
from clspool.kernels.graph.partials import Total
from clspool.kernels.graph.stages import Piece, Stage
from clspool.kernels.tracing.cutting import PieceOperators


class PieceJob(NamedTuple):
    piece: Piece
    operator: Operator
    inputs: list[Input]


def host_values(job: ValidJob, graph: Graph, out: Sequence[Array]) -> dict[Node, Input]:
    """The array of each of the graph's inputs, constants and outputs."""
    inputs: list[Any] = job.inputs()
    if numbers := job.type.numbers:
        columns = numbers.columns([[each] for each in inputs], ())
        arrays = len(numbers.arrays)
        inputs = [column[0] for column in columns[:arrays]] + [column[0].reshape(()) for column in columns[arrays:]]
    values: dict[Node, Input] = {node: inputs[node.detail] for node in graph.nodes if node.kind is Kind.INPUT}
    values |= {node: node.detail for node in graph.nodes if node.kind is Kind.CONSTANT}
    return values | dict(zip(graph.outputs, out, strict=True))


class Pieces:
    """One stage's. It only slices the arrays in `values`, and adds the stage's goals to them.

    One thread at a time may `take`, and any number may `fill`.
    """

    def __init__(self, label: str, stage: Stage, values: dict[Node, Input], capacity: int) -> None:
        self.waiting: deque[Box] = deque([stage.whole.box])
        self._stage = stage
        self._values = values
        self._capacity = capacity
        self._piece_bytes = stage.limits.piece
        self._operators = PieceOperators(label)
        self._shared: dict[Node, Constant] = {}
        self._totals = {goal: Total(goal) for goal in stage.totals}
        self._lock = threading.Lock()  # for the totals
        values |= {goal: np.empty(goal.shape, goal.dtype) for goal in stage.goals if goal not in values}

    def take(self) -> PieceJob:
        """The first that is waiting, after cutting it down to size."""
        stage, box = self._stage, self.waiting.popleft()
        piece = stage.whole if box == stage.whole.box else stage.piece(box)
        while parts := stage.cheap_cut(piece, self._piece_bytes) or self._forced_cut(piece):
            self.waiting.extendleft(reversed(parts[1:]))
            piece = stage.piece(parts[0])
        return PieceJob(piece, self._operators[piece], [self._input(node, box) for node, box in piece.reads])

    def cut_again(self, piece: Piece) -> bool:
        """For one that a device refused. False if it cannot be made smaller."""
        self._piece_bytes = min(self._piece_bytes, piece.nbytes // 2)
        parts = self._stage.cheap_cut(piece, self._piece_bytes) or self._stage.halves(piece)
        self.waiting.extendleft(reversed(parts))
        return bool(parts)

    def fill(self, piece: Piece, outputs: Sequence[Array]) -> None:
        remaining = iter(outputs)
        for goal, parts in zip(self._stage.goals, piece.parts, strict=True):
            own = [next(remaining) for _ in parts]
            if goal in self._totals:
                with self._lock:
                    self._totals[goal].add(piece.box, own)
            else:
                _array(self._values[goal])[slices_of(piece.box)] = own[0][slices_of(piece.box, parts[0].start)]

    def finish(self) -> None:
        """Once all are filled in."""
        for goal, total in self._totals.items():
            _array(self._values[goal])[...] = total.result()

    def _forced_cut(self, piece: Piece) -> list[Box]:
        return self._stage.halves(piece) if piece.nbytes > self._capacity else []

    def _input(self, node: Node, box: Box) -> Input:
        value = self._values[node]
        if isinstance(value, Constant) and volume(box) == node.size:
            return value
        if not self._stage.is_shared(node, box):
            return np.asarray(_array(value)[slices_of(box)])
        if node not in self._shared:
            self._shared[node] = constant(np.asarray(_array(value)[slices_of(box)]))
        return self._shared[node]


def _array(value: Input) -> Array:
    return value.array if isinstance(value, Constant) else value
