"""Arithmetic, logic, casts and activations."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.graph import nodes
from clspool.kernels.operators.onnx.layout import keeps_layout
from clspool.kernels.operators.onnx.table import F, operator
from clspool.kernels.tracing.symbol import Symbol

_UNARY = {
    **{name: getattr(np, name.lower()) for name in ("Abs", "Ceil", "Floor", "Sign", "Sqrt", "Reciprocal", "IsNaN")},
    **{name: getattr(np, name.lower()) for name in ("Exp", "Expm1", "Log", "Log1p")},
    **{name: getattr(np, name.lower()) for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")},
    **{name: getattr(np, name.lower()) for name in ("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh")},
    "Neg": np.negative,
    "Round": np.rint,
    "Not": np.logical_not,
    "BitwiseNot": np.invert,
}
_BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Sum": np.add,
    "Max": np.maximum,
    "Min": np.minimum,
}


def elementwise(*names: str, **keywords: Any) -> Callable[[F], F]:
    return lambda function: operator(*names, **keywords)(keeps_layout(function))


def in_float32(function: F) -> F:
    """For a function of several steps, which would lose too much if each were rounded to float16."""

    @functools.wraps(function)
    def widened(x: Any, *others: Any, **keywords: Any) -> Any:
        if x.dtype != np.float16:
            return function(x, *others, **keywords)
        operands = (each.astype(np.float32) if getattr(each, "dtype", "") == x.dtype else each for each in (x, *others))
        result = function(*operands, **keywords)
        return [each.astype(x.dtype) for each in result] if isinstance(result, list) else result.astype(x.dtype)

    return widened  # type: ignore[return-value]


def _unary(function: np.ufunc) -> Callable[..., Any]:
    return lambda x: function(x)


def _of_several(function: np.ufunc) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(function, operands)


for _name, _function in _UNARY.items():
    elementwise(_name)(_unary(_function))
for _name, _function in _BINARY.items():
    elementwise(_name, takes_sizes=True)(_of_several(_function))


@elementwise("Div", takes_sizes=True)
def divide(a: Any, b: Any) -> Any:
    if a.dtype.kind == "f":
        return a / b
    if object in (a.dtype, b.dtype):
        return np.frompyfunc(lambda x, y: x // y if x >= 0 and y > 0 else math.trunc(int(x) / int(y)), 2, 1)(a, b)
    return (a - np.fmod(a, b)) // b  # towards zero


@elementwise("Mod")
def modulo(a: Any, b: Any, *, fmod: int) -> Any:
    return np.fmod(a, b) if fmod else np.remainder(a, b)


@elementwise("Pow")
def power(x: Any, y: Any) -> Any:
    if isinstance(y, np.ndarray) and y.shape == () and y in (2, 3):
        return x * x if y == 2 else x * x * x
    is_alike = x.dtype.kind == "f" or y.dtype.kind != "f"
    return np.power(x, y.astype(x.dtype)) if is_alike else np.power(x, y).astype(x.dtype)


@elementwise("Mean")
def mean(*operands: Any) -> Any:
    return functools.reduce(np.add, operands) / len(operands)


@elementwise("BitShift")
def shift(x: Any, y: Any, *, direction: str) -> Any:
    return {"LEFT": np.left_shift, "RIGHT": np.right_shift}[direction](x, y)


@elementwise("IsInf")
def is_infinite(x: Any, *, detect_negative: int, detect_positive: int) -> Any:
    return ((x == -np.inf) & bool(detect_negative)) | ((x == np.inf) & bool(detect_positive))


@elementwise("Where", takes_sizes=True)
def where(condition: Any, x: Any, y: Any) -> Any:
    return np.where(condition, x, y)


@elementwise("Cast", takes_sizes=True)
def cast(x: Any, *, to: np.dtype[Any], saturate: int = 1, round_mode: str = "") -> Any:
    """The last two are for the floats of 8 bits, which are refused anyway."""
    if x.dtype == object:
        return x if to == np.int64 else np.array([int(each) for each in x.flat]).reshape(x.shape).astype(to)
    return x.astype(to)


@operator("CastLike")
def cast_like(x: Any, target: Any, *, saturate: int = 1, round_mode: str = "") -> Any:
    return cast(x, to=target.dtype)


@elementwise("BitCast")
def reinterpret(x: Any, *, to: np.dtype[Any]) -> Any:
    if to.itemsize != x.dtype.itemsize:
        raise InvalidJobError(f"{x.dtype} and {to} differ in size")
    return x.view(to)


@elementwise("Clip")
def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


@elementwise("Relu")
def relu(x: Any) -> Any:
    return np.maximum(x, 0)


@elementwise("LeakyRelu", "PRelu")
def leaky_relu(x: Any, alpha: Any) -> Any:
    return np.where(x < 0, x * alpha, x)


@elementwise("Elu")
def elu(x: Any, *, alpha: float) -> Any:
    return np.where(x < 0, alpha * np.expm1(x), x)


@elementwise("Sigmoid")
@in_float32
def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


@elementwise("Swish")
@in_float32
def swish(x: Any, *, alpha: float = 1) -> Any:
    return x * sigmoid(x if alpha == 1 else alpha * x)


@elementwise("HardSigmoid")
def hard_sigmoid(x: Any, *, alpha: float, beta: float) -> Any:
    return np.clip(alpha * x + beta, 0, 1)


@elementwise("HardSwish")
@in_float32
def hard_swish(x: Any) -> Any:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@elementwise("Softplus")
def softplus(x: Any) -> Any:
    return np.logaddexp(x, 0)


@elementwise("Erf")
@in_float32
def erf(x: Any) -> Any:
    if isinstance(x, Symbol):
        return Symbol(nodes.formula("erf", x.dtype, x.node))
    return np.vectorize(math.erf, [x.dtype])(x)


@elementwise("Gelu")
@in_float32
def gelu(x: Any, *, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))
