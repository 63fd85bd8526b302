"""A plan: everything that a device does for one batch.

It is plain data, so it can be cached, compared, and sent to a worker process without pickle.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from clspool.kernels.authoring.program import LocalMemory, Program


class Uploaded(NamedTuple):
    """A constant, by its position: the job's own come first, then those that the operator captured."""

    constant: int
    nbytes: int


class Derived(NamedTuple):
    """The output of a plan that reads only constants, and so runs once for each device."""

    plan: Plan
    digest: str
    constants: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return self.plan.output_bytes


Resident: TypeAlias = Uploaded | Derived


class Slot(NamedTuple):
    """Where a tensor lives: `offset` bytes into the batch's block for `space`, or into `resident`."""

    space: int
    offset: int
    nbytes: int
    resident: Resident | None


class TensorArgument(NamedTuple):
    """The two kernel arguments that `TENSOR` declares. `offset` and `layout` count elements."""

    slot: int
    dtype: str
    itemsize: int
    offset: int
    layout: tuple[int, ...]


class PointerArgument(NamedTuple):
    """A bare pointer, `offset` bytes into a slot. The offset is a multiple of `Target.alignment`."""

    slot: int
    dtype: str
    offset: int
    nbytes: int
    written: bool


class ScalarArgument(NamedTuple):
    """A scalar of `dtype`, or a vector if `data` holds several."""

    dtype: str
    data: bytes


Argument: TypeAlias = TensorArgument | PointerArgument | ScalarArgument | LocalMemory


class Launch(NamedTuple):
    """One kernel launch. It starts when the launches at the positions in `after` have ended."""

    program: Program
    kernel: str
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    arguments: tuple[Argument, ...]
    after: tuple[int, ...] = ()


class Plan(NamedTuple):
    """`inputs` and `outputs` are positions in `slots`; constants are not among the inputs."""

    slots: tuple[Slot, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    launches: tuple[Launch, ...]
    input_bytes: int
    output_bytes: int
    scratch_bytes: int

    @property
    def residents(self) -> list[Resident]:
        return [slot.resident for slot in self.slots if slot.resident is not None]

    @property
    def nbytes(self) -> int:
        """The device memory that a batch holds while it runs."""
        residents = {each.digest if isinstance(each, Derived) else each: each.nbytes for each in self.residents}
        return self.input_bytes + self.output_bytes + self.scratch_bytes + sum(residents.values())

    @property
    def largest_buffer(self) -> int:
        return max(self.input_bytes, self.output_bytes, self.scratch_bytes, *(r.nbytes for r in self.residents))
