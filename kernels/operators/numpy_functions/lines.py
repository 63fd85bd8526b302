"""What all reductions share: their axes, masks, dtypes and results."""

import math
from typing import Any

import numpy as np

from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.authoring.sizes import SizeLike
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node, formula
from clspool.kernels.operators.numpy_functions.operands import (
    as_axes,
    as_dtype,
    as_node,
    cast,
    refuse_complex,
    stored,
)
from clspool.kernels.operators.numpy_functions.ufuncs import as_mask
from clspool.kernels.tracing.symbol import Symbol

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_BYTES_IN_AN_INT32 = 2**23  # so many cannot overflow it


class Lines:
    """The elements of an array that make each result: those along `axis` where `where` is true, perhaps less NaN.

    Its methods give nodes that keep the array's rank, and `result` turns one into what the function returns.
    """

    def __init__(self, a: Any, axis: Any, keepdims: Any = False, where: Any = True, *, skips_nan: bool = False) -> None:
        self.node = as_node(a)
        refuse_complex(self.node.dtype)
        shape = self.node.shape
        self.axes = tuple(range(len(shape))) if axis is None else tuple(sorted(as_axes(axis, len(shape))))
        self.length: SizeLike = math.prod(shape[axis] for axis in self.axes)
        self.mask = self.where = None if where is True else nodes.broadcast_to(as_mask(where), shape)
        self.reduced_shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(shape))
        self.result_shape = [size for axis, size in enumerate(self.reduced_shape) if keepdims or axis not in self.axes]
        self.skips_nan = skips_nan and self.node.dtype.kind == "f"
        if self.skips_nan:
            is_number = formula("equal", bool, self.node, self.node)
            self.mask = formula("logical_and", bool, self.mask, is_number) if self.mask else is_number

    def reduce(self, name: str, values: Node, identity: Any) -> Node:
        """`values` has the array's shape, and `identity` takes the place of each that is left out."""
        if self.mask and (identity or values is not self.mask):
            values = formula("where", values.dtype, self.mask, values, _literal(identity, values.dtype))
        return nodes.reduce(name, values, self.axes) if self.axes else values

    def sum(self, values: Node, dtype: DType) -> Node:
        """In `dtype`, but float16 in float32."""
        if (
            values.dtype.itemsize == 1
            and dtype.kind in "iu"
            and dtype.itemsize > 4
            and self.length <= _BYTES_IN_AN_INT32
        ):
            return cast(self.reduce("add", cast(values, np.dtype(np.int32)), 0), dtype)
        return self.reduce("add", cast(cast(values, dtype), working_dtype(dtype)), 0)

    def count(self) -> Node:
        return self.sum(self.mask, np.dtype(np.int64)) if self.mask else nodes.index_value(self.length)

    def mean(self, values: Node, dtype: DType) -> Node:
        """Integers that cannot overflow an int64 are summed exactly, and faster than as floats."""
        is_exact = dtype.kind == "f" and values.dtype.kind != "f" and values.dtype.itemsize <= 2
        return _divided(self.sum(values, np.dtype(np.int64) if is_exact else dtype), self.count(), dtype)

    def result(self, node: Node, out: Any = None) -> Symbol:
        return stored(nodes.reshape(nodes.broadcast_to(node, self.reduced_shape), self.result_shape), out, "unsafe")


def working_dtype(dtype: DType) -> DType:
    return _FLOAT32 if dtype == np.float16 else dtype


def sum_dtype(given: DType, dtype: Any, out: Any) -> DType:
    """The dtype that NumPy sums or multiplies in."""
    if dtype is not None:
        result = as_dtype(dtype)
    else:
        result = np.sum(np.ones(1, given)).dtype if out is None else np.result_type(given, out.dtype)
    refuse_complex(result)
    return result


def mean_dtype(given: DType, dtype: Any = None, out: Any = None) -> DType:
    return _FLOAT64 if dtype is None and given.kind != "f" else sum_dtype(given, dtype, out)


def _divided(total: Node, count: Node, dtype: DType) -> Node:
    """In the `working_dtype`."""
    floats = working_dtype(dtype) if dtype.kind == "f" else _FLOAT64
    return cast(formula("divide", floats, cast(total, floats), cast(count, floats)), working_dtype(dtype))


def _literal(value: Any, dtype: DType) -> Node:
    """Equal scalars are not merged, but equal indices are. So a mean and a deviation can share their masked sum."""
    return cast(nodes.index_value(0), dtype) if value == 0 else as_node(value, dtype)
