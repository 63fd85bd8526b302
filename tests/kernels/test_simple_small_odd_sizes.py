"""Every simple kernel on sizes that end inside a vector, small enough to run under Oclgrind."""

import numpy as np
import pytest

from clspool import kernels as k
from tests.kernels.harness import assert_same, random_array, run, run_batch
from tests.kernels.operators.imaging.neighbourhoods import BORDERS, neighbourhoods
from tests.kernels.operators.imaging.test_magnitude_phase import assert_magnitude, assert_phase
from tests.kernels.operators.imaging.test_stencil3x3 import assert_matches_reference

pytestmark = pytest.mark.parametrize("kind", ["cpu", "gpu"])

STENCILS = [k.Gaussian3x3, k.Box3x3, k.Median3x3, k.Dilate, k.Erode, k.Sobel3x3]


def elements(shape, dtype):
    return random_array(np.random.default_rng(shape), shape, dtype)


@pytest.mark.parametrize("stencil", STENCILS)
def test_stencils(stencil, kind):
    assert_matches_reference(stencil(), elements((3, 37), "uint8"), kind=kind)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_stencil_borders(dtype, border, kind):
    for shape in [(1, 1), (3, 5), (9, 35), (17, 16), (1, 61), (6, 61), (10, 64)]:
        assert_matches_reference(k.Sobel3x3(border=border, constant=3), elements(shape, dtype), kind=kind)


@pytest.mark.parametrize("border", BORDERS)
def test_stencil_channels(border, kind):
    for shape in [(1, 1, 3), (3, 13, 3), (3, 3, 19), (6, 23, 3)]:
        assert_matches_reference(k.Gaussian3x3(border=border, channels_last=True), elements(shape, "uint8"), kind=kind)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize(("shape", "channels_last"), [((1, 1), False), ((5, 37), False), ((5, 15, 3), True)])
def test_neighbourhood(shape, channels_last, border, kind):
    image = elements(shape, "uint8")
    op = k.SimpleKernel("at(-2, -2) ^ at(2, 2)", border_size=2, border=border, channels_last=channels_last)
    near = neighbourhoods(image, 2, border, 0, channels_last)
    assert_same(run(op, image, kind=kind), near[..., 0, 0] ^ near[..., 4, 4])


@pytest.mark.parametrize(
    ("op", "dtype", "formula"),
    [
        (k.SimpleKernel("x / 2"), "float16", lambda x: x / 2),
        (k.Threshold(9), "uint8", lambda x: np.uint8(255) * (x > 9)),
        (k.Convert("int16"), "float32", lambda x: np.rint(x).astype(np.int16)),
        (k.Activation("relu"), "float32", lambda x: np.maximum(x, 0)),
        (k.TableLookup(np.arange(256, dtype=np.int16) * 3), "uint8", lambda x: x.astype(np.int16) * 3),
    ],
)
def test_elementwise(op, dtype, formula, kind):
    for size in (1, 37):
        jobs = elements((2, size), dtype)
        assert_same(np.concatenate(run_batch(op, [(x,) for x in jobs], kind=kind)), formula(jobs))


@pytest.mark.parametrize("dtype", ["int16", "int32", "float32"])
def test_magnitude_phase(dtype, kind):
    for size in (1, 37):
        gx, gy = elements((2, size), dtype)
        magnitude, phase = run(k.MagnitudePhase(), gx, gy, kind=kind)
        assert_magnitude(magnitude, gx, gy, "l2")
        assert_phase(phase, gx, gy, "signed")


@pytest.mark.parametrize("widths", [[1], [1, 2, 1, 1], [37, 0, 3, 19], [1, 17, 3, 33, 5, 1], [33, 32, 47], [35] * 5])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_concatenate(dtype, widths, kind):
    parts = [elements((7, width), dtype) for width in widths]
    for (joined,) in run_batch(k.Concatenate(), [parts] * 2, kind=kind):
        assert_same(joined, np.hstack(parts))


def test_concatenate_requantised(kind):
    a, b = elements((3, 37), "int8"), elements((3, 5), "int8")
    op = k.Concatenate(quantization=[k.Quantization(1), k.Quantization(2)], output_quantization=k.Quantization(1))
    doubled = (2 * b.astype(int)).clip(-128, 127).astype(np.int8)
    assert_same(run(op, a, b, kind=kind), np.hstack([a, doubled]))


@pytest.mark.parametrize("size", [1, 15, 37])
def test_the_copy_of_a_pipeline(size, kind):
    jobs = elements((3, size), "uint8")
    assert_same(np.concatenate(run_batch(k.pipeline(lambda x: x), [(x,) for x in jobs], kind=kind)), jobs)


@pytest.mark.parametrize("batched", [False, True])
def test_the_copies_and_the_clearing_around_a_custom_kernel(batched, kind):
    source = "kernel void add(global uchar *x, global uchar *y) { y[get_global_id(0)] += x[get_global_id(0)]; }"
    op = k.CustomKernel(source, "add", outputs=lambda x: x, batched=batched)
    jobs = elements((3, 37), "uint8")
    assert_same(np.concatenate(run_batch(op, [(x,) for x in jobs], kind=kind)), jobs)
