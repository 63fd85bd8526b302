"""Quantisation, and the products and convolutions of 8-bit integers. Any scale or zero point may be an input."""

from collections.abc import Callable
from typing import Any

import numpy as np

from clspool.kernels.operators.gemm.product import MatMulInteger
from clspool.kernels.operators.gemm.scaled_product import ScaledProduct, table_rows
from clspool.kernels.operators.numpy_functions.operands import as_symbol
from clspool.kernels.operators.onnx.layout import ChannelsFirst, along, keeps_layout
from clspool.kernels.operators.onnx.operators import elementwise, pooling, shapes
from clspool.kernels.operators.onnx.operators.convolutions import (
    Sizes,
    as_matrices,
    checked_sliding,
    convolve,
    ungrouped,
)
from clspool.kernels.operators.onnx.operators.products import NO_EPILOGUE
from clspool.kernels.operators.onnx.operators.windows import Sliding
from clspool.kernels.operators.onnx.table import TABLE, operator

_EXACT_IN_FLOAT32 = 256  # the sum of so many products of bytes


@operator("QuantizeLinear")
def quantise(
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Any = None,
    saturate: int = 1,
) -> Any:
    zero = np.zeros((), output_dtype or np.uint8) if zero is None else zero
    x = elementwise.cast(x, to=scale.dtype) if x.dtype.kind != "f" else x
    scale, zero = (_spread(each, x, axis, block_size) for each in (scale, zero))
    return keeps_layout(lambda x, scale, zero: _saturated(x / scale, zero))(x, scale, zero)


@operator("DequantizeLinear")
def dequantise(
    x: Any, scale: Any, zero: Any = None, *, axis: int = 1, block_size: int = 0, output_dtype: Any = None
) -> Any:
    def scaled(x: Any, scale: Any, zero: Any) -> Any:
        centred = x if _is_zero(zero) else x.astype(np.int32) - zero
        return (centred.astype(np.float32) * scale).astype(output_dtype or scale.dtype)

    zero = None if zero is None else _spread(zero, x, axis, block_size)
    return keeps_layout(scaled)(x, _spread(scale, x, axis, block_size), zero)


@operator("DynamicQuantizeLinear")
def quantise_dynamically(x: Any) -> Any:
    stored = x.stored if isinstance(x, ChannelsFirst) else x
    low, high = np.minimum(stored.min(), 0), np.maximum(stored.max(), 0)
    scale = np.where(high == low, 1, (high - low) / 255)
    zero = np.rint(np.clip(-low / scale, 0, 255)).astype(np.uint8)
    return quantise(x, scale, zero), scale, zero


@operator("MatMulInteger", needs_device=True)
def integer_matmul(a: Any, b: Any, a_zero: Any = None, b_zero: Any = None) -> Any:
    """Σ (a - p)(b - q) is Σ ab - p Σ b - q Σ (a - p), so the kernel needs no zero point."""
    a, b = as_symbol(a), as_symbol(b)
    if a.ndim == 1 or b.ndim == 1:
        sums = integer_matmul(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b, a_zero, b_zero)
        return np.squeeze(sums, (-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1))
    if b.ndim > 2:
        batch = np.broadcast_shapes(tuple(map(int, a.shape[:-2])), tuple(map(int, b.shape[:-2])))
        a, b = (np.broadcast_to(each, (*batch, *each.shape[-2:])) for each in (a, b))
    sums, p = MatMulInteger()(a, b), None if _is_zero(a_zero) else _for_rows(a_zero).astype(np.int32)
    if p is not None:
        sums = sums - p * b.sum(-2, np.int32, keepdims=True)
    if not _is_zero(b_zero):
        rows = a.sum(-1, np.int32, keepdims=True)
        sums = sums - b_zero.astype(np.int32) * (rows if p is None else rows - p * int(a.shape[-1]))
    return sums


