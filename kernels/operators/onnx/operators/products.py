"""Matrix products."""

import math
from typing import Any

import numpy as np

from clspool.kernels.operators.network.epilogue import Epilogue
from clspool.kernels.operators.network.matmul import FusedMatMul
from clspool.kernels.operators.network.product_variants import Precision
from clspool.kernels.operators.numpy_functions.operands import as_symbol
from clspool.kernels.operators.onnx.layout import keeps_layout
from clspool.kernels.operators.onnx.operators import elementwise
from clspool.kernels.operators.onnx.operators.attention import attended
from clspool.kernels.operators.onnx.operators.elementwise import in_float32
from clspool.kernels.operators.onnx.table import operator

_FUNCTIONS: dict[str, Any] = {"gelu": elementwise.gelu, "silu": elementwise.swish, "hardswish": elementwise.hard_swish}
NO_EPILOGUE = Epilogue()


@keeps_layout
def finished(sums: Any, bias: Any, residual: Any, *, epilogue: Epilogue) -> Any:
    """What a tuned kernel would do itself."""
    for term in (each for each in (bias, residual) if each is not None):
        sums = sums + term
    sums = _FUNCTIONS[epilogue.function](sums) if epilogue.function else sums
    sums = sums if epilogue.slope == 1 else elementwise.leaky_relu(sums, epilogue.slope)
    return elementwise.clip(sums, *(None if np.isinf(each) else each for each in epilogue[:2]))


@operator("MatMul", needs_device=True)
@in_float32
def matmul(
    a: Any, b: Any, bias: Any = None, residual: Any = None, *, precision: Precision, epilogue: Epilogue = NO_EPILOGUE
) -> Any:
    """Only a pass gives it more than `a` and `b`."""
    is_tuned = a.dtype == b.dtype == np.float32 and min(a.ndim, b.ndim) >= 2 and a.size and b.size
    if not (is_tuned and (b.ndim == 2 or a.shape[:-2] == b.shape[:-2])):
        return finished(a @ b, bias, residual, epilogue=epilogue)
    if bias is None and (result := attended(as_symbol(a).node, as_symbol(b).node) if b.ndim == 4 else None) is not None:
        return finished(result, None, residual, epilogue=epilogue)
    if residual is not None and residual.shape != (*a.shape[:-1], b.shape[-1]):
        return finished(matmul(a, b, bias, precision=precision), None, residual, epilogue=epilogue)
    return FusedMatMul(precision=precision, epilogue=epilogue)(a, b, *added_terms(b.shape[-1], bias, residual))


def added_terms(columns: int, bias: Any, residual: Any) -> list[Any]:
    """A tuned operator's last inputs."""
    if residual is None:
        return [] if bias is None else [bias]
    return [np.zeros(int(columns), np.float32) if bias is None else bias, residual]


@operator("Gemm", needs_device=True)
@in_float32
def gemm(
    a: Any, b: Any, c: Any = None, *, alpha: float, beta: float, transA: int, transB: int, precision: Precision
) -> Any:
    product = matmul(a.T if transA else a, as_symbol(b).T if transB else b, precision=precision)
    product = product if alpha == 1 else alpha * product
    return (product if c is None or beta == 0 else product + (c if beta == 1 else beta * c)).astype(a.dtype)


@operator("Einsum")
def einsum(*operands: Any, equation: str, precision: Precision) -> Any:
    given, _, result = equation.replace(" ", "").partition("->")
    labels = given.split(",")
    is_plain = len(labels) == 2 and "." not in equation and all(len(set(each)) == len(each) for each in labels)
    if not (is_plain and result and set(labels[0]) ^ set(labels[1]) <= set(result) and operands[0].dtype == np.float32):
        return np.einsum(equation, *operands)
    # Each label is of the batch, of the rows, of the columns or summed, so it is one product.
    (left, right), sizes = labels, dict[str, Any]()
    for own, operand in zip(labels, operands, strict=True):
        if any(sizes.setdefault(label, size) != size for label, size in zip(own, operand.shape, strict=True)):
            return np.einsum(equation, *operands)
    batch, summed = ([each for each in left if each in right and (each in result) == kept] for kept in (True, False))
    rows, columns = [each for each in left if each not in right], [each for each in right if each not in left]

    def stacked(operand: Any, own: str, *groups: list[str]) -> Any:
        ordered = operand.transpose([own.index(label) for group in groups for label in group])
        return ordered.reshape([math.prod(sizes[label] for label in group) for group in groups])

    if all(isinstance(each, np.ndarray) for each in operands):
        return np.einsum(equation, *operands)
    a, b = stacked(operands[0], left, batch, rows, summed), stacked(operands[1], right, batch, summed, columns)
    order = [*batch, *rows, *columns]
    product = matmul(a, b, precision=precision).reshape([sizes[label] for label in order])
    return product.transpose([order.index(label) for label in result])
