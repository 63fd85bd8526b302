"""`Otsu` and `RegionProps`, against scikit-image."""

import pickle

import numpy as np
import pytest
from scipy import ndimage
from skimage.filters import threshold_otsu
from skimage.measure import regionprops_table

import clspool
from clspool import kernels as k
from clspool.errors import InvalidJobError
from tests.engine.helpers import DEVICE
from tests.kernels.harness import random_array

SHAPE = ("label", "area", "centroid", "bbox")
ALL = (*SHAPE, "intensity_mean", "intensity_min", "intensity_max")


@pytest.fixture(scope="module")
def engine():
    with clspool.open_blocking(DEVICE) as engine:
        yield engine


def blobs(rng, shape, dtype="int32"):
    return ndimage.label(ndimage.uniform_filter(rng.random(shape), 3) > 0.52)[0].astype(dtype)


def assert_table(table, labels, intensity, properties):
    exact = None if intensity is None else intensity.astype(np.float64)
    with np.errstate(invalid="ignore"):
        wanted = regionprops_table(labels, exact, properties=properties)
    assert list(table) == list(wanted)
    for name, column in wanted.items():
        tolerance = 1e-12 if "mean" in name else 0
        np.testing.assert_allclose(table[name], column, rtol=tolerance, atol=tolerance, strict=True, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint16", "int8", "int32", "float32", "float64"])
def test_otsu_equals_scikit_images(engine, photographs, dtype):
    rng = np.random.default_rng(0)
    scale, offset = {"uint16": (200, 900), "int8": (1, -128), "int32": (99, -(10**9))}.get(dtype, (0.01, -1))
    images = [each[::2, ::2].astype(np.int64) * scale + offset for each in photographs]
    images += [np.where(rng.random((40, 50)) < 0.3, *rng.normal([[[60]], [[180]]], 9, (2, 40, 50))) * scale + offset]
    images += [rng.integers(0, 4, (9, 7)) * scale + offset for _ in range(9)] + [np.full((9, 7), offset + 3)]
    images = [each.astype(dtype) for each in images]
    for result in engine.map(k.Otsu(), images):
        assert result.unwrap() == threshold_otsu(images[result.id]) and result.unwrap().shape == ()
        assert result.unwrap().dtype == threshold_otsu(images[0]).dtype


@pytest.mark.slow
@pytest.mark.parametrize(
    ("image", "message"), [(np.float32([[0, np.nan]] * 9), "NaN"), (np.int32([[0, 65536]] * 9), "span more than 65536")]
)
def test_otsu_fails_a_job_that_has_no_histogram(engine, image, message):
    with pytest.raises(InvalidJobError, match=f"Otsu.*{message}"):
        engine.run(k.Otsu(), image)


def test_regions_of_unlike_images_equal_scikit_images(engine):
    rng = np.random.default_rng(0)
    masks = [blobs(rng, shape) for shape in [(70, 90), (33, 1100), (300, 17), (64, 64), (50, 60)]]
    masks += [np.zeros((40, 50), np.int32), np.ones((40, 1200), np.int32), rng.integers(-2, 9, (40, 50), np.int32)]
    masks += [np.where(masks[0] % 3, masks[0] * 7919, 0)]  # with gaps, and larger than max_regions
    jobs = [(each, random_array(rng, each.shape, "uint16")) for each in masks]
    for result in engine.map(k.RegionProps(ALL), jobs):
        assert_table(result.unwrap(), *jobs[result.id], ALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "intensity", "shape"),
    [("uint8", "float32", (9, 20, 30)), ("int64", "float64", (40, 50)), ("uint16", "int32", (30, 40))],
)
def test_regions_of_other_dtypes(engine, labels, intensity, shape):
    rng = np.random.default_rng(1)
    labels, intensity = blobs(rng, shape, labels), random_array(rng, shape, intensity)
    if intensity.dtype.kind == "f":
        limits = np.finfo(intensity.dtype)
        for label, factor in enumerate([limits.max / 1e7, limits.tiny * 1e3, 0], 1):
            intensity[labels == label] *= factor
        for label, value in enumerate([np.nan, np.inf, -np.inf], 4):
            intensity.flat[np.argmax(labels == label)] = value
    table = engine.run(k.RegionProps(ALL), labels, intensity)
    assert_table(table, labels, intensity, ALL)
    assert table["intensity_mean"][1] == pytest.approx(intensity[labels == 2].mean(dtype=float), rel=1e-12, abs=0)


@pytest.mark.slow
def test_columns_take_arithmetic_and_reductions_and_channels_get_a_column_each(engine):
    @k.pipeline
    def measure(labels, image, pixel_area):
        table = k.RegionProps(("area", "intensity_max"))(labels, image)
        return {**table, "area": table["area"] * pixel_area, "mean area": table["area"].mean(), "mask": labels > 0}

    rng = np.random.default_rng(2)
    labels, image = blobs(rng, (30, 40)), random_array(rng, (30, 40, 3), "uint16")
    outputs, wanted = (
        engine.run(measure, labels, image, 0.25),
        regionprops_table(labels, image, ("area", "intensity_max")),
    )
    wanted |= {"area": wanted["area"] * 0.25, "mean area": wanted["area"].mean(), "mask": labels > 0}
    np.testing.assert_equal(outputs, wanted)


@pytest.mark.slow
def test_too_many_regions_fail_their_own_job(engine):
    counts = [20, 21, 500, 0]
    jobs = [np.pad(np.arange(1, count + 1) * 20, (0, 600 - count)).reshape(20, 30) for count in counts]
    results = list(engine.map(k.RegionProps("label", max_regions=20), [*jobs, jobs[0] << 32], ordered=True))
    assert results[0].unwrap()["label"].tolist() == list(range(20, 401, 20)) and results[3].outputs[0].size == 0
    assert all("max_regions=20" in str(each.error) for each in results[1:3]) and "2**32" in str(results[4].error)


def test_trimmed_outputs_take_no_out(engine):
    with pytest.raises(InvalidJobError, match="out cannot be given"):
        engine.run(k.RegionProps("area"), np.ones((4, 5), np.int32), out=np.empty(20))


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        (k.Otsu(), [((0, 3), "u1")], "must have an element"),
        (k.Otsu(), [(3, "u1")] * 2, "got 2 inputs"),
        (k.RegionProps("perimeter"), [((4, 5), "i4")], "'perimeter' is not supported"),
        (k.RegionProps(()), [((4, 5), "i4")], "use any of label"),
        (k.RegionProps("intensity_max"), [((4, 5), "i4")], "needs the intensity image"),
        (k.RegionProps(max_regions=0), [((4, 5), "i4")], "max_regions is 0"),
        (k.RegionProps(), [((4, 5), "bool")], "ndimage.label"),
        (k.RegionProps(), [((2, 2, 4, 5), "i4")], "one to three dimensions"),
        (k.RegionProps(), [((4, 5), "i4"), ((5, 4), "u1")], r"intensity has the shape \(5, 4\)"),
    ],
)
def test_refusals(op, inputs, message):
    with pytest.raises(InvalidJobError, match=message):
        op.validate(*(k.TensorInfo(*each) for each in inputs))


def test_equal_operators_share_their_traces_and_survive_pickling():
    op = k.RegionProps(["label", "area"], max_regions=9)
    copy = pickle.loads(pickle.dumps(op))
    assert copy == op and copy.traces is op.traces and copy != k.RegionProps(["label", "area"])
