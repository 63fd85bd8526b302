import numpy as np
import pytest

from clspool.kernels.codegen import filters
from tests.kernels.codegen.filter_cases import assert_filters, random_filter


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("name", "given", "dtype", "has_weights", "kind"),
    [
        ("rank", "float32", None, False, "cpu"),
        ("rank", "int64", None, False, "gpu"),
        ("rank", "uint8", None, False, "cpu"),
        ("rank", "float16", None, False, "cpu"),
        ("minimum", "bool", None, False, "cpu"),
        ("maximum", "int16", None, True, "cpu"),
        ("add", "uint8", "uint64", False, "gpu"),
        ("average", "float32", None, True, "cpu"),
        ("correlate", "int8", "float32", True, "gpu"),
    ],
)
def test_the_general_skeleton(name, given, dtype, has_weights, kind, monkeypatch):
    monkeypatch.setattr(filters, "_TUNED", ())
    rng = np.random.default_rng(0)
    for _ in range(15):
        shape = tuple(map(int, rng.choice([1, 2, 3, 7, 19], rng.integers(1, 4))))
        detail = random_filter(rng, name, rng.choice([1, 2, 3, 8], len(shape)), has_footprint=name != "average")
        assert_filters(rng, detail, shape, given, dtype, has_weights, kind=kind)
