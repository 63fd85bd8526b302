"""The host's side of a job that is cut: its next piece's inputs, and where that piece's outputs go."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from clspool.engine.dispatch.admission import ValidJob
from clspool.engine.dispatch.tiles import Tiles
from clspool.engine.jobs import Input
from clspool.engine.stored import StoredArray
from clspool.kernels.authoring.constant import Constant, constant
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.tensor import SCALAR_INFOS
from clspool.kernels.graph.boxes import Box, slices_of, volume, whole
from clspool.kernels.graph.graph import Graph
from clspool.kernels.graph.nodes import Kind, Node
from clspool.kernels.graph.partials import Total
from clspool.kernels.graph.stages import Piece, Stage
from clspool.kernels.tracing.cutting import PieceOperators

Values: TypeAlias = dict[Node, Input | StoredArray]


class PieceJob(NamedTuple):
    piece: Piece
    operator: Operator
    inputs: list[Input]


def host_values(job: ValidJob, graph: Graph, out: Sequence[Array | StoredArray]) -> Values:
    """The array of each of the graph's inputs, constants and outputs."""
    inputs: list[Any] = job.inputs()
    if numbers := job.type.numbers:
        columns = numbers.columns([[each] for each in inputs], ())
        arrays = len(numbers.arrays)
        inputs = [column[0] for column in columns[:arrays]] + [column[0].reshape(()) for column in columns[arrays:]]
    inputs = [np.asarray(each) if type(each) in SCALAR_INFOS else each for each in inputs]
    values: Values = {node: inputs[node.detail] for node in graph.nodes if node.kind is Kind.INPUT}
    values |= {node: node.detail for node in graph.nodes if node.kind is Kind.CONSTANT}
    return values | dict(zip(graph.outputs, out, strict=True))


class Pieces:
    """One stage's. It only slices the arrays in `values`, and adds the stage's goals to them.

    One thread at a time may `take`, and any number may `fill`. Both may block on a stored array.
    """

    def __init__(self, label: str, stage: Stage, values: Values, capacity: int) -> None:
        self._tiles = Tiles(
            stage, {node: each for node, each in values.items() if isinstance(each, StoredArray)}, capacity
        )
        self.waiting: deque[Box] = deque(self._tiles.boxes())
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
        return PieceJob(piece, self._operators[piece], [self._input(piece, *read) for read in piece.reads])

    def keep_a_sample(self) -> None:
        """Only the first, middle and last tile, for a dry run."""
        self.waiting = deque(dict.fromkeys(self.waiting[at] for at in (0, len(self.waiting) // 2, -1)))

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
                continue
            value, output = self._values[goal], own[0][slices_of(piece.box, parts[0].start)]
            if isinstance(value, StoredArray):
                self._tiles.write(goal, piece.box, output)
            else:
                _array(value)[slices_of(piece.box)] = output

    def finish(self) -> None:
        """Once all are filled in."""
        for goal, total in self._totals.items():
            if isinstance(value := self._values[goal], StoredArray):
                value.write(whole(goal.shape), total.result())
            else:
                _array(value)[...] = total.result()

    def _forced_cut(self, piece: Piece) -> list[Box]:
        return self._stage.halves(piece) if piece.nbytes > self._capacity else []

    def _input(self, piece: Piece, node: Node, box: Box) -> Input:
        value = self._values[node]
        if isinstance(value, Constant) and volume(box) == node.size:
            return value
        is_shared = self._stage.is_shared(node, box)
        if is_shared and node in self._shared:
            return self._shared[node]
        if isinstance(value, StoredArray):
            array = self._tiles.read(piece.box, node, box)
        else:
            array = np.asarray(_array(value)[slices_of(box)])
        return self._shared.setdefault(node, constant(array)) if is_shared else array


def _array(value: Input) -> Array:
    return value.array if isinstance(value, Constant) else value
