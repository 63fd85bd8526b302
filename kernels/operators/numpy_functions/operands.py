"""Turns the arguments of NumPy's functions into nodes, sizes and axes, and nodes into results."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import C_TYPES, DType, native
from clspool.kernels.authoring.sizes import Size, SizeLike, is_same, simplified
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node, Shape
from clspool.kernels.tracing.number import Number, computed_number
from clspool.kernels.tracing.protocols import Traced, dispatch
from clspool.kernels.tracing.symbol import Scalar, Symbol
from clspool.kernels.tracing.tracer import NotAnArrayError, tracer
from clspool.kernels.tracing.views import Layout


def as_node(value: Any, dtype: DTypeLike | None = None) -> Node:
    """As `np.asarray(value, dtype)`: an array is cast, and a Python number must fit."""
    wanted = None if dtype is None else as_dtype(dtype)
    if isinstance(value, Number):
        if wanted is not None and wanted.kind in "iu" and value.kind is float:
            value = computed_number(int, value)
        node: Node = value.to(np.dtype(value.kind) if wanted is None else wanted)
    elif isinstance(value, Size):
        node = nodes.index_value(value)
    elif isinstance(value, Symbol | Constant) or (isinstance(value, np.ndarray) and value.ndim):
        node = tracer().node_of(value)
    elif is_traced(value):
        node = as_node(dispatch("stack", np.stack, [Symbol(as_node(each, wanted)) for each in value]))
    else:
        with np.errstate(all="ignore"):
            array = np.asarray(value, wanted)
        as_dtype(native(array.dtype))
        node = tracer().node_of(array) if array.ndim else nodes.scalar(array.flat[0])
    return node if wanted is None else cast(node, wanted)


def as_symbol(value: Any) -> Symbol:
    return value if isinstance(value, Symbol) else Symbol(as_node(value))


def as_target(value: Any) -> Symbol:
    """An array that a function writes to."""
    if not isinstance(value, Symbol):
        raise NotAnArrayError(
            "only the pipeline's own arrays can be written to; write a = a + b in place of a += b, or make the array "
            "with zeros_like or with zeros(shape, like=x)"
        )
    return value


def scalar_or_array(node: Node, *operands: Any) -> Symbol:
    """A result, which is a scalar if it has no axes. An element-wise one takes its layout from the `operands`."""
    return array_like(node, *operands) if node.ndim else Scalar(node)


def array_like(node: Node, *operands: Any) -> Symbol:
    """NumPy lays a result out in C order if any operand of the whole shape has its axes in that order."""
    shapes = [each.node.shape for each in operands if isinstance(each, Symbol) and each.layout >= Layout.ORDERED]
    is_ordered = any(are_same_sizes(shape, node.shape) for shape in shapes)
    return Symbol(node, Layout.CONTIGUOUS if is_ordered else Layout.UNKNOWN)


def stored(node: Node, out: Any, casting: Any = "same_kind") -> Symbol:
    """The result of a function with an `out` argument, which must be `None` or have the result's shape."""
    if out is None:
        return scalar_or_array(node)
    target = as_target(out)
    if target.node.shape != node.shape:
        raise InvalidJobError(f"out has the shape {target.node.shape}, and the result {node.shape}")
    target.assign(nodes.broadcast_to(cast(node, target.dtype, casting), target.node.shape))
    return target


def cast(node: Node, dtype: DType, casting: Any = "unsafe") -> Node:
    if not np.can_cast(node.dtype, dtype, casting):
        raise InvalidJobError(f"cannot cast {node.dtype} to {dtype} by the rule {casting!r}; use astype")
    if dtype.kind != "c":
        refuse_complex(node.dtype)
    return nodes.cast(node, dtype)


def fitted(node: Node, shape: Shape) -> Node:
    """Broadcast as an assignment does, which also drops leading axes of one element."""
    extra = max(node.ndim - len(shape), 0)
    if extra and all(size == 1 for size in node.shape[:extra]):
        node = nodes.reshape(node, node.shape[extra:])
    return nodes.broadcast_to(node, shape)


def is_traced(value: Any) -> bool:
    """Whether it is, or is a list that holds, something that has no value yet."""
    return any(map(is_traced, value)) if isinstance(value, list | tuple) else isinstance(value, Traced | Constant)


def weak_type(value: Any) -> type | None:
    """`int`, `float` or `complex` for a Python number, which takes on the dtype of the arrays beside it."""
    kind = value.kind if isinstance(value, Number) else type(value)
    return kind if kind in (int, float, complex) else None


def as_operand(value: Any) -> Any:
    """A `Symbol`, unless it is a Python number that is yet to get a dtype."""
    return value if weak_type(value) else as_symbol(value)


def common_dtype(*operands: Any) -> DType:
    return np.result_type(*[kind() if (kind := weak_type(each)) else as_symbol(each).dtype for each in operands])


def as_dtype(dtype: DTypeLike) -> DType:
    if (result := np.dtype(dtype)) not in C_TYPES:
        raise InvalidJobError(f"devices have no dtype {result}; they take booleans, and native numbers of 8 to 64 bits")
    return result


def refuse_complex(*dtypes: DType) -> None:
    if any(dtype.kind == "c" for dtype in dtypes):
        raise InvalidJobError("a pipeline can only move complex numbers; pass the real and imaginary parts apart")


def as_size(value: Any) -> SizeLike:
    return value if isinstance(value, Size) else operator.index(value)


def as_sizes(value: Any) -> tuple[SizeLike, ...]:
    """One whole number, or a sequence of them."""
    return tuple(map(as_size, as_list(value)))


def as_list(value: Any) -> list[Any]:
    return list(value) if is_sequence(value) else [value]


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray | Symbol) and value.ndim > 0)


def as_shape(value: Any) -> Shape:
    shape = as_sizes(value)
    if any(size < 0 for size in shape):
        raise InvalidJobError(f"{shape} has a negative size")
    return shape


def as_axis(axis: Any, ndim: int) -> int:
    return np.lib.array_utils.normalize_axis_index(operator.index(axis), ndim)


def as_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    return np.lib.array_utils.normalize_axis_tuple(as_sizes(axes), ndim)


def are_same_sizes(first: Iterable[SizeLike], second: Iterable[SizeLike]) -> bool:
    """By what is known already: this notes no guard."""
    first, second = [*map(simplified, first)], [*map(simplified, second)]
    return len(first) == len(second) and all(map(is_same, first, second))


def require(name: str, value: Any, *supported: Any) -> None:
    """Refuse any other value of a keyword argument."""
    if isinstance(value, Traced) or value not in supported:
        raise InvalidJobError(f"{name}={value!r} is not supported; use {' or '.join(map(repr, supported))}")
