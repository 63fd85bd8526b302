import numpy as np
import pytest

from clspool import kernels as k
from clspool.kernels.codegen import filters
from clspool.kernels.codegen.filter_source import MODES
from tests.kernels.codegen.filter_cases import along, apply, assert_filters, random_weights
from tests.kernels.harness import assert_same, random_array, run

SHAPES = [(1, 1, 1), (3, 2, 1), (2, 9, 3), (5, 33, 17), (2, 300, 5), (1, 70, 290), (131, 3, 2), (1, 2, 4001)]


def assert_windows(sizes, axes, name, *dtypes, **options):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        for size in rng.choice(sizes, 3).tolist():
            detail = along(name, 3, rng.choice(axes), size, int(rng.integers(size)), str(rng.choice(MODES)))
            assert_filters(rng, detail, shape, *dtypes, **options)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "case",
    [
        ("average", "float32"),
        ("correlate", "uint8", "float32"),
        ("add", "float32"),
        ("add", "int16", "int64"),
        ("maximum", "float32"),
        ("maximum", "int8", None, True),
        ("minimum", "bool"),
        ("minimum", "uint16"),
    ],
    ids=str,
)
def test_on_a_cpu(case):
    assert_windows([1, 2, 3, 8, 9, 17, 31, 36, 64, 150], [0, 1, 2], *case, kind="cpu")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "axes", "case"),
    [
        ([2, 3, 4, 5, 17, 150], [2], ("average", "float32")),
        ([2, 3, 4, 5, 17, 150], [0, 1], ("correlate", "uint8", "float32")),
        ([9, 10, 17, 31, 47], [0, 1, 2], ("minimum", "uint16")),
        ([48, 49, 191], [2], ("add", "int16", "int32")),
        ([192, 2100], [2], ("maximum", "float32")),
        ([2, 3, 8], [2], ("maximum", "bool")),
    ],
    ids=str,
)
def test_on_a_gpu(sizes, axes, case):
    assert_windows(sizes, axes, *case, kind="gpu")


@pytest.mark.mostly_slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_an_average_keeps_a_constant_and_equals_the_general_skeleton(kind, monkeypatch):
    rng = np.random.default_rng(0)
    detail = along("average", 2, 1, 17)
    weights, x = random_weights(rng, detail, "float32"), random_array(rng, (50, 60), "float32")
    constants = np.repeat(x[:, :1], 60, 1)

    def average(array):
        return run(k.pipeline(lambda x: apply(x, detail, weights=weights)), array, kind=kind)

    assert_same(average(constants), constants)
    tuned = average(x)
    monkeypatch.setattr(filters, "_TUNED", ())
    np.testing.assert_allclose(average(x), tuned, rtol=0, atol=1e-4)
