import numpy as np
import pytest

import clspool
from clspool import kernels as k
from clspool.kernels import ndimage
from clspool.kernels.authoring.sizes import Guards
from clspool.kernels.graph import boxes
from clspool.kernels.graph.graph import graph_of
from clspool.kernels.graph.nodes import Kind
from clspool.kernels.graph.parts import Cutter
from clspool.kernels.graph.stages import Limits, plan_stages
from clspool.kernels.tracing.cutting import PieceOperators, graph_for
from clspool.kernels.tracing.shapes import sizes_in
from tests.engine.helpers import DEVICE
from tests.kernels.codegen.filter_cases import apply, random_filter
from tests.kernels.harness import assert_same, random_array
from tests.kernels.tracing.interpreter import interpret


def random_chain(rng, ndim):
    """Three filters, in whose sums a wrong neighbour shows, with formulas between them."""
    first, second, third = (random_filter(rng, "add", rng.choice([1, 1, 2, 4, 7], ndim)) for _ in range(3))

    def chain(x):
        y = apply(x, first, border=5) + 1
        return apply(apply(y, second, border=7) * 3, third) - y

    return chain


def random_box(rng, shape):
    starts = [int(rng.choice([0, size - 1, rng.integers(size)])) for size in shape]
    return tuple(range(start, min(start + int(rng.integers(1, 9)), n)) for start, n in zip(starts, shape, strict=True))


def computed_alone(graph, x, box):
    excerpt = Cutter(graph).excerpt([(graph.outputs[0], box)], ())
    inputs = [
        (x if node.kind is Kind.INPUT else node.detail.array)[boxes.slices_of(own)] for node, own in excerpt.reads
    ]
    (part,) = excerpt.parts
    with Guards({}).active():
        (result,) = interpret(graph_of([k.TensorInfo(each.shape, each.dtype) for each in inputs], [part.node]), inputs)
    return result[boxes.slices_of(box, part.start)]


def test_any_box_equals_that_of_the_whole():
    rng = np.random.default_rng(0)
    for _ in range(60):
        x = rng.integers(0, 1000, rng.choice([1, 2, 5, 23, 40], rng.integers(1, 4)))
        chain = random_chain(rng, x.ndim)
        graph, whole = graph_for(k.pipeline(chain), [k.TensorInfo(x.shape, x.dtype)]), chain(x)
        for _ in range(3):
            box = random_box(rng, x.shape)
            assert_same(computed_alone(graph, x, box), whole[boxes.slices_of(box)])


def test_cuts_have_the_halo_that_the_result_depends_on():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 1000, (50, 45))
    for _ in range(15):
        chain = random_chain(rng, 2)
        for cut in k.pipeline(chain).cuts(k.TensorInfo(x.shape, x.dtype)):
            (axis,) = cut.inputs
            for at in (0, 22, x.shape[axis] - 1):
                kept = range(max(at - cut.before, 0), min(at + 1 + cut.after, x.shape[axis]))
                assert_same(chain(x.take(kept, axis)).take(at - kept.start, axis), chain(x).take(at, axis))
    wrapping = k.pipeline(lambda x: ndimage.uniform_filter(x, 5, mode=("nearest", "wrap")))
    assert wrapping.cuts(k.TensorInfo(x.shape, "float32")) == (k.Cut((0,), (0,), 2, 2),)


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_a_huge_volume_comes_apart_with_little_halo(mode):
    blur = k.pipeline(lambda x: ndimage.gaussian_filter(x, 2, mode=mode))
    (stage,) = plan_stages(graph_for(blur, [k.TensorInfo((1024, 2048, 2048), "uint16")]), Limits(32 << 20, 1 << 30))
    piece = stage.usual_piece()
    assert piece.nbytes <= 32 << 20
    assert piece.nbytes < 1.7 * 4 * boxes.volume(piece.box)
    fused = PieceOperators("blur")[piece]
    steps = fused.schedule(k.Target(features=frozenset({"fp64"})), (), sizes_in(fused.graph.inputs)).steps
    assert len(steps) <= 4


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["mirror", "wrap"])
def test_a_cut_volume_equals_the_whole(mode):
    op = k.pipeline(lambda x: ndimage.uniform_filter(ndimage.gaussian_filter(x, 1, mode=mode), 9, mode=mode, origin=-2))
    x = random_array(np.random.default_rng(0), (70, 90, 110), "float32")
    with clspool.open_blocking(DEVICE) as engine:
        whole = engine.run(op, x)
    with clspool.open_blocking(DEVICE, memory_limit=4 << 20) as engine:
        assert_same(engine.run(op, x), whole)
        assert engine.statistics().downloads > 1
