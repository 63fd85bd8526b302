"""Operators that make arrays, read their shapes, or rearrange their elements."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.sizes import Size, simplified
from clspool.kernels.graph import nodes
from clspool.kernels.operators.numpy_functions.operands import as_symbol
from clspool.kernels.operators.onnx.layout import ChannelsFirst, channels_last, stored_axis
from clspool.kernels.operators.onnx.model import Body
from clspool.kernels.operators.onnx.table import NotKnownError, operator
from clspool.kernels.tracing.symbol import Symbol


@operator("Constant")
def constant(
    *,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Any:
    floats, ints = (
        one if several is None else several for one, several in ((value_float, value_floats), (value_int, value_ints))
    )
    return value if value is not None else np.array(ints, np.int64) if floats is None else np.array(floats, np.float32)


@operator("ConstantOfShape", known="shape")
def constant_of_shape(shape: list[int], *, value: Any = None) -> Any:
    value = np.zeros((), np.float32) if value is None else value.reshape(())
    return np.broadcast_to(as_symbol(value), shape) if Size in map(type, shape) else np.full(shape, value)


@operator("Range", takes_sizes=True)
def arange(start: Any, limit: Any, delta: Any, *, stash_type: int = 1) -> Any:
    if any(isinstance(each, Symbol) for each in (start, limit, delta)):
        raise NotKnownError("its bounds must not depend on a job's values; make those constants of the model")
    first, last, step = (each.item() for each in (start, limit, delta))
    if Size not in (type(first), type(last)):
        count = max(math.ceil((last - first) / step), 0)
        return (first + np.arange(count) * step).astype(np.int64 if start.dtype == object else start.dtype)
    count = max(-((first - last) // int(step)), 0)
    return Symbol(nodes.index_value(first + nodes.position(0) * int(step), (count,)))


@operator("EyeLike")
def eye_like(x: Any, *, k: int, dtype: Any = None) -> Any:
    rows, columns = map(int, x.shape)
    return np.eye(rows, columns, k, x.dtype if dtype is None else dtype)


@operator("Shape", takes_sizes=True)
def shape_of(x: Any, *, start: int = 0, end: int | None = None) -> Any:
    return _sizes(x.shape[start:end])


@operator("Size", takes_sizes=True)
def size_of(x: Any) -> Any:
    return _sizes([x.size]).reshape(())


@operator("Identity", takes_sizes=True)
def identity(x: Any) -> Any:
    return x


@operator("Dropout", known="training_mode")
def dropout(x: Any, ratio: Any = None, training_mode: bool = False, *, seed: int = 0, opset: int) -> Any:
    if training_mode:
        raise InvalidJobError("training is not supported; export the model for inference")
    return x, np.ones_like(x, bool if opset >= 10 else x.dtype)


@operator("If")
def either(condition: Any, *, then_branch: Body, else_branch: Body, run: Callable[[Body], list[Any]]) -> Any:
    """Unless the condition is known, both branches are computed."""
    if not (isinstance(condition, Symbol) and condition.node.kind is not nodes.Kind.SCALAR):
        return run(
            then_branch if (condition.node.detail if isinstance(condition, Symbol) else condition) else else_branch
        )
    pairs = list(zip(run(then_branch), run(else_branch), strict=True))
    if any(a.shape != b.shape for a, b in pairs):
        raise InvalidJobError("its branches give unlike shapes, so its condition must not depend on a job's values")
    return [np.where(condition.reshape(()), a, b) for a, b in pairs]


@operator("Reshape", known="shape", takes_sizes=True)
def reshape(x: Any, shape: list[int], *, allowzero: int = 0) -> Any:
    return x.reshape([x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape)])


@operator("Flatten")
def flatten(x: Any, *, axis: int) -> Any:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze", known="axes", takes_sizes=True)
def squeeze(x: Any, axes: list[int] | None = None) -> Any:
    return np.squeeze(x, None if axes is None else _listed(axes))


@operator("Unsqueeze", known="axes", takes_sizes=True)
def unsqueeze(x: Any, axes: list[int]) -> Any:
    return np.expand_dims(x, _listed(axes))


@operator("Transpose")
def transpose(x: Any, *, perm: list[int] | None = None) -> Any:
    if isinstance(x, Symbol) and perm == [0, 3, 1, 2]:  # a model that is given its images with the channels last
        return ChannelsFirst(x)
    return np.transpose(x, perm)


@operator("Expand", known="shape", takes_sizes=True)
def expand(x: Any, shape: list[int]) -> Any:
    return np.broadcast_to(x, nodes.broadcast_shapes(x.shape, tuple(shape)))


@operator("Tile", known="repeats")
def tile(x: Any, repeats: list[int]) -> Any:
    return np.tile(x, repeats)


@operator("Concat", takes_sizes=True)
def concatenate(*parts: Any, axis: int) -> Any:
    if any(isinstance(part, ChannelsFirst) for part in parts):
        return ChannelsFirst(np.concatenate(list(map(channels_last, parts)), stored_axis(axis, parts[0].ndim)))
    return np.concatenate(parts, axis)


@operator("Split", known="split", takes_sizes=True)
def split(x: Any, split: list[int] | None = None, *, axis: int, outputs: int, num_outputs: int = 0) -> Any:
    size = x.shape[axis]
    step = -(-size // outputs)
    sizes = split or [min(step, size - part * step) for part in range(outputs)]
    if sum(sizes) != size or min(sizes) < 0:
        raise InvalidJobError(f"parts of {sizes} do not make up an axis of {size}")
    return [cut(x, {axis: slice(sum(sizes[:part]), sum(sizes[: part + 1]))}) for part in range(len(sizes))]


@operator("Slice", known="starts ends axes steps", takes_sizes=True)
def slice_of(
    x: Any, starts: list[int], ends: list[int], axes: list[int] | None = None, steps: list[int] | None = None
) -> Any:
    bounds = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True)
    return cut(x, {axis: _slice(start, end, step, x.shape[axis]) for axis, start, end, step in bounds})


@operator("Pad", known="pads axes")
def pad(x: Any, pads: list[int], value: Any = None, axes: list[int] | None = None, *, mode: str = "constant") -> Any:
    listed = [axis % x.ndim for axis in axes or range(x.ndim)]
    widths = dict(zip(listed, zip(pads[: len(listed)], pads[len(listed) :], strict=True), strict=True))
    x = cut(x, {axis: slice(max(-a, 0), x.shape[axis] + min(b, 0)) for axis, (a, b) in widths.items()})
    added = [[max(each, 0) for each in widths.get(axis, (0, 0))] for axis in range(x.ndim)]
    filling = {"constant_values": np.reshape(0 if value is None else value, ())} if mode == "constant" else {}
    if isinstance(x, ChannelsFirst):
        return ChannelsFirst(np.pad(x.stored, [added[0], *added[2:], added[1]], mode, **filling))  # type: ignore[call-overload]
    return np.pad(x, added, mode, **filling)  # type: ignore[call-overload]


@operator("Trilu", known="k")
def triangle(x: Any, k: int = 0, *, upper: int) -> Any:
    return (np.triu if upper else np.tril)(x, *_listed(k))


@operator("DepthToSpace")
def depth_to_space(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    (batch, depth, height, width), side = x.shape, blocksize
    parts, order = ((side, side, -1), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((-1, side, side), (0, 1, 4, 2, 5, 3))
    blocks = x.reshape(batch, *parts, height, width).transpose(order)
    return blocks.reshape(batch, depth // side**2, height * side, width * side)


@operator("SpaceToDepth")
def space_to_depth(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    (batch, depth, height, width), side = x.shape, blocksize
    blocks = x.reshape(batch, depth, height // side, side, width // side, side)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape(batch, depth * side**2, height // side, width // side)


def cut(x: Any, slices: dict[int, slice]) -> Any:
    if isinstance(x, ChannelsFirst):
        return ChannelsFirst(cut(x.stored, {stored_axis(axis, x.ndim): each for axis, each in slices.items()}))
    index = [slice(None)] * x.ndim
    for axis, each in slices.items():
        index[axis] = each
    return x[tuple(index)]


def _slice(start: int, end: int, step: int, size: int) -> slice:
    """Going backwards, ONNX starts at the first element where Python would take none."""
    return slice(0 if step < 0 and start < -size else start, end, step)


def _listed(values: Any) -> tuple[int, ...]:
    return tuple(values) if isinstance(values, list) else (values,)


def _sizes(sizes: Any) -> Any:
    array = np.empty(len(sizes), object)
    array[:] = list(map(simplified, sizes))
    return array
