import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clspool import kernels as k
from clspool.errors import BuildError, InvalidJobError
from tests.kernels.harness import assert_gathers_and_splits, assert_same, random_array, record, run
from tests.kernels.operators.imaging.neighbourhoods import BORDERS, neighbourhoods

SHAPES = st.lists(st.integers(0, 19), max_size=3).map(tuple)
LOPSIDED = k.SimpleKernel("at(-2, 1) - 2 * at(1, -2) + at(2, 2) * x", dtype="int32", border_size=2)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint16", "float16", "float32", "float64"])
@given(shape=SHAPES)
def test_elementwise_saturates(dtype, shape):
    x = random_array(np.random.default_rng(shape), shape, dtype)
    expected = x.astype(np.float64) * 2 - 3
    if x.dtype.kind != "f":
        expected = expected.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert_same(run(k.SimpleKernel("x * 2 - 3"), x), np.asarray(expected).astype(dtype))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("expression", "values", "dtype", "expected"),
    [
        ("x", np.float32([-1e30, -1.9, 1.9, 1e30, np.nan]), "int8", [-128, -1, 1, 127, 0]),
        ("x", np.float32([-1e30, 2**31, 1e30, np.inf, np.nan]), "int32", [-(2**31), *[2**31 - 1] * 3, 0]),
        ("x", np.float32([-1, 2**32, 2**64, np.inf]), "uint64", [0, 2**32, 2**64 - 1, 2**64 - 1]),
        ("x > 2", np.uint8([1, 3]), "int16", [0, 1]),
        ("x & 256", np.int64([256, 255]), "bool", [True, False]),
        ("max(x, 3) // a comment\n + at(0, 0)", np.uint8([1, 200]), "uint16", [4, 400]),
        ("x - 1", np.uint64([2**64 - 1]), "uint64", [2**64 - 2]),
        ("!x", np.array([True, False]), "bool", [False, True]),
    ],
)
def test_scalar_c_rules_hold_in_whole_vectors_and_in_the_tail(expression, values, dtype, expected):
    result = run(k.SimpleKernel(expression, dtype=dtype), np.tile(values, 21))
    assert_same(result, np.tile(np.array(expected, dtype), 21))


@pytest.mark.mostly_slow
@pytest.mark.parametrize("channels_last", [False, True])
@given(shape=st.tuples(st.integers(1, 9), st.integers(1, 23), st.integers(1, 41)), border=st.sampled_from(BORDERS))
def test_neighbours(channels_last, shape, border):
    image = random_array(np.random.default_rng(shape), shape, "uint8")
    op = dataclasses.replace(LOPSIDED, border=border, constant=5, channels_last=channels_last)
    elements = neighbourhoods(image, 2, border, 5, channels_last).astype(np.int32)
    assert_same(
        run(op, image), elements[..., 0, 3] - 2 * elements[..., 3, 0] + elements[..., 4, 4] * elements[..., 2, 2]
    )


@pytest.mark.parametrize("op", [k.SimpleKernel("x * 2 - 3"), LOPSIDED])
def test_gathers_and_splits(op):
    rng = np.random.default_rng(0)
    assert_gathers_and_splits(op, [(random_array(rng, (2, 7, 37), "uint8"),) for _ in range(3)])


def test_expressions_in_one_kernel_meet_no_other_names():
    first = k.SimpleKernel("({ int X = 2, STEP = 3, LANES = 1, Row = 0; max(abs(x) * X, STEP) + LANES + Row; })")
    second = k.SimpleKernel("max(abs(x - 9), 2) + sqrt(x * x)", dtype="int64")
    both = k.pipeline(lambda x: second(first(x)))
    x = np.arange(-9, 9, dtype=np.int16)
    middle = np.maximum(abs(x) * 2, 3).astype(np.int64) + 1
    assert_same(run(both, x), np.maximum(abs(middle - 9), 2) + middle)
    assert len(record(both, x).plan.launches) == 1


def test_float16_neighbours():
    image = random_array(np.random.default_rng(0), (5, 37), "float16")
    op = k.SimpleKernel("at(1, 0) + x", border_size=1, border="constant", constant=0.5)
    assert_same(run(op, image), np.vstack([image[1:], np.full_like(image[:1], 0.5)]) + image)


def test_equal_arguments_make_equal_operators():
    assert len({k.SimpleKernel("x", dtype=dtype) for dtype in ("int16", np.int16, ">i2")}) == 1
    assert k.SimpleKernel("x") != k.SimpleKernel("x", dtype="float64")


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (k.SimpleKernel("at(0, 2)", border_size=1), r"at\(0, 2\) lies beyond border_size=1; pass border_size=2"),
        (k.SimpleKernel("at(0, 2 - 1)"), "needs a border_size"),
        (k.SimpleKernel("(x + 1"), "parentheses"),
        (k.SimpleKernel("x) + (1"), "parentheses"),
        (k.SimpleKernel(" "), "expression is ' '"),
        (k.SimpleKernel("x", dtype="nonsense"), "dtype is nonsense"),
        (k.SimpleKernel("x", border_size=-1), "border_size is -1"),
    ],
)
def test_refusals(op, message):
    with pytest.raises(InvalidJobError, match=message):
        op.validate(k.TensorInfo((4, 4), "uint8"))


@pytest.mark.parametrize(
    ("expression", "message"),
    [("x + oops", "oops"), ("at(0, 1 + 1)", "within_border_size"), ("at(0, x)", "variable|constant")],
)
def test_what_only_the_compiler_can_refuse(expression, message):
    with pytest.raises(BuildError, match=message):
        run(k.SimpleKernel(expression, border_size=1), np.zeros((4, 4), np.uint8))


@pytest.mark.parametrize("border_size", [0, 1])
def test_a_build_error_shows_the_expression_and_the_complaint_once(border_size):
    with pytest.raises(BuildError) as caught:
        run(k.SimpleKernel("x + misspelt", border_size=border_size), np.zeros((4, 4), np.uint8))
    expected = "SimpleKernel('x + misspelt') did not compile: use of undeclared identifier 'misspelt'"
    assert str(caught.value) == expected


def test_a_dtype_that_the_device_lacks_is_refused():
    with pytest.raises(InvalidJobError, match="no float64"):
        run(k.SimpleKernel("x"), np.zeros(3), features=frozenset())
