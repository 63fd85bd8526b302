import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from clspool.errors import InvalidJobError
from clspool.kernels import Add, TensorInfo
from clspool.kernels.authoring.constant import constant
from tests.kernels.harness import assert_gathers_and_splits, assert_same, random_array, run
from tests.kernels.operators.network.references import normal


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("dtype", "kind"),
    [("float32", "cpu"), ("float32", "gpu"), ("float64", "cpu"), ("int8", "gpu"), ("uint16", "cpu"), ("int64", "gpu")],
)
@given(shapes=mutually_broadcastable_shapes(num_shapes=2, max_dims=4, min_side=0, max_side=11), relu=st.booleans())
def test_agrees_with_numpy(dtype, kind, shapes, relu):
    rng = np.random.default_rng(0)
    a, b = (random_array(rng, shape, dtype) for shape in shapes.input_shapes)
    expected = np.add(a, b)
    assert_same(run(Add(relu=relu), a, b, kind=kind), np.maximum(expected, 0) if relu else expected)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "shapes",
    [
        [(2, 5, 7, 9), (2, 5, 7, 9)],
        [(2, 5, 7, 9), (5, 1, 1)],
        [(19,), (2, 7, 9, 19)],
        [(), (45,)],
        [(2, 1, 3, 1, 2, 1, 3, 1), (3, 1, 2, 1, 3, 1, 9)],
    ],
)
def test_broadcasts_gathers_and_splits(shapes):
    jobs = [normal(seed, *shapes) for seed in range(3)]
    assert_same(run(Add(), *jobs[0]), np.add(*jobs[0]))
    assert_gathers_and_splits(Add(), jobs)
    shared = constant(jobs[0][1])
    assert_gathers_and_splits(Add(), [(a, shared) for a, _ in jobs])


def test_relu_keeps_nan():
    a, b = np.float32([np.nan, np.inf, -np.inf, np.inf]), np.float32([1, 1, 1, -np.inf])
    assert_same(run(Add(relu=True), a, b), np.float32([np.nan, np.inf, 0, np.nan]))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([((2, 3), "f4"), ((2,), "f4")], r"a is \(2, 3\) and b is \(2,\)"),
        ([(3, "f4"), (3, "f8")], "must have the same dtype"),
        ([(3, "bool"), (3, "bool")], "a is bool"),
        ([((2, 1) * 5, "f4"), ((1, 2) * 5, "f4")], "more than 8 separate groups"),
        ([(3, "f4")], "takes 2 inputs"),
    ],
)
def test_refusals(inputs, message):
    with pytest.raises(InvalidJobError, match=message):
        Add().validate(*(TensorInfo(*each) for each in inputs))
