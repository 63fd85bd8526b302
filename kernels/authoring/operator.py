"""The base of every operator."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import Window
from clspool.kernels.graph.tracing import Operand, add_step
from clspool.kernels.planning.plan import Program

if TYPE_CHECKING:
    from clspool.kernels.authoring.recorder import Recorder


class Border(NamedTuple):
    """Cells read beyond the output cell."""

    top: int = 0
    right: int = 0
    bottom: int = 0
    left: int = 0


class Cut(NamedTuple):
    """An axis along which a job can be cut into smaller jobs of the same operator.

    `inputs` and `outputs` give that axis in each tensor; `None` marks an input that every piece needs
    whole. Output cell `i` depends on the input cells from `i - before` to `i + after`.
    """

    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    before: int = 0
    after: int = 0


class Trial(NamedTuple):
    """A small job that a variant must get right, on random data, before a device relies on it.

    `reference(operator, *arrays)` computes the right outputs on the host, and may mask cells that can round either
    way. Without one, the general variant's outputs count as right.
    """

    operator: Operator
    inputs: tuple[TensorInfo, ...]
    reference: Callable[..., Array | Sequence[Array]] | None = None


@dataclass(frozen=True, kw_only=True)
class Configuration:
    """How an operator runs on given inputs and a given target.

    `window` is the largest one; the default suits an operator that only records other operators.
    `variants` are all those that the target could run here, the general one last. `local_size`, x
    first, serves the launches that give none of their own, and the tuner may replace it.
    """

    config_id: str
    window: Window = field(default=Window.over((1,)))
    program: Program | None = None
    border: Border = field(default=Border())
    variant: str = "general"
    variants: tuple[str, ...] = ("general",)
    local_size: tuple[int, ...] | None = None
    trial: Trial | None = None

    @property
    def options(self) -> tuple[str, ...]:
        """The build options."""
        return self.program.options if self.program else ()


class Operator(ABC):
    """A computation from arrays to arrays.

    Subclass it as a frozen dataclass: operators are values, and the jobs of equal ones share batches.
    """

    @abstractmethod
    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        """Describe the outputs for these inputs, or raise `InvalidJobError`. Needs no device."""

    @abstractmethod
    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        """Choose how to run valid inputs on `target`."""

    @abstractmethod
    def run(self, window: Window, queue: Recorder) -> None:
        """Record the launches that compute `window` of every job in the batch."""

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        """The ways to cut a job that is larger than the device. Without any, such a job is refused."""
        return ()

    def for_pieces(self) -> Operator:
        """The operator for the pieces of a job that it has accepted. It must read no meaning into their shapes."""
        return self

    def __call__(self, *inputs: Operand) -> Any:
        """Add this operator to the `@pipeline` being defined. Gives its output, or a tuple of several."""
        outputs = add_step(self, inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    @property
    def label(self) -> str:
        """The operator's name in messages and traces."""
        return type(self).__name__

    def refusal(self, reason: str) -> InvalidJobError:
        """The error for `validate` to raise."""
        return InvalidJobError(f"{self.label}: {reason}")
