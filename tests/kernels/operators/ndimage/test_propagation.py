import numpy as np
import pytest
import scipy.ndimage

from clspool import InvalidJobError
from clspool import kernels as k
from clspool.kernels import ndimage
from clspool.kernels.operators.ndimage.components import Connectivity, Propagate
from tests.kernels.harness import assert_same, run
from tests.kernels.operators.ndimage.masks import hard_masks, random_mask, random_structure

CROSS = scipy.ndimage.generate_binary_structure(2, 1)


def assert_like_scipy(call, *arrays):
    """`call` takes the module and then the arrays."""
    assert_same(run(k.pipeline(lambda *xs: call(ndimage, *xs)), *arrays), call(scipy.ndimage, *arrays))


def masks(shape, *densities):
    rng = np.random.default_rng(shape)
    return [rng.random(shape) < density for density in densities]


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("ndim", "kind"), [(2, "cpu"), (2, "gpu"), (3, "cpu"), (3, "gpu"), (1, "cpu")])
def test_the_kernels_keep_the_components_with_a_seed(ndim, kind):
    rng = np.random.default_rng(ndim)
    for mask in [*(random_mask(rng, ndim) for _ in range(20)), *hard_masks(521) * (ndim == 2)]:
        structure, seeds = random_structure(rng, ndim), rng.random(mask.shape) < rng.choice([1e-5, 0.01, 0.3])
        labels, _ = scipy.ndimage.label(mask, structure)
        op = Propagate(Connectivity.of(structure), np.dtype(np.uint8), off=3, on=255)
        wanted = np.where(mask & np.isin(labels, labels[seeds]), 255, 3)
        assert_same(run(op, np.uint8(mask + 2 * seeds), kind=kind), np.uint8(wanted))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("shape", "density", "arguments"),
    [
        ((61, 83), 0.45, {}),
        ((61, 83), 0.6, {"structure": np.ones((3, 3))}),
        ((61, 83), 0.5, {"structure": [[1, 0, 1], [0, 0, 0], [1, 0, 1]]}),
        ((61, 83), 0.88, {"structure": np.ones((5, 7))}),
        ((61, 83), 0.45, {"structure": np.pad(CROSS, [(0, 2), (1, 0)]), "origin": (-1, 0)}),
        ((9, 20, 21), 0.7, {}),
        ((20, 21, 3), 0.45, {"axes": (0, 1)}),
        ((2, 1), 0.5, {}),
        ((0, 5), 0.5, {}),
        ((7, 9), 0.5, {"structure": [[1]]}),
        ((90, 75), 0.45, {"output": np.uint8}),
    ],
)
def test_fill_holes(shape, density, arguments):
    assert_like_scipy(lambda module, x: module.binary_fill_holes(x, **arguments), *masks(shape, density))


@pytest.mark.slow
@pytest.mark.parametrize(("structure", "density"), [(None, 0.5), (np.ones((5, 1)), 0.6)])
def test_foreground_outside_the_mask_stays_and_spreads(structure, density):
    for border in 0, 1:
        assert_like_scipy(
            lambda module, x, mask, border=border: module.binary_propagation(x, structure, mask, border_value=border),
            *masks((61, 83), 0.01, density),
        )


@pytest.mark.slow
@pytest.mark.parametrize("border", [0, 1])
def test_erosion_and_dilation_until_nothing_changes(border):
    def both(module, x, mask):
        return (
            module.binary_erosion(~x, iterations=0, mask=mask, border_value=border),
            module.binary_dilation(x, np.eye(3), iterations=-1, border_value=border),
        )

    assert_like_scipy(both, *masks((61, 83), 0.01, 0.5))


def test_only_axes_that_are_not_connected_can_be_cut():
    op = Propagate(Connectivity.of(np.pad(CROSS[None, ..., None], [(1, 1), (0, 0), (0, 0), (1, 1)])), np.dtype(bool))
    stack = k.TensorInfo((4096, 1024, 1024, 3), "uint8")
    assert op.validate(stack)[0].shape == stack.shape
    assert [cut.inputs for cut in op.cuts(stack)] == [(0,), (3,)]
    with pytest.raises(InvalidJobError, match="32-bit labels"):
        op.configure(k.Target(), stack)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"structure": [[1, 1, 0]]}, "structure is not symmetric"),
        ({"origin": 1}, "structure lacks the element at its origin"),
        ({"structure": [[1, 0, 1]]}, "structure lacks the element at its origin"),
        ({"structure": [[1, 0, 1, 0, 1]]}, "structure reaches further"),
        ({"mask": np.ones((4, 5))}, r"mask has the shape \(4, 5\)"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(InvalidJobError, match=message):
        k.pipeline(lambda x: ndimage.binary_propagation(x, **arguments)).validate(k.TensorInfo((4, 4), bool))
