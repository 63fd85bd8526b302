"""Convolutions of every kind. Those that no tuned kernel takes are products of their windows."""

import math
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.operators.network.conv2d import FusedConv2d
from clspool.kernels.operators.network.depthwise import Depthwise
from clspool.kernels.operators.network.epilogue import Epilogue
from clspool.kernels.operators.network.images import Layout
from clspool.kernels.operators.network.product_variants import Precision
from clspool.kernels.operators.numpy_functions.operands import as_symbol
from clspool.kernels.operators.onnx.layout import ChannelsFirst, channels_last
from clspool.kernels.operators.onnx.operators.elementwise import in_float32
from clspool.kernels.operators.onnx.operators.products import NO_EPILOGUE, added_terms, finished, matmul
from clspool.kernels.operators.onnx.operators.windows import Sliding
from clspool.kernels.operators.onnx.table import operator

Sizes = list[int] | None


@operator("Conv", needs_device=True)
@in_float32
def convolution(
    x: Any,
    w: Any,
    bias: Any = None,
    residual: Any = None,
    *,
    precision: Precision,
    epilogue: Epilogue = NO_EPILOGUE,
    group: int = 1,
    kernel_shape: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    auto_pad: str = "NOTSET",
) -> Any:
    """Only a pass gives it a residual and an epilogue."""
    sliding = checked_sliding(x, w, group, kernel_shape, strides, dilations, pads, auto_pad)
    if residual is not None and residual.shape != (x.shape[0], w.shape[0], *sliding.output(x.shape[2:])):
        sums = convolve(x, w, bias, None, sliding, group, NO_EPILOGUE, precision)
        return finished(ChannelsFirst(sums), None, residual, epilogue=epilogue)
    residual = None if residual is None else channels_last(residual)
    return ChannelsFirst(convolve(x, w, bias, residual, sliding, group, epilogue, precision))


def checked_sliding(x: Any, w: Any, group: int, kernel_shape: Sizes, *others: Any) -> Sliding:
    if x.ndim != w.ndim or x.ndim < 3 or group < 1 or x.shape[1] != w.shape[1] * group or w.shape[0] % group:
        shapes = [tuple(map(int, each.shape)) for each in (x, w)]
        raise InvalidJobError(f"images of {shapes[0]} do not suit weights of {shapes[1]} in {group} groups")
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise InvalidJobError(f"its kernel_shape is {kernel_shape}, but its weights' is {tuple(map(int, w.shape[2:]))}")
    return Sliding.over(x.shape[2:], w.shape[2:], *others)


