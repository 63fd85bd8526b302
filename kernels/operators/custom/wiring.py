"""Which of a job's arrays and values each parameter of a user's kernel gets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from clspool.kernels.authoring.dtypes import C_TYPES
from clspool.kernels.authoring.tensor import SCALAR_INFOS, NumberInfo, TensorInfo
from clspool.kernels.operators.custom.entries import In, InOut, Out, Scratch
from clspool.kernels.operators.custom.values import as_argument, as_tuple
from clspool.kernels.planning.plan import Argument, Names

_ARRAYS = (In, InOut, Out, Scratch)
_OPAQUE = NumberInfo((), np.uint8)  # describes a fixed vector or struct


class WiringError(Exception):
    """The reason to refuse a job."""


class Given(NamedTuple):
    """A value of the user's, or a function of the inputs that gives it. `label` names it in messages."""

    label: str
    value: Any

    def evaluate(self, inputs: Sequence[TensorInfo]) -> Any:
        if not callable(self.value):
            return self.value
        try:
            return self.value(*inputs)
        except Exception as error:
            given = "; ".join(map(str, inputs)) or "no inputs"
            raise WiringError(
                f"the {self.label} function, which takes one TensorInfo for each input, "
                f"failed on {given}: {type(error).__name__}: {error}"
            ) from error


class Wiring(NamedTuple):
    """A launch's arguments are the inputs that are not `in_place`, the outputs, the scratch arrays and the scalars.

    `names` are as in a `Launch`. Without any, the arguments go to the parameters in turn, and a `Given` may stand for
    several. `in_place` has the position of each `InOut`'s output, by that of its input.

    In a pipeline, the inputs at the positions in `numbers` are per-job numbers. Those in `fixed` are numbers that the
    function wrote out: they are scalars here, and no longer count as inputs but for the user's functions.
    """

    outputs: tuple[Given, ...]
    scalars: tuple[Given, ...]
    scratch: tuple[Given, ...] = ()
    names: Names = ()
    inputs: tuple[str, ...] = ()
    in_place: Mapping[int, int] = {}
    numbers: frozenset[int] = frozenset()
    fixed: tuple[tuple[int, TensorInfo], ...] = ()

    @classmethod
    def in_turn(cls, outputs: object, scalars: object) -> Wiring:
        return cls((Given("outputs", outputs),), (Given("scalars", scalars),) if scalars else ())

    @classmethod
    def by_name(cls, arguments: Mapping[str, Any], numbers: Mapping[str, Any]) -> Wiring:
        """`numbers` has the value of each input that is fixed, and `None` for each that is a per-job number."""
        _check_entries(arguments, numbers)
        everyone = [name for name, entry in arguments.items() if isinstance(entry, In | InOut)]
        fixed = {name: value for name, value in numbers.items() if value is not None}
        inputs = [name for name in everyone if name not in fixed]
        read, outputs, scratch, scalars = [], {}, dict[str, Given](), {}
        for name, entry in {**arguments, **{name: _as_python(each) for name, each in fixed.items()}}.items():
            if isinstance(entry, In):
                read.append(name)
            elif isinstance(entry, InOut):
                outputs[name] = Given(repr(name), _Input(everyone.index(name)))
            elif isinstance(entry, Out | Scratch):
                (outputs if isinstance(entry, Out) else scratch)[name] = Given(repr(name), entry.info)
            else:
                scalars[name] = Given(repr(name), entry)
        flags = {name: each.normalized for name, each in arguments.items() if isinstance(each, _ARRAYS)}
        return cls(
            (*outputs.values(),),
            (*scalars.values(),),
            (*scratch.values(),),
            tuple((name, flags.get(name)) for name in (*read, *outputs, *scratch, *scalars)),
            (*inputs,),
            {inputs.index(name): position for position, name in enumerate(outputs) if name in inputs},
            frozenset(inputs.index(name) for name in numbers if name not in fixed),
            tuple((everyone.index(name), SCALAR_INFOS.get(type(value), _OPAQUE)) for name, value in fixed.items()),
        )

    def is_number(self, position: int, info: TensorInfo) -> bool:
        return type(info) is NumberInfo or position in self.numbers

    def for_functions(self, inputs: Sequence[TensorInfo]) -> list[TensorInfo]:
        """What the user's functions get."""
        for position in self.in_place:
            if type(inputs[position]) is NumberInfo:
                raise _number_in_place(self.inputs[position])
        infos = list(inputs)
        for position, info in self.fixed:
            infos.insert(position, info)
        return infos

    def arrays(self, givens: Sequence[Given], inputs: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
        """Evaluates the outputs or the scratch arrays."""
        infos: tuple[TensorInfo, ...] = ()
        for given in givens:
            value = given.evaluate(inputs)
            if type(value) is TensorInfo and value.dtype in C_TYPES:  # this runs for every new shape
                infos += (value,)
                continue
            own: tuple[Any, ...] = (value,) if self.names else as_tuple(value)
            if not own or not all(isinstance(each, TensorInfo) for each in own):
                several = "" if self.names else " or a tuple of them"
                raise WiringError(f"{given.label} gave {value!r}; it must give a TensorInfo(shape, dtype){several}")
            for position, info in enumerate(own):
                if info.dtype not in C_TYPES:
                    label = given.label if self.names else f"output {position}"
                    raise WiringError(f"{label} is {info.dtype}; devices take booleans and numbers of 8 to 64 bits")
            infos += tuple(TensorInfo(info.shape, info.dtype) for info in own)
        return infos

    def values(self, inputs: Sequence[TensorInfo]) -> tuple[Argument, ...]:
        """Evaluates the scalars."""
        arguments: list[Argument] = []
        for given in self.scalars:
            own = given.evaluate(inputs)
            for value in (own,) if self.names else own if type(own) in (tuple, list) else as_tuple(own):
                try:
                    arguments.append(as_argument(value))
                except ValueError as error:
                    label = given.label if self.names else f"scalar {len(arguments)}"
                    raise WiringError(f"{label} is {value!r}; {error}") from None
        return tuple(arguments)


class _Input(NamedTuple):
    """Gives the input at that position."""

    position: int

    def __call__(self, *inputs: TensorInfo) -> TensorInfo:
        return inputs[self.position]


def _check_entries(arguments: Mapping[str, Any], numbers: Mapping[str, Any]) -> None:
    for name, entry in arguments.items():
        if not isinstance(name, str):
            raise WiringError(f"arguments has the key {name!r}; its keys must be the names of the kernel's parameters")
        if isinstance(entry, type):
            raise WiringError(f"{name!r} is the class {entry.__name__}; pass an instance, {entry.__name__}(...)")
        if isinstance(entry, TensorInfo):
            raise WiringError(f"{name!r} is a TensorInfo; wrap it in Out or Scratch")
        if isinstance(entry, _ARRAYS) and type(entry.normalized) not in (bool, type(None)):
            raise WiringError(f"{name!r} has normalized={entry.normalized!r}; it must be True, False or None")
        if isinstance(entry, InOut) and name in numbers:
            raise _number_in_place(name)
    if not any(isinstance(entry, Out | InOut) for entry in arguments.values()):
        raise WiringError("arguments has no Out or InOut, so a job would give nothing")


def _as_python(value: Any) -> Any:
    """As an input, NumPy's scalar need not have the parameter's very type."""
    return np.asarray(value).item() if type(value) in SCALAR_INFOS and isinstance(value, np.generic) else value


def _number_in_place(name: str) -> WiringError:
    return WiringError(f"{name!r} is an InOut but got a number; pass an array, or make it an In")
