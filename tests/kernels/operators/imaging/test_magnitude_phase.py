import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clspool import kernels as k
from clspool.errors import InvalidJobError
from tests.kernels.harness import assert_gathers_and_splits, assert_same, halves, random_array, run

DTYPES = ["int16", "int32", "float32"]
MODES = [("l2", "signed"), ("l1", "unsigned")]


def nearest_root(x, y):
    total = x * x + y * y
    root = math.isqrt(total)
    return root + (total > root * root + root)


def assert_magnitude(actual, gx, gy, mode):
    if gx.dtype.kind == "f":
        x, y = gx.astype(np.float64), gy.astype(np.float64)
        np.testing.assert_allclose(actual, np.hypot(x, y) if mode == "l2" else abs(x) + abs(y), rtol=4e-7)
        return
    pairs = zip(gx.ravel().tolist(), gy.ravel().tolist(), strict=True)
    exact = [nearest_root(x, y) if mode == "l2" else abs(x) + abs(y) for x, y in pairs]
    assert_same(actual, np.minimum(exact, np.iinfo(gx.dtype).max).astype(gx.dtype).reshape(gx.shape))


def assert_phase(actual, gx, gy, mode):
    angle = np.arctan2(gy.astype(np.float64), gx.astype(np.float64))
    if mode == "signed":
        steps = (actual - np.floor(angle / (2 * np.pi) * 256 + 0.5) + 128) % 256 - 128
    else:
        steps = actual - np.trunc(np.degrees(angle) + 180 * (angle < 0))
    assert actual.dtype == np.uint8
    assert abs(steps).max(initial=0) <= 1
    return steps


@pytest.mark.mostly_slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("modes", MODES)
@given(shape=st.lists(st.integers(0, 23), min_size=1, max_size=2).map(tuple), shift=st.integers(0, 30))
def test_agrees_with_exact_arithmetic(dtype, modes, shape, shift):
    gx, gy = random_array(np.random.default_rng([*shape, shift]), (2, *shape), dtype)
    if dtype != "float32":
        gx, gy = (g >> shift % (8 * g.itemsize) for g in (gx, gy))
    magnitude, phase = run(k.MagnitudePhase(*modes), gx, gy)
    assert_magnitude(magnitude, gx, gy, modes[0])
    assert_phase(phase, gx, gy, modes[1])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("modes", "expected"),
    [(MODES[0], [0, 0, 32, 64, 96, 128, 160, 192, 224]), (MODES[1], [0, 0, 45, 90, 135, 180, 45, 90, 135])],
)
def test_phase_is_exact_on_axes_and_diagonals(dtype, modes, expected):
    lengths = np.array([[1], [3], [41], [32767]])
    gx = (lengths * [0, 1, 1, 0, -1, -1, -1, 0, 1]).astype(dtype)
    gy = (lengths * [0, 0, 1, 1, 1, 0, -1, -1, -1]).astype(dtype)
    assert run(k.MagnitudePhase(*modes), gx, gy)[1].tolist() == [expected] * 4


@pytest.mark.parametrize("dtype", ["int16", "int32"])
def test_roots_next_to_a_half_round_correctly(dtype):
    # n⁴ + n² lies just under (n² + 1/2)², and one more lies just over it.
    n = np.unique(np.geomspace(1, math.isqrt(np.iinfo(dtype).max), 500).astype(dtype))
    gx, gy = np.concatenate([n * n, n * n - 1]), np.concatenate([n, n])
    assert_magnitude(run(k.MagnitudePhase(), gx, gy)[0], gx, gy, "l2")


@pytest.mark.mostly_slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("dtype", ["int16", "int32"])
def test_many_vectors_of_every_length(dtype, kind):
    rng = np.random.default_rng(0)
    gx, gy = random_array(rng, (2, 100_003), dtype)
    shifts = rng.integers(0, 8 * gx.itemsize, gx.size).astype(dtype)
    gx, gy = gx >> shifts, gy >> shifts
    magnitude, phase = run(k.MagnitudePhase(), gx, gy, kind=kind, split=halves)
    assert_magnitude(magnitude, gx, gy, "l2")
    assert_phase(phase, gx, gy, "signed")


def test_int32_does_not_wrap():
    magnitude, _ = run(k.MagnitudePhase(), np.int32([65536, -(2**31)]), np.int32([0, -(2**31)]))
    assert magnitude.tolist() == [65536, 2**31 - 1]


@pytest.mark.parametrize("modes", MODES)
def test_extreme_floats(modes):
    values = np.float32([0, -0.0, 1e-30, -3e-30, 1e30, -3e37, 1, np.inf, -np.inf])
    gx, gy = np.meshgrid(values, values)
    magnitude, phase = run(k.MagnitudePhase(*modes), gx, gy)
    assert_magnitude(magnitude, gx, gy, modes[0])
    # An infinite x makes the angle -0 for a negative y, where either end of the range is as near.
    assert_phase(*(array[np.isfinite(gx)] for array in (phase, gx, gy)), modes[1])
    magnitude, phase = run(k.MagnitudePhase(*modes), np.float32([np.nan, 1]), np.float32([1, np.nan]))
    assert np.isnan(magnitude).all()
    assert not phase.any()


def test_either_output_can_be_dropped():
    gx, gy = random_array(np.random.default_rng(0), (2, 45), "int16")
    alone = run(k.MagnitudePhase(phase=None), gx, gy), run(k.MagnitudePhase(magnitude=None), gx, gy)
    assert_same(alone, run(k.MagnitudePhase(), gx, gy))


def test_agrees_with_opencv_on_photographs(photographs):
    for image in photographs:
        gx, gy = cv2.spatialGradient(image)
        magnitude, phase = run(k.MagnitudePhase(), gx, gy)
        length, angle = cv2.cartToPolar(gx.astype(np.float32), gy.astype(np.float32))
        assert abs(magnitude - length).max() <= 0.501
        assert abs((phase - angle * 128 / np.pi + 128) % 256 - 128).max() <= 0.75
        assert np.mean(assert_phase(phase, gx, gy, "signed") != 0) < 0.002


def test_gathers_and_splits():
    rng = np.random.default_rng(0)
    assert_gathers_and_splits(k.MagnitudePhase(), [tuple(random_array(rng, (2, 5, 999), "int16")) for _ in range(3)])


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        (k.MagnitudePhase(), [(4, "int16"), (5, "int16")], r"gx is int16 \(4,\) and gy is int16 \(5,\)"),
        (k.MagnitudePhase(), [(4, "uint8")] * 2, "gx is uint8"),
        (k.MagnitudePhase(), [(4, "int16")], r"takes 2 inputs \(gx, gy\) but got 1"),
        (k.MagnitudePhase(None, None), [(4, "int16")] * 2, "both None"),
        (k.MagnitudePhase("l3"), [(4, "int16")] * 2, "magnitude is 'l3'"),
    ],
)
def test_refusals(op, inputs, message):
    with pytest.raises(InvalidJobError, match=message):
        op.validate(*(k.TensorInfo(*each) for each in inputs))
