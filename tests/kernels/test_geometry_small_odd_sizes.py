"""Resizing, cropping and interpolation, on odd sizes that are small enough to run under Oclgrind."""

import numpy as np
import pytest
import scipy.ndimage

from clspool import kernels as k
from tests.kernels.harness import assert_same, random_array, run, run_batch
from tests.kernels.operators.imaging.resizing import largest_difference
from tests.kernels.tracing.checks import infos

pytestmark = pytest.mark.parametrize("kind", ["cpu", "gpu"])


@pytest.mark.parametrize(("like", "method"), [("pillow", "cubic"), ("pillow", "nearest"), ("opencv", "area")])
def test_resize(like, method, kind):
    rng = np.random.default_rng(0)
    cases = [((1, 1), (3, 2), "stretch"), ((37, 5), (3, 13), "stretch"), ((41, 37), (33, 3), "stretch")]
    cases += [((5, 13), (9, 11), "crop"), ((13, 5), (7, 9), "pad"), ((1, 31), (3, 3), "pad")]
    for shape, size, fit in cases:
        op, images = (
            k.Resize(size, method, like=like, fit=fit, channels_last=True),
            random_array(rng, (2, *shape, 3), "uint8"),
        )
        outputs = run_batch(op, [(each,) for each in images], kind=kind, max_local_size=16)
        assert largest_difference(op, images, np.stack([each for (each,) in outputs])) <= 1


def test_a_crop_outside_the_image_reads_nothing_there(kind):
    image = random_array(np.random.default_rng(0), (7, 9), "uint8")
    for top, left, fault in (4, 4, 0), (5, 0, 1), (0, -(2**40), 2):
        job = image, np.array(top), np.array(left)
        window, status = run(k.Crop((3, 5)).trace(infos(job))[0].fused, *job, kind=kind)
        assert status.item() == fault
        assert fault or (window == image[4:, 4:]).all()


@pytest.mark.parametrize("mode", ["mirror", "grid-wrap", "grid-constant"])
def test_no_coordinate_reads_outside_the_input(mode, kind):
    places = np.float64([[0.5, -0.5, 4.5, 6.25, -13.75, np.nan, np.inf, -np.inf, 1e300, -1e19, 2**31]] * 2)
    op = k.pipeline(lambda x, at: k.ndimage.map_coordinates(x, at, order=1, mode=mode))
    for shape in (1, 7), (5, 7):
        image = random_array(np.random.default_rng(0), shape, "int16")
        expected = scipy.ndimage.map_coordinates(image, places[:, :5], order=1, mode=mode)
        assert_same(run(op, image, places, kind=kind)[:5], expected)
