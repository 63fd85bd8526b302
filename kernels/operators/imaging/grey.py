"""`Grey`, which turns colour into luma."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from clspool.kernels.authoring.arguments import normalise_arguments
from clspool.kernels.authoring.checks import check_choice, check_dtype, check_inputs, elementwise_cuts
from clspool.kernels.authoring.dtypes import Array, DType
from clspool.kernels.authoring.operator import Cut, Trial
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.graph.nodes import Node
from clspool.kernels.operators.imaging.image_operator import ImageOperator
from clspool.kernels.tracing.composite import Composite
from clspool.kernels.tracing.symbol import Symbol

_LUMA = (19595, 38470, 7471)  # ITU-R 601, in 65536ths
_MOST_CHANNELS = 4
_COLOUR_DTYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32", "float64")


@dataclass(frozen=True)
class Grey(ImageOperator, Composite):
    """Colour as grey, 0.299 R + 0.587 G + 0.114 B. For uint8 that is exactly Pillow's mode `"L"`.

    Takes RGB or RGBA of shape (..., H, W, C), and gives (..., H, W) of the same dtype. Alpha is dropped. Floats are
    not rounded. An image that is grey already passes through, less its axis of 1 or 2 channels if it has one.

    Parameters
    ----------
    channels_last : bool, optional
        Whether the last axis holds channels. By default it does if it follows two others and has 1 to 4 elements.

    Examples
    --------
    >>> engine.run(k.Grey(), np.uint8([[[255, 0, 0], [9, 9, 9]]]))
    array([[76,  9]], dtype=uint8)
    """

    _: KW_ONLY
    channels_last: bool | None = None

    def __post_init__(self) -> None:
        normalise_arguments(self)

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        check_choice(self, "channels_last", self.channels_last, (None, True, False))
        check_inputs(self, inputs, "image")
        (image,) = inputs
        has_channels = self._has_channels(image)
        replace(self, channels_last=has_channels)._checked_row_axis(image)
        if not has_channels:
            return (image,)
        if not 1 <= image.shape[-1] <= _MOST_CHANNELS:
            raise self.refusal(f"the image has {image.shape[-1]} channels; pick those for red, green and blue first")
        if image.shape[-1] >= len(_LUMA):
            check_dtype(self, "a colour image", image.dtype, _COLOUR_DTYPES)
        return (TensorInfo(image.shape[:-1], image.dtype),)

    def expand(self, *inputs: Node) -> tuple[Node, ...]:
        (image,) = inputs
        if not self._has_channels(image.info):
            return (image,)
        pixels: Any = Symbol(image)
        return ((_luma(pixels) if image.shape[-1] >= len(_LUMA) else pixels[..., 0]).node,)

    def trial(self, *inputs: TensorInfo) -> Trial | None:
        (image,) = inputs
        if not self._has_channels(image) or image.shape[-1] < len(_LUMA):
            return None
        return Trial(Grey(), (TensorInfo((7, 37, image.shape[-1]), image.dtype),), lambda _, pixels: _luma(pixels))

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return elementwise_cuts(self.validate(*inputs)[0].ndim, 1, 1)

    def _has_channels(self, image: TensorInfo) -> bool:
        if self.channels_last is None:
            return image.ndim >= 3 and 1 <= image.shape[-1] <= _MOST_CHANNELS
        return self.channels_last


def _luma(pixels: Array) -> Any:
    dtype = pixels.dtype
    is_float, sums = dtype.kind == "f", _sum_dtype(dtype)
    red, green, blue = (
        pixels[..., channel].astype(sums) * (weight / 65536 if is_float else weight)
        for channel, weight in enumerate(_LUMA)
    )
    return (red + green + blue if is_float else (red + green + blue + 32768) >> 16).astype(dtype)


def _sum_dtype(dtype: DType) -> DType:
    return np.dtype(f"{dtype.kind}{8 if dtype.itemsize > (4 if dtype.kind == 'f' else 2) else 4}")
