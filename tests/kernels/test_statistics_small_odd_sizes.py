"""The kernels of scans, histograms and order statistics, on odd sizes that are small enough to run under Oclgrind."""

import numpy as np
import pytest

from clspool.kernels.operators.numpy_functions.bin_counts import BinCounts
from clspool.kernels.operators.numpy_functions.order_statistics import OrderStatistics
from clspool.kernels.operators.numpy_functions.scan import Scan
from tests.kernels.harness import assert_same, random_array, run_batch

pytestmark = pytest.mark.parametrize("kind", ["cpu", "gpu"])


def elements(shape, dtype):
    return random_array(np.random.default_rng(shape), shape, dtype)


def run_each(op, *stacks, kind):
    """One batch, with a job for each row of the stacks. Small work-groups make small sizes span several."""
    outputs = run_batch(op, list(zip(*stacks, strict=True)), kind=kind, max_local_size=16, compute_units=4)
    return np.stack([output for (output,) in outputs])


@pytest.mark.parametrize(("given", "summed"), [("int8", "int64"), ("float32", "float32")])
def test_scan(given, summed, kind):
    long = [(1, 65539, 1), (1, 131, 515)] if kind == "cpu" else [(1, 1031, 1), (2, 259, 3), (1, 37, 33)]
    for shape in [(1, 1, 1), (5, 3, 1), (3, 37, 1), (2, 5, 35), *long]:
        x = np.rint(elements((2, *shape), given)).astype(given)
        assert_same(run_each(Scan(1, np.dtype(summed)), x, kind=kind), np.cumsum(x, 2, summed))


@pytest.mark.parametrize("weights", [None, "float32", "int8"])
def test_bin_counts(weights, kind):
    for size, bins in [(1, 1), (37, 5), (259, 4099), *[(16387, 7)] * (weights is None or kind == "cpu")]:
        indices = np.random.default_rng(size).integers(-2, bins + 2, (2, size), np.int16)
        given = np.rint(elements((2, size), weights or "int8")).astype(weights or "int8")
        partials = run_each(BinCounts(bins), indices, *[given] * bool(weights), kind=kind)
        for rows, own, weight in zip(partials, indices, given, strict=True):
            inside = (own >= 0) & (own < bins)
            expected = np.bincount(own[inside], weight[inside] if weights else None, bins)
            assert_same(rows.sum(axis=0).astype(np.int64), expected.astype(np.int64))


@pytest.mark.parametrize("dtype", ["float16", "int8", "float32", "uint64"])
def test_order_statistics(dtype, kind):
    for shape in [(1, 1, 1), (3, 5, 1), (2, 7, 37), (2, 131, 2), *[(1, 32771, 1)] * (dtype == "float16")]:
        x = elements((2, *shape), dtype)
        if x.dtype.kind == "f":
            x.flat[::13], x.flat[1::17], x.flat[2::19] = -np.nan, np.inf, -np.inf
        ranks = np.random.default_rng(shape).integers(-1, shape[1] + 1, (2, 2 if x.size > 9999 else 4, *shape[::2]))
        expected = np.take_along_axis(np.sort(x, 2).swapaxes(1, 2), ranks.clip(0, shape[1] - 1), 1)
        assert_same(run_each(OrderStatistics(1, 2), x, ranks, kind=kind), expected)
