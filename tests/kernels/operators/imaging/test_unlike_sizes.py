import numpy as np
import pytest

import clspool
from clspool import kernels as k
from tests.engine.helpers import DEVICE
from tests.kernels.harness import assert_same, random_array, run


@k.pipeline
def edges(image):
    magnitude, phase = k.MagnitudePhase()(*k.Sobel3x3()(k.Gaussian3x3()(image)))
    return magnitude, k.Concatenate()(phase, k.SimpleKernel("at(1, -1)", border_size=1, border="reflect")(image))


@pytest.mark.slow
def test_images_of_new_sizes_share_launches_and_programs():
    rng = np.random.default_rng(0)
    images = [random_array(rng, (5 + number % 7, 20 + number), "uint8") for number in range(100)]
    with clspool.open_blocking(DEVICE) as engine:
        engine.run(edges, images[0])
        before = engine.statistics()
        results = [result.unwrap() for result in engine.map(edges, images)]
        after = engine.statistics()
    assert after.programs_built == before.programs_built
    assert after.launches == 5 * after.downloads  # one set for each batch
    for image, result in zip(images, results, strict=True):
        assert_same(result, run(edges, image))
