"""Converts pixels to grey, from CMYK or a palette, and upright. They keep their depth, and at 8 bits equal Pillow's."""

from typing import Any, cast

import numpy as np

from clspool.engine.stored import StoredArray
from clspool.errors import FormatError
from clspool.files.contents import LabelledArray
from clspool.files.options import ReadOptions
from clspool.kernels.authoring.dtypes import Array, native

_LUMA = (19595, 38470, 7471)  # ITU-R 601, in 65536ths
_CHUNK_PIXELS = 1 << 18
_PILLOW_MAX_CELLS = 1 << 27  # Pillow copies the whole picture


def to_grey(labelled: LabelledArray, options: ReadOptions) -> LabelledArray:
    """Colour as luma, and anything else as it is."""
    array, axes, metadata = labelled.with_colour_guessed()
    if axes and axes.endswith(("XB", "XC")) and not options.keep_bands:
        raise FormatError(f"its {array.shape[-1]} bands are not colours, so it cannot be made grey; leave out --grey")
    if not axes or "S" not in axes:
        return labelled
    axis = axes.index("S")
    if array.shape[axis] < 3:
        raise FormatError(f"its axes are {axes} and its shape is {array.shape}, but colour (S) takes three samples")
    if isinstance(array, np.ndarray):
        options.check_and_reserve(array.nbytes)
        grey = luma(np.moveaxis(array, axis, -1))
    else:
        grey = cast(Array, StoredArray(_GreyView(array, axis), array.name))
    metadata = metadata._replace(
        band_names=None,  # this and the next were about the bands that are now mixed
        nodata=None,
        chunks=metadata.chunks and _without(metadata.chunks, axis),
        axis_names=metadata.axis_names and _without(metadata.axis_names, axis),
    )
    return LabelledArray(grey, axes.replace("S", ""), metadata)


class _GreyView:
    """Makes each slice of a stored array grey as it is read."""

    def __init__(self, colour: StoredArray, axis: int) -> None:
        self._colour, self._axis = colour, axis
        self.shape, self.chunks, self.dtype = _without(colour.shape, axis), _without(colour.chunks, axis), colour.dtype

    def __getitem__(self, index: Any) -> Array:
        index = list(index) if isinstance(index, tuple) else [index]
        at = index.index(...) if ... in index else len(index)
        index[at : at + 1] = [slice(None)] * (len(self.shape) - len(index) + (... in index))
        kept = sum(isinstance(each, slice) for each in index[: self._axis])
        index.insert(self._axis, slice(None))
        return luma(np.moveaxis(self._colour[tuple(index)], kept, -1))


def _without(items: tuple[Any, ...], axis: int) -> tuple[Any, ...]:
    return (*items[:axis], *items[axis + 1 :])


def luma(colour: Array) -> Array:
    """The grey of (..., RGB) or (..., RGBA). It goes chunk by chunk, so that the 64-bit sums take little memory."""
    if colour.dtype == np.uint8 and colour.ndim == 3 and colour.shape[-1] <= 4 and 0 < colour.size <= _PILLOW_MAX_CELLS:
        from PIL import Image  # several times as fast

        return np.asarray(Image.fromarray(colour).convert("L"))
    grey = np.empty(colour.shape[:-1], native(colour.dtype))
    pixels, cells = colour.reshape(-1, colour.shape[-1]), grey.reshape(-1)
    exact = grey.dtype.kind in "iu" and grey.itemsize <= 4
    working = np.int64 if exact else np.result_type(grey.dtype, np.float64)
    for start in range(0, len(cells), _CHUNK_PIXELS):
        chunk = slice(start, start + _CHUNK_PIXELS)
        total = sum(pixels[chunk, channel].astype(working) * weight for channel, weight in enumerate(_LUMA))
        cells[chunk] = (total + 0x8000) >> 16 if exact else total / 0x10000
    return grey


def rgb_from_cmyk(cmyk: Array) -> Array:
    if cmyk.dtype.kind == "f":
        return np.asarray((1 - cmyk[..., :3]) * (1 - cmyk[..., 3:4]))
    white = np.iinfo(cmyk.dtype).max
    light = (white - cmyk[..., :4]).astype(f"u{min(2 * cmyk.itemsize, 8)}")
    return np.asarray((light[..., :3] * light[..., 3:] + white // 2) // white, native(cmyk.dtype))


def apply_palette(indices: Array, palette: Array) -> Array:
    """`palette` has a row for each index. If all its rows are grey, so is the result."""
    is_grey = palette.shape[1] == 3 and (palette == palette[:, :1]).all()
    return np.asarray((palette[:, 0] if is_grey else palette)[indices])


def upright(image: Array, orientation: object, rows: int = 0) -> Array:
    """Apply an EXIF or TIFF orientation to the axis `rows` and the next."""
    if orientation in (5, 6, 7, 8):
        image = image.swapaxes(rows, rows + 1)
    if orientation in (3, 4, 7, 8):
        image = np.flip(image, rows)
    if orientation in (2, 3, 6, 7):
        image = np.flip(image, rows + 1)
    return image
