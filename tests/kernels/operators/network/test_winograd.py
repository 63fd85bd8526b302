import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clspool.errors import InvalidJobError
from clspool.kernels import (
    MatMul,
    TensorInfo,
    WinogradFilterTransform,
    WinogradInfo,
    WinogradInputTransform,
    WinogradOutputTransform,
    pipeline,
)
from tests.kernels.harness import assert_gathers_and_splits, run
from tests.kernels.operators.network.references import (
    FORMS,
    LAYOUTS,
    assert_close,
    convolve,
    in_layout,
    matrices,
    normal,
    windows,
)

KERNELS = {
    "cpu": {"kind": "cpu"},
    "gpu": {"kind": "gpu", "preferred_variants": {"general"}},
    "staged": {"kind": "gpu", "preferred_variants": {"winograd_staged"}},
}
for_each_kernel = pytest.mark.parametrize("options", KERNELS.values(), ids=KERNELS)
for_each_form = pytest.mark.parametrize("form", FORMS, ids=str)
channel_counts = st.sampled_from([1, 3, 8, 13, 32, 37, 70])


@st.composite
def infos(draw, form):
    padding = draw(st.tuples(st.integers(0, 3), st.integers(0, 3)))
    size = [draw(st.integers(max(form[1] - 2 * pad, 0), 19)) for pad in padding]
    return WinogradInfo(*form, size, padding, draw(st.sampled_from(LAYOUTS)))


def output_size(info):
    return np.array(info.input_size) + 2 * np.array(info.padding) - info.kernel_size + 1


@for_each_kernel
@for_each_form
@settings(max_examples=12)
@given(data=st.data(), batches=st.integers(1, 3), channels=channel_counts)
def test_input_transform(options, form, data, batches, channels):
    info = data.draw(infos(form))
    (images,) = normal(channels, (batches, channels, *info.input_size))
    _, _, bt = matrices(*form)
    extended = np.pad(images, [(0, 0), (0, 0), *((0, -elements % form[0]) for elements in output_size(info))])
    tiles = windows(extended, len(bt), form[0], info.padding)
    expected = np.einsum("iy,nchwyx,jx->nijhwc", bt, tiles, bt, optimize=True)
    actual = run(WinogradInputTransform(info), in_layout(images, info.layout), **options)
    assert_close(actual, expected.reshape(batches, bt.size, -1, channels), 1e-6)


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@for_each_form
@settings(max_examples=10)
@given(in_channels=channel_counts, out_channels=channel_counts)
def test_filter_transform(kind, form, in_channels, out_channels):
    (weights,) = normal(in_channels, (out_channels, in_channels, form[1], form[1]))
    _, g, _ = matrices(*form)
    expected = np.einsum("iy,ocyx,jx->ijco", g, weights, g).reshape(-1, in_channels, out_channels)
    assert_close(run(WinogradFilterTransform(WinogradInfo(*form, (8, 8))), weights, kind=kind), expected, 1e-6)


@for_each_kernel
@for_each_form
@settings(max_examples=12)
@given(data=st.data(), batches=st.integers(1, 3), channels=channel_counts, biased=st.booleans(), relu=st.booleans())
def test_output_transform(options, form, data, batches, channels, biased, relu):
    info = data.draw(infos(form))
    at, _, _ = matrices(*form)
    (tile, alpha), (height, width) = at.shape, output_size(info)
    down, across = -(-height // tile), -(-width // tile)
    products, bias = normal(channels, (batches, alpha, alpha, down, across, channels), channels)
    tiles = np.einsum("yi,nijhwc,xj->nchywx", at, products, at, optimize=True)
    expected = tiles.reshape(batches, channels, down * tile, across * tile)[..., :height, :width]
    expected = expected + biased * bias[:, None, None]
    inputs = [products.reshape(batches, alpha**2, -1, channels), *[bias] * biased]
    actual = run(WinogradOutputTransform(info, relu=relu), *inputs, **options)
    assert_close(actual, in_layout(np.maximum(expected, 0) if relu else expected, info.layout), 2e-6)


@for_each_form
def test_a_pipeline_of_the_transforms_is_a_convolution(form):
    info = WinogradInfo(*form, (9, 11), padding=1)
    image, weights, bias = normal(0, (1, 5, 9, 11), (7, 5, form[1], form[1]), 7)

    @pipeline
    def convolution(image):
        tiles = WinogradInputTransform(info)(image).reshape(info.points, info.tiles, 5)
        products = MatMul()(tiles, WinogradFilterTransform(info)(weights))
        return WinogradOutputTransform(info)(products.reshape(1, *products.shape), bias)

    assert_close(run(convolution, image), convolve(image, weights, bias, padding=1))


@for_each_kernel
def test_gathers_and_splits(options):
    info = WinogradInfo(4, 3, (9, 6), padding=1)
    for op, shapes in [
        (WinogradInputTransform(info), [(3, 37, 9, 6)]),
        (WinogradFilterTransform(info), [(37, 5, 3, 3)]),
        (WinogradOutputTransform(info), [(3, 36, 6, 37), 37]),
    ]:
        assert_gathers_and_splits(op, [normal(seed, *shapes) for seed in range(3)], **options)


def test_equal_arguments_make_equal_infos():
    plain, spelt_out = WinogradInfo(4, 3, (8, 8), 1), WinogradInfo((4, 4), [3, 3], np.array([8, 8]), (1, 1))
    assert len({WinogradInputTransform(plain), WinogradInputTransform(spelt_out)}) == 1
    assert WinogradInputTransform(plain) != WinogradFilterTransform(plain)


INFO = WinogradInfo(4, 3, (8, 10))


@pytest.mark.parametrize(
    ("op", "shapes", "message"),
    [
        (WinogradInputTransform(WinogradInfo(2, 5, (8, 8))), [(1, 1, 8, 8)], r"is \(2, 5\); it must be \(2, 3\)"),
        (WinogradInputTransform(WinogradInfo(4, 3, (2, 8))), [(1, 1, 2, 8)], "no output element exists"),
        (WinogradInputTransform(WinogradInfo(4, 3, (8, 8), -1)), [(1, 1, 8, 8)], "padding is -1"),
        (WinogradInputTransform(WinogradInfo(4, 3, (8, 8, 8))), [(1, 1, 8, 8)], "input_size is"),
        (WinogradInputTransform(WinogradInfo(4, 3, (8, 8), 0, "HWC")), [(1, 1, 8, 8)], "layout is 'HWC'"),
        (WinogradInputTransform((4, 3)), [(1, 1, 8, 8)], "must be a WinogradInfo"),
        (WinogradInputTransform(INFO), [(1, 8, 10, 3)], r"must equal input_size, \(8, 10\)"),
        (WinogradFilterTransform(INFO), [(2, 2, 5, 5)], r"must be \(C_out, C_in, 3, 3\)"),
        (WinogradOutputTransform(INFO), [(1, 36, 5, 2)], r"must be \(batches, 36, 4, C_out\)"),
        (WinogradOutputTransform(INFO), [(1, 36, 4, 2), (3,)], r"bias has shape \(3,\)"),
    ],
)
def test_refusals(op, shapes, message):
    with pytest.raises(InvalidJobError, match=message):
        op.validate(*(TensorInfo(shape, "float32") for shape in shapes))
