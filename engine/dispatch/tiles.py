"""Reads and writes a stage's stored arrays in tiles: boxes that follow the chunks, and that are then cut into pieces.

Tiles go in *strips* along one axis. A strip's input is read in layers of whole chunks, and a layer is kept for as long
as the next tile needs it. So along that axis no chunk is decoded twice, whatever the halo.
"""

import itertools
import math
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from clspool.engine.stored import StoredArray, spans
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.window import ceil_div
from clspool.kernels.graph.boxes import Box, contains, shape_of, slices_of, start_of, volume
from clspool.kernels.graph.nodes import Node
from clspool.kernels.graph.stages import Piece, Stage

_TILE_BYTES = 192 << 20  # the most that a tile's layers and outputs should take
_LEAST_SHARDS = 8  # however small the device or the job, a tile may take the bytes of this many
_LAYERS = 32  # thin chunks are read several at a time, in layers of up to this fraction of a tile's bytes
_DECODING, _ENCODING = 4, 8  # the cost of a byte, where one that a device goes through costs 1
_USEFUL = 7 / 8  # a cut that leaves more of a tile's bytes is not made


class _Tiling(NamedTuple):
    lengths: tuple[int, ...]
    strip_axis: int | None
    nbytes: int = 0  # that one tile takes
    cost: float = 0.0  # for each element


