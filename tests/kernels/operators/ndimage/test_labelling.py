import numpy as np
import pytest
import scipy.ndimage

import clspool
from clspool import InvalidJobError
from clspool import kernels as k
from clspool.kernels import ndimage
from clspool.kernels.operators.ndimage.components import Connectivity, Label, Propagate
from clspool.kernels.tracing.cutting import why_not_cut
from tests.engine.helpers import DEVICE
from tests.kernels.harness import assert_same, random_array, run, run_batch
from tests.kernels.operators.ndimage.masks import hard_masks, random_mask, random_structure

KINDS = ["cpu", pytest.param("gpu", marks=pytest.mark.slow)]


def labelling(structure=None, output=None):
    return k.pipeline(lambda x: ndimage.label(x, structure, output))


def expected(x, structure=None, output=None):
    labels, count = scipy.ndimage.label(x, structure, output)
    return labels, np.int64(count)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ndim", [1, 2, *(pytest.param(ndim, marks=pytest.mark.slow) for ndim in (3, 4))])
def test_random_masks_and_structures(ndim, kind):
    rng = np.random.default_rng(ndim)
    for _ in range(30):
        x, structure = random_mask(rng, ndim), random_structure(rng, ndim)
        assert_same(run(labelling(structure), x, kind=kind), expected(x, structure))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("structure", [None, np.ones((3, 3))])
def test_hard_masks_in_one_batch(structure, kind):
    masks = hard_masks(521)
    for mask, outputs in zip(masks, run_batch(labelling(structure), [(x,) for x in masks], kind=kind), strict=True):
        assert_same(outputs, expected(mask, structure))


@pytest.mark.slow
def test_more_strips_than_a_work_group_has_items():
    x = np.random.default_rng(0).random((300, 301)) < 0.5
    assert_same(run(labelling(), x, kind="gpu", max_local_size=16), expected(x))


def test_axes_that_are_not_connected_may_lie_anywhere():
    x = np.random.default_rng(0).random((2, 9, 3, 11, 4)) < 0.6
    for middle in [np.s_[1, :, 1, 1, :], np.s_[1, 1, 1, :, :], np.s_[:, 1, 1, 1, 1]]:
        structure = np.zeros([3] * 5, bool)
        structure[middle] = True
        assert_same(run(labelling(structure), x), expected(x, structure))


@pytest.mark.mostly_slow
@pytest.mark.parametrize("dtype", ["int8", "uint16", "float32", "int64", "uint8"])
def test_any_element_that_is_not_zero_counts(dtype):
    rng = np.random.default_rng(0)
    x = random_array(rng, (40, 50), dtype) * (rng.random((40, 50)) < 0.5)
    if x.dtype.kind == "f":
        x[::7, ::3], x[1::7, ::3] = np.nan, 0.25
    assert_same(run(labelling(), x), expected(x))


@pytest.mark.slow
def test_no_elements_and_no_axes():
    for x in [np.ones((0, 4), bool), np.ones(0, bool), np.array(True), np.array(False)]:
        assert_same(run(labelling(), x), expected(x))


@pytest.mark.slow
def test_only_the_job_whose_labels_do_not_fit_fails():
    masks = [np.arange(2 * count) % 2 == 0 for count in (255, 256, 7)]
    with clspool.open_blocking(DEVICE) as engine:
        fits, too_many, few = engine.map(labelling(output=np.uint8), masks)
    assert_same(fits.unwrap(), expected(masks[0], output=np.uint8))
    assert_same(few.unwrap(), expected(masks[2], output=np.uint8))
    with pytest.raises(InvalidJobError, match=r"label: insufficient bit-depth.* 255 that uint8"):
        too_many.unwrap()


@pytest.mark.slow
def test_an_array_as_output_leaves_only_the_count():
    def into(x):
        labels = np.zeros_like(x, np.int64)
        return labels, ndimage.label(x, output=labels)

    x = np.random.default_rng(0).random((9, 40)) < 0.5
    assert_same(run(k.pipeline(into), x), expected(x, output=np.int64))


@pytest.mark.slow
@pytest.mark.usefixtures("gathering")
def test_unlike_sizes_share_launches():
    rng, op = np.random.default_rng(0), labelling()
    masks = [rng.random((5 + number % 7, 20 + number)) < 0.5 for number in range(60)]
    with clspool.open_blocking(DEVICE) as engine:
        engine.run(op, masks[0])
        before = engine.statistics()
        results = [result.unwrap() for result in engine.map(op, masks)]
        after = engine.statistics()
    assert after.programs_built == before.programs_built
    assert after.launches == before.launches * after.downloads < before.launches * len(masks)
    for mask, result in zip(masks, results, strict=True):
        assert_same(result, expected(mask))


@pytest.mark.slow
@pytest.mark.parametrize("ndim", [2, 3, 4])
def test_the_trials_references_are_scipys(ndim):
    connectivity = Connectivity.of(np.ones([3] * ndim, bool))
    for op in Label(connectivity), Propagate(connectivity, np.dtype(bool)):
        trial = op.configure(k.Target(), k.TensorInfo([5] * ndim, "uint8")).trial
        x = random_array(np.random.default_rng(0), trial.inputs[0].shape, trial.inputs[0].dtype)
        structure, mask = trial.operator.connectivity.structure, x & 1 > 0
        labels, count = expected(mask, structure)
        wanted = (labels, count) if isinstance(op, Label) else mask & np.isin(labels, labels[x & 3 == 3])
        assert count > 100
        assert_same(trial.reference(trial.operator, x), wanted)


def test_it_cannot_be_cut():
    for dtype in bool, np.float32:
        assert "label" in why_not_cut(labelling(), [k.TensorInfo((1000, 1000), dtype)])


@pytest.mark.parametrize(
    ("shape", "dtype", "arguments", "message"),
    [
        ((4, 4), bool, [np.ones(3)], r"structure has the shape \(3,\).*\(3, 3\)"),
        ((4, 4), bool, [np.ones((5, 5))], r"structure has the shape \(5, 5\)"),
        ((4,), bool, [[1, 1, 0]], "not symmetric"),
        ((2,) * 5, bool, [], "connects 4 axes besides the last"),
        ((4,), "complex64", [], "must be real"),
        ((4,), bool, [None, np.complex64], "must be real"),
        ((2**16, 2**15), bool, [], "32-bit labels"),
    ],
)
def test_refusals(shape, dtype, arguments, message):
    with pytest.raises(InvalidJobError, match=message):
        labelling(*arguments).validate(k.TensorInfo(shape, dtype))
