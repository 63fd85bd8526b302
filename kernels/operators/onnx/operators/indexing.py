"""Operators that pick elements by other elements. An index that is out of range fails its job."""

from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.operators.numpy_functions.operands import as_symbol
from clspool.kernels.operators.onnx.operators.shapes import cut
from clspool.kernels.operators.onnx.table import operator


@operator("Gather", takes_sizes=True)
def gather(x: Any, indices: Any, *, axis: int) -> Any:
    return np.take(x, indices.astype(np.int64) if indices.dtype == object else indices, axis)


@operator("GatherElements")
def gather_elements(x: Any, indices: Any, *, axis: int) -> Any:
    others = {each: slice(size) for each, size in enumerate(indices.shape) if each != axis % x.ndim}
    return np.take_along_axis(cut(x, others), indices, axis)


@operator("GatherND")
def gather_nd(x: Any, indices: Any, *, batch_dims: int = 0) -> Any:
    batches = [
        np.arange(int(x.shape[axis])).reshape(-1, *[1] * (indices.ndim - 2 - axis)) for axis in range(batch_dims)
    ]
    return x[(*batches, *np.moveaxis(indices, -1, 0))]


@operator("ScatterND", known="indices")
def scatter_nd(x: Any, indices: list[Any], updates: Any) -> Any:
    result = x.copy()
    result[tuple(np.moveaxis(np.array(indices, np.int64), -1, 0))] = updates
    return result


@operator("OneHot", known="depth")
def one_hot(indices: Any, depth: Any, values: Any, *, axis: int, opset: int) -> Any:
    count, whole = int(np.reshape(depth, ())), np.expand_dims(indices.astype(np.int64), axis)
    if count < 1:
        raise InvalidJobError(f"its depth is {count}")
    classes = np.arange(count).reshape(-1, *[1] * (whole.ndim - 1 - axis % whole.ndim))
    return np.where((whole == classes) | (whole == classes - count), values[1], values[0])


@operator("ReverseSequence", needs_device=True)
def reverse_sequence(x: Any, lengths: Any, *, batch_axis: int, time_axis: int) -> Any:
    times = np.arange(int(x.shape[time_axis]))[:, None]
    order = np.where(times < lengths, as_symbol(lengths) - 1 - times, times)
    return np.take_along_axis(x, (order if batch_axis else order.T)[(..., *[None] * (x.ndim - 2))], time_axis)
