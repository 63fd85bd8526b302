"""Normalisations, and softmax with its like."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.operators.network.rows import LayerNorm, Softmax, suits_rows
from clspool.kernels.operators.onnx.layout import along, keeps_layout
from clspool.kernels.operators.onnx.operators.elementwise import in_float32
from clspool.kernels.operators.onnx.operators.reductions import log_of_sum, reduction
from clspool.kernels.operators.onnx.table import operator
from clspool.kernels.tracing.symbol import Symbol

_mean = reduction("Mean")
_multiply_add: Any = keeps_layout(lambda x, scale, shift: x * scale + shift)


def folded(scale: Any, bias: Any, mean: Any, variance: Any, *, epsilon: float) -> tuple[Any, Any]:
    """A batch normalisation as a factor and a term."""
    factor = scale / np.sqrt(variance + epsilon)
    return factor, bias - mean * factor


@operator("BatchNormalization")
@in_float32
def batch_normalisation(
    x: Any, scale: Any, bias: Any, mean: Any, variance: Any, *, epsilon: float, momentum: float, outputs: int
) -> Any:
    if outputs > 1:
        raise InvalidJobError("training is not supported; export the model for inference")
    terms = folded(scale, bias, mean, variance, epsilon=epsilon)
    return _multiply_add(x, *(along(each.astype(x.dtype), min(1, x.ndim - 1), x.ndim) for each in terms))


def _standardised(x: Any, axes: list[int], epsilon: float) -> list[Any]:
    """Also the mean, and the inverse of the deviation."""
    centred = keeps_layout(np.subtract)(x, mean := _mean(x, axes))
    inverse = 1 / np.sqrt(_mean(keeps_layout(np.square)(centred), axes) + epsilon)
    return [keeps_layout(np.multiply)(centred, inverse), mean, inverse]


@operator("InstanceNormalization")
@in_float32
def instance_normalisation(x: Any, scale: Any, bias: Any, *, epsilon: float) -> Any:
    result = _standardised(x, list(range(2, x.ndim)), epsilon)[0]
    return _multiply_add(result, along(scale, 1, x.ndim), along(bias, 1, x.ndim))


@operator("LayerNormalization")
def layer_normalisation(x: Any, scale: Any, bias: Any = None, *, axis: int, epsilon: float, outputs: int) -> Any:
    is_by_rows = (
        axis in (-1, x.ndim - 1) and scale.shape == x.shape[-1:] and (bias is None or bias.shape == scale.shape)
    )
    if is_by_rows and outputs == 1 and isinstance(x, Symbol) and suits_rows(x.info):
        return LayerNorm(epsilon)(x, scale, np.zeros_like(scale) if bias is None else bias)
    axes = list(range(np.lib.array_utils.normalize_axis_index(axis, x.ndim), x.ndim))
    result, *moments = _standardised(x.astype(np.promote_types(x.dtype, np.float32)), axes, epsilon)
    result = result.astype(x.dtype) * scale
    return result if bias is None else result + bias, *(each.astype(np.float32) for each in moments)


@operator("LpNormalization")
@in_float32
def lp_normalisation(x: Any, *, axis: int, p: int) -> Any:
    norm = reduction({1: "L1", 2: "L2"}[p])(x, [axis])
    return np.where(norm == 0, 0, x / norm)


@operator("LRN")
@in_float32
def local_response_normalisation(x: Any, *, alpha: float, beta: float, bias: float, size: int) -> Any:
    squares = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    total = sum(squares[:, first : first + x.shape[1]] for first in range(size))
    return keeps_layout(lambda x, total: x * np.exp(-beta * np.log(bias + alpha / size * total)))(x, total)


def _along_an_axis(function: Callable[[Any, int], Any]) -> Callable[..., Any]:
    """Before opset 13, all the axes from that one on count as one."""

    def apply(x: Any, *, axis: int, opset: int) -> Any:
        if opset >= 13 or axis in (-1, x.ndim - 1):
            return function(x, axis)
        return function(x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])), 1).reshape(x.shape)

    return apply


def _softmax(x: Any, axis: int) -> Any:
    if axis in (-1, x.ndim - 1) and isinstance(x, Symbol) and suits_rows(x.info):
        return Softmax()(x)
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@in_float32
def _log_softmax(x: Any, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - log_of_sum(shifted, (axis,))


def _hardmax(x: Any, axis: int) -> Any:
    places = along(np.arange(int(x.shape[axis])), axis, x.ndim)
    return (x.argmax(axis, keepdims=True) == places).astype(x.dtype)


operator("Softmax")(_along_an_axis(_softmax))
operator("LogSoftmax")(_along_an_axis(_log_softmax))
operator("Hardmax")(_along_an_axis(_hardmax))
