"""Makes structuring elements on the host, inside a pipeline or outside."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.operators.ndimage.arguments import Integers, as_integer, fixed, per_axis


def generate_binary_structure(rank: int, connectivity: int) -> Array:
    """The structure of an element and its nearest neighbours.

    Parameters
    ----------
    rank
        The number of dimensions.
    connectivity
        A neighbour differs along at most this many axes: from 1, which shares a face, to `rank`, which shares a corner.

    Returns
    -------
    ndarray
        Booleans, with a size of 3 along each axis.

    Examples
    --------
    >>> k.ndimage.generate_binary_structure(2, 1).astype(int).tolist()
    [[0, 1, 0], [1, 1, 1], [0, 1, 0]]
    """
    steps = np.abs(np.indices([3] * as_integer("rank", rank)) - 1).sum(axis=0)
    return np.asarray(steps <= max(fixed("connectivity", connectivity), 1))


def iterate_structure(structure: ArrayLike, iterations: int, origin: Integers | None = None) -> Any:
    """The structure with which one dilation reaches as far as several with the given one.

    Parameters
    ----------
    structure
        Booleans.
    iterations
        The number of dilations. With fewer than 2, the result is a copy of `structure` alone, as in SciPy.
    origin
        The given structure's origin: one value, or one for each axis.

    Returns
    -------
    ndarray, or a tuple
        The new structure, and with an `origin` also the list of its origins.

    Examples
    --------
    >>> k.ndimage.iterate_structure([1, 0, 1], 2).astype(int)
    array([1, 0, 1, 0, 1])
    """
    given, iterations = np.array(fixed("structure", structure)), as_integer("iterations", iterations)
    if iterations < 2:
        return given
    grown = given != 0
    for _ in range(iterations - 1):
        smaller, grown = grown, np.zeros(np.add(grown.shape, given.shape) - 1, bool)
        for corner in np.argwhere(given):
            grown[tuple(map(slice, corner, corner + smaller.shape))] |= smaller
    return grown if origin is None else (grown, [iterations * each for each in per_axis("origin", origin, given.ndim)])
