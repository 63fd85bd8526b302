"""`Canny`, OpenCV's edge detector."""

import functools
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from clspool.kernels.authoring.arguments import normalise_arguments
from clspool.kernels.authoring.checks import check_choice, check_dtype, check_flag, check_inputs
from clspool.kernels.authoring.operator import Cut
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Filter, Node
from clspool.kernels.operators.imaging.image_operator import ImageOperator
from clspool.kernels.operators.imaging.stencil3x3 import Sobel3x3
from clspool.kernels.operators.ndimage.components import Connectivity, Propagate, marked
from clspool.kernels.operators.numpy_functions.operands import as_node
from clspool.kernels.tracing.composite import Composite
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.tracer import tracer

# For each wider aperture, Sobel's weights along the derivative and across it.
_WEIGHTS = {5: ((-1, -2, 0, 2, 1), (1, 4, 6, 4, 1)), 7: ((-1, -4, -5, 0, 5, 4, 1), (1, 6, 15, 20, 15, 6, 1))}
_SCALE_OF_7 = 16  # the widest aperture's gradients and thresholds are divided by this, to fit an int16
_FRACTION = 15  # the bits after the point in a tangent
_TANGENT = round(math.tan(math.pi / 8) * 2**_FRACTION)


class _Gradient(NamedTuple):
    """Along the columns and the rows, in int16. With `l2` the magnitude is the square."""

    dx: Any
    dy: Any
    magnitude: Any


@dataclass(frozen=True)
class Canny(ImageOperator, Composite):
    """Find thin edges, exactly as OpenCV's `Canny` does.

    Takes uint8 images of shape (..., H, W), or (..., H, W, C) with `channels_last`. Gives uint8 of shape (..., H, W),
    with 255 on the edges and 0 elsewhere. It does not blur the image first.

    Parameters
    ----------
    low, high : float
        An edge is a ridge of the gradient's magnitude that stays above `low`, and is above `high` somewhere. They may
        be in either order.
    aperture : {3, 5, 7}
        The side of the Sobel filter.
    l2 : bool
        Whether the magnitude is the gradient's length, and not the sum of its two absolute values.
    channels_last : bool, optional
        Whether the last axis holds channels. Each pixel then has the gradient of its steepest channel. It must be
        given if that axis has 3 or 4 elements.

    Examples
    --------
    >>> engine.run(k.Canny(50, 150), np.uint8([[0, 0, 0, 200, 200]] * 2))
    array([[  0,   0, 255,   0,   0],
           [  0,   0, 255,   0,   0]], dtype=uint8)
    """

    low: float
    high: float
    _: KW_ONLY
    aperture: int = 3
    l2: bool = False
    channels_last: bool | None = None

    def __post_init__(self) -> None:
        normalise_arguments(self)

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        check_inputs(self, inputs, "image")
        (image,) = inputs
        check_dtype(self, "the image", image.dtype, ("uint8",))
        for name, threshold in (("low", self.low), ("high", self.high)):
            if not isinstance(threshold, int | float) or threshold != threshold:
                raise self.refusal(f"{name} is {threshold!r}; it must be a number")
        check_choice(self, "aperture", self.aperture, (3, *_WEIGHTS))
        check_flag(self, "l2", self.l2)
        rows = self._checked_row_axis(image)
        if self.channels_last and image.shape[-1] == 0:
            raise self.refusal(f"the image has shape {image.shape}; it must have at least one channel")
        return (TensorInfo(image.shape[: rows + 2], np.uint8),)

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return tuple(Cut((axis,), (axis,)) for axis in range(self._row_axis(inputs[0])))

    def expand(self, *inputs: Node) -> tuple[Node, ...]:
        (image,) = inputs
        ndim = self._row_axis(image.info) + 2
        if not all(image.shape):
            return (nodes.zeros(image.shape[:ndim], np.uint8),)
        if self.channels_last:
            planes = self._gradient(nodes.transpose(image, [ndim, *range(ndim)]))
            channels = [_Gradient(*(each[channel] for each in planes)) for channel in range(image.shape[-1])]
            dx, dy, magnitude = functools.reduce(_steeper, channels)
        else:
            dx, dy, magnitude = self._gradient(image)
        low, high = (self._threshold(each, magnitude.dtype) for each in sorted((self.low, self.high)))
        candidates = _is_ridge(dx, dy, magnitude) & (magnitude > low)
        around = np.pad(np.ones((1,) * (ndim - 2) + (3, 3), bool), [(1, 1)] * (ndim - 2) + [(0, 0)] * 2)
        hysteresis = Propagate(Connectivity.of(around), np.dtype(np.uint8), on=255)
        return tracer().apply(hysteresis, [marked(candidates.node, (magnitude > high).node)])

    def _gradient(self, image: Node) -> _Gradient:
        if self.aperture == 3:
            sums = tracer().apply(Sobel3x3(channels_last=False), [image])
        else:
            slope, smooth = _WEIGHTS[self.aperture]
            scale = _SCALE_OF_7 if self.aperture == 7 else 1
            sums = _correlated(image, slope, smooth, scale), _correlated(image, smooth, slope, scale)
        dx, dy = (cast(Any, Symbol(each)) for each in sums)
        if self.l2:
            return _Gradient(dx, dy, np.square(dx.astype(np.int32)) + np.square(dy.astype(np.int32)))
        return _Gradient(dx, dy, np.abs(dx) + np.abs(dy))

    def _threshold(self, given: float, dtype: Any) -> int:
        """As a magnitude, which is a whole number."""
        threshold = max(min(given, 2**32), -1) / (_SCALE_OF_7 if self.aperture == 7 else 1)
        if self.l2 and threshold > 0:
            threshold *= threshold
        return min(math.floor(threshold), int(np.iinfo(dtype).max))


