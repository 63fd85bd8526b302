import numpy as np
import pytest

from clspool import kernels as k
from clspool.kernels import ndimage
from clspool.kernels.planning.recorder import record_plan

IMAGE = k.TensorInfo((40, 50), "float32")
TARGETS = [k.Target(kind=kind, features=frozenset({"fp64"})) for kind in ("cpu", "gpu")]
WEIGHTS = np.ones(50, np.float32)


def plan_of(function, info=IMAGE, target=TARGETS[0]):
    return record_plan(k.pipeline(function), target, [info]).plan


def smoothed(x):
    y = np.exp(x)
    return y[1:] + y[:-1]


@pytest.mark.parametrize(
    ("function", "launches"),
    [
        (lambda x: np.square(np.maximum((x * 2 + 1) * x - 3, 0) * 0.5 + x), 1),
        (lambda x: k.Threshold(3)(k.SimpleKernel("x * x")(np.pad(x[::2, 1:].T, 2) + 1)), 1),
        (lambda x: (np.sin(x), np.sin(x) + 1, x > 0), 1),
        (lambda x: (x * 2)[1:] + (x * 2)[:-1], 1),  # a cheap step is repeated
        (smoothed, 2),  # and a dear one is stored
        (lambda x: np.abs(x - 1).max(axis=1), 1),
        (lambda x: x - x.max(axis=1, keepdims=True), 2),
        (lambda x: x * k.Activation("tanh")(WEIGHTS), 1),  # the constant's part runs once, apart from the plan
    ],
)
def test_launches(function, launches):
    assert len(plan_of(function).launches) == launches


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.kind)
def test_programs_depend_on_neither_sizes_nor_numbers(target):
    def programs(number, *shape):
        def function(x):
            y = np.pad(x[number:-number] * number, number).T
            return y / y.sum(axis=0), y.max()

        return {launch.program for launch in plan_of(function, k.TensorInfo(shape, "float32"), target).launches}

    assert programs(5, 40, 50) == programs(9, 33, 33) == programs(100, 4001, 2999)


def test_a_deep_diamond_takes_few_launches_of_few_programs():
    def function(x):
        for step in range(1000):
            x = x * step + x
        return x

    launches = plan_of(function).launches
    assert len(launches) < 100
    assert len({launch.program for launch in launches}) < 8


def blurred(x):
    return ndimage.gaussian_filter1d(x, 2)


@pytest.mark.parametrize(
    ("function", "stored"),
    [
        (lambda x: blurred(x * 2 + 1) > x, ["bool"]),
        (lambda x: ndimage.white_tophat(ndimage.gaussian_filter(x, 2), 31) > 9, ["uint16"] * 5 + ["bool"]),
        (lambda x: np.hypot(blurred(x), blurred(x + 1)), ["uint16", "float32"]),
        (lambda x: (blurred(x), blurred(x + 1)), ["uint16", "uint16"]),
        (lambda x: (y := blurred(x), y > 1), ["uint16 bool"]),
        (lambda x: blurred(x).max(), ["uint16", "uint16"]),
        (lambda x: blurred(np.exp(x)), ["float32", "float32"]),  # a dear operand is stored
        (lambda x: blurred(x.T)[1:] + 1, ["uint16"] * 3),  # as is one that takes a division to find
        (lambda x: blurred(x) + x[::-1], ["uint16"] * 2),
        (lambda x: x[::-1] + blurred(x), ["uint16"] * 2),
    ],
)
def test_what_is_stored_around_a_filter(function, stored):
    trace, _ = k.pipeline(function).trace([k.TensorInfo((40, 50), "uint16")])
    steps = trace.fused.schedule(TARGETS[0], (), (40, 50)).steps
    kept = [step.outputs for step in steps if not step.kernel.is_derived]
    assert [" ".join(sorted((each.info.dtype.name for each in own), reverse=True)) for own in kept] == stored


def test_a_single_value_is_computed_again_for_each_reader():
    def function(x):
        scale = np.exp(x.max())
        return (x * scale).sum(axis=0), x / scale

    assert len(plan_of(function).launches) == 3


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.kind)
def test_programs_depend_on_no_filters_window(target):
    def programs(size, mode, *shape):
        def function(x):
            return ndimage.minimum_filter(ndimage.gaussian_filter(x, size / 8, mode=mode), size, origin=size // 9)

        return {launch.program for launch in plan_of(function, k.TensorInfo(shape, "uint8"), target).launches}

    assert programs(9, "reflect", 40, 50) == programs(31, "wrap", 3, 4001) == programs(40, "constant", 900, 16)


def test_random_graphs_with_filters_store_each_value_before_it_is_read():
    steps = [
        lambda a, b: ndimage.minimum_filter1d(a, 3),
        lambda a, b: ndimage.uniform_filter1d(a, 3, axis=0),
        lambda a, b: ndimage.correlate1d(a, b[0, :3]),
        lambda a, b: a + b,
        lambda a, b: np.where(a > 3, b, a),
        lambda a, b: np.exp(a.astype("float32")).astype(a.dtype),
        lambda a, b: a[::-1],
        lambda a, b: a - b.max(axis=0),
        lambda a, b: np.roll(a, 1, 1),
        lambda a, b: a[None].reshape(-1).reshape(b.shape),
    ]
    rng = np.random.default_rng(0)
    for _ in range(40):
        choices = [(rng.integers(len(steps)), *rng.integers(max(n - 2, 0), n + 1, 2)) for n in range(8)]
        outputs = [*rng.integers(1, 9, rng.integers(3)), 8]

        def function(x, choices=choices, outputs=outputs):
            values = [x]
            for step, first, second in choices:
                values.append(steps[step](values[first], values[second]))
            return tuple(values[number] for number in outputs)

        trace, _ = k.pipeline(function).trace([k.TensorInfo((40, 50), "uint16")])
        schedule = trace.fused.schedule(TARGETS[0], (), (40, 50))
        stored = {0, *schedule.captured}
        for step in schedule.steps:
            assert {each.key for each in step.inputs} <= stored
            stored |= {each.key for each in step.outputs}
        assert {each.key for each in schedule.outputs} <= stored
