"""How tiles follow the chunks. No device is needed, since only the reads and writes are looked at."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from clspool import kernels as k
from clspool.engine.dispatch.tiles import Tiles
from clspool.engine.stored import StoredArray
from clspool.kernels.graph import boxes
from clspool.kernels.graph.nodes import Kind
from clspool.kernels.graph.stages import Limits, plan_stages
from clspool.kernels.tracing.cutting import graph_for

MIB = 1 << 20


class Counting:
    """Zeros in chunks. It counts how often each chunk is touched, and notes the largest slice."""

    dtype = np.dtype(np.uint16)

    def __init__(self, shape, chunks):
        self.shape, self.chunks, self.touches, self.largest = shape, chunks, Counter(), 0

    def __getitem__(self, index):
        part = np.broadcast_to(np.uint16(0), self.shape)[index]
        self.largest = max(self.largest, part.nbytes)
        spans = zip(index, self.chunks, strict=True)
        self.touches.update(product(*(range(span.start // n, -(-span.stop // n)) for span, n in spans)))
        return part

    def __setitem__(self, index, value):
        assert self[index].shape == value.shape

    @property
    def mean(self):
        return np.mean(list(self.touches.values()))


@k.pipeline
def with_halo(x):
    x = np.pad(x, 8, "edge")
    return x[:-16, :-16, :-16] + x[8:-8, 8:-8, 8:-8] + x[16:, 16:, 16:] + x[16:, :-16, 8:-8] + x[:-16, 16:, 16:]


def tiles_for(op, source, out, capacity=1 << 34):
    graph = graph_for(op, [k.TensorInfo(source.shape, source.dtype)])
    (stage,) = plan_stages(graph, Limits(min(32 * MIB, capacity // 8), 0))
    (node,) = [each for each in graph.nodes if each.kind is Kind.INPUT]
    stored = {node: StoredArray(source, "in"), graph.outputs[0]: StoredArray(out, "out")}
    return stage, Tiles(stage, stored, capacity)


@pytest.mark.parametrize(
    ("op", "chunks", "shards", "reads", "writes"),
    [
        (k.pipeline(lambda x: x + 1), (100, 100, 100), (100, 100, 100), 1, 1),
        (k.pipeline(lambda x: x + 1), (64, 64, 64), (256, 256, 256), 1, 1),
        (k.pipeline(lambda x: x[::-1].transpose(0, 2, 1)), (128, 128, 128), (128, 128, 128), 1, 1),
        (k.pipeline(lambda x: x + 1), (1, 1024, 1024), (64, 64, 64), 1, 1),
        (with_halo, (64, 64, 64), (64, 64, 64), 1.5, 1),
        (with_halo, (128, 128, 128), (128, 128, 128), 2.2, 1),
        (with_halo, (1, 1024, 1024), (1, 1024, 1024), 1, 1),
    ],
)
def test_chunks_are_decoded_and_written_few_times(op, chunks, shards, reads, writes):
    source, out = Counting((1024,) * 3, chunks), Counting((1024,) * 3, shards)
    stage, tiles = tiles_for(op, source, out)
    for tile in tiles.boxes():
        (node, box), *_ = stage.piece(tile).reads
        tiles.read(tile, node, tuple(span[:1] for span in box))
        tiles.write(stage.goals[0], tile, np.broadcast_to(np.uint16(0), boxes.shape_of(tile)))
    assert len(out.touches) == np.prod([-(-1024 // n) for n in shards])
    assert source.mean <= reads
    assert out.mean <= writes
    assert max(source.largest, out.largest) <= 128 * MIB


@pytest.mark.parametrize("seed", range(8))
def test_pieces_get_the_right_elements_and_fill_every_one(seed):
    class Chunked:
        def __init__(self, array):
            self.array, self.shape, self.dtype = array, array.shape, array.dtype
            self.chunks = tuple(random.integers(1, 9, array.ndim).tolist())

        def __getitem__(self, index):
            return self.array[index]

        def __setitem__(self, index, value):
            self.array[index] += value

    random = np.random.default_rng(seed)
    function = [
        lambda x: np.pad(x, 3, "wrap")[1:, :-2] + 1,
        lambda x: x.reshape(-1, 5)[::-1] + 1,
        lambda x: x + x[::-1] + x[:1],
        lambda x: x[2:, 2:].T + x[:-2, :-2].T,
    ][seed % 4]
    x = random.integers(0, 1000, (random.integers(20, 40), 25, 30), np.uint16)
    expected = function(x)
    out = Chunked(np.zeros_like(expected))
    stage, tiles = tiles_for(k.pipeline(function), Chunked(x), out, capacity=1 << 14)
    assert len(tiles.boxes()) > 2
    pieces = [piece for tile in tiles.boxes() for piece in boxes.split(tile, 0, min(len(tile[0]), 2))]
    for piece in pieces:
        for node, box in stage.piece(piece).reads:
            assert_array_equal(tiles.read(piece, node, box), x[boxes.slices_of(box)], strict=True)
    for at in random.permutation(len(pieces)):
        tiles.write(stage.goals[0], pieces[at], expected[boxes.slices_of(pieces[at])])
    assert_array_equal(out.array, expected)
