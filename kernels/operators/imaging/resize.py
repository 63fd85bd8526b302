"""`Resize`, which scales images as Pillow or OpenCV does."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from clspool.kernels.authoring.arguments import normalise_arguments
from clspool.kernels.authoring.checks import check_choice, check_dtype, check_inputs
from clspool.kernels.authoring.dtypes import REAL_DTYPES
from clspool.kernels.authoring.operator import Cut
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node
from clspool.kernels.operators.imaging.image_operator import LONGEST_SIDE, ImageOperator
from clspool.kernels.operators.imaging.resize_kernels import Resampling
from clspool.kernels.tracing.composite import Composite

_METHODS = ("nearest", "linear", "cubic", "area", "lanczos")
_WEIGHTED_DTYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32", "float64")


@dataclass(frozen=True)
class Resize(ImageOperator, Composite):
    """Scale each image to one size. Images of unlike sizes share launches.

    Takes an image of shape (..., H, W), and gives one of the same dtype. A uint8 result is within 1 of the library's,
    and `"nearest"` is exact. Each channel is resized by itself, so alpha does not weight the colours.

    Parameters
    ----------
    size : (int, int) or int
        The result's height and width, or the side of a square. Pillow and OpenCV name the width first.
    method : {"linear", "nearest", "cubic", "area", "lanczos"}
        `"area"` is Pillow's `BOX`. `"nearest"` takes any real dtype, and the others floats and 8- to 32-bit integers.
    like : {"pillow", "opencv"}
        The library to follow. Pillow antialiases when it shrinks an image, and OpenCV does so only with `"area"`.
    fit : {"stretch", "crop", "pad"}
        What to do if the image's proportions differ from the result's: change them, keep only its centre as
        `ImageOps.fit` does, or centre it between zeros as `ImageOps.pad` does.
    channels_last : bool, optional
        Whether the shape is (..., H, W, C). It must be given if the last axis has 3 or 4 elements.

    Examples
    --------
    >>> engine.run(k.Resize((1, 2), "area"), np.uint8([[0, 20, 40, 60], [0, 20, 40, 60]]))
    array([[10, 50]], dtype=uint8)
    """

    size: tuple[int, int] | int
    method: Literal["nearest", "linear", "cubic", "area", "lanczos"] = "linear"
    _: KW_ONLY
    like: Literal["pillow", "opencv"] = "pillow"
    fit: Literal["stretch", "crop", "pad"] = "stretch"
    channels_last: bool | None = None

    def __post_init__(self) -> None:
        normalise_arguments(self)

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        check_choice(self, "method", self.method, _METHODS)
        check_choice(self, "like", self.like, ("pillow", "opencv"))
        check_choice(self, "fit", self.fit, ("stretch", "crop", "pad"))
        check_inputs(self, inputs, "image")
        (image,) = inputs
        check_dtype(self, "the image", image.dtype, REAL_DTYPES if self.method == "nearest" else _WEIGHTED_DTYPES)
        rows = self._checked_row_axis(image)
        if not all(1 <= side <= LONGEST_SIDE for side in image.shape[rows : rows + 2]):
            raise self.refusal(f"the image has shape {image.shape}; each side must be from 1 to {LONGEST_SIDE}")
        return self._resampling(image).validate(image)

    def expand(self, *inputs: Node) -> tuple[Node, ...]:
        (image,) = inputs
        source = nodes.cast(image, np.float32) if image.dtype == np.float16 and self.method != "nearest" else image
        resampling = self._resampling(source.info)
        (resized,) = nodes.call(resampling, [source], resampling.validate(source.info))
        return (nodes.cast(resized, image.dtype),)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return self._resampling(inputs[0]).cuts(*inputs)

    def _resampling(self, image: TensorInfo) -> Resampling:
        return Resampling(self._checked_size(self.size), self.method, self.like, self.fit, self._row_axis(image))
