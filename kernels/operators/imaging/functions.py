"""Lets an expression call OpenCL's functions with any mix of integers and floats.

OpenCL has no `abs` of a float or `sqrt` of an integer, and finds `max(x, 0)` ambiguous. So each call goes to a function
of ours with an overload for every mix of types. A macro would repeat its arguments, so nested calls would grow
exponentially.
"""

import itertools
import re
from typing import NamedTuple

import numpy as np

from clspool.kernels.authoring.dtypes import DType

_INTEGERS = ("int", "uint", "long", "ulong")  # C promotes the smaller ones
_TYPES = (*_INTEGERS, "float", "double")
_PREFIX = "clspool_"  # of our functions, until `adapt` gives them its own

_ROUNDINGS = ("ceil", "floor", "rint", "round", "trunc")
_TESTS = ("isfinite", "isinf", "isnan", "signbit")
_NAMES_BY_ARGUMENTS = {
    1: "acos acosh acospi asin asinh asinpi atan atanh atanpi cbrt cos cosh cospi degrees erf erfc exp exp10 exp2 expm1"
    " fabs lgamma log log10 log1p log2 logb radians rsqrt sign sin sinh sinpi sqrt tan tanh tanpi tgamma",
    2: "atan2 atan2pi copysign fdim fmax fmin fmod hypot ldexp pow pown powr remainder rootn step",
    3: "fma mad mix smoothstep",
}
_FLOAT_FUNCTIONS = {name: count for count, names in _NAMES_BY_ARGUMENTS.items() for name in names.split()}
_ARGUMENTS = {**_FLOAT_FUNCTIONS, **dict.fromkeys((*_ROUNDINGS, *_TESTS, "abs"), 1), "max": 2, "min": 2, "clamp": 3}

# A driver may give 2.9999 for log10(1000), which would truncate to 2. These say when the whole number n is exact.
_IS_EXACT = {
    "sqrt": "n * n == a",
    "cbrt": "n * n * n == a",
    "hypot": "n * n == a * a + b * b",
    "log2": "clspool_power(2, n) == a",
    "log10": "clspool_power(10, n) == a",
}
_POWERS = {"pow": "a, b", "pown": "a, b", "exp2": "2, a", "exp10": "10, a"}
# The power if it is a whole number that REAL holds exactly, or else NaN.
_POWER = """
INLINE REAL clspool_power(REAL base, REAL exponent) {
    if (base != rint(base) || !(exponent >= 0 && exponent < 64) || exponent != (int)exponent) return NAN;
    REAL power = 1;
    for (int bits = exponent; bits; bits >>= 1, base *= base) power *= bits & 1 ? base : 1;
    return fabs(power) <= (sizeof(REAL) == 4 ? 0x1p24f : 0x1p53f) ? power : NAN;
}"""

# With scalars, `select` is C's conditional, which takes any mix of types.
_SELECT = f"#define {_PREFIX}select(a, b, c) ((c) ? (b) : (a))"

_CALL = re.compile(rf"\b({'|'.join(_ARGUMENTS)}|select)(?=\s*\()")
_VECTOR = re.compile(r"(char|short|int|long|float|double)(2|3|4|8|16)(?![0-9])")
_SMALL_INTEGER = re.compile("char|short")
# Functions whose result depends on an integer's exact type.
_NEEDS_EXACT_TYPES = re.compile(
    r"\b(abs_diff|(add|sub|mad)_sat|as_\w+|bitselect|clz|r?hadd|(mad|mul)(24|_hi)|popcount|rotate|sizeof|upsample)\s*\("
)
# Signs of arithmetic that is meant to wrap around, as a hash's does.
_WRAPS = re.compile(r"\b(uint|ulong|unsigned|0x\w{8,}|\d\w*ul*)\b|<<|~|\*.*(>>|[%^])", re.I)
_DOUBLE_LITERAL = re.compile(
    r"(?<![\w.])((\d+\.\d*|\.\d+)(e[-+]?\d+)?|\d+e[-+]?\d+|0x[\da-f.]+p[-+]?\d+)(?![\w.])", re.I
)


class Adapted(NamedTuple):
    """The rewritten `code`, the `functions` that it calls, and its parts that were `narrowed` from double to float."""

    code: str
    functions: str
    narrowed: tuple[str, ...]


def adapt(code: str, source: DType, result: DType, prefix: str, *, has_double: bool) -> Adapted:
    """Rewrite `code` for an input of dtype `source` and an output of dtype `result`. Our functions get `prefix`."""
    wants_double = np.result_type(source, source if source.kind == "f" else result, np.float32) == np.float64
    narrowed = []
    if not has_double:
        narrowed = [match[0] for match in _DOUBLE_LITERAL.finditer(code)]
        if wants_double:
            narrowed += [f"{call[0]}() of an integer" for call in _CALL.finditer(code) if _may_make_a_float(call)]
        code = _DOUBLE_LITERAL.sub(r"\g<0>f", code)
    ours = {call.start(): name for call in _CALL.finditer(code) if (name := _our_function(call, result))}
    names = list(dict.fromkeys(ours.values()))
    if not names:
        return Adapted(code, "", tuple(dict.fromkeys(narrowed)))

    abs_type = "int" if source.itemsize < 4 and "*" not in code else "long"  # int is faster, but a product outgrows it
    overloads = _Overloads("double" if wants_double and has_double else "float", abs_type)
    if "clamp" in names:
        names = list(dict.fromkeys(["max", "min", *names]))
    lines = [_POWER.replace("REAL", overloads.real), _SELECT]
    for name in (name for name in names if name != "select"):
        for types in itertools.product(_TYPES if has_double else _TYPES[:-1], repeat=_ARGUMENTS.get(name, 1)):
            parameters = ", ".join(f"{type_name} {letter}_" for type_name, letter in zip(types, "abc", strict=False))
            returned, body = overloads.define(name, types)
            lines.append(f"INLINE __attribute__((overloadable)) {returned} {_PREFIX}{name}({parameters}) {{ {body} }}")
    code = _CALL.sub(lambda call: prefix + ours[call.start()] if call.start() in ours else call[0], code)
    return Adapted(code, "\n".join(lines).replace(_PREFIX, prefix), tuple(dict.fromkeys(narrowed)))


