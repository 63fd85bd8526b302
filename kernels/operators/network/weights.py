"""Checks and kernel arguments for a network layer's weights and bias."""

import numpy as np

from clspool.kernels.authoring.checks import check_dtype
from clspool.kernels.authoring.operator import Operator, Recorder
from clspool.kernels.authoring.tensor import Tensor, TensorInfo
from clspool.kernels.operators.network.sizes import MAX_SIZE


def check_weights(op: Operator, weights: TensorInfo) -> None:
    check_dtype(op, "weights", weights.dtype, ["float32"])
    if max(weights.shape, default=0) > MAX_SIZE:
        raise op.refusal(f"weights has shape {weights.shape}; each size must be at most {MAX_SIZE}")


def check_bias(op: Operator, bias: list[TensorInfo], size: int, each: str) -> None:
    """`bias` holds the optional input, if it was given."""
    for info in bias:
        check_dtype(op, "bias", info.dtype, ["float32"])
        if info.shape != (size,):
            raise op.refusal(f"bias has shape {info.shape}; it must be ({size},), one for each {each}")


def bias_or_zeros(queue: Recorder, bias: list[Tensor], size: int) -> Tensor:
    """The bias, or zeros if there is none, so that no kernel needs a version without it."""
    return bias[0] if bias else queue.constant(np.zeros(size, np.float32))
