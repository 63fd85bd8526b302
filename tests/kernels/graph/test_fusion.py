import numpy as np
import pytest

from clspool import kernels as k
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
