"""The tiled skeleton of filters with each of its methods, on odd sizes that are small enough for Oclgrind."""

import numpy as np
import pytest

import clspool
from clspool import kernels as k
from tests.kernels.codegen.filter_cases import apply, random_filter
from tests.kernels.codegen.footprint_cases import Case, assert_case, ball, box, scattered
from tests.kernels.harness import assert_same, random_array
from tests.kernels.test_generated_small_odd_sizes import without_inlining  # noqa: F401
from tests.kernels.tracing.checks import through_a_table

pytestmark = pytest.mark.parametrize("kind", ["cpu", "gpu"])
SMALL = {"max_local_size": 32, "local_memory": 8 << 10}  # so that small sizes span several tiles


@pytest.mark.parametrize(
    ("case", "shapes"),
    [
        (Case("network", "rank", box(3, 3), "float32"), [(35, 67), (1, 1)]),
        (Case("slide", "rank", box(12, 11), "int32"), [(5, 3)]),
        (Case("layers", "minimum", ball(5)[..., None], "uint8"), [(9, 11, 3)]),
        (Case("runs", "correlate", scattered(2, 3, 2), "uint8", "float32"), [(3, 9, 33), (1, 1, 5)]),
    ],
    ids=str,
)
def test_a_method(case, shapes, kind):
    assert_case(case, shapes, kind=kind, **SMALL)


def test_counting_in_bytes(kind, monkeypatch):
    # Optimised, a vector of comparisons is widened without its sign, which Oclgrind takes for 255 and not 1.
    monkeypatch.setenv("OCLGRIND_BUILD_OPTIONS", "-Dalways_inline=noinline -cl-opt-disable")
    assert_case(Case("runs", "rank", box(12, 11), "bool"), [(5, 3)], kind=kind, **SMALL)


def test_through_a_job_table(kind):
    rng, unused = np.random.default_rng(0), clspool.constant(np.zeros(1))
    detail = random_filter(rng, "rank", (2, 3))
    arrays = [random_array(rng, shape, "int16") for shape in [(7, 35), (3, 67), (12, 33)]]
    op = k.pipeline(lambda x, y, z, number: x - apply(x, detail))
    _, outputs = through_a_table(op, [(x, x, unused, 0) for x in arrays], kind=kind, **SMALL)
    assert_same(tuple(own[0] for own in outputs.values()), tuple(x - apply(x, detail) for x in arrays))
