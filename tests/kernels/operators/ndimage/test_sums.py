import numpy as np
import pytest
import scipy.ndimage

from clspool import kernels as k
from clspool.kernels import ndimage
from clspool.kernels.graph.nodes import Kind
from tests.kernels import harness
from tests.kernels.harness import assert_same, random_array
from tests.kernels.operators.ndimage.random_calls import graph_of, on_device, on_host

BINOMIAL = np.outer([1, 6, 15, 20, 15, 6, 1], [1, 4, 6, 4, 1])
BOTH = pytest.mark.parametrize("run", [on_host, pytest.param(on_device, marks=pytest.mark.slow)])


def filters_of(function, dtype):
    return [node for node in graph_of(function, np.empty((9, 9), dtype)).nodes if node.kind is Kind.FILTER]


@pytest.mark.parametrize(
    ("function", "dtype", "working"),
    [
        (lambda x: ndimage.gaussian_filter(x, 2), "uint16", "float32"),
        (lambda x: ndimage.gaussian_filter(x, 2), "float32", "float32"),
        (lambda x: ndimage.gaussian_filter(x, 2), "int32", "float64"),
        (lambda x: ndimage.gaussian_filter(x, 2, output=float), "uint8", "float64"),
        (lambda x: ndimage.uniform_filter(x, 101), "uint16", "int32"),
        (lambda x: ndimage.uniform_filter(x, 3), "uint32", "int64"),
        (lambda x: ndimage.sobel(x), "int16", "float32"),
        (lambda x: ndimage.sobel(x), "int32", "int64"),
        (lambda x: ndimage.correlate(x, BINOMIAL), "uint16", "int32"),
    ],
)
def test_float64_is_used_only_where_it_is_needed(function, dtype, working):
    assert {node.dtype.name for node in filters_of(function, dtype)} == {working}


@pytest.mark.parametrize(
    ("weights", "passes"), [(BINOMIAL, 2), (BINOMIAL / 7, 2), (np.full((7, 7), 1 / 49), 2), (BINOMIAL + 1, 1)]
)
def test_weights_that_are_a_product_take_a_pass_for_each_axis(weights, passes):
    x = random_array(np.random.default_rng(0), (8, 9), np.float32)

    def function(x, nd=ndimage):
        return nd.convolve(x, weights, mode="constant", cval=40, origin=(1, -2))

    assert len(filters_of(function, "float32")) == passes
    np.testing.assert_allclose(on_host(function, x), function(x, scipy.ndimage), atol=1e-4 * weights.sum())


@BOTH
def test_a_constant_image_keeps_its_value(run):
    levels = np.arange(0, 2**16, 17, dtype=np.uint16)[:, None].repeat(5, axis=1)

    def smoothed(x):
        blurred = ndimage.correlate(ndimage.gaussian_filter1d(x, 1.7), np.full(9, 1 / 9), axes=1)
        return ndimage.uniform_filter1d(ndimage.uniform_filter1d(blurred, 7), 7, output=np.float32)

    assert_same(run(smoothed, levels), levels.astype(np.float32))


@pytest.mark.parametrize("size", [3, 7, 31, 32, 33, 63, 65, 255])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_the_mean_of_integers_is_exact_at_the_ends_of_their_range(dtype, size):
    offsets = (np.random.default_rng(size).random((2, 2000)) < 1 / size) * [[1], [-1]]
    x = (offsets + np.vstack([np.iinfo(dtype).min, np.iinfo(dtype).max])).astype(dtype)
    assert_same(on_host(lambda x: ndimage.uniform_filter1d(x, size), x), scipy.ndimage.uniform_filter1d(x, size))


@BOTH
def test_nan_and_infinity_spread_as_in_scipy(run):
    x = np.ones((9, 12), np.float32)
    x[2, 2], x[6, 8] = np.nan, np.inf

    def function(x, nd=ndimage):
        return np.stack([nd.correlate(x, np.eye(3)), nd.gaussian_filter1d(x, 0.5)])

    np.testing.assert_allclose(run(function, x), function(x, scipy.ndimage), 1e-6)


@pytest.mark.parametrize("name", ["correlate", "convolve", "correlate1d", "convolve1d"])
@pytest.mark.parametrize(
    ("dtype", "of_weights"),
    [("uint8", "int8"), ("int16", "int64"), ("float32", "float64"), ("complex64", "complex64")],
)
def test_weights_may_differ_for_each_job(name, dtype, of_weights):
    rng = np.random.default_rng(1)
    x, weights = random_values(rng, (5, 6), dtype), random_values(rng, (4,) if "1d" in name else (2, 3), of_weights)
    actual = on_host(lambda x, weights: getattr(ndimage, name)(x, weights), x, weights)
    assert_same(actual, getattr(scipy.ndimage, name)(x, weights))


def random_values(rng, shape, dtype):
    """Whole numbers, whose sums are exact."""
    real, imaginary = rng.integers(-9, 10, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize(
    "function",
    [
        lambda nd, x: nd.correlate(x, [[1 + 2j, 3], [0, -1j]], mode="constant", cval=2 - 1j),
        lambda nd, x: nd.convolve1d(x.astype(np.complex128), [1 + 2j, 3, -1j], mode="constant", cval=2),
        lambda nd, x: nd.correlate1d(np.ones_like(x, np.int16), [1j, 2], mode="constant", cval=5),
        lambda nd, x: nd.uniform_filter(x, 3),
        lambda nd, x: nd.gaussian_laplace(x, 1, mode="constant", cval=1j),
    ],
)
def test_complex_numbers_are_filtered_by_their_parts(function, dtype):
    x = random_values(np.random.default_rng(2), (5, 6), dtype)
    actual, expected = on_host(lambda x: function(ndimage, x), x), function(scipy.ndimage, x)
    np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


@pytest.mark.slow
def test_complex_numbers_on_the_driver():
    x, weights = random_values(np.random.default_rng(3), (5, 37), "complex64"), [1 + 2j, 3, -1j]
    assert_same(on_device(lambda x: ndimage.convolve1d(x, weights), x), scipy.ndimage.convolve1d(x, weights))


def test_sobel_takes_each_channel_alone_with_axes():
    x = random_array(np.random.default_rng(4), (5, 6, 3), np.int16)
    expected = np.dstack([scipy.ndimage.sobel(x[..., channel], 1) for channel in range(3)])
    assert_same(on_host(lambda x: ndimage.sobel(x, 1, axes=(0, 1)), x), expected)


@pytest.mark.parametrize("name", ["generic_laplace", "generic_gradient_magnitude"])
def test_a_users_derivative_gets_its_extra_arguments(name):
    def function(x, nd=ndimage):
        def derivative(x, axis, output, mode, cval, gain, *, origin):
            return nd.correlate1d(x, [gain, -1, 0], axis, output, mode, cval, origin)

        return getattr(nd, name)(x, derivative, np.float32, ["wrap", "constant"], 3, (2,), {"origin": 1})

    x = random_array(np.random.default_rng(5), (5, 6), np.uint8)
    assert_same(on_host(function, x), function(x, scipy.ndimage))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("name", "argument"), [("gaussian_filter", 2), ("uniform_filter", 5), ("correlate", BINOMIAL), ("sobel", 0)]
)
def test_a_device_without_float64(name, argument):
    x = np.random.default_rng(0).random((9, 35), np.float32)
    op = k.pipeline(lambda x: getattr(ndimage, name)(x, argument))
    actual = harness.run(op, x, features=frozenset())
    np.testing.assert_allclose(actual, getattr(scipy.ndimage, name)(x, argument), rtol=1e-5, atol=1e-5)
