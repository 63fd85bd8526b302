"""In-place kernels and their numbers as steps of a pipeline."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clspool import kernels as k
from clspool.errors import InvalidJobError
from tests.kernels.harness import assert_same, record, run_batch

SOURCE = """
kernel void advance(global int *x, int add) { x[get_global_id(0)] = 3 * x[get_global_id(0)] + add; }
kernel void mingle(global int *x, global int *y) { const int i = get_global_id(0); x[i] += y[i]; y[i] ^= x[i]; }
kernel void add(global const int *x, global int *y) { y[get_global_id(0)] += x[get_global_id(0)]; }
kernel void spoil(global int *x, global int *y) { y[get_global_id(0)] += x[get_global_id(0)]++; }
"""
STEP = k.CustomKernel(SOURCE, "advance", arguments={"x": k.InOut(), "add": k.In()})
MIX = k.CustomKernel(SOURCE, "mingle", arguments={"x": k.InOut(), "y": k.InOut()})
ADD = k.CustomKernel(SOURCE, "add", arguments={"x": k.In(), "y": k.InOut()})
SPOIL = k.CustomKernel(SOURCE, "spoil", arguments={"x": k.In(), "y": k.Out(lambda x: x)})
ON_THE_DEVICE = [lambda x, y: (STEP(x, 1),), MIX, lambda x, y: (ADD(x, y),), lambda x, y: (SPOIL(x),)]
ON_THE_HOST = [lambda x, y: (3 * x + 1,), lambda x, y: (x + y, y ^ (x + y)), lambda x, y: (x + y,), lambda x, y: (x,)]
X = np.arange(33, dtype=np.int32)


def simulate(x, step=STEP):
    for time in range(6):
        x = step(x, time)
    return x


def on_the_host(x, add):
    return 3 * x + add


@pytest.mark.parametrize(("size", "jobs"), [(33, 1), (1024, 3), (33, 3), (102_400, 2)])
def test_a_chain_makes_no_copy_between_its_steps(size, jobs):
    xs = [np.arange(size, dtype=np.int32) + job for job in range(jobs)]
    launches = [each.kernel for each in record(k.pipeline(simulate), xs[0], jobs=jobs).plan.launches]
    assert launches[: 1 + 6 * jobs] == ["copy", *["advance"] * 6 * jobs]
    assert launches[1 + 6 * jobs :] == ["copy"] * ((size, jobs) == (33, 3))  # which packs the jobs end to end
    for x, (output,) in zip(xs, run_batch(k.pipeline(simulate), [(x,) for x in xs]), strict=True):
        assert_same(output, simulate(x, on_the_host))


@pytest.mark.usefixtures("gathering")
def test_a_chain_on_unlike_sizes_makes_no_copy(one_engine):
    op, xs = k.pipeline(lambda x: simulate(x + 1) + 1), [np.arange(size, dtype=np.int32) for size in range(40, 100)]
    one_engine.run(op, X)
    before = one_engine.statistics()
    for x, result in zip(xs, one_engine.map(op, xs), strict=True):
        assert_same(result.unwrap(), simulate(x + 1, on_the_host) + 1)
    after = one_engine.statistics()
    assert after.downloads - before.downloads < len(xs) / 2
    assert after.launches - before.launches <= 6 * len(xs) + 2 * (after.downloads - before.downloads)


@settings(max_examples=60)
@given(
    steps=st.lists(st.tuples(st.integers(0, 3), st.integers(1, 3), st.integers(1, 3)), min_size=1, max_size=7),
    kept=st.integers(1, 4),
    sizes=st.sampled_from([[33], [33] * 5, [64] * 5, [33, 40, 41, 50, 64, 65], [70_001] * 3]),
)
def test_no_step_sees_what_a_later_one_does_in_place(one_engine, steps, kept, sizes):
    def program(x, functions=ON_THE_DEVICE):
        values = [x, ~x, x]
        for which, first, second in steps:
            values += functions[which](values[-first], values[-second])
        return values[-1], values[-kept]

    xs = [np.arange(size, dtype=np.int32) * job for job, size in enumerate(sizes, 1)]
    for x, result in zip(xs, one_engine.map(k.pipeline(program), xs), strict=True):
        assert_same(result.unwrap(), program(x, ON_THE_HOST))


@pytest.mark.parametrize("sizes", [[33] * 9, range(30, 39)], ids=["like", "unlike"])
def test_numbers_of_every_kind(engine, sizes):
    def program(x, number, scalar, step=STEP):
        x = step(step(step(x + 1, number), 2 * number + 1), scalar)
        return step(step(step(x, np.int8(4)), np.array(5)), 6.0)

    jobs = [(np.arange(size, dtype=np.int32), job, np.int16(-job)) for job, size in enumerate(sizes)]
    for job, result in zip(jobs, engine.map(k.pipeline(program), jobs), strict=True):
        assert result.unwrap().tolist() == program(*job, on_the_host).tolist()


def test_a_step_on_constants_alone_gets_its_numbers(engine):
    op = k.pipeline(lambda x: x + STEP(STEP(X, 1), np.array(2)))
    assert_same(engine.run(op, X), X + 9 * X + 5)


def test_a_number_that_does_not_fit_fails_only_its_own_job(one_engine):
    results = list(one_engine.map(k.pipeline(lambda x, add: STEP(x, add)), [(X, add) for add in (1, 2, 2**40, 3)]))
    assert [each.error is None for each in results] == [True, True, False, True]
    assert_same(results[3].unwrap(), 3 * X + 3)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, n: STEP(x, x.sum()), "`int add` got a value that is computed on the device"),
        (lambda x, n: STEP(n, 1), "'x' is an InOut but got a number"),
        (lambda x, n: ADD(n, x), r"\*x` got a scalar"),
        (lambda x, n: ADD(1, x), r"\*x` got a scalar"),
        (lambda x, n: STEP(x, 1, 2), "got 3 inputs; it takes 2"),
    ],
)
def test_refusals(one_engine, function, message):
    with pytest.raises(InvalidJobError, match=message):
        one_engine.run(k.pipeline(function), X, 1)
