import numpy as np
import pytest
import scipy.ndimage

from clspool.kernels import ndimage
from clspool.kernels.graph.nodes import Kind
from tests.kernels.harness import assert_same, random_array
from tests.kernels.operators.ndimage.random_calls import graph_of, on_device, on_host

BOX = np.ones((3, 4), bool)


@pytest.mark.parametrize(
    ("function", "boxes"),
    [
        (lambda x: ndimage.binary_erosion(x, BOX, 5), [(11, 1), (1, 16)]),
        (lambda x: ndimage.grey_erosion(x, structure=np.zeros((3, 4))), [(3, 1), (1, 4)]),
        (lambda x: ndimage.percentile_filter(x, 100, footprint=BOX), [(3, 1), (1, 4)]),
        (lambda x: ndimage.minimum_filter(x, (1, 9), mode="constant", cval=np.inf), [(1, 9)]),
    ],
)
def test_a_whole_box_takes_one_pass_of_bytes_for_each_axis(function, boxes):
    filters = [node for node in graph_of(function, np.empty((9, 9), np.uint8)).nodes if node.kind is Kind.FILTER]
    assert [(node.detail.sizes, node.dtype.itemsize) for node in filters] == [(sizes, 1) for sizes in boxes]


@pytest.mark.parametrize("cval", [np.inf, -np.inf, 1e10, -0.5, 2**24 + 1])
@pytest.mark.parametrize("output", [None, np.float32, np.float64])
@pytest.mark.parametrize("name", ["minimum_filter", "maximum_filter"])
def test_a_cval_beyond_the_inputs_dtype_takes_its_place_in_the_order(name, output, cval):
    x, keywords = random_array(np.random.default_rng(0), (4, 5), np.int16), {"mode": "constant", "cval": cval}
    expected = getattr(scipy.ndimage, name)(x, 3, output=output, **keywords)
    assert_same(on_host(lambda x: getattr(ndimage, name)(x, 3, output=output, **keywords), x), expected)


@pytest.mark.parametrize("mode", ["reflect", "mirror", "wrap"])
@pytest.mark.parametrize("shape", [(1,), (3,), (2, 3)])
def test_a_median_over_many_times_the_image(shape, mode):
    """SciPy is wrong for these, so it is given the image with its border."""
    x = random_array(np.random.default_rng(1), shape, np.float32)
    padded = np.pad(x, 12, {"reflect": "symmetric", "mirror": "reflect"}.get(mode, mode))
    expected = scipy.ndimage.median_filter(padded, 25)[(slice(12, -12),) * x.ndim]
    assert_same(on_host(lambda x: ndimage.median_filter(x, 25, mode=mode), x), expected)


def test_the_holes_of_a_rows_footprint_count():
    actual = on_host(lambda x: ndimage.median_filter(x, footprint=[1, 0, 1, 0, 1]), np.uint8([1, 9, 2, 8, 3, 7]))
    assert_same(actual, np.uint8([2, 8, 2, 8, 3, 7]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["binary_erosion", "binary_dilation"])
def test_no_iterations_repeat_until_nothing_changes(name):
    rng = np.random.default_rng(2)
    x, mask = rng.random((2, 12, 15)) < [[[0.03 if name == "binary_dilation" else 0.97]], [[0.55]]]
    actual = on_device(lambda x, mask: getattr(ndimage, name)(x, iterations=0, mask=mask), x, mask)
    assert_same(actual, getattr(scipy.ndimage, name)(x, iterations=0, mask=mask))


@pytest.mark.parametrize("rank", range(4))
@pytest.mark.parametrize("connectivity", range(5))
def test_generate_binary_structure(rank, connectivity):
    expected = scipy.ndimage.generate_binary_structure(rank, connectivity)
    assert_same(ndimage.generate_binary_structure(rank, connectivity), expected)


@pytest.mark.parametrize("seed", range(20))
def test_iterate_structure(seed):
    rng = np.random.default_rng(seed)
    structure, iterations = rng.random(rng.integers(1, 5, rng.integers(1, 4))) < 0.6, int(rng.integers(4))
    assert_same(
        ndimage.iterate_structure(structure, iterations), scipy.ndimage.iterate_structure(structure, iterations)
    )
    assert ndimage.iterate_structure(structure, 3, -1)[1] == [-3] * structure.ndim
