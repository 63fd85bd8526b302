import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clspool import kernels as k
from clspool.errors import InvalidJobError
from tests.kernels.harness import assert_gathers_and_splits, assert_same, bench, halves, random_array, run
from tests.kernels.operators.imaging.neighbourhoods import BORDERS, neighbourhoods

DTYPES = ["uint8", "uint16", "float32"]
SMOOTH = np.outer([1, 2, 1], [1, 2, 1])
SOBEL_X = np.outer([1, 2, 1], [-1, 0, 1])
SQUARE = np.ones((3, 3), np.uint8)
CV_BORDERS = {"replicate": cv2.BORDER_REPLICATE, "reflect": cv2.BORDER_REFLECT_101, "constant": cv2.BORDER_CONSTANT}


def reference(op, image):
    elements = neighbourhoods(image, 1, op.border, op.constant, op.channels_last).astype(np.float64)
    integer = image.dtype.kind == "u"

    def weighted(weights):
        return (elements * weights).sum((-2, -1))

    if isinstance(op, k.Sobel3x3):
        dtype = f"i{2 * image.itemsize}" if integer else image.dtype
        return weighted(SOBEL_X).astype(dtype), weighted(SOBEL_X.T).astype(dtype)
    ordered = np.sort(elements.reshape(*elements.shape[:-2], 9))
    value = {
        k.Gaussian3x3: weighted(SMOOTH) / 16,
        k.Box3x3: weighted(1) / 9,
        k.Erode: ordered[..., 0],
        k.Median3x3: ordered[..., 4],
        k.Dilate: ordered[..., 8],
    }[type(op)]
    return (np.floor(value + 0.5) if integer else value).astype(image.dtype)


def assert_matches_reference(op, image, **options):
    actual, expected = run(op, image, **options), reference(op, image)
    if image.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, atol=1e-3, strict=True)
    else:
        assert_same(actual, expected)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("stencil", [k.Gaussian3x3, k.Box3x3, k.Median3x3, k.Dilate, k.Erode, k.Sobel3x3])
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 19), st.integers(1, 53)),
    border=st.sampled_from(BORDERS),
    constant=st.integers(0, 255),
)
def test_agrees_with_numpy(stencil, dtype, shape, border, constant):
    image = random_array(np.random.default_rng(shape), shape, dtype)
    assert_matches_reference(stencil(border=border, constant=constant, channels_last=False), image)


@pytest.mark.parametrize(("stencil", "dtype"), [(k.Gaussian3x3, "uint8"), (k.Sobel3x3, "float32")])
@given(shape=st.tuples(st.integers(1, 11), st.integers(1, 23), st.integers(1, 19)), border=st.sampled_from(BORDERS))
def test_channels_last(stencil, dtype, shape, border):
    image = random_array(np.random.default_rng(shape), shape, dtype)
    assert_matches_reference(stencil(border=border, constant=7, channels_last=True), image)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@given(shape=st.tuples(st.integers(1, 19), st.integers(1, 53)), border=st.sampled_from(BORDERS))
def test_the_gpu_form_on_any_device(dtype, shape, border):
    image = random_array(np.random.default_rng(shape), shape, dtype)
    assert_matches_reference(k.Sobel3x3(border=border, constant=9), image, kind="gpu")


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("shape", [(27, 64), (10, 4096 + 16), (3, 4096 + 19)])
def test_aligned_rows_and_rows_longer_than_a_step(shape, kind, border):
    image = random_array(np.random.default_rng(shape), shape, "uint8")
    assert_matches_reference(k.Sobel3x3(border=border, constant=9), image, kind=kind, split=halves)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("border", CV_BORDERS)
def test_equals_opencv_on_photographs(photographs, border, dtype):
    mode = {"borderType": CV_BORDERS[border]}
    for photograph in photographs:
        image = photograph.astype(dtype) * (np.iinfo(dtype).max // 255)
        assert_same(run(k.Gaussian3x3(border=border), image), cv2.GaussianBlur(image, (3, 3), 0, **mode))
        assert_same(run(k.Box3x3(border=border), image), cv2.blur(image, (3, 3), **mode))
        assert_same(run(k.Dilate(border=border), image), cv2.dilate(image, SQUARE, borderValue=0, **mode))
        assert_same(run(k.Erode(border=border), image), cv2.erode(image, SQUARE, borderValue=0, **mode))
        assert_same(run(k.Median3x3(), image), cv2.medianBlur(image, 3))
        gx, gy = run(k.Sobel3x3(border=border), image)
        np.testing.assert_array_equal(gx, cv2.Sobel(image, cv2.CV_64F, 1, 0, **mode))
        np.testing.assert_array_equal(gy, cv2.Sobel(image, cv2.CV_64F, 0, 1, **mode))


@pytest.mark.parametrize("stencil", [k.Gaussian3x3, k.Box3x3, k.Median3x3, k.Dilate, k.Erode, k.Sobel3x3])
@pytest.mark.parametrize("border", BORDERS)
def test_gathers_and_splits(stencil, border):
    rng = np.random.default_rng(0)
    jobs = [(random_array(rng, (2, 19, 37), "uint8"),) for _ in range(3)]
    assert_gathers_and_splits(stencil(border=border), jobs)


def test_new_sizes_compile_nothing():
    run(k.Gaussian3x3(), np.zeros((5, 5), np.uint8))
    programs = set(bench().launched)
    for size in range(1, 201):
        assert (run(k.Gaussian3x3(), np.full((size % 7 + 1, size), 9, np.uint8)) == 9).all()
    assert bench().launched == programs


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "message"),
    [
        (k.Gaussian3x3(), (8, 8), "int32", "int32; it must be uint8, uint16 or float32"),
        (k.Gaussian3x3(), (8,), "uint8", r"must be \(..., H, W\)"),
        (k.Gaussian3x3(), (8, 8, 3), "uint8", "channels_last=True"),
        (k.Gaussian3x3(channels_last=True), (8, 8), "uint8", r"must be \(..., H, W, C\)"),
        (k.Sobel3x3(border="wrap"), (8, 8), "uint8", "border is 'wrap'"),
        (k.Sobel3x3(border="constant", constant=256), (8, 8), "uint8", "constant is 256"),
        (k.Sobel3x3(border="constant", constant=0.5), (8, 8), "uint8", "constant is 0.5"),
    ],
)
def test_refusals(op, shape, dtype, message):
    with pytest.raises(InvalidJobError, match=message):
        op.validate(k.TensorInfo(shape, dtype))
