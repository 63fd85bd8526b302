"""Rounding to whole numbers, by the driver and by the functions that replace a faulty driver's."""

import numpy as np
import pytest

from clspool import kernels as k
from tests.kernels.harness import assert_same, bench, run

pytestmark = pytest.mark.skipif("fp64" not in bench().target.features, reason="the device has no float64")


def round_ties_away(x):
    part, whole = np.modf(x)
    return np.where(abs(part) >= 0.5, whole + np.sign(x), whole)


def hard_values(dtype):
    """Ties and their neighbours at every size, up to where all floats are whole."""
    ties = np.concatenate([np.arange(4), 2.0 ** np.arange(2, 55), 2.0 ** np.arange(2, 55) - 1]).astype(dtype) + 0.5
    sizes = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [0, 1, 1e30, np.inf]], dtype=dtype)
    return np.concatenate([sizes, -sizes])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "reference"), [("trunc", np.trunc), ("round", round_ties_away), ("rint", np.rint)])
def test_the_replacements_are_exact(name, reference, dtype):
    x, features = hard_values(dtype), bench().target.features | {"misrounds_doubles"}
    got = run(k.SimpleKernel(f"{name}(x)"), np.append(x, x.dtype.type("nan")), features=features)
    assert_same(got[:-1].view(f"u{x.itemsize}"), reference(x).view(f"u{x.itemsize}"))  # bits, for the signs of zeros
    assert np.isnan(got[-1])


def test_an_expression_rounds_doubles_rightly_on_this_driver():
    x = hard_values("float64")
    x = x[abs(x) < 2**48]  # so that the sum is exact
    got = run(k.SimpleKernel("trunc(x) + 2 * round(x) + 4 * rint(x)"), x)
    assert_same(got, np.trunc(x) + 2 * round_ties_away(x) + 4 * np.rint(x))
