"""Reductions, and running sums and products."""

from collections.abc import Callable
from typing import Any

import numpy as np

from clspool.kernels.operators.onnx.layout import ChannelsFirst, stored_axis
from clspool.kernels.operators.onnx.operators.elementwise import in_float32
from clspool.kernels.operators.onnx.operators.shapes import cut
from clspool.kernels.operators.onnx.table import operator


def _sum(x: Any, axes: tuple[int, ...]) -> Any:
    return x.sum(axes, x.dtype, keepdims=True)


def _extreme(function: Callable[..., Any], x: Any, axes: tuple[int, ...]) -> Any:
    """Of no elements, it is the other extreme of the dtype."""
    if all(x.shape[axis] for axis in axes):
        return function(x, axes, keepdims=True)
    ends = (False, True) if x.dtype == bool else (-np.inf, np.inf) if x.dtype.kind == "f" else _limits(x.dtype)
    return np.full(
        [1 if axis in axes else size for axis, size in enumerate(x.shape)], ends[function is np.min], x.dtype
    )


def _limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _log_sum_exp(x: Any, axes: tuple[int, ...]) -> Any:
    most = _extreme(np.max, x, axes)
    most = np.where(np.isfinite(most), most, 0)
    return log_of_sum(x - most, axes) + most


def log_of_sum(shifted: Any, axes: tuple[int, ...]) -> Any:
    """Of the exponentials of elements whose greatest is 0. Its 1 is left out, or it would drown the small ones."""
    rest = _sum(np.where(shifted == 0, 0, np.exp(shifted)), axes)
    return np.log1p(rest + (_sum((shifted == 0).astype(rest.dtype), axes) - 1))


_REDUCTIONS: dict[str, Callable[[Any, tuple[int, ...]], Any]] = {
    "Sum": _sum,
    "Mean": lambda x, axes: x.mean(axes, keepdims=True),
    "Prod": lambda x, axes: x.prod(axes, x.dtype, keepdims=True),
    "Max": lambda x, axes: _extreme(np.max, x, axes),
    "Min": lambda x, axes: _extreme(np.min, x, axes),
    "L1": lambda x, axes: _sum(abs(x), axes),
    "L2": lambda x, axes: np.sqrt(_sum(x * x, axes)),
    "SumSquare": lambda x, axes: _sum(x * x, axes),
    "LogSum": lambda x, axes: np.log(_sum(x, axes)),
    "LogSumExp": _log_sum_exp,
}


def reduction(name: str) -> Callable[..., Any]:
    @in_float32
    def reduce(x: Any, axes: list[int] | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        everything = () if noop_with_empty_axes else range(x.ndim)
        own = np.lib.array_utils.normalize_axis_tuple(everything if axes in (None, []) else axes, x.ndim)
        if isinstance(x, ChannelsFirst):
            moved = tuple(stored_axis(axis, x.ndim) for axis in own)
            result: Any = ChannelsFirst(_REDUCTIONS[name](x.stored, moved).astype(x.dtype))
        else:
            result = _REDUCTIONS[name](x, own).astype(x.dtype)
        return result if keepdims else np.squeeze(result, own)

    return reduce


for _name in _REDUCTIONS:
    operator(f"Reduce{_name}", known="axes")(reduction(_name))


def _place_of(function: Callable[..., Any]) -> Callable[..., Any]:
    def place(x: Any, *, axis: int, keepdims: int, select_last_index: int = 0) -> Any:
        if select_last_index:
            return int(x.shape[axis]) - 1 - function(np.flip(x, axis), axis, keepdims=bool(keepdims))
        return function(x, axis, keepdims=bool(keepdims))

    return place


def _running(function: Callable[..., Any]) -> Callable[..., Any]:
    def accumulate(x: Any, axis: Any, *, exclusive: int, reverse: int) -> Any:
        axis = int(np.reshape(axis, ())) % x.ndim
        x = np.flip(x, axis) if reverse else x
        if exclusive:
            widths = [(each == axis, 0) for each in range(x.ndim)]
            x = cut(np.pad(x, np.array(widths, int), constant_values=int(function is np.cumprod)), {axis: slice(-1)})
        result = function(x, axis, x.dtype)
        return np.flip(result, axis) if reverse else result

    return accumulate


operator("ArgMax")(_place_of(np.argmax))
operator("ArgMin")(_place_of(np.argmin))
operator("CumSum", known="axis")(_running(np.cumsum))
operator("CumProd", known="axis")(_running(np.cumprod))
