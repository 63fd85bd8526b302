"""Pipelines of NumPy's functions that are larger than the device."""

import numpy as np
import pytest

import clspool
from clspool import kernels as k
from clspool.engine.dispatch.admission import Admission
from clspool.kernels.graph import nodes
from clspool.kernels.graph.boxes import shape_of
from clspool.kernels.graph.partials import Total
from clspool.kernels.graph.stages import Limits, plan_stages
from clspool.kernels.tracing.cutting import graph_for, why_not_cut
from tests.engine.dispatch.random_programs import random_program
from tests.engine.helpers import DEVICE
from tests.kernels.harness import assert_same

LIMIT = 1 << 18
IMAGE = np.random.default_rng(0).normal(5, 2, (401, 333)).astype(np.float32)
FRAMES = k.TensorInfo((40_000, 30_000), "float32")


@pytest.fixture
async def small():
    async with clspool.open_engine(DEVICE, memory_limit=LIMIT) as engine:
        yield engine


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def stages_of(function, info=FRAMES):
    return plan_stages(graph_for(k.pipeline(function), [info]), Limits(32 << 20, 1 << 28))


@pytest.mark.parametrize(
    ("function", "passes"),
    [
        (lambda x: x[2:] - x[:-2], 1),
        (lambda x: x + x[::-1], 1),
        (lambda x: x - np.roll(x, 15_000, 0), 1),
        (lambda x: np.pad(x, 50, "reflect").T, 1),
        (lambda x: x.reshape(20_000, 2, -1, 2).mean((1, 3)), 1),
        (lambda x: x.cumsum(0), 1),
        (lambda x: softmax(x, 1), 1),
        (lambda x: softmax(x, 0), 3),
        (lambda x: (x - x.mean()) / x.std(), 3),
        (lambda x: x - x.mean(0) - x.mean(1, keepdims=True), 2),
        (lambda x: x - np.median(np.median(x, 1)), 2),
        (lambda x: (x.cumsum(0), x.cumsum(1)), 2),
        (lambda x: np.histogram(x, 100, (0, 1))[0], 1),
    ],
)
def test_pieces_are_small_and_the_input_is_read_few_times(function, passes):
    stages = stages_of(function)
    assert all(stage.usual_piece().nbytes <= 32 << 20 for stage in stages)
    assert sum(stage.whole.nbytes >= FRAMES.nbytes for stage in stages) == passes
    assert why_not_cut(k.pipeline(function), [FRAMES]) is None


def test_a_piece_across_a_seam_reads_only_the_ends():
    (stage,) = stages_of(lambda x: k.Gaussian3x3()(np.pad(x, 4, "wrap")))
    corner = stage.piece((range(8), range(8)))
    assert sorted(shape_of(box) for _, box in corner.reads) == [(4, 4), (4, 5), (5, 4), (5, 5)]


@pytest.mark.slow
def test_a_deep_graph_needs_no_recursion():
    def deep(x):
        for _ in range(600):
            x = x[1:] + x[:-1]
        return x

    (stage,) = stages_of(deep, k.TensorInfo(10**9, "float32"))
    ((_, (rows,)),) = stage.piece((range(50, 60),)).reads
    assert rows == range(50, 660)


@pytest.mark.slow
async def test_an_image_with_its_statistics_numbers_and_a_dark_frame(small):
    dark = IMAGE[::-1] / 9

    def normalise(image, gain):
        x = (image - dark)[8:-8:2] * gain
        return {"image": (x - x.mean()) / x.std(), "brightest": x.argmax(), "bright": (x > 9).sum()}

    result, expected = await small.run(k.pipeline(normalise), IMAGE, 1.5), normalise(IMAGE, 1.5)
    assert list(result) == list(expected)
    for name, array in result.items():
        np.testing.assert_allclose(array, expected[name], atol=1e-5, strict=True)


