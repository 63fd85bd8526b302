"""Functions that exporters write out as several nodes, and a search for them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.operators.onnx.model import Step


class Op(NamedTuple):
    """A step with at least these attributes. An operand is another `Op`, a name for any value, or a lone number."""

    op: str
    operands: tuple[Any, ...]
    attributes: Mapping[str, Any]


def _op(op: str, *operands: Any, **attributes: Any) -> Op:
    return Op(op, operands, attributes)


class Pattern(NamedTuple):
    """`form` is the same as `op` of the `inputs`. The names in `numbers` are lone numbers, and its attributes too."""

    form: Op
    op: str
    inputs: tuple[str, ...] = ("x",)
    numbers: tuple[str, ...] = ()
    attributes: Mapping[str, Any] = {}


def _gelus() -> Iterator[Pattern]:
    for scaled in _op("Div", "x", math.sqrt(2)), _op("Mul", "x", math.sqrt(0.5)):
        ramp = _op("Add", _op("Erf", scaled), 1)
        for pair, third in (("x", ramp), 0.5), (("x", 0.5), ramp), ((ramp, 0.5), "x"):
            yield Pattern(_op("Mul", _op("Mul", *pair), third), "Gelu")


_CENTRED = _op("Sub", "x", _op("ReduceMean", "x", axes=[-1], keepdims=1))
_VARIANCE = _op("ReduceMean", _op("Pow", _CENTRED, 2), axes=[-1], keepdims=1)
_STANDARDISED = _op("Div", _CENTRED, _op("Sqrt", _op("Add", _VARIANCE, "epsilon")))

PATTERNS = [
    *_gelus(),
    Pattern(_op("Mul", "x", _op("Sigmoid", "x")), "Swish"),
    Pattern(_op("Mul", "x", _op("HardSigmoid", "x", alpha=1 / 6, beta=0.5)), "HardSwish"),
    Pattern(
        _op("Add", _op("Mul", _STANDARDISED, "scale"), "bias"),
        "LayerNormalization",
        ("x", "scale", "bias"),
        ("epsilon",),
        {"axis": -1},
    ),
]


def match(
    form: Any, name: str, found: dict[str, str], makers: Mapping[str, Step], constants: Mapping[str, Array]
) -> dict[str, str] | None:
    """`found` with the names that the form's stand for, if the value `name` has that form."""
    if isinstance(form, str):
        return found | {form: name} if found.get(form, name) == name else None
    if not isinstance(form, Op):
        return found if name in constants and constants[name].shape == () and _is_near(constants[name], form) else None
    step = makers.get(name)
    if step is None or step.op != form.op or len(step.inputs) != len(form.operands):
        return None
    if not all(_is_near(step.attributes.get(key), value) for key, value in form.attributes.items()):
        return None
    for inputs in (step.inputs, step.inputs[::-1])[: 1 + (form.op in ("Add", "Mul"))]:
        own: dict[str, str] | None = found
        for operand, given in zip(form.operands, inputs, strict=True):
            own = None if own is None else match(operand, given, own, makers, constants)
        if own is not None:
            return own
    return None


def _is_near(value: Any, wanted: Any) -> bool:
    return value is not None and np.shape(value) == np.shape(wanted) and bool(np.allclose(value, wanted, 2e-7, 0))
