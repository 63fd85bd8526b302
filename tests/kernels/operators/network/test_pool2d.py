import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clspool.errors import InvalidJobError
from clspool.kernels import Pool2d, TensorInfo
from tests.kernels.harness import assert_gathers_and_splits, assert_same, run
from tests.kernels.operators.network.references import LAYOUTS, assert_close, in_layout, normal, windows

for_each_mode = pytest.mark.parametrize("mode", ["max", "average"])
for_each_layout = pytest.mark.parametrize("layout", LAYOUTS)
pairs = st.tuples(st.integers(1, 4), st.integers(1, 4))


@pytest.mark.mostly_slow
@for_each_mode
@for_each_layout
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@given(data=st.data(), size=pairs, stride=st.none() | pairs, channels=st.integers(0, 19), counted=st.booleans())
def test_agrees_with_numpy(mode, layout, kind, data, size, stride, channels, counted):
    padding = [data.draw(st.integers(0, elements - 1)) for elements in size]
    image_size = [data.draw(st.integers(max(s - 2 * p, 1), 13)) for s, p in zip(size, padding, strict=True)]
    (images,) = normal(image_size, (2, channels, *image_size))
    elements = windows(images, size, stride or size, padding, 0 if counted and mode == "average" else np.nan)
    expected = in_layout((np.nanmax if mode == "max" else np.nanmean)(elements, axis=(4, 5)), layout)
    op = Pool2d(mode, size, stride, padding, layout, count_padding=counted)
    assert_close(run(op, in_layout(images, layout), kind=kind), expected, 0 if mode == "max" else 1e-6)


@for_each_mode
@for_each_layout
@pytest.mark.parametrize("image_size", [(1, 1), (7, 7), (301, 203)])
def test_global(mode, layout, image_size):
    images = normal(0, (2, 5, *image_size))[0] + 100
    expected = (np.max if mode == "max" else np.mean)(images.astype(np.float64), axis=(2, 3), keepdims=True)
    actual = run(Pool2d(mode, "global", layout=layout), in_layout(images, layout))
    assert_close(actual, in_layout(expected, layout), 1e-6)


def test_max_keeps_nan_and_infinity():
    images = np.float32([[[[np.nan, 1, 1, np.nan, -np.inf, -np.inf], [2, 3, 2, 3, -np.inf, -np.inf]]]])
    assert_same(run(Pool2d(), images), np.float32([[[[np.nan, np.nan, -np.inf]]]]))


@for_each_layout
@pytest.mark.parametrize("arguments", [("max", 3, 2, 1), ("average", "global")])
def test_gathers_and_splits(layout, arguments):
    jobs = [normal(seed, (2, 35, 37, 33)) for seed in range(3)]
    assert_gathers_and_splits(Pool2d(*arguments, layout=layout), jobs)


@pytest.mark.parametrize(
    ("op", "shape", "message"),
    [
        (Pool2d("mean"), (1, 1, 4, 4), "mode is 'mean'"),
        (Pool2d(size=0), (1, 1, 4, 4), "size is 0"),
        (Pool2d(size=None), (1, 1, 4, 4), "a pair or 'global'"),
        (Pool2d(stride=0), (1, 1, 4, 4), "stride is 0"),
        (Pool2d(padding=2), (1, 1, 4, 4), "padding must be the smaller"),
        (Pool2d(size="global", padding=1), (1, 1, 4, 4), "takes no stride and no padding"),
        (Pool2d(size=5), (1, 1, 4, 4), "no output element exists"),
        (Pool2d(size="global"), (1, 1, 0, 4), "H and W must be at least 1"),
        (Pool2d(), (4, 4), r"it must be \(N, C, H, W\)"),
    ],
)
def test_refusals(op, shape, message):
    with pytest.raises(InvalidJobError, match=message):
        op.validate(TensorInfo(shape, "float32"))


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("size", [(1, 1_000_000), (1_000_000, 1), (1000, 1000)])
def test_the_average_of_many_cells_does_not_drift(size, kind):
    images = np.full((1, 1, *size), 0.7, np.float32)
    assert run(Pool2d("average", "global"), images, kind=kind).item() == pytest.approx(0.7, rel=2e-6)


def test_an_infinity_stays_one_in_an_average():
    images = np.ones((1, 2, 3, 3), np.float32)
    images[0, :, 0, 0] = np.inf, -np.inf
    assert run(Pool2d("average", 3), images).ravel().tolist() == [np.inf, -np.inf]
