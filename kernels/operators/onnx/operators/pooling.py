"""Pooling."""

from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.operators.network.pool2d import Pool2d
from clspool.kernels.operators.onnx.layout import ChannelsFirst, channels_last, keeps_layout
from clspool.kernels.operators.onnx.operators.convolutions import Sizes
from clspool.kernels.operators.onnx.operators.elementwise import in_float32
from clspool.kernels.operators.onnx.operators.reductions import reduction
from clspool.kernels.operators.onnx.operators.windows import Sliding
from clspool.kernels.operators.onnx.table import operator


@operator("MaxPool", needs_device=True)
def max_pool(
    x: Any,
    *,
    kernel_shape: list[int],
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> Any:
    sliding = _covering(Sliding.over(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad), x, ceil_mode)
    images, lowest = channels_last(x), -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    if not _is_tuned(x, sliding.without_padding()):
        return ChannelsFirst(_reduced(np.maximum, sliding, images, lowest))
    if not _is_tuned(x, sliding):
        images, sliding = sliding.padded(images, lowest), sliding.without_padding()
    return ChannelsFirst(Pool2d("max", sliding.size, sliding.stride, sliding.before, "NHWC")(images))


@operator("AveragePool", needs_device=True)
@in_float32
def average_pool(
    x: Any,
    *,
    kernel_shape: list[int],
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Any:
    given = Sliding.over(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    sliding = _covering(given, x, ceil_mode)
    if sliding != given and count_include_pad and max(given.dilation) > 1:
        raise InvalidJobError(
            "with dilations, ceil_mode and count_include_pad together, runtimes disagree on its result"
        )
    if sliding == given and _is_tuned(x, sliding):
        pool = Pool2d(
            "average", sliding.size, sliding.stride, sliding.before, "NHWC", count_padding=bool(count_include_pad)
        )
        return ChannelsFirst(pool(channels_last(x)))
    counted, rest = np.ones((1, *map(int, x.shape[2:]), 1), x.dtype), sliding
    if count_include_pad:  # but never what `ceil_mode` adds
        added = tuple(a - b for a, b in zip(sliding.after, given.after, strict=True))
        counted, rest = given.padded(counted, 1), given.without_padding()._replace(after=added)
    return ChannelsFirst(_reduced(np.add, sliding, channels_last(x)) / _reduced(np.add, rest, counted))


@operator("LpPool", needs_device=True)
@in_float32
def lp_pool(
    x: Any,
    *,
    p: int,
    kernel_shape: list[int],
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Any:
    sliding = _covering(Sliding.over(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad), x, ceil_mode)
    return ChannelsFirst(_reduced(np.add, sliding, abs(channels_last(x)) ** p) ** (1 / p))


@operator("GlobalAveragePool")
def global_average_pool(x: Any) -> Any:
    return reduction("Mean")(x, list(range(2, x.ndim)), noop_with_empty_axes=1)


@operator("GlobalMaxPool")
def global_max_pool(x: Any) -> Any:
    return reduction("Max")(x, list(range(2, x.ndim)), noop_with_empty_axes=1)


@operator("GlobalLpPool")
@in_float32
def global_lp_pool(x: Any, *, p: int) -> Any:
    powers = keeps_layout(lambda x: abs(x) ** p)(x)
    return reduction("Sum")(powers, list(range(2, x.ndim)), noop_with_empty_axes=1) ** (1 / p)


def _covering(sliding: Sliding, x: Any, ceil_mode: int) -> Sliding:
    """With `ceil_mode`, there is padding for a last, partial window, unless that would start beyond the image."""
    after = list(sliding.after)
    for axis, (size, before, span, stride) in enumerate(
        zip(x.shape[2:], sliding.before, sliding.span, sliding.stride, strict=True)
    ):
        padded = size + before + after[axis]
        if ceil_mode and (missing := (span - padded) % stride) and padded + missing - span < size + before:
            after[axis] += int(missing)
    return sliding._replace(after=tuple(after))


def _is_tuned(x: Any, sliding: Sliding) -> bool:
    fits = sliding.before == sliding.after and all(map(int.__lt__, sliding.before, sliding.size))
    return bool(x.ndim == 4 and x.dtype == np.float32 and max(sliding.dilation) == 1 and fits)


def _reduced(function: np.ufunc, sliding: Sliding, images: Any, padding: Any = 0) -> Any:
    axes = len(sliding.size)
    return function.reduce(sliding.windows(images, padding), tuple(range(axes + 1, 2 * axes + 1)))
