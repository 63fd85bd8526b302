"""The filter primitive as a step of a pipeline, the same in NumPy, and random windows for both."""

import math

import numpy as np

from clspool import kernels as k
from clspool.kernels.authoring.constant import table
from clspool.kernels.codegen.filter_source import MODES
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Filter
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.tracer import tracer
from tests.kernels.harness import assert_same, random_array, run

_PADS = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap", "constant": "constant"}


def apply(x, detail, dtype=None, border=0, weights=None):
    """For a traced array or one of NumPy's."""
    dtype = np.dtype(dtype or x.dtype)
    if type(x) is np.ndarray:
        return reference(x.astype(dtype), detail, dtype.type(border), weights)
    tracer().is_replayable = False
    weights = None if weights is None else nodes.constant(table(weights))
    return Symbol(nodes.filtered(x.node, detail, dtype, nodes.scalar(dtype.type(border)), weights))


def reference(x, detail, border, weights=None):
    padded, outside = x, np.zeros(x.shape, bool)
    for axis, (size, before, mode) in enumerate(zip(*detail[1:4], strict=True)):
        widths = [(before, size - 1 - before) if each == axis else (0, 0) for each in range(x.ndim)]
        padded = np.pad(padded, widths, _PADS[mode])
        outside = np.pad(outside, widths, _PADS[mode], **{"constant_values": True} if mode == "constant" else {})
    windows = np.lib.stride_tricks.sliding_window_view(np.where(outside, border, padded), detail.sizes)
    kept = slice(None) if detail.footprint is None else np.frombuffer(detail.footprint, bool)
    elements = windows.reshape(*x.shape, -1)[..., kept]
    if detail.name == "rank":
        return np.sort(elements)[..., detail.rank]
    with np.errstate(all="ignore"):
        if detail.name in ("minimum", "maximum"):
            return getattr(np, detail.name).reduce(elements if weights is None else elements + weights.flat[kept], -1)
        elements = elements.astype(np.float64 if x.dtype.kind == "f" else x.dtype)
        return (elements if weights is None else elements * weights.flat[kept]).sum(-1).astype(x.dtype)


def along(name, ndim, axis, size, before=None, mode="reflect"):
    """A filter along one axis."""
    sizes = tuple(size if each == axis % ndim else 1 for each in range(ndim))
    befores = tuple(0 if each != axis % ndim else size // 2 if before is None else before for each in range(ndim))
    return Filter(name, sizes, befores, (mode,) * ndim)


def random_filter(rng, name, sizes, has_footprint=False):
    footprint = rng.random(math.prod(sizes)) < 0.6 if has_footprint else np.ones(math.prod(sizes), bool)
    footprint[rng.integers(footprint.size)] = True
    befores, modes = tuple(int(rng.integers(size)) for size in sizes), tuple(map(str, rng.choice(MODES, len(sizes))))
    rank = int(rng.integers(footprint.sum())) if name == "rank" else 0
    return Filter(name, tuple(map(int, sizes)), befores, modes, footprint.tobytes() if has_footprint else None, rank)


def random_weights(rng, detail, dtype):
    weights = rng.uniform(0.1, 3, detail.sizes)
    return (weights / weights.sum() if detail.name == "average" else weights * rng.choice([-2, 2])).astype(dtype)


def assert_filters(rng, detail, shape, given, dtype=None, has_weights=False, **options):
    """On a random array of the dtype `given`, with a random border, and some NaN and infinities if they fit."""
    dtype, x = np.dtype(dtype or given), random_array(rng, shape, given)
    if x.dtype.kind == "f" and x.size > 20 * math.prod(detail.sizes):
        x.flat[rng.integers(x.size, size=3)] = np.nan, np.inf, -np.inf
    weights = random_weights(rng, detail, dtype) if has_weights or detail.name in ("average", "correlate") else None
    arguments = detail, dtype, random_array(rng, (), given), weights
    actual, expected = run(k.pipeline(lambda x: apply(x, *arguments)), x, **options), apply(x, *arguments)
    try:
        if dtype.kind == "f" and detail.name in ("average", "correlate", "add"):
            largest = max(np.abs(x[np.isfinite(x)].astype(float)).max(), abs(float(arguments[2])))
            scale = largest * (1 if detail.name == "average" else 6 * math.prod(detail.sizes))
            np.testing.assert_allclose(actual, expected, rtol=0, atol=16 * np.finfo(dtype).eps * scale, strict=True)
        else:
            assert_same(actual, expected)
    except AssertionError as error:
        error.add_note(f"for {detail} on {shape}")
        raise
