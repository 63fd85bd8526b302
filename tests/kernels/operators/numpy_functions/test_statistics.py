"""Reductions, scans, histograms, order statistics and products in pipelines, against NumPy itself.

A case is the text of an expression, which runs both on arrays and in a pipeline.
"""

import warnings

import numpy as np
import pytest

import clspool
from clspool import InvalidJobError
from clspool import kernels as k
from clspool.kernels.planning.recorder import record_plan
from tests.kernels.harness import bench, random_array

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def engine():
    with clspool.open_blocking(bench().target.kind) as opened:
        yield opened


def function_of(*expressions):
    """Of an array `x` and perhaps a `y`. It gives one flat tuple."""
    functions = [eval(f"lambda x, y: {expression}", {"np": np}) for expression in expressions]

    def function(x, y=None):
        results = [each(x, y) for each in functions]
        return tuple(each for result in results for each in (result if isinstance(result, tuple) else [result]))

    return function


def in_numpy(function, *inputs):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return [np.asarray(each) for each in function(*inputs)]


def assert_as_numpy(engine, expressions, jobs, tolerance=0):
    """`tolerance` is for floats, in units of the dtype's epsilon times the largest result."""
    function, jobs = function_of(*expressions), [job if isinstance(job, tuple) else (job,) for job in jobs]
    for job, result in zip(jobs, engine.map(k.pipeline(function), jobs), strict=True):
        result.unwrap()
        for number, (actual, expected) in enumerate(zip(result.outputs, in_numpy(function, *job), strict=True)):
            message = f"output {number} for {job[0].dtype} {job[0].shape}"
            if tolerance and expected.dtype.kind == "f":
                largest = float(abs(expected[np.isfinite(expected)]).max(initial=0))
                limit = tolerance * float(np.finfo(expected.dtype).eps) * largest
                np.testing.assert_allclose(actual, expected, rtol=0, atol=limit, err_msg=message, strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, message, strict=True)


def arrays(dtype, *shapes):
    return [random_array(np.random.default_rng(shape), shape, dtype) for shape in shapes]


def with_nan(array):
    """Some here and there, and all of the last column."""
    array = array.copy()
    array.flat[::7] = array[..., -1] = np.nan
    return array


def outcomes(engine, expression, jobs):
    """Each job's error, as text."""
    return [str(result.error or "") for result in engine.map(k.pipeline(function_of(expression)), jobs)]


REDUCTIONS = "sum prod mean var std min max ptp argmin any count_nonzero median nansum nanmax nanargmax"
AXES = ["", ", axis=0", ", axis=-1, keepdims=True", ", axis=(0, 2)"]
SIGNATURES = [
    *(f"np.{name}(x{axes})" for name in REDUCTIONS.split() for axes in AXES if (name, axes) != ("median", AXES[3])),
    *(f"np.{name}.reduce(x, initial=1)" for name in ["add", "minimum", "fmax", "logical_or"]),
    *("x.sum(dtype='f4', where=x > 0, initial=3)", "x.mean(dtype='i4')", "x.max(where=x > 0)", "x.var(ddof=1)"),
    *(
        "np.nanmean(x)",
        "np.nanstd(x)",
        "np.var(x, mean=np.float64(1))",
        "x.cumsum()",
        "x.cumprod(0, 'f4')",
        "np.add.accumulate(x)",
    ),
    *("np.histogram(x)", "np.histogram(x, 4, (0, 4), density=True)", "np.bincount(x, minlength=5)"),
    *("np.digitize(x, [3, 2, 0.5])", "np.quantile(x, 1)", "np.percentile(x, [10, 70], -1, keepdims=True)"),
    *("np.percentile(x, 5, method='midpoint')", "np.nanquantile(x, 0.5)", "np.linalg.norm(x)", "np.trace(x)"),
    *("x @ x", "x @ np.ones(x.shape[-1:], 'f4')", "x.dot(x.T)", "np.inner(x, x)", "np.outer(x, x)", "np.vecdot(x, x)"),
    "np.tensordot(x, x, x.ndim)",
]


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        ("uint8", (2, 3, 5)),
        ("float32", (6, 6)),
        ("float32", ()),
        ("int16", (0, 3, 2)),
        *(pytest.param(dtype, (2, 3, 5), marks=slow) for dtype in ["bool", "uint64", "float16"]),
        pytest.param("int32", (6,), marks=slow),
    ],
)
def test_shapes_dtypes_and_errors_are_numpys(dtype, shape):
    for expression in SIGNATURES:
        function, info = function_of(expression), k.TensorInfo(shape, dtype)
        try:
            expected = tuple(k.TensorInfo(each.shape, each.dtype) for each in in_numpy(function, np.ones(shape, dtype)))
        except (ValueError, TypeError, IndexError):
            with pytest.raises(InvalidJobError):
                k.pipeline(function).validate(info)
        else:
            assert k.pipeline(function).validate(info) == expected, expression


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("np.bincount(x.ravel())", "give a minlength"),
        ("np.histogram(x, 'auto')", "bins must be a fixed number"),
        ("np.percentile(x, 101)", "from 0 to 100"),
        ("np.quantile(x, 0.5, method='hazen')", "method='hazen' is not supported"),
        ("np.linalg.norm(x, 2)", "ord=2 is not supported"),
        ("x.std(dtype=int)", "dtype=int64 is not supported"),
        ("np.digitize(x, x[0])", "use searchsorted"),
    ],
)
def test_what_is_refused(expression, words):
    with pytest.raises(InvalidJobError, match=words):
        k.pipeline(function_of(expression)).validate(k.TensorInfo((3, 3), "uint8"))


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_float32_needs_no_float64_and_new_sizes_no_new_programs(kind):
    expressions = [
        "x.std()",
        "np.nanmean(x, 0)",
        "x.cumsum(0)",
        "np.histogram(x, 9, (0, 1))",
        "np.nanpercentile(x, 99.5)",
    ]
    op, programs = k.pipeline(function_of(*expressions, "np.median(x)")), set()
    for shape in [(150, 170), (401, 333), (1080, 1920)]:
        plan = record_plan(op, k.Target(kind=kind, compute_units=8), [k.TensorInfo(shape, "float32")]).plan
        programs.add(frozenset(launch.program for launch in plan.launches))
    assert len(programs) == 1


