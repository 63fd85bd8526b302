"""The matrices of Winograd's minimal filtering, for each output tile and kernel size."""

from functools import cache
from typing import NamedTuple

import numpy as np

from clspool.kernels.authoring.dtypes import Array


class Matrices(NamedTuple):
    """Aᵀ, G and Bᵀ."""

    at: Array
    g: Array
    bt: Array


def _matrices(*matrices: list[list[float]]) -> Matrices:
    return Matrices(*(np.array(rows, np.float32) for rows in matrices))


MATRICES = {
    (2, 3): _matrices(
        [[1, 1, 1, 0], [0, 1, -1, -1]],
        [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]],
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
    ),
    (4, 3): _matrices(
        [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
        [
            [1 / 4, 0, 0],
            [-1 / 6, -1 / 6, -1 / 6],
            [-1 / 6, 1 / 6, -1 / 6],
            [1 / 24, 1 / 12, 1 / 6],
            [1 / 24, -1 / 12, 1 / 6],
            [0, 0, 1],
        ],
        [
            [4, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ],
    ),
    (4, 5): _matrices(
        [[1, 1, 1, 1, 1, 8, 8, 0], [0, 1, -1, 2, -2, 4, -4, 0], [0, 1, 1, 4, 4, 2, 2, 0], [0, 1, -1, 8, -8, 1, -1, 1]],
        [
            [1, 0, 0, 0, 0],
            [-2 / 9, -2 / 9, -2 / 9, -2 / 9, -2 / 9],
            [-2 / 9, 2 / 9, -2 / 9, 2 / 9, -2 / 9],
            [1 / 90, 1 / 45, 2 / 45, 4 / 45, 8 / 45],
            [1 / 90, -1 / 45, 2 / 45, -4 / 45, 8 / 45],
            [4 / 45, 2 / 45, 1 / 45, 1 / 90, 1 / 180],
            [4 / 45, -2 / 45, 1 / 45, -1 / 90, 1 / 180],
            [0, 0, 0, 0, 1],
        ],
        [
            [1, 0, -5.25, 0, 5.25, 0, -1, 0],
            [0, 1, 1, -4.25, -4.25, 1, 1, 0],
            [0, -1, 1, 4.25, -4.25, -1, 1, 0],
            [0, 0.5, 0.25, -2.5, -1.25, 2, 1, 0],
            [0, -0.5, 0.25, 2.5, -1.25, -2, 1, 0],
            [0, 2, 4, -2.5, -5, 0.5, 1, 0],
            [0, -2, 4, 2.5, -5, -0.5, 1, 0],
            [0, -1, 0, 5.25, 0, -5.25, 0, 1],
        ],
    ),
}


@cache
def matrix_defines(form: tuple[int, int]) -> dict[str, str]:
    """The elements of each matrix, as winograd_matrices.cl takes them."""
    return {
        f"{name.upper()}_ELEMENTS": ", ".join(f"{element!s}f" for element in matrix.flat)
        for name, matrix in MATRICES[form]._asdict().items()
    }
