"""A plan: everything that a device does for one batch.

It is plain data, so it can be cached, compared, and sent to a worker process without pickle.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from clspool.kernels.authoring.program import LocalMemory, Program, Sampler


class Uploaded(NamedTuple):
    """A constant, by its position: the job's own come first, then those that the operator captured."""

    constant: int
    nbytes: int


class Derived(NamedTuple):
    """The output of the derivation `digest`, which reads only `constants`, and so runs once for each device."""

    digest: str
    nbytes: int
    constants: tuple[int, ...]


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
    """An array, `offset` bytes into a slot. The offset is a multiple of `Target.alignment`.

    Only the compiled kernel knows whether it takes that as a bare pointer, as an image of its `shape`, or by value. A
    value is read on the host: at the slot and offset of the `original`, if the array is a copy.
    """

    slot: int
    dtype: str
    offset: int
    nbytes: int
    written: bool
    shape: tuple[int, ...] = ()
    original: tuple[int, int] | None = None


class JobNumberArgument(NamedTuple):
    """A number among a job's inputs, `offset` bytes into a slot. The host reads it for each batch."""

    slot: int
    offset: int
    dtype: str


class ScalarArgument(NamedTuple):
    """A scalar of `dtype`, or a vector if `data` holds several."""

    dtype: str
    data: bytes


class NumberArgument(NamedTuple):
    """A Python number, or those of a vector. Only the compiled kernel knows which type they need."""

    numbers: tuple[int | float, ...]


Argument: TypeAlias = (
    TensorArgument | PointerArgument | JobNumberArgument | ScalarArgument | NumberArgument | LocalMemory | Sampler
)
# For each argument, its parameter's name, and whether an image is normalized if the user has said so.
Names: TypeAlias = tuple[tuple[str, bool | None], ...]


class Launch(NamedTuple):
    """One kernel launch. It starts when the launches at the positions in `after` have ended.

    Without `names`, the arguments are in the order of the kernel's parameters.
    """

    program: Program
    kernel: str
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    arguments: tuple[Argument, ...]
    names: Names = ()
    after: tuple[int, ...] = ()


# One job of a table: its global size, the offset and shape of each of its arrays and numbers, and its scalars.
JobRow: TypeAlias = tuple[tuple[int, ...], Sequence[int], Sequence[tuple[int, ...]], Sequence[Argument]]


class JobTable(NamedTuple):
    """The jobs that share a plan's only launch. `launch` has what they have in common.

    The backend writes the table at `offset` in the input block, since only it knows the types of Python numbers.
    """

    launch: Launch
    offset: int
    rows: Sequence[JobRow]

    @property
    def nbytes(self) -> int:
        return 8 * len(self.rows) * (1 + len(self.launch.arguments) + len(self.rows[0][3]))


class Plan(NamedTuple):
    """`inputs` and `outputs` are positions in `slots`; constants are not among the inputs.

    The first `zeroed_output_bytes` and `zeroed_scratch_bytes` of those blocks start as zeros. Each of the `copies`
    is an offset in the input block, one in the output block, and how many bytes start alike there. `derivations` has
    the digest and plan of every `Derived` that is needed, directly or by another, in one flat list.
    """

    slots: tuple[Slot, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    launches: tuple[Launch, ...]
    input_bytes: int
    output_bytes: int
    scratch_bytes: int
    zeroed_output_bytes: int = 0
    zeroed_scratch_bytes: int = 0
    derivations: tuple[tuple[str, Plan], ...] = ()
    table: JobTable | None = None
    copies: tuple[tuple[int, int, int], ...] = ()

    @property
    def residents(self) -> list[Resident]:
        return [slot.resident for slot in self.slots if slot.resident is not None]

    @property
    def nbytes(self) -> int:
        """The device memory that a batch holds while it runs."""
        resident_bytes = sum(each.nbytes for each in set(self.residents))
        return self.input_bytes + self.output_bytes + self.scratch_bytes + resident_bytes

    @property
    def largest_buffer(self) -> int:
        return max(self.input_bytes, self.output_bytes, self.scratch_bytes, *(r.nbytes for r in self.residents))

    @property
    def all_launches(self) -> list[Launch]:
        """With those of the derivations."""
        return [*self.launches, *(launch for _, plan in self.derivations for launch in plan.launches)]
