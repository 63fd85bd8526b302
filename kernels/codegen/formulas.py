"""OpenCL C for NumPy's element-wise functions, with NumPy's results. No input makes one trap or undefined.

A formula has the name of its ufunc, and takes the dtypes of one of that ufunc's loops.
"""

import re
from collections.abc import Sequence

import numpy as np

from clspool.kernels.authoring.dtypes import C_TYPES, DType
from clspool.kernels.authoring.target import Target
from clspool.kernels.codegen.library import BUILT_INS, SUFFIXES, Library

_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}

# These give a float16 for float16 operands with no rounding.
_NEVER_ROUNDED = {
    *("positive", "negative", "conjugate", "absolute", "fabs", "sign", "copysign", "heaviside", "clip"),
    *("rint", "floor", "ceil", "trunc", "modf_fraction"),
}
_COMPLEX = {"real": "{}.x", "imag": "{}.y", "complex": "({type})({}, {})"}
_CHEAP = {
    *_COMPARISONS,
    *_NEVER_ROUNDED,
    *("cast", "view", "where", "add", "subtract", "multiply", "square", "maximum", "minimum", "fmax", "fmin"),
    *("logical_not", "logical_and", "logical_or", "logical_xor", "isnan", "isinf", "isfinite", "signbit"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
    *("deg2rad", "radians", "rad2deg", "degrees", "multiply_add"),
}
NAMES = frozenset(
    {
        *_CHEAP,
        *BUILT_INS,
        *("divide", "reciprocal", "floor_divide", "remainder", "float_power", "gcd", "lcm", "bitwise_count"),
        *("logaddexp", "logaddexp2", "nextafter", "spacing", "ldexp", "frexp_mantissa", "frexp_exponent"),
    }
)

# A function that only applies one of C's operators reads better in place of its call.
_ONE_OPERATOR = re.compile(r"\{ return ([-!]?)a(?:( \S+ )b)?; \}")
_FLOAT16, _FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)


def value_type(dtype: DType) -> str:
    """The C type of a value in a kernel. A bool is 0 or 1, and a float16 is a float that needs no more bits."""
    return "float" if dtype == _FLOAT16 else C_TYPES[dtype]


def stored_type(dtype: DType) -> str:
    """The C type of an element in memory."""
    return "ushort" if dtype == _FLOAT16 else C_TYPES[dtype]


def options(target: Target) -> tuple[str, ...]:
    """The build options that a program of formulas needs."""
    return ("-cl-fp32-correctly-rounded-divide-sqrt",) if "exact_divide_sqrt" in target.features else ()


def is_cheap(name: str, dtype: DType) -> bool:
    """Whether a formula with a result of `dtype` takes so few instructions that repeating it beats storing it."""
    return (name in _CHEAP or name in _COMPLEX) and (dtype != _FLOAT16 or name in _NEVER_ROUNDED or name == "where")


class Definitions:
    """Writes the expressions of one program, and collects the functions that they call."""

    def __init__(self, target: Target) -> None:
        self._library = Library(target)

    @property
    def source(self) -> str:
        """The functions, to follow the prelude and `#pragma OPENCL FP_CONTRACT OFF`."""
        return self._library.source

    def decode(self, dtype: DType, expression: str) -> str:
        """The value of a stored element."""
        if dtype == _FLOAT16:
            return self._library.link(f"decode_half({expression})")
        return f"(({expression}) != 0)" if dtype.kind == "b" else expression

    def encode(self, dtype: DType, expression: str) -> str:
        """The element to store for a value."""
        return self._library.link(f"encode_half({expression})") if dtype == _FLOAT16 else expression

    def call(self, name: str, operands: Sequence[DType], result: DType, arguments: Sequence[str]) -> str:
        """The formula `name` of the variables `arguments`, to be assigned to a `value_type(result)`."""
        if name == "where":
            return "{} ? {} : {}".format(*arguments)
        if name in _COMPLEX:
            return _COMPLEX[name].format(*arguments, type=value_type(result))
        if name == "view":
            return self.decode(result, f"as_{stored_type(result)}({self.encode(operands[0], arguments[0])})")
        if name == "cast":
            return self._library.link(_cast(operands[0], result, arguments[0]))
        if name in _COMPARISONS and operands[0] != operands[1]:
            return self._library.link(_compare_int64_with_uint64(_COMPARISONS[name], operands[0], *arguments))
        if operands[0] != _FLOAT16 or self._library.find(name, _FLOAT16):
            return self._library.link(self._apply(name, operands[0], arguments))
        in_float = self._apply(name, _FLOAT32, arguments)
        is_rounded = result == _FLOAT16 and name not in _NEVER_ROUNDED
        return self._library.link(f"round_to_half_float({in_float})" if is_rounded else in_float)

    def _apply(self, name: str, dtype: DType, arguments: Sequence[str]) -> str:
        definition = self._library.find(name, dtype) if dtype in SUFFIXES else None
        if definition is None and not (dtype.kind == "f" and name in BUILT_INS):
            raise NotImplementedError(f"there is no formula {name} for {dtype}")
        if operator := _ONE_OPERATOR.search(definition or ""):
            prefix, infix = operator.groups("")
            return prefix + infix.join(arguments)
        return f"{name}_{SUFFIXES[dtype]}({', '.join(arguments)})"


def _compare_int64_with_uint64(operator: str, first: DType, a: str, b: str) -> str:
    if first.kind == "i":
        return f"compare_with_ulong({a}, {b}) {operator} 0"
    return f"0 {operator} compare_with_ulong({b}, {a})"


def _cast(source: DType, result: DType, value: str) -> str:
    if source == result or (source, result) == (_FLOAT16, _FLOAT32):
        return value
    if source.kind == result.kind == "c":
        return f"convert_{value_type(result)}({value})"
    if source.kind == "c":
        raise NotImplementedError(f"there is no cast from {source} to {result}")
    if result.kind == "c":
        return f"({value_type(result)})({_cast(source, np.finfo(result).dtype, value)}, 0)"
    if result.kind == "b":
        return f"{value} != 0"
    if result == _FLOAT16 and source.itemsize > 1:
        # An integer that a float must round is far beyond the largest float16, so it is not rounded twice.
        return f"round_to_half_{'double' if source == np.float64 else 'float'}({value})"
    if source.kind == "f" and result.kind != "f":
        # Like x86, this goes through the first of these that holds the result's dtype, and then wraps.
        wide = next(np.dtype(each) for each in (np.int32, np.int64, np.uint64) if np.can_cast(result, each))
        return _cast(wide, result, f"to_{C_TYPES[wide]}_{value_type(source)}({value})")
    return f"({value_type(result)}){value}"
