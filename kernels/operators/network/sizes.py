"""Arguments that give a height and a width, such as a stride."""

from typing import TypeAlias

from clspool.kernels.authoring.arguments import normalise_arguments
from clspool.kernels.authoring.operator import Operator

Size: TypeAlias = int | tuple[int, int]
"""One value for both the height and the width, or one for each."""

MAX_SIZE = 2**29  # kernels add a few coordinates in 32 bits


def pair(size: Size) -> tuple[int, int]:
    return size if isinstance(size, tuple) else (size, size)


def normalise_sizes(owner: object, *fields: str) -> None:
    """As `normalise_arguments`, and in these fields `3` and `(3, 3)` become the same argument."""
    normalise_arguments(owner)
    for field in fields:
        value = getattr(owner, field)
        if isinstance(value, tuple) and tuple(map(type, value)) == (int, int) and value[0] == value[1]:
            object.__setattr__(owner, field, value[0])


def check_size(op: Operator, name: str, size: object, low: int) -> None:
    values = size if isinstance(size, tuple) and len(size) == 2 else (size,)
    if not all(type(value) is int and low <= value <= MAX_SIZE for value in values):
        raise op.refusal(
            f"{name} is {size!r}; it must be an integer from {low} to {MAX_SIZE}, or a (height, width) pair of them"
        )
