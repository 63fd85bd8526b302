"""Every kernel of the network operators, on sizes small enough for a simulator that checks each access."""

import numpy as np
import pytest

from clspool.kernels import Add, Conv2d, MatMul, Pool2d, WinogradInfo, WinogradInputTransform, WinogradOutputTransform
from clspool.kernels.operators.network.attention import Attention
from clspool.kernels.operators.network.depthwise import Depthwise
from clspool.kernels.operators.network.epilogue import Epilogue
from clspool.kernels.operators.network.matmul import FusedMatMul
from clspool.kernels.operators.network.rows import LayerNorm, Softmax
from tests.kernels.harness import assert_same, run
from tests.kernels.operators.network.references import (
    FORMS,
    LAYOUTS,
    assert_close,
    convolve,
    in_layout,
    normal,
    windows,
)

for_each_kind = pytest.mark.parametrize("kind", ["cpu", "gpu"])
for_each_layout = pytest.mark.parametrize("layout", LAYOUTS)


@for_each_kind
@pytest.mark.parametrize("shape", [(7, 35, 19), (3, 20, 67), (131, 1, 1), (2, 0, 3)])
def test_matmul(kind, shape):
    m, k, n = shape
    a, b, bias = normal(0, (m, k), (k, n), n)
    assert_close(run(MatMul(), a, b, bias, kind=kind), a.astype(np.float64) @ b + bias)


@for_each_kind
@for_each_layout
@pytest.mark.parametrize(("channels", "size", "padding"), [(3, 3, 1), (4, 2, 0), (9, 1, 0)])
def test_direct_convolution(kind, layout, channels, size, padding):
    images, weights = normal(0, (2, channels, 5, 7), (5, channels, size, size))
    actual = run(Conv2d(2, padding, layout, "direct"), in_layout(images, layout), weights, kind=kind)
    assert_close(actual, in_layout(convolve(images, weights, stride=2, padding=padding), layout))


@pytest.mark.parametrize(("tile", "size"), FORMS)
def test_winograd_convolution(tile, size):
    images, weights, bias = normal(0, (1, 3, 3, 5), (9, 3, size, size), 9)
    actual = run(Conv2d(1, 1, algorithm=f"winograd{tile}"), images, weights, bias, kind="cpu")
    assert_close(actual, convolve(images, weights, bias, padding=1))


@for_each_layout
@pytest.mark.parametrize("form", FORMS)
def test_winograd_transforms_for_gpus_agree_with_those_for_cpus(layout, form):
    info = WinogradInfo(*form, (5, 9), 1, layout)
    images, products = normal(0, (1, 35, 5, 9), (1, info.points, info.tiles, 35))
    for op, source in [
        (WinogradInputTransform(info), in_layout(images, layout)),
        (WinogradOutputTransform(info), products),
    ]:
        assert_close(run(op, source, kind="gpu"), run(op, source, kind="cpu"))


def test_winograd_convolution_for_gpus():
    images, weights = normal(0, (1, 3, 3, 5), (5, 3, 3, 3))
    actual = run(Conv2d(1, 1, algorithm="winograd2"), images, weights, kind="gpu")
    assert_close(actual, convolve(images, weights, padding=1))


@for_each_kind
@pytest.mark.parametrize("shapes", [(19, 19), ((3, 1, 11), (5, 1))])
def test_add(kind, shapes):
    a, b = normal(0, *shapes)
    assert_same(run(Add(), a, b, kind=kind), a + b)


@for_each_kind
@for_each_layout
def test_pool(kind, layout):
    (images,) = normal(0, (2, 9, 5, 7))
    expected = windows(images, 3, 2, 1, -np.inf).max(axis=(4, 5))
    actual = run(Pool2d("max", 3, 2, 1, layout), in_layout(images, layout), kind=kind)
    assert_close(actual, in_layout(expected, layout), 0)


@for_each_kind
def test_average_pool(kind):
    (images,) = normal(0, (1, 3, 3, 67))
    actual = run(Pool2d("average", "global"), images, kind=kind)
    assert_close(actual, images.mean(axis=(2, 3), dtype=np.float64, keepdims=True))


@for_each_kind
@pytest.mark.parametrize(
    ("size", "stride", "dilation"), [((3, 3), (1, 1), (1, 1)), ((3, 3), (2, 2), (1, 1)), ((2, 3), (1, 3), (2, 1))]
)
def test_depthwise_convolution_with_a_residual(kind, size, stride, dilation):
    op = Depthwise(stride, dilation, (1, 2), (0, 1), Epilogue(-1, 2, 0.5))
    inputs = normal(0, (2, 4, 5, 19), (*size, 19), 19)
    inputs = (*inputs, *normal(1, op.reference(*inputs).shape))
    assert_close(run(op, *inputs, kind=kind), op.reference(*inputs))


@for_each_kind
def test_a_product_with_a_residual(kind):
    a, b, bias, residual = normal(0, (7, 35), (35, 67), 67, (7, 67))
    epilogue = Epilogue(function="silu")
    actual = run(FusedMatMul(epilogue=epilogue), a, b, bias, residual, kind=kind)
    assert_close(actual, epilogue.reference(a.astype(np.float64) @ b + bias + residual))


@for_each_kind
@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        (Softmax(), [(3, 133)]),
        (LayerNorm(1e-5), [(3, 133), 133, 133]),
        (Attention(2, 4, 0.5, (0, 4, 0)), [(2, 9, 8), (2, 11, 12), (2, 11, 8), (2, 1, 9, 11)]),
    ],
    ids=["softmax", "layer normalisation", "attention"],
)
def test_a_transformers_kernels(kind, op, shapes):
    inputs = normal(0, *shapes)
    assert_close(run(op, *inputs, kind=kind), op.reference(*inputs))