@pytest.mark.slow
def test_mean_and_deviation_of_images(engine):
    assert_as_numpy(engine, ["x.mean()", "x.std(ddof=1)"], arrays("uint8", (5, 7), (37, 3), (2, 2)), tolerance=4)


@pytest.mark.slow
def test_running_sums(engine):
    assert_as_numpy(engine, ["x.cumsum(0)", "x.cumsum(1)"], arrays("int16", (5, 7), (37, 3), (30, 601), (2, 2)))


def test_the_histogram_of_an_image(engine):
    assert_as_numpy(engine, ["np.histogram(x, 256, (0, 256))[0]"], arrays("uint8", (5, 7), (37, 3), (61, 50)))


@pytest.mark.slow
@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="NumPy then rounded q to float32")
def test_a_percentile_for_each_job(engine):
    rows = arrays("float32", 200, 1001, 333, 777)
    rows[3][5] = np.nan
    assert_as_numpy(engine, ["np.percentile(x, y)"], zip(rows, [99.5, 0.1, 100.0, 30.0], strict=True))


@slow
def test_reductions(engine):
    expressions = ["x.sum(0, where=x > 9, initial=3)", "np.ptp(x, 1)", "x.argmax()", "x.all(0)"]
    assert_as_numpy(engine, expressions, arrays("int8", (5, 7), (37, 3)))


@slow
def test_reductions_that_skip_nan(engine):
    expressions = ["np.nanmean(x, 0)", "np.nanmax(x, 0)", "np.nanpercentile(x, [5, 80], 0)"]
    assert_as_numpy(engine, expressions, map(with_nan, arrays("float32", (2, 5), (37, 3))), tolerance=4)


@slow
def test_running_sums_of_floats_are_compensated(engine):
    x = np.full(100_003, 0.1, np.float32)
    exact = np.cumsum(x, dtype=np.float64).astype(np.float32)
    np.testing.assert_allclose(engine.run(k.pipeline(np.cumsum), x), exact, rtol=1e-6)


@slow
def test_elements_beside_an_edge_find_numpys_bin(engine):
    edges = np.histogram_bin_edges(np.float32([]), 37, (-0.3, 1.7))
    x = np.concatenate([edges, np.nextafter(edges, 9), np.nextafter(edges, -9)])
    assert_as_numpy(engine, ["np.histogram(x, 37, (-0.3, 1.7))"], [np.append(x, np.float32("nan"))])
    expressions = ["np.histogram(x, 37)", "np.histogram(x, [-0.3, 0, 0, 1.5], weights=np.rint(x * 9))[0]"]
    assert_as_numpy(engine, expressions, [x, np.full(5, 2, np.float32)])


@slow
def test_histograms_of_integers(engine):
    jobs = zip(arrays("int16", 999, 40), [9000.5, 17.0], strict=True)
    assert_as_numpy(engine, ["np.histogram(x, 300, (-70, y))", "np.digitize(x, [900, 0, 0, -5.5])"], jobs)


@slow
def test_quantiles(engine):
    expressions = ["np.percentile(x, [0, 12.5, 62.5, 100], 0, method='nearest')", "np.median(x, (0, 2))"]
    assert_as_numpy(engine, expressions, arrays("uint16", (5, 9, 11), (6, 7, 9)))


@slow
def test_quantiles_of_a_selection(engine):
    expressions = ["np.median(x[x > 50])", "np.percentile(x[x != 0], [0, 100], method='lower')"]
    assert_as_numpy(engine, expressions, [np.int8([[0, 127, 60, 0]]), np.int8([[0, -3], [0, 9]])])


@slow
def test_a_quantiles_place_is_rounded_as_in_numpy(engine):
    fractions = [0.0, 1e-300, 0.1, 0.3, 0.35, 0.7, 1 / 3, 1 - 2**-53, 1.0]
    jobs = [(np.arange(size, dtype=np.int32), q) for size in (1, 11, 31, 5001) for q in fractions]
    assert_as_numpy(engine, [f"np.quantile(x, y, method={method!r})" for method in ("lower", "higher")], jobs)


@slow
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_products(engine, dtype):
    expressions = ["x @ y", "x[..., :3] @ y[:3, :3]", "x @ y[:, 0]"]
    assert_as_numpy(engine, expressions, [tuple(arrays(dtype, (2, 5, 9), (9, 6)))], tolerance=8)


@slow
@pytest.mark.parametrize(
    ("expression", "good", "bad", "words"),
    [
        ("np.nanargmax(x)", np.float32([1, np.nan]), np.float32([np.nan, np.nan]), "all-NaN"),
        ("np.histogram(x, 37)", np.float32([1, 2]), np.float32([1, np.inf]), "not finite"),
        ("np.bincount(x, minlength=3)", np.uint8([0, 2]), np.uint8([0, 3]), "minlength of 3"),
        ("np.percentile(x, y)", (np.float32([1, 2]), 5.0), (np.float32([1, 2]), 100.5), "from 0 to 100"),
    ],
)
def test_bad_values_fail_their_own_job(engine, expression, good, bad, words):
    first, second, third = outcomes(engine, expression, [good, bad, good])
    assert not first and not third and words in second
