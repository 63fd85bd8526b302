"""A model as plain data: its steps in order, and the values that are known before any job."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from clspool.kernels.authoring.dtypes import Array, DType


@dataclass(eq=False)
class Step:
    """A node. `opset` is the version of its domain, and an input or output that is left out has the name ""."""

    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    opset: int = 0
    name: str = ""
    node: bytes = b""  # as the model has it, if it is run by ONNX's own function body

    @property
    def reads(self) -> list[str]:
        """Its inputs, and whatever its branches use."""
        bodies = [each for each in self.attributes.values() if isinstance(each, Body)]
        return [name for name in (*self.inputs, *(name for body in bodies for name in body.reads)) if name]

    def __str__(self) -> str:
        return f"{self.op} {self.name!r}" if self.name else self.op


class Body(NamedTuple):
    """A graph: the model's, a branch's or a function's."""

    steps: list[Step]
    constants: dict[str, Array]
    outputs: list[str]

    @property
    def reads(self) -> list[str]:
        return [*(name for step in self.steps for name in step.reads), *self.outputs]


class Port(NamedTuple):
    """An input or output as the model declares it. A size is a number, or else its name; `None` is not declared."""

    name: str
    dtype: DType | None
    shape: tuple[int | str, ...] | None

    def __str__(self) -> str:
        return f"{self.dtype}" + ("" if self.shape is None else f" ({', '.join(map(str, self.shape))})")


class Model(NamedTuple):
    """`files` are those that it was read from."""

    name: str
    inputs: list[Port]
    outputs: list[Port]
    body: Body
    files: tuple[Path, ...]
