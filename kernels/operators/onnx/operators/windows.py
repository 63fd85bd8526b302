"""The sliding window of a convolution or a pooling, over any number of axes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from clspool.errors import InvalidJobError


class Sliding(NamedTuple):
    """Each is a tuple with a number for each axis of space. `before` and `after` are the padding."""

    size: Any
    stride: Any
    dilation: Any
    before: Any
    after: Any

    @classmethod
    def over(
        cls,
        space: Sequence[int],
        size: Sequence[int],
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        pads: Sequence[int] | None = None,
        auto_pad: str = "NOTSET",
    ) -> "Sliding":
        """From ONNX's attributes, for images whose sizes are `space`."""
        axes, ones = len(space), [1] * len(space)
        pads = pads if pads and auto_pad in ("NOTSET", "") else [0] * 2 * axes
        parts = [tuple(map(int, each)) for each in (size, strides or ones, dilations or ones, pads[:axes], pads[axes:])]
        if not axes or any(len(each) != axes for each in parts) or min(*parts[0], *parts[1], *parts[2]) < 1:
            raise InvalidJobError(
                f"its window of {parts[0]}, or its strides, dilations or pads, do not suit {axes} axes"
            )
        sliding = cls(*parts)
        if auto_pad.startswith("SAME"):
            totals = [
                max((n - 1) // s * s + w - n, 0) for n, s, w in zip(space, sliding.stride, sliding.span, strict=True)
            ]
            less, more = tuple(int(each // 2) for each in totals), tuple(int(each - each // 2) for each in totals)
            sliding = sliding._replace(before=less, after=more)
            sliding = sliding if auto_pad == "SAME_UPPER" else sliding._replace(before=more, after=less)
        elif auto_pad not in ("NOTSET", "VALID", "") or min(pads) < 0:
            raise InvalidJobError(f"auto_pad={auto_pad!r} with pads={pads} is not supported")
        return sliding

    @property
    def span(self) -> tuple[int, ...]:
        return tuple((taps - 1) * gap + 1 for taps, gap in zip(self.size, self.dilation, strict=True))

    @property
    def taps(self) -> int:
        return math.prod(self.size)

    def output(self, space: Sequence[int]) -> list[int]:
        axes = zip(space, self.before, self.after, self.span, self.stride, strict=True)
        sizes = [(size + before + after - span) // stride + 1 for size, before, after, span, stride in axes]
        if any(size < 1 for size in sizes):
            raise InvalidJobError(f"a window of {self.span} does not fit images of {tuple(map(int, space))}")
        return sizes

    def without_padding(self) -> "Sliding":
        return self._replace(before=(0,) * len(self.size), after=(0,) * len(self.size))

    def padded(self, images: Any, value: Any = 0) -> Any:
        """This and the next take images with their channels last."""
        if not any(self.before + self.after):
            return images
        return np.pad(images, [(0, 0), *zip(self.before, self.after, strict=True), (0, 0)], constant_values=value)

    def windows(self, images: Any, value: Any = 0) -> Any:
        """As (N, *output, *size, C), with the padding holding `value`."""
        axes = len(self.size)
        self.output(images.shape[1:-1])
        view = np.lib.stride_tricks.sliding_window_view(
            self.padded(images, value), self.span, tuple(range(1, axes + 1))
        )
        steps = [1, *self.stride, 1, *self.dilation]
        return np.moveaxis(view[tuple(slice(None, None, step) for step in steps)], axes + 1, -1)
