import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage

import clspool
from clspool import InvalidJobError
from clspool import kernels as k
from clspool.kernels import ndimage
from tests.kernels.harness import assert_same, random_array
from tests.kernels.operators.ndimage.random_calls import on_host
from tests.kernels.tracing.checks import infos

IMAGE = random_array(np.random.default_rng(0), (6, 7), np.uint8)
CROSS = scipy.ndimage.generate_binary_structure(2, 1)


def test_the_manual_lists_just_the_exported_functions():
    page = (Path(__file__).parents[4] / "docs/ndimage.md").read_text()
    table = page.partition("| Kind | Functions |")[2].partition("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(ndimage.__all__)


@pytest.mark.parametrize("name", ndimage.__all__)
def test_the_arguments_and_defaults_are_scipys(name):
    ours, theirs = (
        [(each.name, each.kind, each.default) for each in inspect.signature(getattr(module, name)).parameters.values()]
        for module in (ndimage, scipy.ndimage)
    )
    theirs = [each for each in theirs if each[1] is not inspect.Parameter.VAR_KEYWORD]
    assert ours[: len(theirs)] == theirs


def test_a_call_outside_a_pipeline_says_what_to_do():
    with pytest.raises(InvalidJobError, match=r"ndimage\.sobel runs only inside a pipeline.*@clspool\.kernels\.pipel"):
        ndimage.sobel(IMAGE)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, n: ndimage.gaussian_filter(x, n), "gaussian_filter: sigma cannot differ from job to job; write it"),
        (lambda x, n: ndimage.median_filter(x, (3, n)), "size cannot differ from job to job"),
        (lambda x, n: ndimage.minimum_filter(x, footprint=x > n), "footprint cannot differ from job to job"),
        (lambda x, n: ndimage.binary_erosion(x, iterations=n), "iterations cannot differ from job to job"),
        (lambda x, n: ndimage.gaussian_filter(x, (1, 2, 3)), "sigma has 3 values for 2 axes"),
        (lambda x, n: ndimage.gaussian_filter(x, np.nan), "sigma is nan"),
        (lambda x, n: ndimage.gaussian_filter(x, 1e12), "the window's size is"),
        (lambda x, n: ndimage.gaussian_filter(x, 1, order=-1), "order is -1"),
        (lambda x, n: ndimage.gaussian_filter(x, 1, 1, np.uint64), "give a signed output"),
        (lambda x, n: ndimage.gaussian_filter(x, 1, axes=(0, -2)), "must not name an axis twice"),
        (lambda x, n: ndimage.median_filter(x, 10**5), "the window's size is"),
        (lambda x, n: ndimage.uniform_filter1d(x, 0), "the window's size is"),
        (lambda x, n: ndimage.uniform_filter(x, mode="edge"), "mode is 'edge'; it must be 'reflect'"),
        (lambda x, n: ndimage.uniform_filter(x, origin=2), "origin is 2 for a window of 3; it must be from -1 to 1"),
        (lambda x, n: ndimage.uniform_filter(x, output="colour"), "output is 'colour'"),
        (lambda x, n: ndimage.uniform_filter(x, output=x[1:].copy()), "output has the shape"),
        (lambda x, n: ndimage.uniform_filter(x, mode="constant", cval=[1, 2]), "it must be one number"),
        (lambda x, n: ndimage.uniform_filter(x, mode="constant", cval=1j), "cval is complex"),
        (lambda x, n: ndimage.maximum_filter(x, 3, mode="constant", cval=1j), "cval is complex"),
        (lambda x, n: ndimage.correlate(x, [[1j]], x.copy()), "output has dtype uint8; it must be complex"),
        (lambda x, n: ndimage.correlate(x, [1, 2]), "weights has 1 dimensions; it needs 2"),
        (lambda x, n: ndimage.correlate1d(x, []), "weights has the shape"),
        (lambda x, n: ndimage.sobel(x, 2), "axis 2 is out of range"),
        (lambda x, n: ndimage.sobel(x, 1, axes=0), "it must be one of the filtered axes"),
        (lambda x, n: ndimage.median_filter(x), "give size or footprint"),
        (lambda x, n: ndimage.median_filter(x.astype(np.complex64), 3), "input has dtype complex64; it must be real"),
        (lambda x, n: ndimage.rank_filter(x, 9, 3), "rank is 9 for a window of 9 elements"),
        (lambda x, n: ndimage.percentile_filter(x, 101, 3), "percentile is 101"),
        (lambda x, n: ndimage.grey_erosion(x, footprint=CROSS, structure=[[1]]), "structure has the shape"),
        (lambda x, n: ndimage.binary_erosion(x, mask=x[1:]), "mask has the shape"),
        (lambda x, n: ndimage.binary_erosion(x, iterations=1.5), "iterations is 1.5; it must be a whole number"),
        (lambda x, n: ndimage.binary_erosion(x, iterations=10**6), "or 0 to repeat until nothing changes"),
    ],
)
def test_a_bad_argument_is_refused_by_name_with_the_users_line(function, message):
    with pytest.raises(InvalidJobError, match=rf"{message}.*test_arguments\.py, line \d+"):
        on_host(function, IMAGE, 3)


