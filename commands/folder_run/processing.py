"""Takes a chunk of files to drafts: read, compute, write. It runs on many threads, here or on a cluster."""

import functools
import mmap
import shutil
import tempfile
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

from clspool import files
from clspool.commands.folder_run import axes
from clspool.commands.folder_run.budget import Account, Budget
from clspool.commands.folder_run.errors import StopError, cause_of
from clspool.commands.folder_run.formats import Format
from clspool.commands.folder_run.journal import Record, Stamp
from clspool.commands.folder_run.recipe import Prepared
from clspool.commands.folder_run.tasks import Order, Outcome, Outcomes, Task
from clspool.commands.folder_run.writing import Writer
from clspool.engine.blocking.engine import BlockingEngine, run_as_item
from clspool.engine.jobs import Input
from clspool.errors import Error, FormatError, InvalidJobError
from clspool.files import LabelledArray
from clspool.kernels import Operator
from clspool.kernels.authoring.dtypes import Array, DType
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.workers.memory.staging import usable_cores

# Small files reach the engine together, up to this many bytes. A larger one draws on the budget.
_GROUP_BYTES = 4 << 20
_STREAMED_BYTES = 256 << 20  # larger outputs are computed straight into files
_BUDGET_FOR_A_CORE = 128 << 20
_COPIED_BYTES = 4 << 20


class _Job(NamedTuple):
    task: Task
    operator: Operator
    arrays: Sequence[LabelledArray]
    inputs: tuple[Input, ...]
    outputs: tuple[TensorInfo, ...]
    nbytes: int  # of its own inputs and its outputs


class Processor:
    def __init__(self, engine: BlockingEngine, recipe: Prepared, order: Order) -> None:
        self._engine = engine
        self._recipe = recipe
        self._writer = Writer(order.drafts, order.format)
        self._request = recipe.request._replace(map_file=functools.partial(_map_copy, folder=order.drafts))
        self._keeps_labels = order.format in (Format.TIFF, Format.PNG)
        self._operator_for = axes.Fitter(recipe.operator)
        self._validated = functools.lru_cache(self._validate)
        self._timeout = order.timeout
        self._budget = Budget(_BUDGET_FOR_A_CORE * max(usable_cores(), 2))

    def __call__(self, tasks: Sequence[Task]) -> Outcomes:
        """Each task with its outcome, as they end."""
        group: list[_Job] = []
        for task in tasks:
            outcome: Outcome | None = None
            with self._budget.account(free=_GROUP_BYTES) as account:
                try:
                    group.append(self._read(task, account))
                    if group[-1].nbytes > _GROUP_BYTES:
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
        try:
            arrays = files.read(task.record.input, self._request._replace(reserve=account.grow_to))
        except FormatError:
            _check_unchanged(task.record)  # the likelier cause
            raise
        _check_unchanged(task.record)
        inputs: tuple[Input, ...] = (*(each.array for each in arrays), *self._recipe.constants)
        signature = tuple((each.shape, each.dtype) for each in inputs)
        operator, outputs = self._validated(signature, tuple(each.axes for each in arrays))
        nbytes = sum(each.array.nbytes for each in arrays) + sum(info.nbytes for info in outputs)
        account.grow_to(nbytes)
        return _Job(task, operator, arrays, inputs, outputs, nbytes)

    def _validate(
        self, signature: tuple[tuple[tuple[int, ...], DType], ...], file_axes: tuple[str | None, ...]
    ) -> tuple[Operator, tuple[TensorInfo, ...]]:
        inputs = [TensorInfo(*each) for each in signature]
        try:
            operator = self._operator_for(inputs, file_axes)
            outputs = operator.validate(*inputs)
        except InvalidJobError as error:
            if len(file_axes) < 2:
                raise
            raise InvalidJobError(
                f"{error} (each of the file's {len(file_axes)} arrays is an input; --series N picks one)"
            ) from None
        self._writer.check(outputs)
        return operator, outputs

    def _run_together(self, jobs: Sequence[_Job]) -> Outcomes:
        by_operator: dict[Operator, list[_Job]] = {}
        for job in jobs:
            by_operator.setdefault(job.operator, []).append(job)
        for operator, alike in by_operator.items():
            for result in self._engine.map(operator, [job.inputs for job in alike], timeout=self._timeout):
                job = alike[result.id]
                outcome: Outcome
                try:
                    result.unwrap()
                    outcome = self._writer.write(job.task.record.name, self._label(job, result.outputs))
                except Exception as error:
                    outcome = _plain(error)
                yield job.task, outcome

    def _run_alone(self, job: _Job) -> Outcome:
        def compute(out: tuple[Array, ...] | None = None) -> list[LabelledArray]:
            outputs = run_as_item(self._engine, job.operator, job.inputs, out, self._timeout)
            return self._label(job, outputs if isinstance(outputs, tuple) else (outputs,))

        if sum(info.nbytes for info in job.outputs) > _STREAMED_BYTES:
            return self._writer.stream(job.task.record.name, job.outputs, compute)
        return self._writer.write(job.task.record.name, compute())

    def _label(self, job: _Job, outputs: Sequence[Array]) -> list[LabelledArray]:
        if not (self._keeps_labels and job.arrays):
            return [LabelledArray(output) for output in outputs]
        inputs = [TensorInfo(each.shape, each.dtype) for each in job.inputs]
        return axes.label_outputs(job.operator, job.arrays[0], inputs, outputs)


def _check_unchanged(record: Record) -> None:
    """After this, nothing reads the file, so what the journal calls done was computed from one whole version."""
    stamp = Stamp.of(record.input)
    if stamp is None or not stamp.is_unchanged_since(record.stamp):
        raise FormatError("the file changed while the run was under way; run again")


def _map_copy(file: BinaryIO, folder: str) -> mmap.mmap:
    """If the input itself were mapped, a program that shortened it would kill this process with SIGBUS."""
    try:
        with tempfile.TemporaryFile(dir=folder) as copy:
            shutil.copyfileobj(file, copy, _COPIED_BYTES)
            copy.flush()
            return mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise Error(f"cannot make a working copy of it in the output folder: {cause_of(error)}") from None


def _plain(error: BaseException) -> Error:
    """Without the traceback, which holds the file's arrays, and of a type that any process can load."""
    return (StopError if isinstance(error, StopError) else Error)(cause_of(error))
