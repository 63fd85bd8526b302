"""What a worker needs from a device. `Executor` provides it in this process, and `ProcessExecutor` in another."""

import errno
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from clspool.errors import BuildError, DeviceError, Error, InvalidJobError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.program import Program
from clspool.kernels.authoring.target import Target
from clspool.kernels.planning.plan import Plan
from clspool.workers.memory.pool import Block
from clspool.workers.memory.staging import Upload


class CompileLimitError(InvalidJobError):
    """The batch needs a compile, and its operator has had all that it may."""


class TooLargeError(InvalidJobError):
    """The batch does not fit in the device's memory."""


class JobValueError(InvalidJobError):
    """A number of one of the batch's jobs does not fit the kernel's parameter."""


class CompileError(BuildError):
    """`program` did not compile."""

    def __init__(self, message: str, program: Program) -> None:
        super().__init__(message)
        self.program = program


class WorkGroupError(InvalidJobError):
    """A kernel of `program` takes at most `limit` work-items in a group, and a launch has more."""

    def __init__(self, message: str, program: Program, limit: int) -> None:
        super().__init__(message)
        self.program = program
        self.limit = limit


class WorkerKilledError(DeviceError):
    """The worker's process was killed from outside, so its jobs are not under suspicion."""


def shortage(error: OSError | MemoryError) -> Error:
    """The error for a host block that could not be made. A smaller one helps only if memory was short."""
    if isinstance(error, MemoryError) or error.errno == errno.ENOMEM:
        return TooLargeError(f"the host is out of memory ({error})")
    return Error(f"cannot map memory for a batch: {error}")


class Capacity(NamedTuple):
    """Bytes on the device: in all, and in one buffer."""

    total: int
    largest: int


class Part(NamedTuple):
    """One plan of a batch: what `Backend.compile` gave, its constants, and where it starts in the batch's blocks."""

    compiled: Any
    constants: Sequence[Constant]
    input_start: int = 0
    output_start: int = 0


class DeviceBatch(NamedTuple):
    """One batch for a backend, with a part for each shape. `staging` is the host block that mirrors its input.

    With `uploads_output`, the bytes of `output` that no kernel writes stay as they are. Each array `in_place` is a
    whole input, with its offset, that the kernels read where it lies.
    """

    parts: Sequence[Part]
    staging: Block
    uploads: Sequence[Upload]
    output: Block
    uploads_output: bool = False
    is_dry: bool = False
    in_place: Sequence[tuple[int, Array]] = ()


class Interval(NamedTuple):
    """A command's time on the device, in nanoseconds of the host's monotonic clock."""

    queue: str
    name: str
    start: int
    end: int


@dataclass(slots=True)
class BatchReport:
    """What a batch cost. `warm_up` says that its time included a compile or an allocation."""

    launches: int = 0
    uploads: int = 0
    downloads: int = 0
    bytes_uploaded: int = 0
    bytes_downloaded: int = 0
    kernel_seconds: float = 0.0
    warm_up: bool = False
    programs_built: int = 0
    build_seconds: float = 0.0
    planning_seconds: float = 0.0  # of a batch of unlike shapes, where it grows with the jobs
    intervals: list[Interval] = field(default_factory=list)

    def add(self, other: "BatchReport") -> None:
        """Take in the counts of another report."""
        self.launches += other.launches
        self.uploads += other.uploads
        self.downloads += other.downloads
        self.bytes_uploaded += other.bytes_uploaded
        self.bytes_downloaded += other.bytes_downloaded
        self.kernel_seconds += other.kernel_seconds
        self.warm_up |= other.warm_up
        self.programs_built += other.programs_built
        self.build_seconds += other.build_seconds
        self.planning_seconds += other.planning_seconds


class InlineJob(Protocol):
    """A job that the caller's own thread has enqueued."""

    def poll(self) -> bool:
        """Whether it ends within a moment, so that `finish` need not wait."""

    def finish(self) -> tuple[bytearray, BatchReport]:
        """Wait for it, and give its output block."""


class Backend(Protocol):
    """Safe from several threads. `DeviceError` from any method means that it must be replaced."""

    target: Target
    capacity: Capacity
    pid: int
    reads_in_place: bool  # whether a batch may have arrays `in_place`

    def compile(self, plan: Plan) -> Any:
        """Build the plan's programs. The result goes in a `Part`."""

    def execute(self, batch: DeviceBatch) -> BatchReport:
        """Upload, launch and download. Returns when the device has finished with the batch's memory."""

    def start_inline(
        self, compiled: Any, constants: Sequence[Constant], inputs: Sequence[tuple[int, Array]], may_block: bool
    ) -> InlineJob | None:
        """Enqueue one small job, if that takes no waiting. `inputs` have their offsets.

        With `may_block` the caller runs no event loop, so the job may be larger and is polled for longer.
        """

    def settle_inline(self) -> None:
        """Wait for the inline job that is under way, if any, and free what it holds. Its caller may never return."""

    def forget_block(self, key: int) -> None: ...

    def forget_constant(self, key: str) -> None: ...

    def interrupt(self) -> None:
        """Stop running batches, if that is possible at all. Never blocks."""

    def close(self) -> None:
        """Free everything. No other call may be under way."""