@pytest.mark.slow
async def test_more_pieces_build_no_more_programs(small):
    op = k.pipeline(lambda x: x[1:] - x[:-1][::-1])
    await small.run(op, IMAGE)
    before, taller = small.statistics(), np.tile(IMAGE, (5, 1))
    assert_same(await small.run(op, taller), taller[1:] - taller[:-1][::-1])
    assert small.statistics().programs_built == before.programs_built


@pytest.mark.slow
async def test_a_fault_in_one_piece_fails_the_job(small):
    table, indices = np.arange(5, dtype=np.int32) * 3, np.arange(200_000, dtype=np.int32) % 5
    op = k.pipeline(lambda x: np.asarray(table, like=x).take(x))
    assert_same(await small.run(op, indices), table[indices])
    indices[123_456] = 5
    with pytest.raises(clspool.InvalidJobError, match=r"take: .*test_cutting_numpy.py, line"):
        await small.run(op, indices)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("median", lambda x: x - np.median(x)),
        ("percentile", lambda x: {"mean": x.mean(), "top": np.percentile(x, 99)}),
        ("cumsum", lambda x: np.cumsum(x) + 1),
    ],
)
async def test_the_step_that_forbids_a_cut_is_named(small, name, function):
    op, named = k.pipeline(function), rf"{name}: it needs float32 .* at once \(.*test_cutting_numpy.py, line \d+: "
    with pytest.raises(clspool.InvalidJobError, match=rf"limited to 262,144, .* {named}") as refusal:
        await small.run(op, IMAGE)
    assert why_not_cut(op, Admission().admit(op, [IMAGE]).type.signature.inputs) in str(refusal.value)
    assert small.statistics().launches == 0


def total_of(name, values, order):
    """Of partial results of two elements each, which arrive in that order."""
    total = Total(nodes.reduce(name, nodes.Node(nodes.Kind.INPUT, values.shape, values.dtype), [0]))
    for start in order:
        pair = values[start : start + 2]
        if name.startswith("arg"):
            partials = [getattr(np, each)(pair, keepdims=True) for each in (name, name[3:])]
        else:
            partials = [getattr(np, name).reduce(pair, dtype=pair.dtype, keepdims=True)]
        total.add((range(start, start + 2),), partials)
    return total.result()[0]


@pytest.mark.parametrize("order", [(0, 2, 4), (4, 2, 0), (2, 4, 0)])
def test_partial_results_combine_in_any_order(order):
    nan, inf = np.nan, np.inf
    for values in np.array([[1, 7, 7, 0, 0, 7], [1, 2, 9, nan, nan, 0], [-inf] * 6, [inf, 0, 1, 1, 2, 2]]):
        for name, function in [("argmax", np.argmax), ("argmin", np.argmin), ("maximum", np.max), ("add", np.sum)]:
            np.testing.assert_equal(total_of(name, values, order), function(values))
    assert total_of("add", np.array([1e30, 0, 1, 0, -1e30, 0]), order) == 1
    assert total_of("multiply", np.uint8([3, 5, 7, 9, 11, 13]), order) == 135135 % 256


@pytest.mark.slow
async def test_softmax_and_histograms(small):
    def function(x):
        counts = np.bincount(((x > 5) * 2 + (x > 7)).ravel(), minlength=4)
        return softmax(x, 0), softmax(x, 1), np.histogram(x, 20, (0, 10))[0], counts, x.cumsum(0), np.median(x, 1)

    for array, expected in zip(await small.run(k.pipeline(function), IMAGE), function(IMAGE), strict=True):
        np.testing.assert_allclose(array, expected, rtol=1e-5 * (expected.dtype.kind == "f"), strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
async def test_random_programs(small, seed):
    program, x = random_program(seed, LIMIT // 3)
    assert_same(await small.run(k.pipeline(program), x), tuple(map(np.asarray, program(x))))
    assert small.statistics().downloads > 1
