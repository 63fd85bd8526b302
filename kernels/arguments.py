"""One form for each argument, so that operators hash, and equal ones behave alike."""

import numpy as np

from clspool.kernels.model.checks import check_choice
from clspool.kernels.model.operator import Operator


def plain_value(value: object) -> object:
    """NumPy's values as Python's, a sequence as a tuple or its only item, and a whole float as an integer.

    NumPy's integers would wrap round in arithmetic, and its floats equal numbers that they only round to.
    1.0 equals 1 and -0.0 equals 0.0, so their operators share a plan and must not differ.
    """
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        items = tuple(map(plain_value, value))
        return items[0] if len(items) == 1 else items
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**64:
        return int(value)
    return value


def normalise_arguments(owner: object) -> None:
    """Make each field of a frozen dataclass a `plain_value`. What is wrong is left for `validate`."""
    for field, value in vars(owner).items():
        object.__setattr__(owner, field, plain_value(value))


def check_flag(op: Operator, name: str, value: object) -> None:
    check_choice(op, name, value, (False, True))
