import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clspool
from clspool.errors import InvalidJobError
from clspool.kernels import MatMul, Target, TensorInfo
from clspool.kernels.authoring.constant import constant
from clspool.kernels.planning.recorder import record_plan
from tests.kernels.harness import assert_gathers_and_splits, assert_same, record, run
from tests.kernels.operators.network.references import assert_close, for_each_product, normal

sizes = st.integers(0, 9) | st.sampled_from([15, 16, 17, 31, 32, 33, 47, 48, 49, 64, 65, 127, 128, 129, 260])


@for_each_product
@given(
    leading=st.lists(st.integers(0, 3), max_size=2).map(tuple),
    shape=st.tuples(sizes, sizes, sizes),
    flags=st.tuples(*[st.booleans()] * 3),
)
def test_agrees_with_float64(options, leading, shape, flags):
    (m, k, n), (batched, biased, relu) = shape, flags
    a, b, bias = normal(shape, (*leading, m, k), (*leading * batched, k, n), n)
    expected = a.astype(np.float64) @ b + bias * biased
    actual = run(MatMul(relu=relu), a, b, *[bias] * biased, **options)
    assert_close(actual, np.maximum(expected, 0) if relu else expected, 1e-6)


@for_each_product
@pytest.mark.parametrize("shape", [(1, 1, 1), (129, 33, 65), (300, 1000, 130), (257, 255, 3)])
def test_small_integers_are_exact(options, shape):
    m, k, n = shape
    a, b = (np.rint(4 * each) for each in normal(0, (m, k), (k, n)))
    assert_same(run(MatMul(), a, b, **options), a @ b)


@for_each_product
def test_no_depth_gives_the_bias(options):
    a, b, bias = normal(0, (3, 0), (0, 5), 5)
    assert_same(run(MatMul(), a, b, bias, **options), np.tile(bias, (3, 1)))


@for_each_product
def test_extreme_values_reach_only_their_own_elements(options):
    a, b = normal(0, (9, 37), (37, 11))
    a[1, 36], a[2, 0], b[5, 3], b[36, 7] = np.inf, np.nan, -np.inf, np.nan
    a[:, 8], b[8] = a[:, 8] * 1e-30, b[8] * 1e30
    a[:, 9], b[9, 0] = 1e-36, np.finfo(np.float32).max
    with np.errstate(invalid="ignore"):
        expected = (a.astype(np.float64)[:, :, None] * b).sum(axis=1)
    actual = run(MatMul(relu=True), a, b, **options)
    np.testing.assert_allclose(actual, np.maximum(expected, 0), rtol=1e-5, atol=1e-5)


@for_each_product
@pytest.mark.parametrize("constants", [(), (1, 2), (1,), (0,), (0, 1, 2)])
@pytest.mark.parametrize("b_shape", [(21, 19), (3, 21, 19)])
def test_gathers_and_splits(options, constants, b_shape):
    jobs = [normal(seed, (3, 23, 21), b_shape, 19) for seed in range(3)]
    shared = {position: constant(jobs[0][position]) for position in constants}
    jobs = [tuple(shared.get(position, array) for position, array in enumerate(job)) for job in jobs]
    assert_gathers_and_splits(MatMul(), jobs, **options)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (Target(kind="gpu", architecture="sm_90", features=frozenset({"ptx"})), "float_wgmma"),
        (Target(kind="gpu", architecture="sm_86", features=frozenset({"ptx"})), "float_tiles"),
        (Target(kind="gpu", max_local_size=64), "float_registers"),
        (Target(kind="cpu"), "float_registers"),
    ],
)
def test_each_device_gets_a_variant_that_it_can_run(target, expected):
    recording = record_plan(MatMul(), target, [TensorInfo((8, 8), "float32")] * 2)
    (product,) = (each for each in recording.configurations if each.variant != "general")
    assert product.variant == expected


@pytest.mark.parametrize(("rows", "groups"), [(64, 6), (128, 12), (22 * 64, 132), (22 * 64 + 1, 72)])
def test_few_rows_spread_over_more_of_the_tensor_cores(rows, groups):
    target = Target(kind="gpu", architecture="sm_90", features=frozenset({"ptx"}), compute_units=132)
    plan = record_plan(MatMul(), target, [TensorInfo((rows, 8), "float32"), TensorInfo((8, 384), "float32")]).plan
    assert plan.launches[-1].global_size[0] == groups * plan.launches[-1].local_size[0]


@for_each_product
def test_a_row_has_the_same_bits_among_few_as_among_many(options):
    a, b = normal(0, (20_000, 100), (100, 70))
    assert_same(run(MatMul(), a[:131], b, **options), run(MatMul(), a, b, **options)[:131])


def test_jobs_with_a_constant_b_are_one_product_of_stacked_rows():
    a, b = normal(0, (1, 32), (32, 16))
    (alone,), (gathered,) = (record(MatMul(), a, constant(b), jobs=jobs).plan.launches for jobs in (1, 40))
    assert gathered.global_size == alone.global_size


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([(4, 8), (9, 3)], r"a is \(4, 8\) and b is \(9, 3\); a's columns must equal b's rows"),
        ([(8,), (8, 3)], r"a is \(8,\)"),
        ([(2, 4, 8), (3, 8, 3)], "a's leading axes"),
        ([(4, 8), (8, 3), (4,)], r"bias has shape \(4,\); it must be \(3,\)"),
        ([(1, 2**31), (2**31, 1)], "K and N must be at most"),
        ([(4, 8)], "takes 2 or 3 inputs"),
    ],
)
def test_refuses_shapes(inputs, message):
    with pytest.raises(InvalidJobError, match=message):
        MatMul().validate(*(TensorInfo(shape, "float32") for shape in inputs))


def test_refuses_other_dtypes():
    with pytest.raises(InvalidJobError, match="b is float64; it must be float32"):
        MatMul().validate(TensorInfo((2, 2), "float32"), TensorInfo((2, 2), "float64"))


def test_a_deep_product_is_cut_into_thin_pieces_with_the_same_bits():
    a, b = normal(0, (2, 3000), (3000, 50))
    with clspool.open_blocking("cpu") as whole, clspool.open_blocking("cpu", memory_limit=256 << 10) as small:
        assert_same(small.run(MatMul(), a, b), whole.run(MatMul(), a, b))
