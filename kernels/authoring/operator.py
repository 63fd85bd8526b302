"""`Operator`, the base of every operator, and `Recorder`, on which it records its launches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np

from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.program import LocalMemory, Program
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import Tensor, TensorInfo
from clspool.kernels.authoring.window import Window

Scalar: TypeAlias = np.generic | Array | LocalMemory


class Border(NamedTuple):
    """How far an operator reads beyond an output element. It only describes; a `Cut` gives the overlap of pieces.

    Parameters
    ----------
    top, right, bottom, left : int
        The elements on each side.
    """

    top: int = 0
    right: int = 0
    bottom: int = 0
    left: int = 0


class Cut(NamedTuple):
    """An axis along which a job can be cut into smaller jobs of the same operator.

    Parameters
    ----------
    inputs : tuple of (int or None)
        That axis in each input. `None` marks an input that every piece needs whole.
    outputs : tuple of int
        That axis in each output.
    before, after : int
        Output element `i` depends on the input elements from `i - before` to `i + after`.

    Examples
    --------
    >>> k.Gaussian3x3().cuts(k.TensorInfo((480, 640), "uint8"))[0]
    Cut(inputs=(0,), outputs=(0,), before=1, after=1)
    """

    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    before: int = 0
    after: int = 0


class Trial(NamedTuple):
    """A small job that a variant must get right, on random data, before a device relies on it.

    Parameters
    ----------
    operator : Operator
        The job's. It should build the same program as the operator that it vouches for.
    inputs : tuple of TensorInfo
        The shapes and dtypes of the random inputs.
    reference : callable, optional
        `reference(operator, *arrays)` computes the right outputs on the host, and may mask elements that can round
        either way. Without one, the general variant's outputs count as right.
    """

    operator: Operator
    inputs: tuple[TensorInfo, ...]
    reference: Callable[..., Array | Sequence[Array]] | None = None


@dataclass(frozen=True, kw_only=True)
class Configuration:
    """How an operator runs on given inputs and a given target. `Operator.configure` gives one.

    Parameters
    ----------
    config_id : str
        The key under which the tuner keeps a variant and a local size.
    window : Window
        All the work of one job. The default suits an operator that only records other operators.
    program : Program, optional
        For the launches that give none of their own.
    border : Border
        How far the operator reads beyond an output element.
    variant : str
        The kernel to run, as `target.choose` gave it.
    variants : tuple of str
        All those that the target could run here, the general one last.
    local_size : tuple of int, optional
        For the launches that give none of their own, x first. The tuner may replace it.
    trial : Trial, optional
        The job that the variant must first get right on each device.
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

    takes_any_size: ClassVar[bool] = False  # for built-in operators: a pipeline may give it shapes that hold a `Size`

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

    def __call__(self, *inputs: Any) -> Any:
        """Add this operator to the `@pipeline` being defined. Gives its output, or a tuple of several."""
        outputs = tracer_for(self).add_step(self, inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    @property
    def label(self) -> str:
        """The operator's name in messages and traces."""
        return type(self).__name__

    def refusal(self, reason: str) -> InvalidJobError:
        """The error for `validate` to raise."""
        return InvalidJobError(f"{self.label}: {reason}")


class Recorder(ABC):
    """Records one operator's part of a plan, for a batch of `jobs`. Nothing runs yet."""

    target: Target
    configuration: Configuration
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    jobs: int

    @abstractmethod
    def launch(
        self,
        kernel: str,
        grid: Window | Sequence[int],
        *,
        reads: Sequence[Tensor],
        writes: Sequence[Tensor],
        scalars: Sequence[Scalar] = (),
        local_size: Sequence[int] | None = None,
        program: Program | None = None,
        whole_batch: bool = False,
    ) -> None:
        """Launch a kernel whose arguments are `reads` and `writes`, each a `TENSOR`, then `scalars`.

        A `Window` of up to three dimensions is repeated for every job and passed first, as `WINDOW`.
        Any other grid is a global size, x first. Either is rounded up to whole work-groups.
        `whole_batch` is as for `launch_plain`.
        """

    @abstractmethod
    def launch_plain(
        self,
        kernel: str,
        global_size: Sequence[int],
        *,
        reads: Sequence[Tensor],
        writes: Sequence[Tensor],
        scalars: Sequence[Scalar] = (),
        local_size: Sequence[int] | None = None,
        program: Program | None = None,
        whole_batch: bool = False,
    ) -> None:
        """Launch a kernel that takes bare pointers, on exactly `global_size` work-items.

        Each tensor must start on a multiple of `target.alignment` bytes, with its jobs end to end. If the launch
        might miss some of the jobs, the operator is recorded for each job by itself. `whole_batch` vouches for it.
        """

    @abstractmethod
    def record(self, operator: Operator, *inputs: Tensor, outputs: Sequence[Tensor | None] = ()) -> tuple[Tensor, ...]:
        """Record the whole of another operator. An output that is not given goes to scratch memory.

        If all the inputs are constant and no output is given, it runs only once on each device.
        """

    @abstractmethod
    def scratch(self, info: TensorInfo, *, jobs: int | None = None, job_stride: int | None = None) -> Tensor:
        """Memory for an intermediate. Later steps reuse it once its last reader has ended."""

    @abstractmethod
    def constant(self, array: Array | Constant) -> Tensor:
        """A tensor that stays on the device, such as a table that the operator computed on the host."""

    @abstractmethod
    def copy(self, source: Tensor, destination: Tensor) -> None:
        """Copy each job's tensor to another of the same size."""


class Tracer(Protocol):
    """Notes the steps of the pipeline whose function is running."""

    def add_step(self, operator: Operator, operands: Sequence[Any]) -> tuple[Any, ...]:
        """The step's outputs."""


current_tracer: ContextVar[Tracer] = ContextVar("tracer")


def tracer_for(operator: Operator) -> Tracer:
    """The current tracer. Without one, the call of `operator` is refused."""
    if (tracer := current_tracer.get(None)) is None:
        raise operator.refusal(
            "operators are called only inside a @pipeline; to compute a result, use engine.run(op, array)"
        )
    return tracer
