import cv2
import numpy as np
import pytest

import clspool
from clspool import InvalidJobError
from clspool import kernels as k
from tests.engine.helpers import DEVICE
from tests.kernels.harness import assert_same, run


def opencv(op, image):
    return cv2.Canny(image, op.low, op.high, apertureSize=op.aperture, L2gradient=op.l2)


def textures(shape):
    """Noise, few levels that make many ties, the steepest steps, and smooth hills."""
    rng = np.random.default_rng(shape)
    noise = rng.integers(0, 256, shape, np.uint8)
    return [noise, noise // 86 * 20, noise // 128 * 255, cv2.GaussianBlur(noise, (0, 0), 1.5).reshape(shape)]


def test_photographs(photographs):
    for image in photographs:
        for op in k.Canny(50, 150), k.Canny(90.7, 20.2), k.Canny(-3, 0), k.Canny(100, 10**6):
            assert_same(run(op, image), opencv(op, image))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("aperture", "l2", "channels"), [(3, True, None), (5, False, None), (7, True, None), (3, False, 3)]
)
def test_apertures_magnitudes_and_colour(aperture, l2, channels):
    rng = np.random.default_rng(aperture)
    for image in textures((67, 131, channels) if channels else (67, 131)):
        for low, high in rng.random((5, 2)) ** 2 * 600 * 12 ** (aperture // 2 - 1):
            op = k.Canny(low, high, aperture=aperture, l2=l2, channels_last=bool(channels))
            assert_same(run(op, image), opencv(op, image))


@pytest.mark.slow
def test_the_smallest_images():
    op = k.Canny(20, 100)
    for shape in (1, 1), (1, 9), (9, 1), (2, 2):
        for image in textures(shape):
            assert_same(run(op, image), opencv(op, image))
    assert run(op, np.zeros((0, 5), np.uint8)).shape == (0, 5)


@pytest.mark.slow
def test_stacks_of_unlike_sizes_in_a_pipeline():
    op = k.Canny(60, 300)
    stacks = [np.stack(textures((20 + number, 50 - number))) for number in range(20)]
    with clspool.open_blocking(DEVICE) as engine:
        for stack, result in zip(stacks, engine.map(k.pipeline(lambda x: op(x)), stacks), strict=True):
            assert_same(result.unwrap(), np.stack([opencv(op, image) for image in stack]))


def test_only_a_stack_can_be_cut():
    assert k.Canny(1, 2).cuts(k.TensorInfo((50, 60), "uint8")) == ()
    assert k.Canny(1, 2, channels_last=True).cuts(k.TensorInfo((9, 50, 60, 3), "uint8")) == (k.Cut((0,), (0,)),)


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "message"),
    [
        (k.Canny(1, 2), (8, 8), "uint16", "it must be uint8"),
        (k.Canny(1, 2), (8,), "uint8", r"it must be \(\.\.\., H, W\)"),
        (k.Canny(1, 2), (8, 8, 3), "uint8", "looks like colour"),
        (k.Canny(1, 2, channels_last=True), (8, 8, 0), "uint8", "at least one channel"),
        (k.Canny("1", 2), (8, 8), "uint8", "low is '1'"),
        (k.Canny(1, np.nan), (8, 8), "uint8", "high is nan"),
        (k.Canny(1, 2, aperture=4), (8, 8), "uint8", "aperture is 4; it must be 3, 5 or 7"),
        (k.Canny(1, 2, l2="yes"), (8, 8), "uint8", "l2 is 'yes'"),
    ],
)
def test_refusals(op, shape, dtype, message):
    with pytest.raises(InvalidJobError, match=message):
        op.validate(k.TensorInfo(shape, dtype))
