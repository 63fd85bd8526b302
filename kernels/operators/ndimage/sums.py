"""Weighted sums and means of neighbourhoods, each in the cheapest dtype that gives SciPy's result."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import Array, DType
from clspool.kernels.graph import nodes
from clspool.kernels.graph.nodes import Node
from clspool.kernels.operators.ndimage.arguments import Output, converted, output_dtype, result
from clspool.kernels.operators.ndimage.neighbourhoods import Neighbourhood
from clspool.kernels.operators.numpy_functions.operands import as_node
from clspool.kernels.tracing.symbol import Symbol

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
# Each dtype, with the largest sum of whole numbers that is exact both in it and in SciPy's float64.
_EXACT = ((_FLOAT32, 2**24), (np.dtype(np.int32), 2**31 - 1), (np.dtype(np.int64), 2**53))
_LARGEST_ROUNDED = 2**20  # up to here, the errors of a sum in float32 stay well below one
_LEAST_SEPARATED = 26  # weights from which a pass for each axis is faster than one over the box


class Pass(NamedTuple):
    """The `weights` have the box's shape, and are float64, complex128 or per-job. Without any, it is the mean."""

    neighbourhood: Neighbourhood
    weights: Any = None


def summed(node: Node, passes: Sequence[Pass], output: Output) -> Symbol:
    """The result of the passes in turn. As in SciPy, each is stored in the output's dtype."""
    dtype = output_dtype(output, node.dtype)
    if dtype.kind != "c" and any(np.iscomplexobj(each) for each in (Symbol(node), *(each.weights for each in passes))):
        if isinstance(output, Symbol):
            raise InvalidJobError(f"output has dtype {dtype}; it must be complex, as the result is")
        output = dtype = np.promote_types(dtype, np.complex64)
    if dtype == np.uint64 and any(_is_derivative(each.weights) for each in passes[:-1]):
        raise InvalidJobError("a negative sum would wrap to a uint64 that the next pass rounds; give a signed output")
    for each in passes:
        node = _complex_pass(node, each, dtype) if dtype.kind == "c" else _real_pass(node, each, dtype)
    return result(node if passes else nodes.cast(node, dtype), output, dtype)


def added(first: Node, second: Node) -> Node:
    """As `first += second`, also for complex numbers."""
    if first.dtype.kind != "c":
        total = Symbol(first)
        return np.add(total, Symbol(second), out=total).node  # type: ignore[call-overload, no-any-return]
    pairs = zip(_parts(first), _parts(nodes.cast(second, first.dtype)), strict=True)
    return nodes.formula("complex", first.dtype, *[added(*pair) for pair in pairs])


def conjugate(weights: Any) -> Any:
    if not isinstance(weights, Symbol) or weights.dtype.kind != "c":
        return weights.conj()
    real, imaginary = _split(weights)
    return Symbol(nodes.formula("complex", weights.dtype, real.node, (-imaginary).node))


def _complex_pass(node: Node, whole: Pass, dtype: DType) -> Node:
    neighbourhood, weights = whole
    part_dtype, cval = np.finfo(dtype).dtype, neighbourhood.cval
    cvals = _split(cval) if node.dtype.kind == "c" else [cval]
    terms: list[list[Node]] = [[], []]
    for i, part in enumerate(_parts(node)):
        own = neighbourhood._replace(cval=cvals[i] if i < len(cvals) else 0.0)
        for j, factors in enumerate(_split(weights)):
            terms[(i + j) % 2].append(_real_pass(part, Pass(own, -factors if i and j else factors), part_dtype))
    sums = [functools.reduce(added, each) if each else nodes.zeros(node.shape, part_dtype) for each in terms]
    return nodes.formula("complex", dtype, *sums)


def _split(value: Any) -> list[Any]:
    """A real value alone, or the two parts of a complex one."""
    if not np.iscomplexobj(value):
        return [value]
    return [*map(Symbol, _parts(value.node))] if isinstance(value, Symbol) else [value.real, value.imag]


def _parts(node: Node) -> Sequence[Node]:
    if node.dtype.kind != "c":
        return [node]
    if node.detail == "complex":
        return node.operands
    return [nodes.formula(name, np.finfo(node.dtype).dtype, node) for name in ("real", "imag")]


