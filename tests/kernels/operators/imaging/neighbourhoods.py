"""NumPy's view of the elements that a stencil reads."""

import numpy as np

BORDERS = ["replicate", "reflect", "constant", "undefined"]


def neighbourhoods(image, radius, border, constant=0, channels_last=False):
    """For each output element, its square of neighbours, on two new last axes."""
    axes = (image.ndim - 3, image.ndim - 2) if channels_last else (image.ndim - 2, image.ndim - 1)
    side = 2 * radius + 1
    widths = [(radius, radius) if axis in axes else (0, 0) for axis in range(image.ndim)]
    if border == "constant":
        padded = np.pad(image, widths, constant_values=constant)
    else:
        padded = np.pad(image, widths, "reflect" if border == "reflect" else "edge")
    elements = np.lib.stride_tricks.sliding_window_view(padded, (side, side), axes)
    if border != "undefined":
        return elements
    return elements[tuple(slice(radius, -radius) if axis in axes else slice(None) for axis in range(image.ndim))]
