"""What a file holds: arrays, a letter for each of their axes, and metadata that a TIFF can keep.

The letters are tifffile's, such as T, Z, C, Y and X, with Q for unknown and I for a plain sequence. But S is
only ever colour, RGB or RGBA, and B stands for samples of a pixel that are measured bands.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from clspool.kernels.authoring.dtypes import Array


class Metadata(NamedTuple):
    """`plane` stays true while the rows and columns do, and `stack` while every axis does.

    Both are arguments of `tifffile.imwrite`, as is `colours`, which says what a pixel's samples mean.
    """

    plane: Mapping[str, Any] = {}
    stack: Mapping[str, Any] = {}
    colours: Mapping[str, Any] = {}
    ome_xml: str | None = None
    nodata: str | None = None


class LabelledArray(NamedTuple):
    """`axes` is `None` for a bare array. A TIFF that notes only a shape has all Qs: it does say it is not colour."""

    array: Array
    axes: str | None = None
    metadata: Metadata = Metadata()

    def named(self, axes: str | None) -> "LabelledArray":
        """With these names for its last axes, if it has that many and its file left them open."""
        if axes and len(axes) <= self.array.ndim and (self.axes is None or re.fullmatch("[IQ]+(YX)?", self.axes)):
            return self._replace(axes=axes.rjust(self.array.ndim, "Q"))
        return self

    def with_colour_guessed(self) -> "LabelledArray":
        """Where nothing says otherwise, a last axis of 3 or 4 is taken for colour."""
        return self.named("YXS") if self.axes is None and looks_like_colour(self.array.shape) else self


class Contents(NamedTuple):
    """Only a msgpack result has more than `arrays`."""

    arrays: Sequence[LabelledArray]
    id: object = None
    device: str | None = None
    error: BaseException | None = None


def looks_like_colour(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 3 and shape[-1] in (3, 4)


def row_axis(axes: str | None) -> int | None:
    """Where the two axes of the image's plane start, if they are named and side by side."""
    return next((axes.index(plane) for plane in ("YX", "XY") if axes and plane in axes), None)