def convolve(
    x: Any, w: Any, bias: Any, residual: Any, sliding: Sliding, group: int, epilogue: Epilogue, precision: Precision
) -> Any:
    """The residual and the result have their channels last."""
    w, columns = as_symbol(w), int(w.shape[0])
    if x.ndim == 3:
        flat = Sliding(*((first, *each) for first, each in zip((1, 1, 1, 0, 0), sliding, strict=True)))
        x, residual = ChannelsFirst(channels_last(x)[:, None]), None if residual is None else residual[:, None]
        return convolve(x, w[:, :, None], bias, residual, flat, group, epilogue, precision)[:, 0]

    is_tuned = x.ndim == 4 and x.dtype == w.dtype == np.float32 and x.size and w.size
    if is_tuned and group == 1 and max(sliding.dilation) == 1:
        if sliding.before != sliding.after or x.shape[1] <= 4:  # the generator unrolls so few channels
            x, sliding = ChannelsFirst(sliding.padded(channels_last(x))), sliding.without_padding()
        layout: Layout = "NHWC" if isinstance(x, ChannelsFirst) else "NCHW"
        operator = FusedConv2d(sliding.stride, sliding.before, layout, precision=precision, epilogue=epilogue)
        return operator(x.stored if layout == "NHWC" else x, w, *added_terms(columns, bias, residual))
    if is_tuned and group == x.shape[1]:
        sliding.output(x.shape[2:])
        images = np.repeat(channels_last(x), columns // group, -1) if columns > group else channels_last(x)
        terms = added_terms(columns, np.zeros(columns, np.float32) if bias is None else bias, residual)
        return Depthwise(sliding.stride, sliding.dilation, sliding.before, sliding.after, epilogue)(
            images, w[:, 0].transpose(1, 2, 0), *terms
        )

    a, b, shape = as_matrices(x, w, sliding, group)
    if group == 1:
        residual = None if residual is None else residual.reshape(-1, columns)
        return matmul(a, b, bias, residual, precision=precision, epilogue=epilogue).reshape(shape)
    return finished(ungrouped(matmul(a, b, precision=precision), shape), bias, residual, epilogue=epilogue)


def as_matrices(x: Any, w: Any, sliding: Sliding, group: int, padding: Any = 0) -> tuple[Any, Any, tuple[int, ...]]:
    """A row for each window and a column for each filter, in a stack if there are groups. Also the result's shape."""
    windows, (columns, channels) = sliding.windows(channels_last(x), padding), w.shape[:2]
    shape = (*windows.shape[: x.ndim - 1], columns)
    rows, depth = math.prod(shape[:-1]), sliding.taps * channels
    a = windows.reshape(rows, sliding.taps, group, channels).transpose(2, 0, 1, 3).reshape(group, rows, depth)
    b = as_symbol(w).reshape(group, columns // group, channels, sliding.taps).transpose(0, 3, 2, 1)
    b = b.reshape(group, depth, columns // group)
    return (a, b, shape) if group > 1 else (a[0], b[0], shape)


def ungrouped(product: Any, shape: tuple[int, ...]) -> Any:
    return (product.transpose(1, 0, 2) if product.ndim == 3 else product).reshape(shape)


@operator("ConvTranspose", needs_device=True)
@in_float32
def transposed_convolution(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    precision: Precision,
    group: int = 1,
    kernel_shape: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    auto_pad: str = "NOTSET",
    output_padding: Sizes = None,
    output_shape: Sizes = None,
) -> Any:
    """Each input element adds a filter's worth to the output."""
    w, space, axes = as_symbol(w), x.shape[2:], tuple(range(2, x.ndim))
    w = w.reshape(group, -1, *w.shape[1:]).swapaxes(1, 2).reshape(group * w.shape[1], -1, *w.shape[2:])
    given = checked_sliding(x, w, group, kernel_shape, strides, dilations, pads)
    extras = output_padding or [0] * len(axes)
    whole = [
        (n - 1) * s + span + extra for n, s, span, extra in zip(space, given.stride, given.span, extras, strict=True)
    ]
    before, after = given.before, given.after
    if output_shape or auto_pad.startswith("SAME"):
        wanted = (output_shape or [n * s for n, s in zip(space, given.stride, strict=True)])[-len(axes) :]
        totals = [int(have - want) for have, want in zip(whole, wanted, strict=True)]
        before = tuple(max(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0) for total in totals)
        after = tuple(total - each for total, each in zip(totals, before, strict=True))

    if given.size == given.stride and group == 1 and max(given.dilation) == 1 and not any([*before, *after, *extras]):
        # The filters do not overlap, so one product gives all their elements.
        filters = np.moveaxis(w, (1, 0), (0, -1)).reshape(w.shape[1], -1)
        repeated = None if bias is None else np.tile(bias, given.taps)
        blocks = matmul(channels_last(x), filters, repeated, precision=precision).reshape(
            x.shape[0], *space, *given.size, -1
        )
        order = [each for axis in range(1, len(axes) + 1) for each in (axis, axis + len(axes))]
        return ChannelsFirst(blocks.transpose(0, *order, -1).reshape(x.shape[0], *whole, w.shape[0]))

    # Otherwise it is a plain convolution, with the filters flipped, of the input spread out between zeros.
    images = channels_last(x)
    spread = np.zeros(
        (
            x.shape[0],
            *(n + span - 1 + max(-b, 0) for n, span, b in zip(whole, given.span, after, strict=True)),
            x.shape[1],
        ),
        x.dtype,
        like=images,
    )
    places = [
        slice(span - 1, span + (n - 1) * s, s) for n, s, span in zip(space, given.stride, given.span, strict=True)
    ]
    spread[(slice(None), *places)] = images
    kept = [slice(a, size - max(b, 0)) for a, b, size in zip(before, after, spread.shape[1:], strict=False)]
    plain = given.without_padding()._replace(stride=(1,) * len(axes))
    x = ChannelsFirst(spread[(slice(None), *kept)])
    return ChannelsFirst(convolve(x, np.flip(w, axes), bias, None, plain, group, NO_EPILOGUE, precision))
