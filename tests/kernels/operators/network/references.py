"""What the operators must compute, in float64, and the ways to run them."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from clspool.kernels.operators.network.product_variants import variants_for
from tests.kernels.harness import bench

_MATRICES = {
    (2, 3): ("1 1 1 0; 0 1 -1 -1", "1 0 0; 1/2 1/2 1/2; 1/2 -1/2 1/2; 0 0 1", "1 0 -1 0; 0 1 1 0; 0 -1 1 0; 0 1 0 -1"),
    (4, 3): (
        "1 1 1 1 1 0; 0 1 -1 2 -2 0; 0 1 1 4 4 0; 0 1 -1 8 -8 1",
        "1/4 0 0; -1/6 -1/6 -1/6; -1/6 1/6 -1/6; 1/24 1/12 1/6; 1/24 -1/12 1/6; 0 0 1",
        "4 0 -5 0 1 0; 0 -4 -4 1 1 0; 0 4 -4 -1 1 0; 0 -2 -1 2 1 0; 0 2 -1 -2 1 0; 0 4 0 -5 0 1",
    ),
    (4, 5): (
        "1 1 1 1 1 8 8 0; 0 1 -1 2 -2 4 -4 0; 0 1 1 4 4 2 2 0; 0 1 -1 8 -8 1 -1 1",
        "1 0 0 0 0; -2/9 -2/9 -2/9 -2/9 -2/9; -2/9 2/9 -2/9 2/9 -2/9; 1/90 1/45 2/45 4/45 8/45;"
        "1/90 -1/45 2/45 -4/45 8/45; 4/45 2/45 1/45 1/90 1/180; 4/45 -2/45 1/45 -1/90 1/180; 0 0 0 0 1",
        "1 0 -21/4 0 21/4 0 -1 0; 0 1 1 -17/4 -17/4 1 1 0; 0 -1 1 17/4 -17/4 -1 1 0;"
        "0 1/2 1/4 -5/2 -5/4 2 1 0; 0 -1/2 1/4 5/2 -5/4 -2 1 0; 0 2 4 -5/2 -5 1/2 1 0;"
        "0 -2 4 5/2 -5 -1/2 1 0; 0 -1 0 21/4 0 -21/4 0 1",
    ),
}
FORMS = list(_MATRICES)
LAYOUTS = ["NCHW", "NHWC"]


def matrices(tile, size):
    """Aᵀ, G and Bᵀ."""
    return [
        np.array([[float(Fraction(element)) for element in row.split()] for row in text.split(";")])
        for text in _MATRICES[tile, size]
    ]


def normal(seed, *shapes):
    rng = np.random.default_rng(seed)
    return tuple(rng.standard_normal(shape, np.float32) for shape in shapes)


def in_layout(images, layout):
    return images.transpose(0, 2, 3, 1) if layout == "NHWC" else images


def windows(images, size, stride, padding, fill=0.0):
    """(N, C, out_H, out_W, height, width) of NCHW images."""
    size, (down, across), (top, left) = (np.broadcast_to(each, 2) for each in (size, stride, padding))
    padded = np.pad(images.astype(np.float64), [(0, 0), (0, 0), (top, top), (left, left)], constant_values=fill)
    return sliding_window_view(padded, tuple(size), axis=(2, 3))[:, :, ::down, ::across]


def convolve(images, weights, bias=None, *, stride=1, padding=0, relu=False):
    elements = windows(images, weights.shape[2:], stride, padding)
    result = np.einsum("nchwyx,ocyx->nohw", elements, weights.astype(np.float64), optimize=True)
    if bias is not None:
        result = result + bias[:, None, None]
    return np.maximum(result, 0) if relu else result


def assert_close(actual, expected, bound=2e-5):
    """Within `bound` in relative L2 error. The 1 allows for a few elements that nearly cancel."""
    assert (actual.shape, actual.dtype) == (expected.shape, np.float32)
    assert np.linalg.norm(actual - expected) <= bound * max(np.linalg.norm(expected), 1)


def product_options():
    """For each variant of the product that this device can run, the options that force it."""
    target = bench().target
    options = {name: {"preferred_variants": {name}} for name in variants_for(target)}
    return {"float_tiles": {"kind": "gpu"}, **options}


def for_each_product(test):
    options = product_options()
    return pytest.mark.parametrize("options", options.values(), ids=options)(test)
