"""Picks the functions that a program needs from the .cl files in `functions/`, and writes them out for its types.

A function's name ends in the type that it is for. `add_bool` is for that type alone. `add_T` is a template, in which
`T` stands for the type, `UNSIGNED` for the unsigned integer of its size, `WIDE` for that or else `uint` if it is
smaller, and `BITS` for its width. A float also has `FRACTION` (the bits after the point), `BIAS` (of its exponent), and
`M_PI_T` and the like (OpenCL's constants in its precision).

A definition starts with `INLINE`. It takes one line, or ends with a `}` in the first column. Their order is free.
"""

import functools
import re
from pathlib import Path

import numpy as np

from clspool.kernels.authoring.dtypes import C_TYPES, DType, bits_type
from clspool.kernels.authoring.target import Target

# How the name of a function for each dtype ends.
SUFFIXES = {dtype: "bool" if dtype.kind == "b" else name for dtype, name in C_TYPES.items() if dtype.kind != "c"}
_DTYPES = {suffix: dtype for dtype, suffix in SUFFIXES.items()}

# OpenCL's own function for each float formula that no file defines.
BUILT_INS = {
    **{name: name for name in ("fabs", "copysign", "fmod", "rint", "floor", "ceil", "trunc", "sqrt", "cbrt", "hypot")},
    **{name: name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "power": "pow",
}

_FOLDER = Path(__file__).with_name("functions")
_FUNCTION = re.compile(r"^INLINE \w+ (\w+)\((?:.*\}$|(?s:.*?)^\})", re.MULTILINE)
_CALL = re.compile(rf"\b(\w+)_({'|'.join(_DTYPES)})(?=\()")
_PLACEHOLDER = re.compile(r"(?<![A-Za-z0-9])(T|UNSIGNED|WIDE|BITS|FRACTION|BIAS)\b")
_CONSTANT = re.compile(r"\b(M_\w+)_T\b")


class Library:
    """The functions on offer for one target, and those of them that a program has used so far."""

    def __init__(self, target: Target) -> None:
        self._features = target.features
        self._used: dict[str, str] = {}

    @property
    def source(self) -> str:
        """The used functions, each after those that it calls."""
        return "".join(f"{text}\n" for text in self._used.values())

    def find(self, name: str, dtype: DType) -> str | None:
        """The definition of the function `name` for `dtype`, if a file has one."""
        return _definition(name, dtype, self._features)

    def link(self, code: str) -> str:
        """Notes the functions that `code` calls as used. Gives `code` with any built-ins under OpenCL's names."""
        return _CALL.sub(self._link_call, code)

    def _link_call(self, call: re.Match[str]) -> str:
        function, name, dtype = call[0], call[1], _DTYPES[call[2]]
        if function not in self._used:
            definition = self.find(name, dtype)
            if definition is None:
                return BUILT_INS.get(name, function)
            head, brace, body = definition.partition("{")
            self._used[function] = head + brace + self.link(body)
        return function


def _files(dtype: DType, features: frozenset[str]) -> list[str]:
    """Where to look for a function. The first file that has it wins."""
    if dtype == np.float16:
        return ["halves"]
    is_float, is_x86 = dtype.kind == "f", {"avx2", "fp64"} <= features
    applies = {
        "x86_instructions": is_x86,
        "x86_math": is_x86 and is_float,
        "through_double": "fp64" in features and "exact_divide_sqrt" not in features,
        "halves": is_float,
        "floats": is_float,
        "integers": not is_float,
        "common": True,
    }
    return [file for file in applies if applies[file]]


@functools.cache
def _definition(name: str, dtype: DType, features: frozenset[str]) -> str | None:
    for functions in map(_read, _files(dtype, features)):
        if text := functions.get(f"{name}_{SUFFIXES[dtype]}"):
            return text
        if template := functions.get(f"{name}_T"):
            return _instantiate(template, dtype)
    return None


@functools.cache
def _read(file: str) -> dict[str, str]:
    text = (_FOLDER / f"{file}.cl").read_text(encoding="utf-8")
    return {function[1]: function[0] for function in _FUNCTION.finditer(text)}


def _instantiate(template: str, dtype: DType) -> str:
    words = {
        "T": C_TYPES[dtype],
        "UNSIGNED": bits_type(dtype),
        "WIDE": "ulong" if dtype.itemsize == 8 else "uint",
        "BITS": str(8 * dtype.itemsize),
    }
    if dtype.kind == "f":
        words |= {"FRACTION": str(np.finfo(dtype).nmant), "BIAS": str(np.finfo(dtype).maxexp - 1)}
    text = _CONSTANT.sub(r"\1_F" if dtype == np.float32 else r"\1", template).replace("_T(", f"_{SUFFIXES[dtype]}(")
    return _PLACEHOLDER.sub(lambda word: words[word[0]], text)
