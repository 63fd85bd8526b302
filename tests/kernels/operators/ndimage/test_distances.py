import numpy as np
import pytest
import scipy.ndimage

import clspool
from clspool import InvalidJobError
from clspool import kernels as k
from clspool.kernels import ndimage
from clspool.kernels.operators.ndimage.nearest_background import NearestBackground
from tests.engine.helpers import DEVICE
from tests.kernels.harness import assert_same, bench, run

pytestmark = pytest.mark.skipif("fp64" not in bench().target.features, reason="the device has no float64")

# Longer than a CPU's chunk, and wider than its lanes.
SHAPES = [
    (1,),
    (37,),
    (9001,),
    (1, 1),
    (1, 40),
    (40, 1),
    (67, 131),
    (4500, 3),
    (3, 4500),
    (5, 1, 33),
    (17, 19, 35),
    (3, 4, 5, 6),
]


def transform(**arguments):
    return k.pipeline(lambda x: ndimage.distance_transform_edt(x, **arguments))


@pytest.mark.mostly_slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_the_kernels_round_and_break_ties_as_scipy_does(kind):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        for density in 0, 0.01, 0.5:
            x = rng.random(shape) >= density
            x.flat[rng.integers(x.size)] = False
            sampling = tuple(np.broadcast_to(rng.choice([1, 0.1, 0.3, 2], rng.choice([1, x.ndim])), x.ndim))
            distances, indices = scipy.ndimage.distance_transform_edt(x, sampling, return_indices=True)
            axes = tuple(range(x.ndim))
            squares, nearest = run(NearestBackground(axes, sampling, True), x, kind=kind)
            assert_same((np.sqrt(squares), nearest), (distances, np.int32(np.ravel_multi_index(indices, shape))))
            assert_same(run(NearestBackground(axes, sampling, False), x, kind=kind), squares)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("shape", "dtype", "arguments"),
    [
        ((30, 41), "uint8", {}),
        ((9, 10, 11), "float32", {"sampling": (2.5, 0.3, 0.7), "return_indices": True}),
        ((50,), "bool", {"sampling": 0.1, "return_distances": False, "return_indices": True}),
        ((), "bool", {}),
        ((0, 3), "bool", {"return_indices": True}),
        ((31, 40), "bool", {"sampling": [3, 0.1]}),
    ],
)
def test_with_and_without_background(shape, dtype, arguments):
    for density in 0.05, 0, 1:
        x = np.asarray(np.random.default_rng(0).random(shape) >= density, dtype)
        assert_same(run(transform(**arguments), x), scipy.ndimage.distance_transform_edt(x, **arguments))


@pytest.mark.slow
def test_each_index_of_the_other_axes_is_an_image_of_its_own():
    x = np.random.default_rng(0).random((13, 3, 17)) > 0.05
    x[:, 1] = True
    distances, indices = run(transform(axes=(2, 0), sampling=(0.3, 2), return_indices=True), x)
    for plane in range(3):
        wanted = scipy.ndimage.distance_transform_edt(x[:, plane], (2, 0.3), return_indices=True)
        assert_same((distances[:, plane], indices[::-1, :, plane]), wanted)


@pytest.mark.slow
def test_unlike_sizes_into_an_array_of_the_pipeline():
    @k.pipeline
    def into(x):
        distances = np.zeros_like(x, np.float64)
        assert ndimage.distance_transform_edt(x, distances=distances) is None
        return distances

    rng = np.random.default_rng(0)
    masks = [rng.random((5 + number % 7, 20 + number)) > 0.05 for number in range(40)]
    with clspool.open_blocking(DEVICE) as engine:
        for mask, result in zip(masks, engine.map(into, masks), strict=True):
            assert_same(result.unwrap(), scipy.ndimage.distance_transform_edt(mask))


@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        ((4, 4), {"return_distances": False}, "at least one of"),
        ((4, 4), {"indices": np.zeros((2, 4, 4), np.int32)}, "return_indices must be True"),
        ((4, 4), {"distances": np.zeros((4, 4))}, "only the pipeline's own arrays"),
        ((4, 4), {"sampling": (1, 2, 3)}, "sampling has 3 values"),
        ((4, 4), {"sampling": 0}, "sampling is 0"),
        ((4, 4), {"sampling": (1, np.nan)}, r"sampling is \(1, nan\)"),
        ((4, 4), {"axes": ()}, "axes is empty"),
        ((2**16, 2**15), {}, "32-bit indices"),
    ],
)
def test_refusals(shape, arguments, message):
    with pytest.raises(InvalidJobError, match=message):
        transform(**arguments).validate(k.TensorInfo(shape, bool))
