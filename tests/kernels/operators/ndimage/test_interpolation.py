import numpy as np
import pytest
import scipy.ndimage
import scipy.special

import clspool
from clspool import InvalidJobError
from clspool import kernels as k
from clspool.kernels import ndimage
from clspool.kernels.operators.ndimage import degrees
from tests.engine.helpers import DEVICE
from tests.kernels.harness import assert_same, random_array, record, run
from tests.kernels.tracing.checks import infos

MODES = ["constant", "grid-constant", "nearest", "mirror", "wrap", "grid-wrap", "reflect"]


def assert_like_scipy(function, *inputs, **target):
    """`function` takes the module, and then the inputs. Gives the programs, of which there must be just one."""
    op = k.pipeline(lambda *symbols: function(ndimage, *symbols))
    assert_same(run(op, *inputs, **target), function(scipy.ndimage, *inputs))
    launches = record(op, *inputs, **target).plan.launches
    assert len(launches) <= 1
    return {launch.program for launch in launches}


def fractions(rng, shape, limit):
    """Halves, thirds or tenths, which put many coordinates on an element's edge or next to it."""
    parts = rng.choice([2, 3, 10])
    return np.round(rng.uniform(-1, 1, shape) * limit * parts) / parts


@pytest.mark.mostly_slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", [0, 1])
def test_a_jobs_matrix_in_every_mode(order, mode):
    rng, programs = np.random.default_rng(0), set()
    for number in range(12):
        image = random_array(rng, (rng.integers(1, [4, 30][number % 2]), rng.integers(5, 12)), "float64")
        image.flat[:: 7 + number * 20] = np.nan
        programs |= assert_like_scipy(
            lambda module, x, matrix: module.affine_transform(x, matrix, order=order, mode=mode, cval=7.5),
            image,
            fractions(rng, (2, 3), [3, 3, 20]),
        )
    assert len(programs) == 1


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("dtype", "order", "mode"), [("uint8", 1, "constant"), ("int16", 0, "mirror")])
def test_rotate(dtype, order, mode):
    rng, programs = np.random.default_rng(0), set()
    for angle in [0, 30, 45, 60, 90, 135, 180, -45, -270, 1000, *rng.uniform(-360, 360, 10)]:
        image = random_array(rng, rng.integers(5, 30, 2), dtype)
        keywords = {"angle": angle, "reshape": rng.random() < 0.7, "order": order, "mode": mode, "cval": 300}
        programs |= assert_like_scipy(lambda module, x, keywords=keywords: module.rotate(x, **keywords), image)
    assert len(programs) <= 4  # with `reshape`, without, and for sizes of which nothing is left to compute


@pytest.mark.slow
@pytest.mark.parametrize(("grid_mode", "mode", "order"), [(False, "constant", 1), (True, "grid-mirror", 0)])
def test_zoom(grid_mode, mode, order):
    rng = np.random.default_rng(0)
    for factor in [0.01, 0.2, 0.5, np.float32(0.3), 1.5, 2.7, *rng.uniform(0.1, 4, 10)]:
        for size in 5, 15, int(rng.integers(5, 99)):
            keywords = {"zoom": factor, "order": order, "mode": mode, "grid_mode": grid_mode}
            assert_like_scipy(
                lambda module, x, keywords=keywords: module.zoom(x, **keywords), random_array(rng, size, "int16")
            )


