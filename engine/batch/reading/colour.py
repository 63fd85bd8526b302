"""Conversions that keep the depth. At 8 bits they equal Pillow's."""

import numpy as np

from clspool.kernels.model.dtypes import Array, native

_LUMA = (19595, 38470, 7471)  # ITU-R 601, in 65536ths
_BAND_PIXELS = 1 << 18


def looks_like_colour(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 3 and shape[-1] in (3, 4)


def luma(colour: Array) -> Array:
    """Of (..., RGB) or (..., RGBA). It works in bands, so the wide sums take little memory."""
    grey = np.empty(colour.shape[:-1], native(colour.dtype))
    pixels, cells = colour.reshape(-1, colour.shape[-1]), grey.reshape(-1)
    exact = grey.dtype.kind in "iu" and grey.itemsize <= 4
    working = np.int64 if exact else np.result_type(grey.dtype, np.float64)
    for start in range(0, len(cells), _BAND_PIXELS):
        band = slice(start, start + _BAND_PIXELS)
        total = sum(pixels[band, channel].astype(working) * weight for channel, weight in enumerate(_LUMA))
        cells[band] = (total + 0x8000) >> 16 if exact else total / 0x10000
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


def upright(image: Array, orientation: object) -> Array:
    """Apply an EXIF or TIFF orientation to the first two axes."""
    if orientation in (5, 6, 7, 8):
        image = image.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        image = image[::-1]
    if orientation in (2, 3, 6, 7):
        image = image[:, ::-1]
    return image
