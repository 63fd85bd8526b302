"""The shapes and strides of float32 images in NCHW or NHWC, and their checks."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from clspool.kernels.authoring.checks import check_choice, check_dtype
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.operators.network.sizes import MAX_SIZE, Size, pair

Layout: TypeAlias = Literal["NCHW", "NHWC"]

IMAGES_SOURCE = Path(__file__).with_suffix(".cl")
_AXES = {"NCHW": "(N, C, H, W)", "NHWC": "(N, H, W, C)"}


class Images(NamedTuple):
    """The sizes of a four-dimensional array of images. `batches` is N, the number of images."""

    batches: int
    channels: int
    height: int
    width: int
    layout: Layout

    @classmethod
    def of(cls, info: TensorInfo, layout: Layout) -> Images:
        batches, channels, height, width = (info.shape[layout.index(axis)] for axis in "NCHW")
        return cls(batches, channels, height, width, layout)

    @property
    def info(self) -> TensorInfo:
        sizes = {"N": self.batches, "C": self.channels, "H": self.height, "W": self.width}
        return TensorInfo((sizes[axis] for axis in self.layout), np.float32)

    @property
    def strides(self) -> tuple[int, int, int, int]:
        """Between images, channels, rows and columns."""
        channel, column = (self.height * self.width, 1) if self.layout == "NCHW" else (1, self.channels)
        return self.channels * self.height * self.width, channel, self.width * column, column

    @property
    def argument(self) -> Array:
        """What `images_of` in images.cl takes."""
        return np.array([self.batches, self.channels, self.height, self.width, *self.strides], np.int64)

    def slide(self, size: Size, stride: Size, padding: Size) -> Images:
        """The images that have a pixel for each position of a sliding window over these."""
        axes = zip((self.height, self.width), pair(size), pair(stride), pair(padding), strict=True)
        height, width = ((elements + 2 * pad - window) // step + 1 for elements, window, step, pad in axes)
        return self._replace(height=height, width=width)


def in_layout(images: Array, source: Layout, result: Layout) -> Array:
    return images.transpose([source.index(axis) for axis in result])


def windows(images: Array, layout: Layout, size: Size, stride: Size, padding: Size, fill: float = 0) -> Array:
    """For NumPy references: the pixels under each position of a sliding window, as (N, C, y, x, height, width)."""
    (down, across), (top, left) = pair(stride), pair(padding)
    edges = [(0, 0), (0, 0), (top, top), (left, left)]
    padded = np.pad(in_layout(images, layout, "NCHW"), edges, constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, (1, 1, *pair(size)))[:, :, ::down, ::across, 0, 0]


def vector_lanes(target: Target) -> int:
    """The float32 channels that a work-item takes at once."""
    return 16 if "avx512" in target.features and target.is_cpu else 8 if target.is_cpu else 4


def check_layout(op: Operator, layout: Layout) -> None:
    check_choice(op, "layout", layout, tuple(_AXES))


def check_images(op: Operator, info: TensorInfo, layout: Layout) -> Images:
    check_layout(op, layout)
    check_dtype(op, "images", info.dtype, ["float32"])
    if info.ndim != 4:
        hint = "; for one image, pass image[None]" if info.ndim == 3 else ""
        raise op.refusal(f"images has shape {info.shape}; it must be {_AXES[layout]}{hint}")
    if max(info.shape[1:]) > MAX_SIZE:
        raise op.refusal(f"images has shape {info.shape}; C, H and W must be at most {MAX_SIZE}")
    return Images.of(info, layout)


def check_window_fits(op: Operator, name: str, size: Size, image_size: Size, padding: Size) -> None:
    axes = zip(pair(size), pair(image_size), pair(padding), strict=True)
    if any(window > elements + 2 * pad for window, elements, pad in axes):
        raise op.refusal(
            f"a {name} of {pair(size)} does not fit images of {pair(image_size)} with padding {padding}, "
            "so no output element exists; use larger images or more padding"
        )
