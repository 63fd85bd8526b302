"""Takes a chunk of files to drafts: read, compute, write. It runs on many threads, here or on a cluster."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clspool.engine.batch import reading
from clspool.engine.batch.budget import Account, Budget
from clspool.engine.batch.errors import StopError, cause_of
from clspool.engine.batch.order import Order, Outcome, Outcomes, Task
from clspool.engine.batch.recipe import Prepared
from clspool.engine.batch.writing import Writer
from clspool.engine.blocking import BlockingEngine, wait_until_recovered
from clspool.engine.jobs import Input
from clspool.kernels.errors import Error, FormatError, InvalidJobError
from clspool.kernels.model.dtypes import Array, DType
from clspool.kernels.model.tensor import TensorInfo
from clspool.workers.staging import usable_cores

# Small files reach the engine together, up to this many bytes. A larger one draws on the budget.
_GROUP_BYTES = 4 << 20
_STREAMED_BYTES = 256 << 20  # larger outputs are computed straight into files
_BUDGET_FOR_A_CORE = 128 << 20


class _Job(NamedTuple):
    task: Task
    inputs: tuple[Input, ...]
    outputs: tuple[TensorInfo, ...]
    nbytes: int  # of its own inputs and its outputs


class Processor:
    def __init__(self, engine: BlockingEngine, recipe: Prepared, order: Order) -> None:
        self._engine = engine
        self._recipe = recipe
        self._writer = Writer(order.drafts, order.format)
        self._outputs_for = functools.lru_cache(self._validate)
        self._timeout = order.timeout
        self._budget = Budget(_BUDGET_FOR_A_CORE * max(usable_cores(), 2))
        self._free_workers = threading.Semaphore(len(engine.statistics().workers))

    def __call__(self, tasks: Sequence[Task]) -> Outcomes:
        """Each task with its outcome, as they end."""
        group: list[_Job] = []
        for task in tasks:
            outcome: Outcome | None = None
            with self._budget.account(free=_GROUP_BYTES) as account:
                try:
                    group.append(self._read(task, account))
                    if group[-1].nbytes > _GROUP_BYTES or self._timeout is not None:
                        outcome = self._run_alone(group.pop())
                except (Exception, SystemExit) as error:  # a user's pipeline may call sys.exit
                    outcome = _plain(error)
            if outcome is not None:
                yield task, outcome
            if sum(job.nbytes for job in group) > _GROUP_BYTES:
                yield from self._run_together(group)
                group.clear()
        yield from self._run_together(group)

    def _read(self, task: Task, account: Account) -> _Job:
        record = task.record
        arrays = reading.read(record.input, self._recipe.request._replace(reserve=account.grow_to))
        status = os.stat(record.input)  # noqa: PTH116 (a Path would cost more than the call)
        if (status.st_size, status.st_mtime_ns) != (record.stamp.size, record.stamp.mtime_ns):
            raise FormatError("the file changed while the run was under way; run again")
        inputs: tuple[Input, ...] = (*arrays, *self._recipe.constants)
        outputs = self._outputs_for(tuple((each.shape, each.dtype) for each in inputs))
        nbytes = sum(array.nbytes for array in arrays) + sum(info.nbytes for info in outputs)
        account.grow_to(nbytes)
        return _Job(task, inputs, outputs, nbytes)

    def _validate(self, inputs: tuple[tuple[tuple[int, ...], DType], ...]) -> tuple[TensorInfo, ...]:
        try:
            outputs = self._recipe.operator.validate(*(TensorInfo(*each) for each in inputs))
        except InvalidJobError as error:
            if "channels_last" not in str(error):
                raise
            raise InvalidJobError(f"{error} (here: --grey, or --set channels_last=true)") from None
        self._writer.check(outputs)
        return outputs

    def _run_together(self, jobs: Sequence[_Job]) -> Outcomes:
        for result in self._engine.map(self._recipe.operator, [job.inputs for job in jobs]) if jobs else ():
            task = jobs[result.id].task
            outcome: Outcome
            try:
                result.unwrap()
                outcome = self._writer.write(task.record.name, result.outputs)
            except Exception as error:
                outcome = _plain(error)
            yield task, outcome

    def _run_alone(self, job: _Job) -> Outcome:
        def compute(out: tuple[Array, ...] | None = None) -> tuple[Array, ...]:
            with contextlib.nullcontext() if self._timeout is None else self._turn():
                outputs = self._engine.run(self._recipe.operator, *job.inputs, out=out, timeout=self._timeout)
            return outputs if isinstance(outputs, tuple) else (outputs,)

        if sum(info.nbytes for info in job.outputs) > _STREAMED_BYTES:
            return self._writer.stream(job.task.record.name, job.outputs, compute)
        return self._writer.write(job.task.record.name, compute())

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """The engine's timeout includes waiting, and a file must not fail behind a slow one or a restart."""
        with self._free_workers:
            wait_until_recovered(self._engine)
            yield


def _plain(error: BaseException) -> Error:
    """Without the traceback, which holds the file's arrays, and of a type that any process can load."""
    return (StopError if isinstance(error, StopError) else Error)(cause_of(error))
