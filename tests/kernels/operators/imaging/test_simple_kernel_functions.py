"""The functions and literals of an expression, for every dtype and mix of arguments."""

import numpy as np
import pytest

from clspool import kernels as k
from clspool.kernels.authoring.dtypes import REAL_DTYPES
from tests.kernels.harness import assert_same, bench, run

needs_float64 = pytest.mark.skipif("fp64" not in bench().target.features, reason="the device has no float64")

FORMULAS = {
    "abs(x) - 5": lambda x: abs(x) - 5,
    "max(x, 0) + min(4, x)": lambda x: np.maximum(x, 0) + np.minimum(4, x),
    "max(x, -2) + min(x, -1) * 0.5f": lambda x: np.maximum(x, -2) + np.minimum(x, -1) * 0.5,
    "clamp(x, -3, 2.5f) + clamp(x, 1, 9u)": lambda x: x.clip(-3, 2.5) + x.clip(1, 9),
    "pow(x, 2) + pow(2, min(x, 3)) + pow(abs(x), 0.5f)": lambda x: x**2 + 2 ** np.minimum(x, 3) + abs(x) ** 0.5,
    "sqrt(abs(x)) + hypot(x, 3) + log(fabs(x) + 1)": lambda x: abs(x) ** 0.5 + np.hypot(x, 3) + np.log(abs(x) + 1),
    "round(x) + floor(x / 4.f) + fmod(x, 3) + sign(x)": lambda x: x + np.floor(x / 4) + np.fmod(x, 3) + np.sign(x),
    "mix(x, 10, 0.25f) + isnan(x) + pown(x, 3)": lambda x: x + (10 - x) / 4 + x**3,
}


@pytest.mark.mostly_slow
@needs_float64
@pytest.mark.parametrize("dtype", REAL_DTYPES)
def test_functions_take_every_dtype(dtype):
    x = np.array([0, 1, 2, 3, 16, 100, *([-1, -7] if np.dtype(dtype).kind in "if" else [])], dtype)
    # One program sums them all, since each costs a compile. In C an unsigned `x - 5` wraps around.
    formulas = {text: f for text, f in FORMULAS.items() if x.dtype.kind in "if" or x.itemsize < 4 or "- 5" not in text}
    weights = range(1, len(formulas) + 1)
    expression = " + ".join(f"{weight}.f * ({text})" for weight, text in zip(weights, formulas, strict=True))
    terms = [weight * f(x.astype(float)) for weight, f in zip(weights, formulas.values(), strict=True)]
    np.testing.assert_allclose(run(k.SimpleKernel(expression, dtype="float32"), x), sum(terms), rtol=1e-5)


@pytest.mark.mostly_slow
@needs_float64
@pytest.mark.parametrize(
    ("expression", "values", "dtype", "expected"),
    [
        ("abs(x - 100) - 20", np.uint8([90, 10]), "uint8", [0, 70]),
        ("abs(x)", np.int32([-(2**31), 5]), "int64", [2**31, 5]),
        ("abs(round(x))", np.int64([-(2**63), -(2**60) - 1]), "int64", [2**63 - 1, 2**60 + 1]),
        ("abs(x)", np.int64([-(2**63), 5]), "uint64", [2**63, 5]),
        ("abs(x) * abs(x) - 1", np.uint16([65535, 0]), "int64", [65535**2 - 1, -1]),
        ("abs(x)*2654435761u >> 24", np.int32([4, 1000]), "int32", [120, 8]),
        ("abs(x) * 16777619 >> 24", np.uint8([4, 200]), "int32", [4, 200]),
        ("abs(x) * 0x9E3779B97F4A7C15 >> 56", np.int64([-1, 2]), "int32", [0x9E, 0x3C]),
        ("((abs(x) - 5) >> 1) + abs(x) % 7 - 3 + (x & 1u) / 2.f", np.int32([-1, 2]), "float32", [-3.5, -3]),
        ("select(0.0f, max(x, 0), x > 0) + select(1, x, x > 2)", np.float32([-1, 2.5]), "float32", [1, 5]),
        ("sqrt(x) + popcount(x)", np.int32([9, 16]), "int32", [5, 5]),
        ("clz(max((uchar)x, (uchar)1)) + max(x, 0.5f)", np.uint8([0, 16]), "float32", [7.5, 19]),
        ("max((float2)(x, 1), 2.f).x + abs(x)", np.float32([-1, 3]), "float32", [3, 6]),
        ("max(x, -1)", np.uint32([0, 2**32 - 1]), "uint32", [0, 2**32 - 1]),
        ("max(-1, x)", np.uint64([0, 2**64 - 1]), "uint64", [0, 2**64 - 1]),
        ("clamp(x, -5, 10) + min(x, -1)", np.uint64([3, 2**64 - 1]), "int8", [2, 9]),
        ("pow(x, 3)", np.uint16([5, 65535]), "int64", [125, 65535**3]),
        ("log10(x) + cbrt(x) + sqrt(x * x)", np.uint16([1, 1000]), "uint16", [2, 1013]),
        ("round(x) / 2", np.uint8([1, 3]), "float32", [0.5, 1.5]),
        ("round(x)", np.float32([-2.5, 0.5]), "float32", [-3, 1]),
        ("clamp(x, 0, 1)", np.float32([np.nan, np.inf]), "float32", [0, 1]),
        ("max(x, 0.1)", np.float32([0]), "float64", [0.1]),
        ("31 - clz(abs(x))", np.int32([-8, 1]), "int32", [3, 0]),
        ("max((float2)(x, 1), 2.f).x", np.float32([1, 3]), "float32", [2, 3]),
        ("max(" * 40 + "x" + ", 2)" * 40, np.float32([1, 3]), "float32", [2, 3]),
    ],
)
def test_exact_values(expression, values, dtype, expected):
    assert_same(run(k.SimpleKernel(expression, dtype=dtype), values), np.array(expected, dtype))


def test_functions_of_neighbours():
    op = k.SimpleKernel("max(sqrt(at(0, 1)), abs(at(0, -1) - 0.5f))", dtype="float32", border_size=1)
    assert run(op, np.uint8([[1, 4, 9]])).tolist() == [[2, 3, 3.5]]


@pytest.mark.parametrize(
    ("expression", "dtype", "message"),
    [
        ("x * 1.0 + 0e1 - .0 + 0x0p0 + 0.f + 0x1e - 30", "uint8", r"computes 1\.0, 0e1, \.0, 0x0p0 in float32"),
        ("sqrt(x * x)", "int32", r"computes sqrt\(\) of an integer in float32"),
    ],
)
def test_a_device_without_float64_says_what_it_computes_differently(expression, dtype, message):
    x = np.array([3, 200], dtype)
    with pytest.warns(RuntimeWarning, match=message):
        assert_same(run(k.SimpleKernel(expression), x, features=frozenset()), x)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("expression", "source", "result"),
    [
        ("sqrt(x) * 1.5f + max(x, 1e1f)", "uint8", "uint8"),
        ("round(x * sqrt(2))", "float32", "int32"),
        ("sqrt((float)x) + floor(x * 0.3f) + abs(x)", "int32", "int32"),
    ],
)
def test_float32_expressions_need_no_float64(expression, source, result):
    op, x = k.SimpleKernel(expression, dtype=result), np.arange(200, dtype=source)
    assert_same(run(op, x, features=frozenset()), run(op, x))
