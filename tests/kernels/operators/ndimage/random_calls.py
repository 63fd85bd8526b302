"""Seeded random calls of the filters, and their comparison with SciPy's results."""

import inspect
from typing import NamedTuple

import numpy as np
import scipy.ndimage

from clspool import kernels as k
from clspool.kernels import ndimage
from tests.kernels.harness import assert_same, random_array, run
from tests.kernels.tracing.checks import infos
from tests.kernels.tracing.interpreter import interpret

DTYPES = ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "float32", "float64")
MODES = ("reflect", "constant", "constant", "nearest", "mirror", "wrap", "grid-mirror")
SUMS = (
    *("correlate", "correlate1d", "convolve", "convolve1d", "uniform_filter", "uniform_filter1d", "sobel", "prewitt"),
    *("laplace", "gaussian_filter", "gaussian_filter1d", "gaussian_laplace", "gaussian_gradient_magnitude"),
)
SELECTIONS = (
    *("minimum_filter", "maximum_filter", "minimum_filter1d", "maximum_filter1d", "median_filter", "rank_filter"),
    *("percentile_filter", "grey_erosion", "grey_dilation", "grey_opening", "grey_closing", "white_tophat"),
    *("black_tophat", "morphological_gradient", "morphological_laplace"),
)
BINARY = ("binary_erosion", "binary_dilation", "binary_opening", "binary_closing", "binary_hit_or_miss")


def _traced(function, job):
    trace, _ = k.pipeline(function).trace(infos(job))
    if not trace.numbers:
        return trace, job
    trace.numbers.check(job)
    numbers = [np.array(use.evaluate(job), use.dtype) for use in trace.numbers.uses]
    return trace, [*(job[each] for each in trace.numbers.arrays), *numbers]


def graph_of(function, *job):
    return _traced(function, job)[0].fused.graph_for(infos(job))


def on_host(function, *job):
    """The one output, from the graph by NumPy."""
    trace, inputs = _traced(function, job)
    (output,) = interpret(trace.fused.graph_for(infos(job)), inputs)
    return output


def on_device(function, *job, **options):
    trace, inputs = _traced(function, job)
    return run(trace.fused, *inputs, **options)


class Call(NamedTuple):
    name: str
    input: np.ndarray
    keywords: dict

    def function(self, x):
        return getattr(ndimage, self.name)(x, **self.keywords)

    def expected(self):
        """SciPy's result with true as 1, or `None` if SciPy refuses the call."""
        try:
            with np.errstate(all="ignore"):
                result = getattr(scipy.ndimage, self.name)(self.input, **self.keywords)
        except (ValueError, TypeError, RuntimeError):
            return None
        return np.asarray(result.view(np.uint8) != 0) if result.dtype == bool else result

    def assert_like_scipy(self, actual):
        expected, weights = self.expected(), self.keywords.get("weights", 0)
        has_fractions = "gaussian" in self.name or np.any(weights % 1) or self.keywords.get("cval", 0) % 1
        if self.name not in SUMS or not (has_fractions or "f" in (self.input.dtype.kind, expected.dtype.kind)):
            assert_same(actual, expected)
        elif expected.dtype.kind == "f":
            largest = max(np.abs(each, dtype=float).max(initial=300) for each in (self.input, expected))
            atol = 30 * np.finfo(expected.dtype).eps * largest
            np.testing.assert_allclose(actual, expected, rtol=0, atol=atol, strict=True)
        else:  # each pass may be one off, in arithmetic that wraps around
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            difference = (actual.astype(np.int64) - expected).astype(f"i{expected.itemsize}").astype(np.int64)
            assert np.abs(difference).max(initial=0) <= (self.input.ndim if "weights" not in self.keywords else 1)

    def __str__(self):
        return f"{self.name}({self.input!r}, **{self.keywords})"