def _real_pass(node: Node, whole: Pass, dtype: DType) -> Node:
    neighbourhood, weights = whole
    if dtype.kind == "b":  # SciPy's next pass reads the byte that it stored, which may be more than 1
        dtype = np.dtype(np.uint8)
    if weights is None and dtype.kind != "f":
        return converted(_whole_mean(node, neighbourhood, dtype), dtype)
    if weights is None:
        weights = np.full(neighbourhood.sizes, 1 / math.prod(neighbourhood.sizes))
    if neighbourhood.footprint is not None and not neighbourhood.footprint.any():
        return nodes.zeros(node.shape, dtype)
    working = _sum_dtype(node.dtype, dtype, weights, neighbourhood.cval)
    border = neighbourhood.border(working)
    if isinstance(weights, Symbol):
        return converted(neighbourhood.filtered("correlate", node, border, as_node(weights, working)), dtype)
    name = "average" if _is_average(weights, neighbourhood, working) else "correlate"
    if not (factors := _factors(weights, working)):
        return converted(neighbourhood.filtered(name, node, border, _rounded(weights, working)), dtype)
    for axis, factor in zip(neighbourhood.long_axes, factors, strict=True):
        node = neighbourhood.along(axis).filtered(name, node, border, _rounded(factor, working))
        if name != "average":  # the next pass reads sums of the border's value
            border = nodes.formula("multiply", working, border, as_node(factor.sum(), working))
    return converted(node, dtype)


def _rounded(weights: Array, dtype: DType) -> Node:
    """On the host, since the device may lack float64."""
    with np.errstate(over="ignore"):
        return as_node(weights.astype(dtype))


def _whole_mean(node: Node, neighbourhood: Neighbourhood, dtype: DType) -> Node:
    """The mean for an integer result. The sum is divided last, so that a mean that is whole stays so."""
    count, cval = math.prod(neighbourhood.sizes), neighbourhood.cval
    largest = count * _largest(node.dtype, cval)
    if node.dtype.kind == "f" or not _is_whole(cval) or largest > 2**53:
        working = _sum_dtype(node.dtype, dtype, np.ones(count), cval)
        total = neighbourhood.filtered("add", node, neighbourhood.border(working))
        return nodes.formula("divide", working, total, as_node(count, working))
    working = np.dtype(np.int32 if largest < 2**31 else np.int64)
    sums: Any = Symbol(neighbourhood.filtered("add", node, neighbourhood.border(working)))
    is_signed = node.dtype.kind == "i" or cval < 0
    if largest <= 2**21:
        # Multiplying is far cheaper than dividing, and the half keeps its errors from crossing a whole number.
        sums = sums.astype(np.float32)
        return as_node((sums + (np.copysign(0.5, sums) if is_signed else 0.5)) * (1 / count))
    return as_node(np.sign(sums) * (abs(sums) // count) if is_signed else sums // count)


def _sum_dtype(source: DType, output: DType, weights: Any, cval: Any) -> DType:
    if _FLOAT64 in (source, output):
        return _FLOAT64
    largest = _largest(output) if output.kind != "f" else 0
    if source.kind != "f" and not (isinstance(weights, Symbol) and weights.dtype.kind == "f"):
        gain = weights.size * _largest(weights.dtype) if isinstance(weights, Symbol) else np.abs(weights).sum()
        largest = gain * _largest(source, cval)
        if _is_whole(cval) and (isinstance(weights, Symbol) or _is_whole(weights)):
            return next((dtype for dtype, limit in _EXACT if largest <= limit), _FLOAT64)
    is_enough = np.can_cast(source, _FLOAT32) and (output.kind == "f" or largest <= _LARGEST_ROUNDED)
    return _FLOAT32 if is_enough else _FLOAT64


def _largest(dtype: DType, cval: Any = 0.0) -> float:
    """The largest magnitude among a dtype's values and the border's."""
    if dtype.kind == "f":
        return math.inf
    own = 1 if dtype.kind == "b" else max(np.iinfo(dtype).max, -np.iinfo(dtype).min)
    return max(own, abs(cval)) if isinstance(cval, float) else own


def _is_whole(value: Any) -> bool:
    """False for what differs from job to job."""
    return isinstance(value, float | np.ndarray) and bool(np.all(np.isfinite(value) & (np.trunc(value) == value)))


def _is_derivative(weights: Array | None) -> bool:
    return weights is not None and weights.min() < 0 and not _is_whole(weights)


def _is_average(weights: Array, neighbourhood: Neighbourhood, dtype: DType) -> bool:
    if dtype.kind != "f" or weights.min() < 0 or not weights[neighbourhood.before]:
        return False
    return bool(abs(weights.sum() - 1) <= 4 * np.finfo(dtype).eps)


def _factors(weights: Array, dtype: DType) -> list[Array]:
    """A line along each long axis, if the weights are positive and their product. Whole ones give whole lines."""
    long_axes = [axis for axis, size in enumerate(weights.shape) if size > 1]
    if weights.size < _LEAST_SEPARATED or len(long_axes) < 2 or not 2**-52 < weights.min() <= weights.max() < 2**24:
        return []
    sums = [weights.sum(tuple(set(long_axes) - {axis}), keepdims=True) for axis in long_axes]
    is_whole = _is_whole(weights)
    lines = [each / (np.gcd.reduce(each.astype(np.int64), None) if is_whole else each.sum()) for each in sums]
    lines[0] *= weights.sum() / math.prod(each.sum() for each in lines)
    tolerance = 0 if is_whole else 4 * np.finfo(dtype).eps
    return lines if np.allclose(functools.reduce(np.multiply, lines), weights, tolerance, 0) else []
