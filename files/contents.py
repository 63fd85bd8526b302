"""What a file holds: arrays, a letter for each of their axes, and metadata that a TIFF can keep.

The letters are tifffile's, such as T, Z, C, Y and X, with Q for unknown and I for a plain sequence. But S is
only ever colour, RGB or RGBA, and B stands for samples of a pixel that are measured bands.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from clspool.kernels.authoring.dtypes import Array


class Metadata(NamedTuple):
    """What a TIFF output can keep of its input. `plane`, `stack` and `samples` are arguments of `tifffile.imwrite`."""

    plane: Mapping[str, Any] = {}  # the resolution and orientation
    georeferencing: Sequence[tuple[Any, ...]] = ()  # as TIFF tags
    stack: Mapping[str, Any] = {}  # ImageJ's or tifffile's description, which holds while every axis does
    imagej_notes: Mapping[str, Any] = {}
    ome_xml: str | None = None
    samples: Mapping[str, Any] = {}  # which of a pixel's samples are colour, alpha or further bands
    palette: Array | None = None  # one that was not applied
    band_names: str | None = None  # as GDAL's XML
    nodata: str | None = None
    is_measured: bool = False  # the palette, orientation and alpha were not applied
    is_cropped: bool = False  # sizes of pixels still hold, but positions do not
    chunks: tuple[int, ...] | None = None  # this and the next are a Zarr or HDF5 array's, for a Zarr output
    axis_names: tuple[str | None, ...] | None = None


class LabelledArray(NamedTuple):
    """`axes` is `None` if the file says nothing of them, and all Qs if it says only that none is colour.

    `array` may be a `StoredArray`, but only if `ReadOptions.lazy_above` asked for one.
    """

    array: Array
    axes: str | None = None
    metadata: Metadata = Metadata()

    def named(self, axes: str | None) -> "LabelledArray":
        """With these names for its last axes, if it has that many and they contradict none that its file gives."""
        if not axes or len(axes) > self.array.ndim:
            return self
        own = self.axes or "Q" * self.array.ndim
        if any(old not in ("I", "Q", new) for old, new in zip(own[-len(axes) :], axes, strict=True)):
            return self
        return self._replace(axes=own[: -len(axes)] + axes)

    def with_colour_guessed(self) -> "LabelledArray":
        """Where nothing says otherwise, a last axis of 3 or 4 is taken for colour."""
        return self.named("YXS") if self.axes is None and looks_like_colour(self.array.shape) else self


class Contents(NamedTuple):
    """A file's arrays. The other fields come from a msgpack result, and `names` also from a volume's group."""

    arrays: Sequence[LabelledArray]
    id: object = None
    device: str | None = None
    error: BaseException | None = None
    names: Sequence[str] | None = None


def looks_like_colour(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 3 and shape[-1] in (3, 4)


def row_axis(axes: str | None) -> int | None:
    """Where the two axes of the image's plane start, if they are named and side by side."""
    return next((axes.index(plane) for plane in ("YX", "XY") if axes and plane in axes), None)
