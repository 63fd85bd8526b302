"""Turns numbers into the bytes of a kernel's parameter: those of a plan, and those among a job's inputs."""

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.planning.plan import NumberArgument
from clspool.workers.backend import JobValueError
from clspool.workers.compiling.parameters import CType


class Converter:
    """Gives the bytes of a `kind` from Python numbers. `refusal` makes the error for a reason."""

    def __init__(self, kind: CType, refusal: Callable[[str], InvalidJobError]) -> None:
        self._kind = kind
        self._refusal = refusal
        base = kind.base
        self._pack = struct.Struct(f"{kind.lanes}{base.char}").pack if base is not None else None
        self._nbytes = kind.nbytes or 0
        limits = np.finfo(base) if base is not None and base.kind == "f" else None
        self._least = float(limits.smallest_subnormal) if limits else 0.0
        self._most = float(limits.max) if limits else math.inf

    def __call__(self, argument: NumberArgument) -> bytes:
        return self.convert(argument.numbers)

    def convert(self, numbers: Sequence[Any]) -> bytes:
        if self._pack and len(numbers) == 1 and self._least <= abs(numbers[0]) <= self._most:
            try:
                return self._pack(*numbers)  # mostly a size or a factor, and new for each job
            except struct.error:
                pass
        base, lanes, _ = self._kind
        if base is not None and len(numbers) == lanes and all(_fits(number, base) for number in numbers):
            return np.array(numbers, base).tobytes().ljust(self._nbytes, b"\0")
        given = repr(numbers[0] if len(numbers) == 1 else tuple(numbers))
        if base is None:
            raise self._refusal(f"got {given}; pass a NumPy scalar that is laid out like it")
        if len(numbers) != lanes:
            raise self._refusal(f"got {given}; it needs {lanes} number{'s' * (lanes > 1)}")
        raise self._refusal(f"got {given}, which {base} cannot hold")


class Reader:
    """Reads a job's own value of `dtype` from the host's memory, as the `nbytes` of a parameter.

    Numbers are converted as Python's are. A struct is taken as it is.
    """

    def __init__(self, dtype: DType, kind: CType, refusal: Callable[[str], InvalidJobError]) -> None:
        self.nbytes = kind.nbytes or 0
        self._convert = Converter(kind, lambda reason: JobValueError(str(refusal(reason)))).convert
        self._is_struct = kind.base is None
        self._unpack = struct.Struct(f"{self.nbytes}s" if self._is_struct else f"{kind.lanes}{dtype.char}").unpack_from

    def read(self, memory: Any, offset: int) -> bytes:
        values = self._unpack(memory, offset)
        return values[0] if self._is_struct else self._convert(values)

    def read_all(self, memory: Any, start: int, offsets: Sequence[int]) -> bytes:
        return b"".join([self.read(memory, start + offset) for offset in offsets])


def _fits(number: float, dtype: DType) -> bool:
    """Exactly, for an integer type. A float type may round, but neither to infinity nor to zero."""
    if dtype.kind != "f":
        return bool(np.iinfo(dtype).min <= number <= np.iinfo(dtype).max and number == int(number))
    limits = np.finfo(dtype)
    size = abs(number)
    return not (float(limits.max) < size < math.inf or 0 < size < float(limits.smallest_subnormal))
