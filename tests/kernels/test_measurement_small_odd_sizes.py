"""The kernels behind `RegionProps` and `Otsu` at small, odd sizes, for Oclgrind."""

import numpy as np
import pytest

from clspool.kernels.operators.imaging.otsu import _best_split, _BestSplit
from clspool.kernels.operators.imaging.regions import Regions, _reference
from tests.kernels.harness import assert_same, random_array, run


@pytest.mark.parametrize(("kind", "dtype"), [("gpu", "uint16"), ("gpu", "float32"), ("cpu", "float64")])
def test_regions(kind, dtype):
    rng = np.random.default_rng(0)
    # One strip for a CPU, whose look before an atomic is a race to Oclgrind.
    labels = rng.choice(np.int32([0, 0, -1, 1, 2, 5, 70_000]), (2, 19, 37) if kind == "gpu" else (1, 1, 99))
    intensity = random_array(rng, labels.shape, dtype)
    for got, wanted in zip(
        run(Regions(5), labels, intensity, kind=kind), _reference(Regions(5), labels, intensity), strict=True
    ):
        assert np.ma.allclose(got, wanted, rtol=1e-12)
    assert run(Regions(3), labels, intensity, kind=kind)[2][2] == 1


def test_best_split():
    counts, centres = np.random.default_rng(0).integers(1, 99, 256), np.linspace(-1, 3, 256, dtype=np.float32)
    assert_same(run(_BestSplit(), counts, centres), _best_split(None, counts, centres))
