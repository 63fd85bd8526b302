"""Operators whose kernels read their sizes from a row of a job table, so that jobs of unlike shapes share launches."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from clspool.kernels.authoring.checks import size_class
from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.authoring.operator import Border, Configuration, Operator, Recorder, Trial
from clspool.kernels.authoring.program import Program
from clspool.kernels.authoring.sizes import SizeLike, example_of
from clspool.kernels.authoring.target import Choice, Target
from clspool.kernels.authoring.tensor import Tensor, TensorInfo
from clspool.kernels.authoring.window import Window

LONG = np.dtype(np.int64)

Field: TypeAlias = tuple[DType, Any]  # a member of a kernel's `Row`: its type, and a size or a number


class TableLaunch(NamedTuple):
    """A launch of `items` work-items for each job, in groups of `group`. The prelude shows how its kernel begins.

    `reads` and `writes` are positions among the routine's inputs, outputs and scratch tensors, counted in that order.
    """

    program: Program
    kernel: str
    items: SizeLike
    group: int
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    fields: tuple[Field, ...] = ()

    @property
    def row_dtype(self) -> DType:
        """The kernel's `Row`: the range of its items, where each tensor starts, and the fields."""
        return _struct((LONG,) * (2 + len(self.reads) + len(self.writes)) + tuple([each[0] for each in self.fields]))


class Routine(NamedTuple):
    """All that a device does for one job of a `TableOperator`. The last three are as in `Configuration`."""

    launches: tuple[TableLaunch, ...]
    scratch: tuple[TensorInfo, ...] = ()
    config_id: str = ""
    trial: Trial | None = None
    border: Border = Border()

    def configuration(self, value: Callable[[SizeLike], int] = int) -> Configuration:
        """`value` gives a size's value for the job. Only a lone launch has a window that can be split."""
        first, *others = self.launches
        return Configuration(
            config_id=self.config_id or first.program.name,
            window=Window.over((1,)) if others else Window.over((value(first.items),), (first.group,)),
            program=first.program,
            border=self.border,
            local_size=(first.group,),
            trial=self.trial,
        )

    def record(self, window: Window, queue: Recorder, value: Callable[[SizeLike], int] = int) -> None:
        """For jobs of one shape. They all have the same row, which is then an argument."""
        scratch = [queue.scratch(TensorInfo(value(info.size), info.dtype)) for info in self.scratch]
        tensors = [*queue.inputs, *queue.outputs, *scratch]
        for launch in self.launches:
            begin, end = 0, value(launch.items)
            if len(self.launches) == 1:
                begin, end = window[0].start, min(window[0].end, end)
            fields = [each if isinstance(each, np.generic) else value(each) for _, each in launch.fields]
            row = np.array([(begin, end, *[0] * (len(launch.reads) + len(launch.writes)), *fields)], launch.row_dtype)
            # The kernel does not look at the table, so any tensor will do.
            unused = tensors[(*launch.reads, *launch.writes)[0]].as_bytes()
            record_launch(queue, launch, tensors, (end - begin, queue.jobs), unused, row.tobytes())


def record_launch(
    queue: Recorder, launch: TableLaunch, tensors: Sequence[Tensor], grid: tuple[int, int], table: Tensor, row: bytes
) -> None:
    """`grid` counts the items of the largest job, and the jobs. A `row` of zeros sends the kernel to the `table`."""
    queue.launch(
        launch.kernel,
        grid,
        reads=[table, *[tensors[position] for position in launch.reads]],
        writes=[tensors[position] for position in launch.writes],
        scalars=[np.frombuffer(row, np.uint8)],
        local_size=(launch.group, 1),
        program=launch.program,
        whole_batch=True,
    )


class TableOperator(Operator):
    """An operator whose `validate` and `routine` also take shapes that hold a `Size`.

    Each comparison of a size splits the jobs into those that pass it and those that do not, and `int(size)` leaves a
    launch to jobs of that one size. So use arithmetic and `computed` where they will do.
    """

    takes_any_size = True

    @abstractmethod
    def routine(self, target: Target, *inputs: TensorInfo) -> Routine:
        """How to run valid inputs on `target`."""

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        return self.routine(target, *inputs).configuration()

    def run(self, window: Window, queue: Recorder) -> None:
        self.routine(queue.target, *(tensor.info for tensor in queue.inputs)).record(window, queue)


def tuned_group(target: Target, program: Program, name: str, size: SizeLike) -> tuple[str, int]:
    """The `config_id` of a kernel that works in groups of any size, and the size to use."""
    count = example_of(size)
    if target.tuning:  # the choice then holds only for this class of sizes
        count = next(16**power for power in range(17) if size < 8 * 16**power) // 2
    config_id = f"{name}/{size_class(count)}"
    limit = target.for_program(program).max_local_size
    tuned = math.prod(target.tuning.get(config_id, Choice()).local_size or (0,))
    return config_id, tuned if 0 < tuned <= limit else min(1 if target.is_cpu else 128, limit)


@functools.lru_cache(maxsize=1024)
def _struct(dtypes: tuple[DType, ...]) -> DType:
    return np.dtype([(f"f{position}", dtype) for position, dtype in enumerate(dtypes)], align=True)