@operator("QLinearMatMul", needs_device=True)
def quantised_matmul(
    a: Any, a_scale: Any, a_zero: Any, b: Any, b_scale: Any, b_zero: Any, scale: Any, zero: Any, bias: Any = None
) -> Any:
    """A pass may give it a bias, and leave out the result's scale, as for `_rescaled`."""
    factor = _for_rows(a_scale).astype(np.float32) * b_scale.astype(np.float32)
    is_plain = a.ndim > 1 and b.ndim == 2 and a_scale.size == 1 and (a_zero is None or a_zero.size == 1)
    if scale is None or not (is_plain and _is_zero(b_zero)):
        return _rescaled(integer_matmul(a, b, a_zero, b_zero), bias, factor, scale, zero)
    b, columns = as_symbol(b), int(b.shape[1])
    added = np.zeros(columns, np.int32) if bias is None else bias
    if not _is_zero(a_zero):
        added = added - a_zero.reshape(()).astype(np.int32) * b.sum(0, np.int32)
    parts = as_symbol(factor / scale.astype(np.float32)).reshape(-1).view(np.int32), zero.reshape(-1).astype(np.int32)
    table = np.stack([np.broadcast_to(each, columns) for each in parts], 1)
    return ScaledProduct(zero.dtype.name)(a, b, added, np.pad(table, [(0, table_rows(columns) - columns), (0, 0)]))


@operator("ConvInteger", needs_device=True)
def integer_convolution(
    x: Any,
    w: Any,
    x_zero: Any = None,
    w_zero: Any = None,
    *,
    group: int = 1,
    kernel_shape: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    auto_pad: str = "NOTSET",
) -> Any:
    sliding = checked_sliding(x, w, group, kernel_shape, strides, dilations, pads, auto_pad)
    return ChannelsFirst(_integer_sums(x, w, x_zero, w_zero, sliding, group))


@operator("QLinearConv", needs_device=True)
def quantised_convolution(
    x: Any,
    x_scale: Any,
    x_zero: Any,
    w: Any,
    w_scale: Any,
    w_zero: Any,
    scale: Any,
    zero: Any,
    bias: Any = None,
    *,
    group: int = 1,
    kernel_shape: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    auto_pad: str = "NOTSET",
) -> Any:
    sliding = checked_sliding(x, w, group, kernel_shape, strides, dilations, pads, auto_pad)
    if group > 1:
        sums = _integer_sums(x, w, x_zero, w_zero, sliding, group)
        return ChannelsFirst(_rescaled(sums, bias, x_scale * w_scale, scale, zero))
    a, b, shape = as_matrices(x, w, sliding, 1, 0 if x_zero is None else x_zero.reshape(()))
    return ChannelsFirst(quantised_matmul(a, x_scale, x_zero, b, w_scale, w_zero, scale, zero, bias).reshape(shape))


