"""Sizes that only a guard shows to be equal, and graphs whose kernels could grow without bound."""

import numpy as np
import pytest

import clspool
from clspool import InvalidJobError
from clspool import kernels as k
from clspool.kernels.planning.recorder import record_plan
from tests.kernels.harness import assert_same, run
from tests.kernels.tracing.checks import through_a_table


def launches_of(step, count):
    def repeated(x):
        for _ in range(count):
            x = step(x)
        return x + 1

    return record_plan(k.pipeline(repeated), k.Target(), [k.TensorInfo((120, 132), "float32")]).plan.launches


def test_a_product_of_sizes_that_is_one_is_broadcast():
    op = k.pipeline(lambda x, y: x.ravel() + np.broadcast_to(x.ravel(), y.shape) + y)
    assert_same(run(op, np.float32([[5]]), np.float32([0, 1, 2])), np.float32([10, 11, 12]))


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_pads_of_pads_have_short_indices(mode):
    launches = launches_of(lambda x: np.pad(x, 1, mode), 12)
    assert max(len(line) for each in launches for line in each.program.source.splitlines()) < 5000


def test_reshapes_of_reshapes_copy_nothing():
    assert len(launches_of(lambda x: x.reshape(-1, 2)[None].reshape(-1, 4)[:, None], 50)) == 1


def test_an_empty_take_from_an_empty_axis_has_no_index_to_check():
    op = k.pipeline(lambda x: np.take(x, [0, 7], 1, mode="clip"))
    assert op.validate(k.TensorInfo((0, 0), "int8")) == (k.TensorInfo((0, 2), "int8"),)


def test_an_output_that_a_write_may_have_changed_is_refused_with_that_line():
    def function(x):
        x.T.reshape(-1)[0] = 1
        return x

    with pytest.raises(InvalidJobError, match=r"may share memory.* assignment \(.*test_awkward_graphs.py, line \d+\)"):
        k.pipeline(function).validate(k.TensorInfo((5, 7), "int8"))


def test_a_tape_is_not_replayed_if_a_call_no_longer_gives_its_own_argument():
    @k.pipeline
    def function(image):
        colours = image[..., :3]
        dense = colours.astype(np.uint8, order="C", copy=False)  # `colours` itself only if there are three channels
        colours[...] = 0
        return dense

    function.validate(k.TensorInfo((5, 7, 3), "uint8"))
    with pytest.raises(InvalidJobError, match="may share memory"):
        function.validate(k.TensorInfo((5, 7, 4), "uint8"))


@pytest.mark.slow
def test_a_constant_of_the_same_size_does_not_make_two_shapes_one():
    def function(x, y, constant, n, gain):
        return {"sums": np.ones_like(x).sum(1) + x[:, 0], "flat": x.ravel() + constant}

    constant = clspool.constant(np.zeros(30, np.int64))
    jobs = [(np.zeros(shape, np.int64), np.zeros(()), constant, 0, 0.0) for shape in [(5, 6), (6, 5)]]
    _, outputs = through_a_table(k.pipeline(function), jobs)
    assert [outputs[job][0].tolist() for job in range(2)] == [[6] * 5, [5] * 6]


def test_an_array_that_is_never_stored_may_be_too_large_for_32_bit_indices():
    x = np.arange(70_000, dtype=np.int32)
    diagonal = k.pipeline(lambda x: (x[:, None] + x).ravel()[::70_001])
    assert_same(run(diagonal, x, kind="gpu"), 2 * x)