class Tiles:
    """One thread at a time may `read`, and any number may `write`. With no stored array, one tile is the whole."""

    def __init__(self, stage: Stage, stored: Mapping[Node, StoredArray], capacity: int) -> None:
        self._stage = stage
        self._shape = shape_of(stage.whole.box)
        self._inputs = {node: stored[node] for node, _ in stage.whole.reads if node in stored}
        self._outputs = {goal: stored[goal] for goal in stage.goals if goal in stored and goal not in stage.totals}
        units = [(each.chunks, each.dtype) for each in self._inputs.values()]
        units += [(each.shards, each.dtype) for each in self._outputs.values()]
        largest = max((math.prod(shape) * dtype.itemsize for shape, dtype in units), default=0)
        self._limit = min(max(min(capacity, stage.whole.nbytes // 2), _LEAST_SHARDS * largest), _TILE_BYTES)
        self._grids = [shape for shape, _ in units if len(shape) == len(self._shape)]
        self._sampled = {stage.whole.box: stage.whole}
        self._tiling = self._choose() if units and all(self._shape) else _Tiling(self._shape, None)
        self._sampled = {}

        self._tile: Box | None = None
        self._layers: dict[tuple[Node, Box], Array] = {}
        self._unwritten: dict[tuple[Node, Box], tuple[Array, int]] = {}  # with the number of elements to come
        self._writing = threading.Lock()

    def boxes(self) -> list[Box]:
        """Strip by strip."""
        lengths, strip_axis, *_ = self._tiling
        if lengths == self._shape:
            return [self._stage.whole.box]
        tiles = itertools.product(*map(spans, self._shape, lengths))
        return sorted(tiles, key=lambda tile: start_of(self._strip(tile, strip_axis)))

    def read(self, piece: Box, node: Node, box: Box) -> Array:
        """That box of a stored array, for that piece."""
        if (tile := self._tile_of(piece)) != self._tile:
            self._load(tile)
        found = [(layer, array) for (own, layer), array in self._layers.items() if own is node]
        if whole := next(((layer, array) for layer, array in found if contains(layer, box)), None):
            return np.asarray(whole[1][slices_of(box, start_of(whole[0]))])
        joined, missing = np.empty(shape_of(box), node.dtype), volume(box)
        overlaps = [_overlap(layer, box) for layer, _ in found]
        for (layer, array), overlap in zip(found, overlaps, strict=True):
            joined[slices_of(overlap, start_of(box))] = array[slices_of(overlap, start_of(layer))]
            missing -= volume(overlap)
        is_complete = not missing and not any(volume(_overlap(*pair)) for pair in itertools.combinations(overlaps, 2))
        return joined if is_complete else self._inputs[node].read(box)

    def write(self, goal: Node, piece: Box, array: Array) -> None:
        """A tile is written once all its pieces have come, and one at a time, since tiles may share a shard.

        Later pieces wait meanwhile, so that a slow store holds the job back, and no tiles pile up.
        """
        tile = self._tile_of(piece)
        with self._writing:
            if piece != tile:
                begun = self._unwritten.pop((goal, tile), None)
                whole, missing = begun or (np.empty(shape_of(tile), goal.dtype), volume(tile))
                whole[slices_of(piece, start_of(tile))] = array
                if missing > array.size:
                    self._unwritten[goal, tile] = whole, missing - array.size
                    return
                array = whole
            self._outputs[goal].write(tile, array)

    def _load(self, tile: Box) -> None:
        wanted = self._layers_of(self._stage.piece(tile), self._stage.piece(self._strip(tile, self._tiling.strip_axis)))
        if _nbytes(wanted) > 2 * max(self._limit, self._tiling.nbytes):  # unlike the sample: its pieces read their own
            wanted = []
        self._tile = tile
        self._layers = {key: array for key, array in self._layers.items() if key in wanted}
        for node, layer in wanted:
            if (node, layer) not in self._layers:
                self._layers[node, layer] = self._inputs[node].read(layer)

    def _layers_of(self, tile: Piece, strip: Piece) -> list[tuple[Node, Box]]:
        layers = []
        for node, box in tile.reads:
            if node not in self._inputs:
                continue
            outer = next((other for own, other in strip.reads if own is node and contains(other, box)), box)
            axis = next((axis for axis in range(len(box)) if box[axis] != outer[axis]), None)
            if axis is None:
                layers.append((node, box))
                continue
            chunk = self._inputs[node].chunks[axis]
            chunk_bytes = _nbytes([(node, outer)]) // len(outer[axis]) * chunk
            thickness = chunk * max(self._limit // _LAYERS // max(chunk_bytes, 1), 1)
            for start in _rounded(box[axis], thickness)[::thickness]:
                layer = (*outer[:axis], range(start, start + thickness), *outer[axis + 1 :])
                layers.append((node, _overlap(layer, outer)))
        return list(dict.fromkeys(layers))

    def _choose(self) -> _Tiling:
        """For each way that the strips could run, tiles are halved until they fit. The cheapest of those wins."""
        whole = self._judged(self._shape, None)
        if whole.nbytes <= self._limit:
            return whole
        axes = [axis for axis, size in enumerate(self._shape) if size > 1 and self._inputs]
        tilings = [self._shrunk(whole._replace(strip_axis=axis)) for axis in [None, *axes]]
        enough = max(self._limit, 1.5 * min(each.nbytes for each in tilings))
        return min(tilings, key=lambda each: (each.nbytes > enough, each.cost))

    def _shrunk(self, tiling: _Tiling) -> _Tiling:
        while tiling.nbytes > self._limit:
            halves = [self._judged(lengths, tiling.strip_axis) for lengths in self._halved(tiling.lengths)]
            useful = [each for each in halves if each.nbytes <= tiling.nbytes * _USEFUL]
            if not useful:
                break
            tiling = min(useful, key=lambda each: each.cost)
        return tiling

    def _halved(self, lengths: tuple[int, ...]) -> list[tuple[int, ...]]:
        """Along each axis: rounded to each array's chunks, to those of all, and to none."""
        halved = []
        for axis, length in enumerate(lengths):
            own = [grid[axis] for grid in self._grids]
            for unit in dict.fromkeys([math.lcm(*own), *own, 1]):
                if unit < length:
                    halved.append((*lengths[:axis], unit * ceil_div(length, 2 * unit), *lengths[axis + 1 :]))
        return list(dict.fromkeys(halved))

    def _judged(self, lengths: tuple[int, ...], strip_axis: int | None) -> _Tiling:
        """By a sample: the second tile along each axis that has more than two, since it has neighbours all round."""
        axes = zip(self._shape, lengths, strict=True)
        box = tuple([range(length, 2 * length) if size > 2 * length else range(length) for size, length in axes])
        tile, strip = self._sample(box), self._sample(self._strip(box, strip_axis))
        decoded = [
            (node, _padded(own, self._inputs[node].chunks, node.shape))
            for node, own in strip.reads
            if node in self._inputs
        ]
        encoded = [(goal, _padded(box, each.shards, goal.shape)) for goal, each in self._outputs.items()]
        cost = (tile.work + _ENCODING * _nbytes(encoded)) / volume(box) + _DECODING * _nbytes(decoded) / volume(
            strip.box
        )
        nbytes = _nbytes([*self._layers_of(tile, strip), *((goal, box) for goal in self._outputs)])
        return _Tiling(lengths, strip_axis, nbytes, round(cost, 6))

    def _sample(self, box: Box) -> Piece:
        if box not in self._sampled:
            self._sampled[box] = self._stage.piece(box)
        return self._sampled[box]

    def _tile_of(self, piece: Box) -> Box:
        return _padded(piece, self._tiling.lengths, self._shape) if all(piece) else piece

    def _strip(self, tile: Box, axis: int | None) -> Box:
        return tile if axis is None else (*tile[:axis], range(self._shape[axis]), *tile[axis + 1 :])


def _rounded(span: range, unit: int) -> range:
    return range(span.start // unit * unit, ceil_div(span.stop, unit) * unit)


def _padded(box: Box, units: Sequence[int], shape: Sequence[int]) -> Box:
    """Out to multiples of the units, within an array of that shape."""
    return _overlap(tuple(map(_rounded, box, units)), tuple(map(range, shape)))


def _overlap(first: Box, second: Box) -> Box:
    pairs = zip(first, second, strict=True)
    return tuple([range(max(a.start, b.start), max(min(a.stop, b.stop), a.start, b.start)) for a, b in pairs])


def _nbytes(parts: Sequence[tuple[Node, Box]]) -> int:
    return sum(volume(box) * node.dtype.itemsize for node, box in parts)
