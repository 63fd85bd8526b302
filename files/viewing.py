"""Turns any array into an 8-bit picture, for `--format png` and `clspool show`."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from clspool.errors import FormatError
from clspool.files.contents import LabelledArray, row_axis
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.window import ceil_div

_CHUNK_CELLS = 1 << 18
_MARGIN = 4


def picture_of(labelled: LabelledArray) -> Image.Image:
    """uint8 stays as it is, and other values are stretched over 0 to 255. Stacks and bands become a contact sheet."""
    array, axes, _ = labelled.with_colour_guessed()
    if not array.size:
        raise FormatError(f"a tensor of shape {array.shape} is empty, so it makes no picture")
    if not array.ndim:
        return _written(str(array))
    levels = np.atleast_2d(_levels(array))
    rows = row_axis(axes)
    image_axes = [-2, -1] if rows is None else [rows, rows + 1]
    if axes and axes.endswith("S") and array.shape[-1] in (3, 4):
        image_axes.append(-1)
    levels = np.moveaxis(levels, image_axes, range(-len(image_axes), 0))
    images = levels.reshape(-1, *levels.shape[-len(image_axes) :])
    return Image.fromarray(images[0] if len(images) == 1 else _contact_sheet(images))


def side_by_side(arrays: Sequence[LabelledArray]) -> Image.Image:
    """The pictures of all those that are not empty."""
    pictures = [picture_of(each) for each in arrays if each.array.size]
    if not pictures:
        raise FormatError("every tensor is empty, so there is no picture")
    size = sum(picture.width for picture in pictures), max(picture.height for picture in pictures)
    sheet, left = Image.new("L" if all(each.mode == "L" for each in pictures) else "RGB", size), 0
    for picture in pictures:
        sheet.paste(picture, (left, 0))
        left += picture.width
    return sheet


def _written(text: str) -> Image.Image:
    """A single value has no range to be stretched over, so it is shown in figures."""
    from PIL import ImageDraw, ImageFont

    font = ImageFont.load_default_imagefont()
    _, _, width, height = font.getbbox(text)
    picture = Image.new("L", (width + 2 * _MARGIN, height + 2 * _MARGIN))
    ImageDraw.Draw(picture).text((_MARGIN, _MARGIN), text, 255, font)
    return picture


def _contact_sheet(images: Array) -> Array:
    count, height, width, *channels = images.shape
    columns = math.isqrt(count - 1) + 1
    rows = ceil_div(count, columns)
    cells = np.zeros((rows * columns, *images.shape[1:]), images.dtype)
    cells[:count] = images
    grid = cells.reshape(rows, columns, *images.shape[1:]).swapaxes(1, 2)
    return grid.reshape(rows * height, columns * width, *channels)


def finite_range(array: Array) -> tuple[float, float] | None:
    """The least and greatest finite values (magnitudes, if complex), or `None` if there are none."""
    cells = array.ravel("K")  # no copy of an array in Fortran order
    chunks = (chunk[np.isfinite(chunk)] if chunk.dtype.kind == "f" else chunk for chunk in _chunks(cells))
    ranges = [(chunk.min().item(), chunk.max().item()) for chunk in chunks if chunk.size]
    return (min(low for low, _ in ranges), max(high for _, high in ranges)) if ranges else None


def _chunks(array: Array) -> Iterator[Array]:
    """The values (magnitudes, if complex) in short runs, so that no step needs a second array of the whole size."""
    cells = array.reshape(-1)
    for start in range(0, len(cells), _CHUNK_CELLS):
        chunk = cells[start : start + _CHUNK_CELLS]
        yield np.abs(chunk) if chunk.dtype.kind == "c" else chunk


def _levels(array: Array) -> Array:
    if array.dtype == np.uint8:
        return array
    low, high = (0, 1) if array.dtype == np.bool_ else finite_range(array) or (0, 0)
    half_span = high / 2 - low / 2 or 1  # the whole span of float64 would overflow
    levels = []
    for chunk in _chunks(array):
        fractions = (chunk.astype(np.float64) / 2 - low / 2) / half_span
        levels.append((np.fmin(np.fmax(fractions, 0), 1) * 255 + 0.5).astype(np.uint8))  # NaN is black
    return np.concatenate(levels).reshape(array.shape)
