"""Filters for each method of the tiled skeleton, and a check that gets many cases out of one program."""

from typing import NamedTuple

import numpy as np

from clspool import kernels as k
from clspool.kernels.codegen.filter_source import MODES
from clspool.kernels.graph.nodes import Filter
from tests.kernels.codegen.filter_cases import apply, assert_filters
from tests.kernels.harness import record

MARKS = {"network": "#define NETWORK", "slide": "#define EDGE", "layers": "#define SPREAD", "runs": "#define RUNS"}


class Case(NamedTuple):
    """`method` is the one that a CPU takes. A GPU goes by runs where that slides."""

    method: str
    name: str
    footprint: np.ndarray
    given: str
    dtype: str | None = None
    has_weights: bool = False

    def __str__(self):
        return f"{self.name}-{self.method}-{'x'.join(map(str, self.footprint.shape))}-{self.given}"

    def detail(self, rng):
        """With random origins and modes, which compile nothing. Nor does a rank, but for a network."""
        sizes, count = self.footprint.shape, int(self.footprint.sum())
        before, modes = tuple(int(rng.integers(size)) for size in sizes), tuple(map(str, rng.choice(MODES, len(sizes))))
        rank = 0 if self.name != "rank" else count // 2 if self.method == "network" else int(rng.integers(count))
        return Filter(self.name, sizes, before, modes, None if self.footprint.all() else self.footprint.tobytes(), rank)


def box(*sizes):
    return np.ones(sizes, bool)


def ball(radius, ndim=2):
    return ((np.indices((2 * radius + 1,) * ndim) - radius) ** 2).sum(0) <= radius**2


def scattered(*sizes, share=0.6):
    return np.random.default_rng(0).random(sizes) < share


def method_of(detail, x, dtype=None, weights=None, **options):
    """The method that the filter's kernel has, if it is on the tiled skeleton."""
    (launch,) = record(k.pipeline(lambda x: apply(x, detail, dtype, 0, weights)), x, **options).plan.launches
    return next((method for method, mark in MARKS.items() if mark in launch.program.source), None)


def assert_case(case, shapes, **options):
    rng = np.random.default_rng(1)
    weights = np.ones(case.footprint.shape, case.dtype or case.given)
    weights = weights if case.has_weights or case.name in ("average", "correlate") else None
    method = method_of(case.detail(rng), np.zeros(shapes[0], case.given), case.dtype, weights, **options)
    assert method == ("runs" if case.method == "slide" and options.get("kind") == "gpu" else case.method)
    for shape in shapes:
        assert_filters(rng, case.detail(rng), shape, case.given, case.dtype, case.has_weights, **options)
