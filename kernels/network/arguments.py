"""Arguments and inputs that several of these operators take."""

from typing import TypeAlias

import numpy as np

from clspool.kernels.arguments import normalise_arguments
from clspool.kernels.model.checks import check_dtype
from clspool.kernels.model.operator import Operator
from clspool.kernels.model.recorder import Recorder
from clspool.kernels.model.tensor import Tensor, TensorInfo

Size: TypeAlias = int | tuple[int, int]
"""One value for both the height and the width, or one for each."""

LARGEST_SIZE = 2**29  # kernels add a few coordinates in 32 bits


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
    if not all(type(value) is int and low <= value <= LARGEST_SIZE for value in values):
        raise op.refusal(
            f"{name} is {size!r}; it must be an integer from {low} to {LARGEST_SIZE}, or a (height, width) pair of them"
        )


def check_weights(op: Operator, weights: TensorInfo) -> None:
    check_dtype(op, "weights", weights.dtype, ["float32"])
    if max(weights.shape, default=0) > LARGEST_SIZE:
        raise op.refusal(f"weights has shape {weights.shape}; each size must be at most {LARGEST_SIZE}")


def check_bias(op: Operator, bias: list[TensorInfo], size: int, each: str) -> None:
    """`bias` holds the optional input, if it was given."""
    for info in bias:
        check_dtype(op, "bias", info.dtype, ["float32"])
        if info.shape != (size,):
            raise op.refusal(f"bias has shape {info.shape}; it must be ({size},), one for each {each}")


def bias_or_zeros(queue: Recorder, bias: list[Tensor], size: int) -> Tensor:
    """Zeros spare every kernel a second form."""
    return bias[0] if bias else queue.constant(np.zeros(size, np.float32))


def lowest_output(relu: bool) -> np.float32:
    """The kernels' `lowest` argument, to which smaller results are raised."""
    return np.float32(0 if relu else -np.inf)
