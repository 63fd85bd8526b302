"""Takes a chunk of files to drafts: read, compute, write. It runs on many threads, here or on a cluster."""

import contextlib
import functools
import os
import threading
from collections.abc import Sequence
from typing import NamedTuple

from clspool.engine.batch import reading
from clspool.engine.batch.budget import Account, Budget
from clspool.engine.batch.errors import StopError, cause_of
from clspool.engine.batch.journal import Record
from clspool.engine.batch.order import Order, Outcome, Task
from clspool.engine.batch.recipe import Prepared
from clspool.engine.batch.writing import Writer
from clspool.engine.blocking import BlockingEngine
from clspool.engine.jobs import Input
from clspool.kernels.errors import Error, FormatError, InvalidJobError
from clspool.kernels.model.dtypes import Array, DType
from clspool.kernels.model.tensor import TensorInfo

# Small files reach the engine together, up to this many bytes. A larger one draws on the budget.
_GROUP_BYTES = 4 << 20
_STREAMED_BYTES = 256 << 20  # larger outputs are computed straight into files
_BUDGET_FOR_A_CORE = 128 << 20


class _Job(NamedTuple):
    position: int
    name: str
    inputs: tuple[Input, ...]
    outputs: tuple[TensorInfo, ...]
    nbytes: int  # of its own inputs and its outputs


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Processor:
    def __init__(self, engine: BlockingEngine, recipe: Prepared, order: Order) -> None:
        self._engine = engine
        self._recipe = recipe
        self._writer = Writer(order.drafts, order.format)
        self._outputs_for = functools.lru_cache(self._validate)
        self._timeout = order.timeout
        self._budget = Budget(_BUDGET_FOR_A_CORE * max(usable_cores(), 2))
        # The engine's timeout includes waiting, and a file must not fail for queueing behind a slow one.
        workers = len(engine.statistics().workers)
        self._turn = contextlib.nullcontext() if order.timeout is None else threading.Semaphore(workers)

    def __call__(self, tasks: Sequence[Task]) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        group: list[_Job] = []
        for position, task in enumerate(tasks):
            with self._budget.account(free=_GROUP_BYTES) as account:
                try:
                    group.append(self._read(position, task.record, account))
                except Exception as error:
                    outcomes[position] = _plain(error)
                    continue
                if group[-1].nbytes > _GROUP_BYTES or self._timeout is not None:
                    outcomes[position] = self._run_alone(group.pop())
            if sum(job.nbytes for job in group) > _GROUP_BYTES:
                outcomes |= self._run_together(group)
                group.clear()
        outcomes |= self._run_together(group)
        return [outcomes[position] for position in range(len(tasks))]

    def _read(self, position: int, record: Record, account: Account) -> _Job:
        arrays = reading.read(record.input, self._recipe.request._replace(reserve=account.grow_to))
        status = os.stat(record.input)  # noqa: PTH116 (a Path would cost more than the call)
        if (status.st_size, status.st_mtime_ns) != (record.stamp.size, record.stamp.mtime_ns):
            raise FormatError("the file changed while the run was under way; run again")
        inputs: tuple[Input, ...] = (*arrays, *self._recipe.constants)
        outputs = self._outputs_for(tuple((each.shape, each.dtype) for each in inputs))
        nbytes = sum(array.nbytes for array in arrays) + sum(info.nbytes for info in outputs)
        account.grow_to(nbytes)
        return _Job(position, record.name, inputs, outputs, nbytes)

    def _validate(self, inputs: tuple[tuple[tuple[int, ...], DType], ...]) -> tuple[TensorInfo, ...]:
        try:
            outputs = self._recipe.operator.validate(*(TensorInfo(*each) for each in inputs))
        except InvalidJobError as error:
            if "channels_last" not in str(error):
                raise
            raise InvalidJobError(f"{error} (here: --grey, or --set channels_last=true)") from None
        self._writer.check(outputs)
        return outputs

    def _run_together(self, jobs: Sequence[_Job]) -> dict[int, Outcome]:
        outcomes: dict[int, Outcome] = {}
        for result in self._engine.map(self._recipe.operator, [job.inputs for job in jobs]) if jobs else ():
            job = jobs[result.id]
            try:
                result.unwrap()
                outcomes[job.position] = self._writer.write(job.name, result.outputs)
            except Exception as error:
                outcomes[job.position] = _plain(error)
        return outcomes

    def _run_alone(self, job: _Job) -> Outcome:
        def compute(out: tuple[Array, ...] | None = None) -> tuple[Array, ...]:
            with self._turn:
                outputs = self._engine.run(self._recipe.operator, *job.inputs, out=out, timeout=self._timeout)
            return outputs if isinstance(outputs, tuple) else (outputs,)

        try:
            if sum(info.nbytes for info in job.outputs) > _STREAMED_BYTES:
                return self._writer.stream(job.name, job.outputs, compute)
            return self._writer.write(job.name, compute())
        except Exception as error:
            return _plain(error)


def _plain(error: Exception) -> Error:
    """Without the traceback, which holds the file's arrays, and of a type that any process can load."""
    return (StopError if isinstance(error, StopError) else Error)(cause_of(error))
