"""Computes a graph with NumPy, so that thousands of traces can be checked without compiling any."""

import math
import operator

import numpy as np

from clspool.kernels.authoring.sizes import terms_of
from clspool.kernels.graph.nodes import Kind
from tests.kernels.tracing import programs

_INDEX_FUNCTIONS = {min: np.minimum, max: np.maximum, operator.floordiv: np.floor_divide, operator.mod: np.mod}
_PAD_MODES = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap", "constant": "constant"}


def interpret(graph, inputs):
    """The outputs of a graph whose sizes are known. An index outside its operand fails an assertion."""
    values = {}
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            value = values[node] = _value(node, [values[each] for each in node.operands], inputs)
            assert node.kind is Kind.CALL or value.shape == node.shape, node
    return [values[node] for node in graph.outputs]


def _value(node, operands, inputs):
    detail = node.detail
    match node.kind:
        case Kind.INPUT:
            return np.asarray(inputs[detail]).reshape(node.shape)
        case Kind.CONSTANT:
            return detail.array
        case Kind.SCALAR:
            return np.asarray(detail)
        case Kind.POSITION:
            return _index(node.index[0], node.shape)
        case Kind.FORMULA:
            assert all(each.shape == node.shape for each in operands)
            return np.asarray(_formula(detail, node.dtype, *operands)).astype(node.dtype)
        case Kind.MAP:
            index = tuple(_index(each, node.shape) for each in node.index)
            assert all(((each >= 0) & (each < n)).all() for each, n in zip(index, operands[0].shape, strict=True))
            return np.broadcast_to(operands[0][index], node.shape)
        case Kind.RESHAPE:
            return operands[0].reshape(node.shape)
        case Kind.OVERLAY:
            result, axes = operands[0].copy(), zip(node.index, detail, operands[1].shape, strict=True)
            result[np.ix_(*[start + step * np.arange(size) for start, step, size in axes])] = operands[1]
            return result
        case Kind.GATHER:
            source, *indices = operands
            pairs = zip(indices, source.shape, strict=True)
            return np.asarray(source[tuple(each.astype(np.int64).clip(0, size - 1) for each, size in pairs)])
        case Kind.REDUCE:
            return _reduced(operands[0], *detail).reshape(node.shape).astype(node.dtype)
        case Kind.FILTER:
            return _filtered(detail, operands[0].astype(node.dtype), *operands[1:])
        case Kind.CALL:
            return _called(*detail, *operands)
        case Kind.RESULT:
            return np.asarray(operands[0]).astype(node.dtype)


def _index(size, shape):
    def value(atom):
        if atom.function is None:
            return np.indices(shape, sparse=True)[int(atom[1:])]
        first, second = (_index(each, shape) for each in atom.operands)
        assert atom.function in (min, max) or (first >= 0).all(), "a negative index is divided"
        return _INDEX_FUNCTIONS[atom.function](first, second)

    terms = [math.prod(map(value, atoms), start=factor) for atoms, factor in terms_of(size).items()]
    return np.broadcast_to(sum(terms), shape)


def _formula(function, dtype, *operands):
    if function == "view":
        return operands[0].view(dtype)
    if function == "cast" and operands[0].dtype.kind == "f" and dtype == np.uint32:
        return operands[0].astype(np.int64)  # as the kernels wrap what does not fit
    if function == "complex":
        return np.stack(operands, -1).view(dtype)[..., 0]
    if isinstance(function, str):
        return operands[0] if function == "cast" else getattr(np, function)(*operands)
    if function.label == "quantile":
        fraction, whole = np.modf(operands[0] * operands[1].view(np.float64))
        return whole if function.part == "whole" else fraction * 2**61
    return programs.doubled(*operands)


def _reduced(array, name, axes):
    function = getattr(np, name)
    return getattr(function, "reduce", function)(_lines(array, axes), 0)


def _filtered(detail, x, border, weights=None):
    assert border.dtype == x.dtype and (weights is None or (weights.dtype, weights.shape) == (x.dtype, detail.sizes))
    padded = x
    for axis, (size, before, mode) in enumerate(zip(detail.sizes, detail.before, detail.modes, strict=True)):
        widths = [(before, size - 1 - before) if each == axis else (0, 0) for each in range(x.ndim)]
        padded = np.pad(padded, widths, _PAD_MODES[mode], **({"constant_values": border} if mode == "constant" else {}))
    counts = np.frombuffer(detail.footprint or b"\1" * math.prod(detail.sizes), bool).reshape(detail.sizes)
    elements = np.lib.stride_tricks.sliding_window_view(padded, detail.sizes)[..., counts]
    match detail.name:
        case "correlate":
            return np.asarray((elements * weights[counts]).sum(-1, x.dtype))
        case "average":
            centre = np.where(np.isfinite(x), x, 0)
            return centre + ((elements - centre[..., None]) * weights[counts]).sum(-1)
        case "rank":
            return np.sort(elements)[..., detail.rank]
    elements = elements if weights is None else elements + weights[counts]
    return getattr(np, detail.name).reduce(elements, -1, x.dtype)


def _called(op, infos, x, *others):
    match type(op).__name__:
        case "Scan":
            return np.cumsum(x, op.axis, op.dtype)
        case "MatMul" | "MatMulInteger":
            return np.matmul(x, *others, dtype=infos[0].dtype)
        case "BinCounts":
            rows = np.zeros(infos[0].shape)
            rows[0] = np.bincount(x[(x >= 0) & (x < op.bins)].astype(np.intp), minlength=op.bins)
            return rows
        case "OrderStatistics":
            lines = np.sort(_lines(x, range(op.start, op.stop)), 0)
            ranks = others[0].reshape(len(others[0]), -1).clip(0, len(lines) - 1)
            return np.take_along_axis(lines, ranks, 0).reshape(infos[0].shape)
    functions = {"CustomKernel": programs.copied, "Dilate": programs.dilated, "_Join": programs.joined}
    return functions[type(op).__name__](x, *others)


def _lines(array, axes):
    """With these axes as its first, and the others as its second."""
    return np.moveaxis(array, axes, range(len(axes))).reshape(math.prod(array.shape[each] for each in axes), -1)