def random_call(name, seed):
    rng = np.random.default_rng([seed, *name.encode()])
    takes = inspect.signature(getattr(scipy.ndimage, name)).parameters

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def one_or_each(make):
        return make() if "axis" in takes or rng.random() < 0.5 else [make() for _ in range(count)]

    ndim = pick(1, 2, 2, 2, 3, 3, 4)
    x = random_array(rng, [pick(1, 2, 3, 4, 5, 7, 9) if rng.random() < 0.99 else 0 for _ in range(ndim)], pick(*DTYPES))
    if name == "morphological_gradient" and x.dtype == bool:  # which SciPy refuses
        x = x.astype(np.uint8)
    if name in BINARY:
        x = x * (rng.random(x.shape) < pick(0.2, 0.9))
    axes = pick(None, [int(each - pick(0, ndim)) for each in rng.permutation(ndim)[: rng.integers(1, ndim + 1)]])
    if name in BINARY and axes:  # SciPy's dilation would reflect an origin in another axis's size
        axes.sort(key=lambda axis: axis % ndim)
    count = 1 if "axis" in takes else len(axes or x.shape)
    # Beyond four times an image's size, SciPy's filters with a footprint read outside it in the mode "reflect".
    sizes = [int(rng.integers(1, pick(4, 5 if 1 in x.shape else 8) if count < 4 else 4)) for _ in range(count)]
    is_ranked_row = ndim == 1 and name in ("median_filter", "rank_filter", "percentile_filter")
    if is_ranked_row:  # SciPy's filter for these is wrong with a long window, holes or another output dtype
        sizes = [min(sizes[0], max(len(x), 1))]
    origins = [int(rng.integers(-(size // 2), (size + 1) // 2)) for size in sizes]
    footprint = rng.random(sizes) < (1 if is_ranked_row else pick(0.5, 0.8, 1))
    keywords = {
        "axis": int(rng.integers(-ndim, ndim)),
        "axes": axes,
        "output": None if is_ranked_row else pick(None, None, np.dtype(pick(*DTYPES))),
        "mode": pick(*MODES) if rng.random() < 0.85 else one_or_each(lambda: pick(*MODES)),
        "cval": pick(0, 1) if x.dtype == bool and name in SELECTIONS else pick(0, 1, 7, -3, 2.5, 300),
        "origin": origins[0] if "axis" in takes else pick(0, origins),
        "weights": _random_weights(rng, sizes),
        "sigma": one_or_each(lambda: pick(0.3, 1, 1.7, 4, 0.8 * ("axis" in takes))),
        "order": one_or_each(lambda: pick(0, 0, 0, 1, 2, 3)),
        "truncate": pick(4.0, 1.5),
        "radius": pick(None, None, one_or_each(lambda: pick(0, 1, 3))),
        "rank": int(rng.integers(-footprint.sum(), footprint.sum() + 1)),
        "percentile": pick(0, 100, -100, rng.uniform(-100, 100), rng.uniform(0, 100)),
        "iterations": pick(1, 1, 2, 3),
        "mask": pick(None, rng.random(x.shape) < 0.7),
        "border_value": pick(0, 1),
        "brute_force": True,  # SciPy's other algorithm corrupts its memory if the structure is larger than the image
        "structure1": footprint,
        "structure2": pick(None, rng.random(sizes) < 0.2),
        "origin1": pick(0, origins),
        "origin2": pick(None, origins),
    }
    if name in BINARY:
        keywords["structure"] = footprint if keywords["origin"] else pick(None, footprint)
    elif "structure" in takes and rng.random() < 0.5:
        keywords["structure"] = pick(np.zeros(sizes), rng.integers(-9, 9, sizes), rng.normal(0, 5, sizes))
        keywords["footprint"] = pick(None, footprint) if footprint.any() else None  # which would crash SciPy
    elif "footprint" in takes and rng.random() < 0.5:
        keywords["footprint"] = footprint
    else:
        keywords["size"] = sizes[0] if "axis" in takes else sizes
    call = Call(name, x, {key: value for key, value in keywords.items() if key in takes})
    return _without_amplified_errors(call) if name in SUMS else call


def _random_weights(rng, sizes):
    lines = np.ix_(*[rng.integers(1, 5, size) for size in sizes])
    product = np.prod(np.broadcast_arrays(*lines), axis=0)
    choices = rng.integers(-3, 4, sizes), rng.normal(size=sizes), product, product / product.sum(), product / 7
    return choices[rng.integers(len(choices))]


def _without_amplified_errors(call):
    """A pass that is one off is far off after wrapping, squaring or a derivative, so such calls get a float output."""
    name, x, keywords = call
    is_gentle = "weights" in keywords or name.endswith("1d")
    is_smooth = name in ("uniform_filter", "gaussian_filter") and not np.any(keywords.get("order"))
    is_exact = "gaussian" not in name and x.dtype.kind != "f" and keywords["cval"] % 1 == 0
    is_in_range = keywords["output"] is None and x.dtype.kind != "b" and keywords["cval"] in (0, 1, 7)
    if is_gentle or is_exact or (is_smooth and is_in_range) or np.dtype(keywords["output"] or x.dtype).kind == "f":
        return call
    return call._replace(keywords=keywords | {"output": np.float32})
