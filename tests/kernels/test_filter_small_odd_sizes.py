"""The general skeleton of filters and those along one axis, on odd sizes that are small enough for Oclgrind."""

import numpy as np
import pytest

import clspool
from clspool import kernels as k
from clspool.kernels.codegen import filters
from clspool.kernels.codegen.filter_source import MODES
from tests.kernels.codegen.filter_cases import along, apply, assert_filters, random_filter
from tests.kernels.harness import assert_same, random_array
from tests.kernels.test_generated_small_odd_sizes import without_inlining  # noqa: F401
from tests.kernels.tracing.checks import through_a_table

pytestmark = pytest.mark.parametrize("kind", ["cpu", "gpu"])
SMALL = {"max_local_size": 32, "local_memory": 16 << 10}  # so that small sizes span several tiles


@pytest.mark.parametrize(("name", "dtype", "size"), [("average", "float32", 5), ("minimum", "uint8", 13)])
def test_along_one_axis(name, dtype, size, kind):
    rng = np.random.default_rng(0)
    cases = [((2, 301), 1), ((19, 3), 0), ((11, 35), 0), ((5, 3), 1), ((1, 1), 0)]
    for (shape, axis), mode in zip(cases, MODES, strict=True):
        detail = along(name, 2, axis, size, int(rng.integers(size)), mode)
        assert_filters(rng, detail, shape, dtype, kind=kind, **SMALL)


@pytest.mark.parametrize("name", ["rank", "correlate"])
def test_the_general_skeleton(name, kind, monkeypatch):
    monkeypatch.setattr(filters, "_TUNED", ())
    rng = np.random.default_rng(0)
    for shape in (5, 7), (1, 2):
        assert_filters(rng, random_filter(rng, name, (2, 5), has_footprint=True), shape, "int8", kind=kind, **SMALL)


def test_through_a_job_table(kind):
    def function(x):
        return x - apply(apply(x, along("maximum", 2, 0, 3)), along("maximum", 2, 1, 9, mode="wrap"))

    rng, unused = np.random.default_rng(0), clspool.constant(np.zeros(1))
    arrays = [random_array(rng, shape, "int16") for shape in [(7, 35), (3, 67), (12, 33)]]
    op = k.pipeline(lambda x, y, z, number: function(x))
    _, outputs = through_a_table(op, [(x, x, unused, 0) for x in arrays], kind=kind, **SMALL)
    assert_same(tuple(own[0] for own in outputs.values()), tuple(map(function, arrays)))
