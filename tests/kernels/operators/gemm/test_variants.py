"""Every variant that the device can run, forced one by one."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clspool import kernels as k
from clspool.kernels.authoring.constant import constant
from clspool.kernels.operators.gemm import GemmLowp, MatMulInteger
from tests.kernels.harness import assert_same, bench, halves, run, run_batch
from tests.kernels.operators.gemm import references
from tests.kernels.operators.gemm.cases import CASES, forced_variants, integer_case, lowp_case, operands

MIXES = [(a, b) for a in ("uint8", "int8") for b in ("uint8", "int8")]
# M, K and N on both sides of each tile and slab, with rows of A and of the output aligned and not.
EDGES = [
    (1, 1, 1),
    (3, 0, 5),
    (16, 128, 32),
    (17, 129, 33),
    (15, 127, 31),
    (128, 256, 256),
    (129, 48, 264),
    (97, 1301, 65),
    (130, 2320, 100),
    (257, 36, 257),
]

each_variant = pytest.mark.parametrize("forced", forced_variants())


@functools.cache  # the references are slow, and serve every variant
def edge_cases(case):
    return [case(*operands(*sizes, MIXES[number % 4])) for number, sizes in enumerate(EDGES)]


@pytest.mark.mostly_slow
@each_variant
@pytest.mark.parametrize("case", CASES)
def test_edge_sizes(forced, case):
    for op, inputs, expected in edge_cases(case):
        assert_same(run(op, *inputs, **forced), expected)


@each_variant
@given(
    sizes=st.tuples(st.integers(0, 140), st.integers(0, 300), st.integers(0, 140)),
    dtypes=st.sampled_from(MIXES),
    leading=st.lists(st.integers(0, 3), max_size=2),
    shared=st.booleans(),
)
def test_any_shape(forced, sizes, dtypes, leading, shared):
    op, inputs, expected = integer_case(*operands(*sizes, dtypes, leading, () if shared else leading))
    assert_same(run(op, *inputs, **forced), expected)


@each_variant
@pytest.mark.parametrize(("rows", "depth", "missing_columns"), [(2200, 144, 0), (2101, 131, 205)])
def test_more_tiles_than_run_at_once(forced, rows, depth, missing_columns):
    # The largest tiles are 128 x 256, and there are over 16 of them down.
    columns = 256 * (bench().target.compute_units // 16 + 1) - missing_columns
    op, inputs, expected = integer_case(*operands(rows, depth, columns))
    assert_same(run(op, *inputs, **forced), expected)


@each_variant
@pytest.mark.parametrize("dtypes", MIXES)
def test_the_longest_sums_of_extremes(forced, dtypes):
    a_limits, b_limits = map(np.iinfo, dtypes)
    a = np.repeat(np.array([[a_limits.min], [a_limits.max]], dtypes[0]), 33025, axis=1)
    b = np.repeat(np.array([[b_limits.min, b_limits.max]], dtypes[1]), 33025, axis=0)
    for op in (MatMulInteger(), MatMulInteger(a_limits.max, b_limits.min)):
        assert_same(run(op, a, b, **forced), references.matmul_integer(op, a, b))


@each_variant
def test_terms_that_wrap_around_while_the_sum_fits(forced):
    a, b = operands(3, 131071, 2)
    a[0], b[:, 0] = 255, 255
    op = MatMulInteger(128, 128)
    assert_same(run(op, a, b, **forced), references.matmul_integer(op, a, b))


@each_variant
def test_a_scaled_sum_beyond_32_bits_saturates(forced):
    a, b = operands(20, 9, 40)
    op = GemmLowp(-128, -128, 0, 2**30, 1)
    assert_same(run(op, a, b, **forced), references.gemm_lowp(op, a, b))


@each_variant
@pytest.mark.parametrize("shared", ["a", "b", "neither"])
def test_batches_and_split_windows(forced, shared):
    a, b = operands(133, 21, 270, a_leading=[3], b_leading=[3])
    fixed_a, fixed_b = constant(a[0]), constant(b[0])
    jobs = [(fixed_a if shared == "a" else a[i], fixed_b if shared == "b" else b[i]) for i in range(3)]
    op, _, expected = lowp_case(a[0] if shared == "a" else a, b[0] if shared == "b" else b)
    for split in (None, halves):
        assert_same(np.concatenate(run_batch(op, jobs, split=split, **forced)), expected)


@pytest.mark.parametrize(
    ("architecture", "sizes", "expected"),
    [
        ("sm_90", (4096, 4096, 4096), "gemm_wgmma_256"),
        ("sm_90", (1024, 1024, 1024), "gemm_wgmma_64"),
        ("sm_90", (16, 4096, 4096), "gemm_mma_skinny"),
        ("sm_86", (4096, 4096, 4096), "gemm_mma"),
        ("sm_120", (16, 4096, 4096), "gemm_mma_skinny"),
        ("sm_75", (4096, 4096, 4096), "gemm_dp4a"),
        ("sm_52", (4096, 4096, 4096), "gemm_tiled"),
    ],
)
def test_the_default_follows_the_card_and_the_size(architecture, sizes, expected):
    target = k.Target(kind="gpu", architecture=architecture, features=frozenset({"ptx"}), compute_units=132)
    rows, depth, columns = sizes
    infos = k.TensorInfo((rows, depth), "uint8"), k.TensorInfo((depth, columns), "uint8")
    configuration = GemmLowp().configure(target, *infos)
    assert configuration.variant == expected
    assert configuration.variants[-1] == "gemm_tiled"