def _arguments(call: re.Match[str]) -> str:
    rest = call.string[call.end() :].lstrip()
    depths = list(itertools.accumulate((char == "(") - (char == ")") for char in rest))
    return rest[: depths.index(0)] if 0 in depths else rest


def _our_function(call: re.Match[str], result: DType) -> str | None:
    """Which of our functions replaces a call. None does if it has a vector, or a small integer whose width counts."""
    code, name = call.string, call[0]
    arguments = code if "{" in code else _arguments(call)  # a block's variables hide their types
    keeps_width = name in ("abs", "clamp", "max", "min", "select") and _NEEDS_EXACT_TYPES.search(code)
    if _VECTOR.search(arguments) or (keeps_width and _SMALL_INTEGER.search(arguments)):
        return None
    # OpenCL's `abs` is unsigned. A hash needs that, but it makes `abs(x) - 5` wrap around.
    if name == "abs":
        around = f"{_outside_parentheses(code[: call.start()])} {_outside_parentheses(code[call.end() :])}"
        if result == np.uint64 or _VECTOR.search(code) or _WRAPS.search(around) or _NEEDS_EXACT_TYPES.search(around):
            return "unsigned_abs"
    return name


def _outside_parentheses(code: str) -> str:
    """`code` without its complete calls and parenthesised parts. Casts to unsigned types stay."""
    count = 1
    while count:
        code, count = re.subn(r"\w*\((?!uint|ulong|unsigned)[^()]*\)", " ", code)
    return code


def _may_make_a_float(call: re.Match[str]) -> bool:
    """Whether it calls a function of floats with arguments that show no float."""
    return call[0] in (*_FLOAT_FUNCTIONS, *_ROUNDINGS) and not re.search(r"float|\.|_F\b", _arguments(call))


class _Overloads(NamedTuple):
    """`real` is the float type for a function of integers alone. `abs_type` is the type of `abs` of an `int`."""

    real: str
    abs_type: str

    def define(self, name: str, types: tuple[str, ...]) -> tuple[str, str]:
        """The return type and body of one overload, whose parameters are `a_`, `b_` and `c_`."""
        if name == "unsigned_abs" and types[0] in ("int", "long"):
            return f"u{types[0]}", f"const u{types[0]} a = a_; return a_ < 0 ? -a : a;"
        if name in ("abs", "unsigned_abs") or (name == "fabs" and "long" in types[0]):
            return self._abs(types[0])
        if name == "clamp":
            returned = _extreme_type("min", _extreme_type("max", *types[:2]), types[2])
            return returned, f"return {_PREFIX}min({_PREFIX}max(a_, b_), c_);"
        if name in ("max", "min"):
            return _extreme(name, *types)
        if name in _ROUNDINGS and "long" in types[0]:  # no float holds them all
            return types[0], "return a_;"
        return self._on_floats(name, types)

    def _abs(self, type_name: str) -> tuple[str, str]:
        if type_name not in ("int", "long"):
            return type_name, "return a_;" if type_name in _INTEGERS else "return fabs(a_);"
        returned = self.abs_type if type_name == "int" else "long"
        return returned, f"const {returned} a = a_; return a < 0 ? -MAX(a, -{returned.upper()}_MAX) : a;"

    def _on_floats(self, name: str, types: tuple[str, ...]) -> tuple[str, str]:
        real = next((each for each in ("double", "float") if each in types), self.real)
        letters = "abc"[: len(types)]
        body = f"const {real} {', '.join(f'{letter} = {letter}_' for letter in letters)}; "
        call = f"{name}(a, (int)b_)" if name in ("ldexp", "pown", "rootn") else f"{name}({', '.join(letters)})"
        if name in _POWERS and types[0] in _INTEGERS:
            body += f"const {self.real} n = clspool_power({_POWERS[name]}); "
            call = f"n == n ? n : {call}"
        elif name in _IS_EXACT and set(types) <= set(_INTEGERS):
            body += f"const {real} near = {call}, n = rint(near); "
            call = f"{_IS_EXACT[name]} ? n : near"
        return "int" if name in _TESTS else real, f"{body}return {call};"


def _extreme(name: str, a: str, b: str) -> tuple[str, str]:
    """`max` or `min` as a comparison, which unlike the built-ins is inlined and treats NaN alike on every device."""
    returned, beats = _extreme_type(name, a, b), ">" if name == "max" else "<"
    if "ulong" in (a, b) and {a, b} & {"int", "long"}:  # C would make the signed one unsigned
        return returned, f"return ((a_ < 0) != (b_ < 0) ? (b_ < 0) {beats} (a_ < 0) : a_ {beats} b_) ? a_ : b_;"
    return returned, f"const {returned} a = a_, b = b_; return a {beats} b ? a : b;"


def _extreme_type(name: str, a: str, b: str) -> str:
    """C's common type, unless that could not hold a negative result."""
    if {a, b} == {"int", "uint"} or (name == "min" and {a, b} in ({"int", "ulong"}, {"long", "ulong"})):
        return "long"
    return max(a, b, key=_TYPES.index)