@operator("com.microsoft.QGemm", needs_device=True)
def quantised_gemm(
    a: Any,
    a_scale: Any,
    a_zero: Any,
    b: Any,
    b_scale: Any,
    b_zero: Any,
    bias: Any = None,
    scale: Any = None,
    zero: Any = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    a, b = a.T if transA else a, as_symbol(b).T if transB else b
    if bias is not None and bias.shape != b.shape[1:]:
        return _rescaled(integer_matmul(a, b, a_zero, b_zero), bias, alpha * a_scale * b_scale, scale, zero)
    return quantised_matmul(a, alpha * a_scale, a_zero, b, b_scale, b_zero, scale, zero, bias)


@operator("com.microsoft.QLinearGlobalAveragePool")
def quantised_global_average_pool(
    x: Any, x_scale: Any, x_zero: Any, scale: Any, zero: Any, *, channels_last: int = 0
) -> Any:
    if channels_last:
        return np.moveaxis(quantised_global_average_pool(np.moveaxis(x, -1, 1), x_scale, x_zero, scale, zero), 1, -1)
    return quantise(pooling.global_average_pool(dequantise(x, x_scale, x_zero)), scale, zero)


@operator("com.microsoft.QLinearAveragePool", needs_device=True)
def quantised_average_pool(
    x: Any,
    x_scale: Any,
    x_zero: Any,
    scale: Any,
    zero: Any = None,
    *,
    kernel_shape: list[int],
    strides: Sizes = None,
    pads: Sizes = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Any:
    means = pooling.average_pool(
        dequantise(x, x_scale, x_zero),
        kernel_shape=kernel_shape,
        strides=strides,
        pads=pads,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
    )
    return quantise(means, scale, zero, output_dtype=x.dtype)


@operator("com.microsoft.QLinearLeakyRelu")
def quantised_leaky_relu(
    x: Any, x_scale: Any, x_zero: Any, scale: Any, zero: Any = None, *, alpha: float = 0.01
) -> Any:
    return _between_bytes(lambda values: elementwise.leaky_relu(values, alpha))(x, x_scale, x_zero, scale, zero)


@operator("com.microsoft.QLinearSoftmax")
def quantised_softmax(x: Any, x_scale: Any, x_zero: Any, scale: Any, zero: Any, *, opset: int, axis: int = -1) -> Any:
    return quantise(TABLE["Softmax"].function(dequantise(x, x_scale, x_zero), opset=opset, axis=axis), scale, zero)


@operator("com.microsoft.QLinearConcat")
def quantised_concatenation(scale: Any, zero: Any, *parts: Any, axis: int) -> Any:
    floats = [dequantise(*parts[first : first + 3]) for first in range(0, len(parts), 3)]
    return quantise(shapes.concatenate(*floats, axis=axis), scale, zero)


def _between_bytes(function: Callable[..., Any]) -> Callable[..., Any]:
    """Each of its operands comes with a scale and a zero point, and then come the result's."""

    def quantised(*inputs: Any) -> Any:
        count = (len(inputs) - 1) // 3
        floats = [dequantise(*inputs[3 * each : 3 * each + 3]) for each in range(count)]
        return quantise(keeps_layout(function)(*floats), *inputs[3 * count :], output_dtype=inputs[0].dtype)

    return quantised


operator("com.microsoft.QLinearAdd")(_between_bytes(np.add))
operator("com.microsoft.QLinearMul")(_between_bytes(np.multiply))
operator("com.microsoft.QLinearSigmoid")(_between_bytes(elementwise.sigmoid))


def _integer_sums(x: Any, w: Any, x_zero: Any, w_zero: Any, sliding: Sliding, group: int) -> Any:
    """With the channels last."""
    if group > 1 and w.shape[1] == 1 and sliding.taps <= _EXACT_IN_FLOAT32:
        one = np.ones((), np.float32)
        x, w = dequantise(x, one, x_zero), dequantise(as_symbol(w), one, w_zero, axis=0)
        return convolve(x, w, None, None, sliding, group, NO_EPILOGUE, "float32").astype(np.int32)
    a, b, shape = as_matrices(x, w, sliding, group, 0 if x_zero is None else x_zero.reshape(()))
    if group > 1 and w_zero is not None and w_zero.size > 1:
        w_zero = w_zero.reshape(group, 1, -1)
    return ungrouped(integer_matmul(a, b, x_zero, w_zero), shape)


def _rescaled(sums: Any, bias: Any, factor: Any, scale: Any, zero: Any) -> Any:
    """Without a `scale` the result is in floats, and then so may the bias be."""
    is_float = bias is not None and bias.dtype.kind == "f"
    total = (sums if bias is None or is_float else sums + bias).astype(np.float32)
    if scale is None:
        return total * factor + bias if is_float else total * factor
    return _saturated(total * (factor / scale.astype(np.float32)), zero.reshape(()))


def _saturated(x: Any, zero: Any) -> Any:
    limits = np.iinfo(zero.dtype)
    shifted = np.rint(x).astype(np.float32) + zero.astype(np.float32)
    return np.clip(shifted, limits.min, limits.max).astype(zero.dtype)


def _spread(values: Any, x: Any, axis: int, block_size: int) -> Any:
    """Scales or zero points, in a shape that broadcasts to that of `x`."""
    if not (block_size and values.ndim):
        return along(values, axis, x.ndim)
    return shapes.cut(np.repeat(values, block_size, axis), {axis: slice(x.shape[axis])})


def _for_rows(values: Any) -> Any:
    return values.reshape(()) if values.size == 1 else values[:, None] if values.ndim == 1 else values


def _is_zero(zero: Any) -> bool:
    return zero is None or (isinstance(zero, np.ndarray) and not zero.any())
