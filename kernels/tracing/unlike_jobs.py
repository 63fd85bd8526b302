"""Jobs of unlike shapes as one job: each tensor holds theirs end to end, and a table tells the kernels where.

A step that cannot read the table is recorded for each job by itself.
"""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.job_table import Routine, record_launch
from clspool.kernels.authoring.operator import Configuration, Operator, Recorder
from clspool.kernels.authoring.sizes import Size, SizeLike
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import Tensor, TensorInfo, unchecked_info
from clspool.kernels.authoring.window import Window
from clspool.kernels.tracing.schedule import RoutineCall, Schedule, Step, Value, record_step

_ALIGNMENT = 64  # bytes, for the start of each job's tensor and each launch's rows
_ONE_WINDOW = Window.over((1,))


class UnlikeJobs(Operator):
    """`rows` are what the schedule evaluates to for each job. The inputs are the graph's, and then the `table`.

    `first` are the first job's inputs, of which the constant ones stay as they are.
    """

    def __init__(
        self,
        schedule: Schedule,
        configuration: Configuration,
        first: Sequence[TensorInfo],
        rows: Sequence[Sequence[int]],
    ) -> None:
        self._schedule = schedule
        self._configuration = configuration
        self._rows, self._jobs = rows, len(rows)
        # An operator that cannot read the table may take bare pointers.
        self._alignment = _ALIGNMENT if schedule.shares_launches else schedule.target.alignment
        self._first = schedule.reader(rows[0])
        self._column = schedule.reader(np.fromiter(chain.from_iterable(rows), np.int64).reshape(len(rows), -1).T)  # type: ignore[arg-type]
        # In elements, where each job's part of a tensor starts. It has no entry if the jobs share it.
        self._starts: dict[Hashable, Array] = {}
        self._infos: dict[Hashable, TensorInfo] = {}
        self._tables: list[bytes] = []
        self._table_bytes = 0

        self.inputs = [
            first[number] if number in schedule.constants else self._lay_out(number, each.size, each.info)
            for number, each in enumerate(schedule.inputs)
        ]
        self._calls = [None if step.kernel.is_derived else self._call(step) for step in schedule.steps]
        self.table = np.frombuffer(b"".join(self._tables), np.uint8)
        self.inputs.append(unchecked_info(self.table.shape, self.table.dtype))

    @property
    def label(self) -> str:
        return self._schedule.label

    def offsets(self, starts: Sequence[int]) -> list[Sequence[int]]:
        """The byte offsets of each job's inputs and outputs, from those of the whole tensors.

        Constants are left out. The table has one offset, as has any tensor whose parts are alike and lie end to end.
        """
        schedule = self._schedule
        values = [*(each for each in schedule.inputs if each.key not in schedule.constants), None, *schedule.outputs]
        return [
            (start + self._starts[each.key] * each.info.dtype.itemsize).tolist()
            if each and (each.info.shape or self._infos[each.key].size > self._jobs)  # a reshaped one may be padded
            else [start]
            for each, start in zip(values, starts, strict=True)
        ]

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return tuple([self._infos[output.key] for output in self._schedule.outputs])

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        return self._configuration

    def run(self, window: Window, queue: Recorder) -> None:
        schedule, table = self._schedule, queue.inputs[-1]
        tensors = schedule.given_tensors(queue)
        homes = {output.key: tensor for output, tensor in zip(schedule.outputs, queue.outputs, strict=True)}
        for step, call in zip(schedule.steps, self._calls, strict=True):
            if step.kernel.is_derived:
                record_step(step, queue, tensors, homes, self._first)
                continue
            outputs = [homes.get(each.key) or queue.scratch(self._infos[each.key]) for each in step.outputs]
            tensors.update(zip([each.key for each in step.outputs], outputs, strict=True))
            if call:
                queue.record(call, *[tensors[each.key] for each in step.inputs], table, outputs=outputs)
            for job in range(self._jobs) if isinstance(step.work, Operator) else ():
                own = {each.key: self._part(tensors, each, job) for each in (*step.inputs, *step.outputs)}
                record_step(step, queue, own, own, schedule.reader(self._rows[job]))

    def _part(self, tensors: dict[Hashable, Tensor], value: Value, job: int) -> Tensor:
        if value.key not in self._starts:
            return tensors[value.key]
        start = int(self._starts[value.key][job])
        return tensors[value.key].rows(start, start + self._schedule.reader(self._rows[job])(value.size))

    def _lay_out(self, key: Hashable, size: SizeLike, info: TensorInfo) -> TensorInfo:
        unit = self._alignment // info.dtype.itemsize if info.shape else 1
        padded = (self._column(size) + (unit - 1)) // unit * unit
        ends = np.cumsum(padded) if type(size) is Size else np.arange(1, self._jobs + 1) * padded
        self._starts[key], self._infos[key] = ends - padded, unchecked_info((int(ends[-1]),), info.dtype)
        return self._infos[key]

    def _call(self, step: Step) -> RoutineCall | None:
        outputs = tuple([self._lay_out(each.key, each.size, each.info) for each in step.outputs])
        if not isinstance(routine := step.work, Routine):
            return None
        own = [(step.kernel, number) for number in range(len(routine.scratch))]
        scratch = [self._lay_out(key, info.size, info) for key, info in zip(own, routine.scratch, strict=True)]
        keys = [*[each.key for each in (*step.inputs, *step.outputs)], *own]
        places = []
        for launch in routine.launches:
            starts = [self._starts.get(keys[position], 0) for position in (*launch.reads, *launch.writes)]
            items, rows = self._column(launch.items), np.zeros(self._jobs, launch.row_dtype)
            for name, column in zip(
                rows.dtype.names or (),
                [0, items, *starts, *[self._column(size) for _, size in launch.fields]],
                strict=True,
            ):
                rows[name] = column
            places.append((self._table_bytes, int(np.max(items))))
            self._tables.append(rows.tobytes() + bytes(-rows.nbytes % _ALIGNMENT))
            self._table_bytes += len(self._tables[-1])
        configuration = replace(routine.configuration(self._first), window=_ONE_WINDOW)
        return RoutineCall(configuration, outputs, functools.partial(_record, routine, scratch, places, self._jobs))


def _record(
    routine: Routine,
    scratch: Sequence[TensorInfo],
    places: Sequence[tuple[int, int]],
    jobs: int,
    window: Window,
    queue: Recorder,
) -> None:
    """`places` has, for each launch, where its rows start in the table and the items of its largest job."""
    *inputs, table = queue.inputs
    tensors = [*inputs, *queue.outputs, *map(queue.scratch, scratch)]
    for launch, (start, items) in zip(routine.launches, places, strict=True):
        rows = Tensor(table.info, table.storage, 1, 0, table.offset + start)
        record_launch(queue, launch, tensors, (items, jobs), rows, bytes(launch.row_dtype.itemsize))
