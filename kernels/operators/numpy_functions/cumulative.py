"""Running sums and products."""

import functools
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.graph import nodes
from clspool.kernels.operators.numpy_functions.lines import sum_dtype, working_dtype
from clspool.kernels.operators.numpy_functions.operands import as_axis, as_node, cast, refuse_complex, stored
from clspool.kernels.operators.numpy_functions.scan import Scan
from clspool.kernels.tracing.protocols import implements
from clspool.kernels.tracing.symbol import Symbol
from clspool.kernels.tracing.tracer import tracer


def _running(is_product: bool, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Symbol:
    node = as_node(a)
    refuse_complex(node.dtype)
    node = nodes.reshape(node, [node.size]) if axis is None or not node.ndim else node
    axis, dtype = as_axis(axis or 0, node.ndim), sum_dtype(node.dtype, dtype, out)
    if "f" in (node.dtype.kind, dtype.kind) or dtype.kind == "b":  # the kernel widens integers itself
        node = cast(cast(node, dtype), working_dtype(dtype))
    scan = Scan(axis, np.dtype(np.int64) if dtype.kind == "b" else working_dtype(dtype), is_product)
    return stored(cast(tracer().apply(scan, [node])[0], dtype), out, "unsafe")


def _running_without_nan(is_product: bool, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Symbol:
    numbers = np.where(np.isnan(a), int(is_product), a) if as_node(a).dtype.kind == "f" else a
    return _running(is_product, numbers, axis, dtype, out)


def _accumulate(is_product: bool, a: Any, *, axis: Any = 0, dtype: Any = None, out: Any = (None,)) -> Symbol:
    return _running(is_product, a, as_axis(axis, as_node(a).ndim), dtype, out[0])


def _cumulative(
    is_product: bool, x: Any, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: Any = False
) -> Symbol:
    if axis is None and as_node(x).ndim > 1:
        raise InvalidJobError("an array of more than one dimension needs an axis")
    if not include_initial:
        return _running(is_product, x, axis, dtype, out)
    node = _running(is_product, x, axis, sum_dtype(as_node(x).dtype, dtype, out)).node
    starts = [int(each == as_axis(axis or 0, node.ndim)) for each in range(node.ndim)]
    shape = tuple(size + start for size, start in zip(node.shape, starts, strict=True))
    return stored(
        nodes.overlay(nodes.broadcast_to(as_node(is_product, node.dtype), shape), node, starts), out, "unsafe"
    )


for _is_product, _ufunc, _name in [(False, np.add, "sum"), (True, np.multiply, "prod")]:
    implements(getattr(np, f"cum{_name}"), f"cum{_name}")(functools.partial(_running, _is_product))
    implements(getattr(np, f"nancum{_name}"))(functools.partial(_running_without_nan, _is_product))
    implements((_ufunc, "accumulate"))(functools.partial(_accumulate, _is_product))
    if hasattr(np, f"cumulative_{_name}"):  # since NumPy 2.1
        implements(getattr(np, f"cumulative_{_name}"))(functools.partial(_cumulative, _is_product))
