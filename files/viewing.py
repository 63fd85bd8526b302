"""Turns any array into an 8-bit picture, for `--format png` and `clspool show`."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from clspool.engine.stored import StoredArray
from clspool.errors import FormatError
from clspool.files.contents import LabelledArray, row_axis
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.window import ceil_div

_CHUNK_CELLS = 1 << 18
_MARGIN = 4
_PRINTED_CELLS = 100  # of a larger array only the corners are printed
_CORNER = 3
_LONGEST_SIDE = 4096  # of a stored array's picture


def picture_of(labelled: LabelledArray) -> Image.Image:
    """uint8 stays as it is, and other values are stretched over 0 to 255. Stacks and bands become a contact sheet."""
    array, axes, _ = _in_memory(labelled.with_colour_guessed())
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


def text_of(array: Array | StoredArray) -> str:
    """As NumPy prints it. Of a stored array only the corners are read, with a cell between them for the dots."""
    if isinstance(array, np.ndarray) or array.size <= _PRINTED_CELLS:
        return np.array2string(np.asarray(array), threshold=_PRINTED_CELLS)
    shape = [min(size, 2 * _CORNER + 1) for size in array.shape]
    corners = np.zeros(shape, array.dtype)
    ends = [
        [slice(None)] if size == own else [slice(_CORNER), slice(-_CORNER, None)]
        for size, own in zip(array.shape, shape, strict=True)
    ]
    for corner in itertools.product(*ends):
        corners[corner] = array[corner]
    return np.array2string(corners, threshold=0, edgeitems=_CORNER)


def _in_memory(labelled: LabelledArray) -> LabelledArray:
    """Of a stored array, the middle plane, thinned out if it is huge."""
    array, axes, _ = labelled
    if isinstance(array, np.ndarray) or not array.size:
        return labelled
    rows = row_axis(axes)
    plane = range(array.ndim)[-2:] if rows is None else (rows, rows + 1)
    step = ceil_div(max((array.shape[axis] for axis in plane), default=1), _LONGEST_SIDE)
    index = [
        slice(None, None, step) if axis in plane else slice(size // 2, size // 2 + 1)
        for axis, size in enumerate(array.shape)
    ]
    if axes and axes.endswith("S"):
        index[-1] = slice(None)
    return labelled._replace(array=array[tuple(index)])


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


def finite_range(array: Array | StoredArray) -> tuple[float, float] | None:
    """The least and greatest finite values (magnitudes, if complex), or `None` if there are none."""
    parts = map(array.read, array.parts()) if isinstance(array, StoredArray) else [array]
    runs = (run for part in parts for run in _chunks(part.ravel("K")))  # no copy of an array in Fortran order
    chunks = (run[np.isfinite(run)] if run.dtype.kind == "f" else run for run in runs)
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
