"""What becomes of a job's Python numbers: the host does Python's arithmetic on them, and gives kernels the results."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import Array, DType
from clspool.kernels.authoring.tensor import NUMBER_INFOS
from clspool.kernels.graph.nodes import Origin
from clspool.kernels.tracing.origins import described

# Gives a number from all of the job's inputs.
Evaluate: TypeAlias = Callable[[Sequence[Any]], Any]


class Computation:
    """Evaluates a `function` of other numbers, whose result must be a `kind`. Safe from several threads."""

    def __init__(self, function: Callable[..., Any], operands: Sequence[Evaluate], kind: type) -> None:
        self.function, self.operands, self.kind = function, operands, kind
        # A job's numbers and the result for them, since many of a job's uses may depend on one long chain.
        self._latest: tuple[Sequence[Any], Any] = (), None

    def __call__(self, inputs: Sequence[Any]) -> Any:
        given = [each for each in inputs if type(each) in NUMBER_INFOS]
        values: dict[Evaluate, Any] = {}
        waiting = [self]  # a chain may be too long for recursion
        while waiting:
            step = waiting[-1]
            known, value = step._latest
            if not (known and all(map(operator.is_, known, given))):
                if missing := [each for each in step.operands if type(each) is Computation and each not in values]:
                    waiting += missing
                    continue
                value = step.function(*[values[each] if each in values else each(inputs) for each in step.operands])
                if type(value) is not step.kind:
                    kinds = type(value).__name__, step.kind.__name__
                    raise ValueError(f"they give the {kinds[0]} {value}, where others give a {kinds[1]}")
                step._latest = given, value
            values[waiting.pop()] = value
        return values[self]


class NumberUse(NamedTuple):
    """A number that a step takes as `dtype`. An integer must lie from `low` to `high`."""

    evaluate: Evaluate
    dtype: DType
    low: float
    high: float
    origin: Origin

    @classmethod
    def of(cls, evaluate: Evaluate, dtype: DType, origin: Origin) -> NumberUse:
        if dtype.kind in "iu":
            return cls(evaluate, dtype, np.iinfo(dtype).min, np.iinfo(dtype).max, origin)
        largest = math.inf if dtype.kind == "b" else sys.float_info.max
        return cls(evaluate, dtype, -largest, largest, origin)


class Numbers(NamedTuple):
    """`arrays` are the positions of the arrays among the job's inputs. The others are numbers."""

    arrays: tuple[int, ...]
    uses: tuple[NumberUse, ...]

    def check(self, inputs: Sequence[Any]) -> None:
        """Refuse what NumPy or Python would."""
        for evaluate, dtype, low, high, origin in self.uses:
            try:
                value = evaluate(inputs)
            except (ArithmeticError, ValueError) as error:
                raise InvalidJobError(described(origin, f"computing with the job's numbers: {error}")) from None
            if type(value) is int and not low <= value <= high:
                shown = value if value.bit_length() < 1000 else f"of {value.bit_length()} bits"
                raise InvalidJobError(described(origin, f"the Python integer {shown} is out of bounds for {dtype}"))

    def columns(self, given: Sequence[Sequence[Any]], constants: Sequence[int]) -> list[Sequence[Array]]:
        """The graph's inputs from the jobs' checked ones, both without those at the positions in `constants`.

        A use's column is one array, with an element for each job.
        """
        columns = list(given)
        for position in constants:
            columns.insert(position, [None] * len(given[0]))
        jobs = list(zip(*columns, strict=True))
        with np.errstate(over="ignore"):
            used = [[np.array(list(map(use.evaluate, jobs)), use.dtype)] for use in self.uses]
        return [*[columns[position] for position in self.arrays if position not in constants], *used]
