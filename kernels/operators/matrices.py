"""The output shape of a matrix product, and the ways to cut one. Integer and float products share them."""

from clspool.kernels.authoring.operator import Cut, Operator
from clspool.kernels.authoring.tensor import TensorInfo


def product_shape(op: Operator, a: TensorInfo, b: TensorInfo) -> tuple[int, ...]:
    """The shape of `a @ b`. Refuses operands whose shapes do not agree."""
    given = f"a is {a.shape} and b is {b.shape}"
    if a.ndim < 2 or b.ndim < 2:
        raise op.refusal(f"{given}; a must be (..., M, K), and b (K, N) or (..., K, N)")
    if a.shape[-1] != b.shape[-2]:
        raise op.refusal(f"{given}; a's columns must equal b's rows")
    if b.shape[:-2] not in ((), a.shape[:-2]):
        raise op.refusal(f"{given}; b must have a's leading axes, or none")
    return (*a.shape[:-1], b.shape[-1])


def product_cuts(a: TensorInfo, b: TensorInfo, *bias: TensorInfo) -> tuple[Cut, ...]:
    """Along each leading axis, then by rows, and last by columns."""
    of_a = (
        Cut((axis, axis if axis < b.ndim - 2 else None, *[None] * len(bias)), (axis,)) for axis in range(a.ndim - 1)
    )
    return (*of_a, Cut((None, b.ndim - 1, *[0] * len(bias)), (a.ndim - 1,)))