@pytest.mark.parametrize(
    "function",
    [
        lambda nd, x: nd.maximum_filter(IMAGE, 3) - x,
        lambda nd, x: nd.maximum_filter(x, np.array([2, 3]), mode=np.array(["wrap", "nearest"])),
        lambda nd, x: nd.median_filter(x, 3, output="float32", mode="grid-wrap"),
        lambda nd, x: nd.median_filter(x, 3, mode="grid-constant", cval=x.max()),
        lambda nd, x: nd.correlate(x[0, 0, ...], 3),
        lambda nd, x: nd.binary_erosion(x[0, 0, ...]),
        lambda nd, x: nd.binary_dilation(x > 200, mask=x > 50, iterations=2),
    ],
)
def test_other_forms_of_the_arguments(function):
    assert_same(on_host(lambda x: function(ndimage, x), IMAGE), function(scipy.ndimage, IMAGE))


@pytest.mark.parametrize(
    "write",
    [
        lambda nd, x, out: nd.sobel(x, output=out),
        lambda nd, x, out: nd.laplace(x[:3], out[::2]),
        lambda nd, x, out: nd.minimum_filter(out, 3, output=out),
        lambda nd, x, out: nd.morphological_gradient(x, 3, output=out),
        lambda nd, x, out: nd.binary_dilation(x > 200, output=out),
    ],
)
def test_an_array_as_output_is_written(write):
    def function(x, nd=ndimage):
        out = x.astype(np.int16)
        write(nd, x, out)
        return out

    assert_same(on_host(function, IMAGE), function(IMAGE, scipy.ndimage))


@pytest.mark.parametrize("cvals", [(7, 300), (2.5, 200.0), (np.uint8(3), np.uint8(250))])
@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32"])
@pytest.mark.parametrize(
    "function",
    [
        lambda nd, x, cval: nd.correlate(x, [[1, -2, 4]], mode="constant", cval=cval),
        lambda nd, x, cval: nd.uniform_filter1d(x, 4, mode="constant", cval=cval),
        lambda nd, x, cval: nd.maximum_filter(x, 3, mode="constant", cval=cval),
        lambda nd, x, cval: nd.median_filter(x, footprint=CROSS, mode="constant", cval=cval),
    ],
)
def test_cval_may_differ_for_each_job(function, dtype, cvals):
    x = IMAGE.astype(dtype)
    for cval in cvals:
        assert_same(on_host(lambda x, cval: function(ndimage, x, cval), x, cval), function(scipy.ndimage, x, cval))


def test_a_constant_may_be_a_footprint_or_weights():
    constant = clspool.constant(CROSS)
    actual = on_host(lambda x: ndimage.convolve(ndimage.median_filter(x, footprint=constant), constant), IMAGE)
    assert_same(actual, scipy.ndimage.convolve(scipy.ndimage.median_filter(IMAGE, footprint=CROSS), CROSS))


def test_one_trace_holds_for_all_sizes():
    @k.pipeline
    def spots(x):
        flat = ndimage.white_tophat(ndimage.median_filter(ndimage.gaussian_laplace(x, 2), 3), 31)
        return ndimage.binary_opening(flat > 5, mask=x > 0)

    first, second = (spots.trace(infos([np.empty(shape, np.float32)]))[0] for shape in ((50, 60), (7, 900)))
    assert first is second