def _correlated(x: Node, across: tuple[int, ...], down: tuple[int, ...], scale: int) -> Node:
    """Rounded to int16, with the edge repeated. The sums are small enough to be exact in float32."""
    for weights in (np.array([across], np.float32), np.array([down], np.float32).T / scale):
        sizes = (1,) * (x.ndim - 2) + weights.shape
        window = Filter("correlate", sizes, tuple(size // 2 for size in sizes), ("nearest",) * x.ndim)
        x = nodes.filtered(x, window, np.float32, as_node(0, np.float32), as_node(weights.reshape(sizes)))
    return nodes.cast(nodes.formula("rint", np.float32, x), np.int16)


def _steeper(first: _Gradient, second: _Gradient) -> _Gradient:
    return _Gradient(*(np.where(second.magnitude > first.magnitude, b, a) for a, b in zip(first, second, strict=True)))


def _is_ridge(dx: Any, dy: Any, magnitude: Any) -> Any:
    """Whether the magnitude exceeds its two neighbours along the gradient. Of two equal ones the earlier counts."""
    padded = np.pad(magnitude, [(0, 0)] * (magnitude.ndim - 2) + [(1, 1)] * 2)

    def beside(down: int, right: int) -> Any:
        return padded[..., 1 + down : down - 1 or None, 1 + right : right - 1 or None]

    across, up = np.abs(dx).astype(np.int32), np.abs(dy).astype(np.int32) << _FRACTION
    is_level, is_upright = up < across * _TANGENT, up > across * (_TANGENT + (2 << _FRACTION))
    diagonal = np.where(
        (dx ^ dy) < 0, np.maximum(beside(-1, 1), beside(1, -1)), np.maximum(beside(-1, -1), beside(1, 1))
    )
    level, upright = np.maximum(beside(0, -1), beside(0, 1) - 1), np.maximum(beside(-1, 0), beside(1, 0) - 1)
    return magnitude > np.where(is_level, level, np.where(is_upright, upright, diagonal))