CASES = {
    "a volume": (
        lambda module, x: module.affine_transform(
            x, [[1, 0.1, 0], [0.3, 0.9, -0.2], [0, 0.5, 1]], (1, -2.5, 0), (6, 9, 7), None, 1, "grid-constant", -1
        ),
        (5, 6, 7),
        "float32",
    ),
    "a diagonal": (lambda module, x: module.affine_transform(x, [0.3, -1.5], [1, 9], order=0), (9, 7), "int64"),
    "a line through an image": (
        lambda module, x: module.affine_transform(x, [[0.5], [0.7]], 0.2, (12,), np.float64, 1),
        (9, 7),
        "uint16",
    ),
    "homogeneous, with channels": (
        lambda module, x: module.affine_transform(
            x, [[0.8, 0.5, 0, 1], [-0.5, 0.8, 0, 2], [0, 0, 1, 0], [0, 0, 0, 1]], order=1
        ),
        (9, 7, 3),
        "uint8",
    ),
    "saturating": (lambda module, x: module.shift(x, (0.5, -1.25), np.int8, 1, cval=-1e9), (9, 7), "float32"),
    "a mask": (lambda module, x: module.shift(x, (0, 0.5, 1), order=1, mode="nearest"), (2, 5, 7), "bool"),
    "planes": (lambda module, x: module.rotate(x, 20, (-1, 0), order=1), (5, 2, 6, 7), "int32"),
    "one pixel": (lambda module, x: module.zoom(x, (3, 1), order=1, mode="mirror"), (1, 1), "uint8"),
    "no zoom": (lambda module, x: module.zoom(x, 1, np.int16, 1), (3, 7), "float32"),
    "empty": (lambda module, x: module.shift(x, 1, order=1), (0, 7), "float32"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_other_arguments(name):
    function, shape, dtype = CASES[name]
    assert_like_scipy(function, random_array(np.random.default_rng(0), shape, dtype))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["constant", "grid-wrap"])
def test_map_coordinates_on_the_skeleton_for_gpus(mode):
    rng = np.random.default_rng(0)
    places = fractions(rng, (2, 9, 31), 30).astype(np.float32)
    places[0, 0, :2] = np.nan, 1e9
    assert_like_scipy(
        lambda module, x, at: module.map_coordinates(x, at, order=1, mode=mode, cval=3),
        random_array(rng, (12, 17), "uint8"),
        places,
        kind="gpu",
        features=frozenset({"fp64"}),
    )


@pytest.mark.slow
def test_numbers_that_differ_for_each_job():
    def moved(module, x, angle, top, tilt, border):
        turned = module.rotate(x, angle, reshape=False, order=0)
        shifted = module.shift(turned * 2, (top, 1.5), order=1, cval=border)
        return shifted + module.rotate(x, tilt, reshape=False, order=0)

    rng = np.random.default_rng(0)
    jobs = [
        (random_array(rng, rng.integers(5, 30, 2), "float32"), 15.0 * n, n % 5, np.array(n * -22.5), n / 2)
        for n in range(30)
    ]
    op = k.pipeline(lambda *inputs: moved(ndimage, *inputs))
    warp = k.pipeline(lambda x, matrix: ndimage.affine_transform(x, matrix, order=0))
    with clspool.open_blocking(DEVICE) as engine:
        for job, result in zip(jobs, engine.map(op, jobs), strict=True):
            assert_same(result.unwrap(), moved(scipy.ndimage, *job))
        assert_same(engine.run(warp, jobs[0][0], np.eye(3)), jobs[0][0])
        with pytest.raises(InvalidJobError, match=r"must have \[0, 0, 1\] as its last row"):
            engine.run(warp, jobs[0][0], np.ones((3, 3)))


def test_sines_and_cosines_are_scipys_to_the_last_bit():
    angles = np.r_[np.arange(-800, 800, 0.5), np.random.default_rng(0).uniform(-999, 999, 9999)]
    assert_same(degrees.sine(angles), scipy.special.sindg(angles))
    assert_same(degrees.cosine(angles), scipy.special.cosdg(angles))


def test_neighbours_are_fused_and_planes_can_be_cut_apart():
    op = k.pipeline(lambda x: ndimage.zoom(x.astype(np.float32), (1, 2, 2), order=1) * 2 + 1)
    stack = random_array(np.random.default_rng(0), (40, 60, 70), "uint8")
    assert len(record(op, stack).plan.launches) == 1
    with clspool.open_blocking(DEVICE, memory_limit=1 << 20) as engine:
        assert_same(engine.run(op, stack), scipy.ndimage.zoom(stack.astype(np.float32), (1, 2, 2), order=1) * 2 + 1)
    with pytest.raises(InvalidJobError, match="zoom: this device has no float64"):
        record(op, stack, features=frozenset())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, n: ndimage.zoom(x, 2), "order=3, the default, is not supported; pass order=1"),
        (lambda x, n: ndimage.shift(x, 2, order=2), "order=2 is not supported"),
        (lambda x, n: ndimage.zoom(x, n, order=1), "zoom cannot differ from job to job"),
        (lambda x, n: ndimage.zoom(x, -1, order=1), "not negative"),
        (lambda x, n: ndimage.rotate(x, n, order=1), "pass reshape=False"),
        (lambda x, n: ndimage.rotate(x, np.inf, order=1), "angle is inf"),
        (lambda x, n: ndimage.rotate(x, 5, (0, 0), order=1), "twice"),
        (lambda x, n: ndimage.rotate(x, 5, (0, 2), order=1), "out of range"),
        (lambda x, n: ndimage.rotate(x[0], 5, order=1), "two of its axes"),
        (lambda x, n: ndimage.shift(x, (1, 2, n), order=1), "shift has 3 entries for 2 axes"),
        (lambda x, n: ndimage.shift(x, 1j, order=1), "real numbers"),
        (lambda x, n: ndimage.shift(x, 1, order=1, mode="edge"), "mode is 'edge'"),
        (lambda x, n: ndimage.shift(x.sum(), 1, order=1), "no dimensions"),
        (lambda x, n: ndimage.affine_transform(x, np.eye(4), order=1), r"matrix has the shape \(4, 4\)"),
        (lambda x, n: ndimage.affine_transform(x, n, order=1), r"matrix has the shape \(\)"),
        (lambda x, n: ndimage.affine_transform(x, [[1, 0], [1]], order=1), "unlike lengths"),
        (lambda x, n: ndimage.affine_transform(x, np.ones((3, 3)), order=1), "last row"),
        (lambda x, n: ndimage.map_coordinates(x, x, order=1), "coordinates must be 2 arrays"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(InvalidJobError, match=message):
        k.pipeline(function).validate(*infos([np.zeros((5, 6)), 1.5]))
