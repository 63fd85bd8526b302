"""The sine and cosine of an angle in degrees, to the last bit as SciPy has them, for a float or a pipeline's value."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

# The coefficients that the Cephes library fits for up to 45 degrees, the highest power's first. With any others, a
# pixel that lies halfway between two, as the centre of a rotation often does, could take the other one's value.
_SINE = (
    *(1.58962301572218447952e-10, -2.50507477628503540135e-8, 2.75573136213856773549e-6),
    *(-1.98412698295895384658e-4, 8.33333333332211858862e-3, -1.66666666666666307295e-1),
)
_COSINE = (
    *(1.13678171382044553091e-11, -2.08758833757683644217e-9, 2.75573155429816611547e-7, -2.48015872936186303776e-5),
    *(1.38888888888806666760e-3, -4.16666666666666348141e-2, 0.5),
)


def sine(degrees: Any) -> Any:
    return _sine_after(abs(degrees), 0) * _sign(degrees < 0)


def cosine(degrees: Any) -> Any:
    return _sine_after(abs(degrees), 1)


def _sine_after(degrees: Any, right_angles: int) -> Any:
    """The sine of an angle that is not negative, with some right angles added."""
    nearest = np.floor((np.floor(degrees / 45) + 1) * 0.5)
    rest = (degrees - nearest * 90) * (math.pi / 180)
    square, quadrant = rest * rest, nearest + right_angles
    quadrant = quadrant - np.floor(quadrant * 0.25) * 4
    is_odd = (quadrant == 1) | (quadrant == 3)
    odd, even = 1 - square * _polynomial(_COSINE, square), rest + rest * (square * _polynomial(_SINE, square))
    return np.where(is_odd, odd, even) * _sign(quadrant >= 2)


def _polynomial(coefficients: Sequence[float], x: Any) -> Any:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def _sign(is_negative: Any) -> Any:
    return 1 - 2.0 * is_negative
