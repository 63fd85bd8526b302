"""One form for each argument, so that operators hash, and equal ones behave alike."""

import contextlib
from dataclasses import dataclass, fields
from typing import Any, get_args

import numpy as np


@dataclass(frozen=True)
class _MisplacedFlag:
    """True or False where no flag belongs. As a bool it would equal 1 or 0, and share that operator's verdict."""

    value: bool

    def __repr__(self) -> str:
        return repr(self.value)


def plain_value(value: object, *, is_flag: bool = False) -> object:
    """NumPy's values as Python's, a sequence as a tuple or its only item, and a whole float as an integer.

    NumPy's integers would wrap round in arithmetic, and its floats equal numbers that they only round to.
    1.0 equals 1 and -0.0 equals 0.0, so their operators share a plan and must not differ.
    """
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        items = tuple(plain_value(item, is_flag=is_flag) for item in value)
        return items[0] if len(items) == 1 else items
    if isinstance(value, bool) and not is_flag:
        return _MisplacedFlag(value)
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**64:
        return int(value)
    return value


def normalise_arguments(owner: Any) -> None:
    """Make each field of a frozen dataclass a `plain_value`. What is wrong is left for `validate`."""
    for field in fields(owner):
        is_flag = bool in (field.type, *get_args(field.type))
        object.__setattr__(owner, field.name, plain_value(getattr(owner, field.name), is_flag=is_flag))


def normalise_dtype(owner: object, field: str) -> None:
    """Make `"int16"` and `np.int16` the same argument. What is no dtype is left for `validate`.

    It is kept as a name, because NumPy holds that the float64 dtype equals `None`.
    """
    if (value := getattr(owner, field)) is not None:
        with contextlib.suppress(TypeError, ValueError, SyntaxError):
            object.__setattr__(owner, field, np.dtype(value).name)
