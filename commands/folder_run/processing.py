"""Reads a chunk of files, runs the operator, and writes the outputs as drafts, on any thread or Dask worker."""

import functools
import mmap
import shutil
import tempfile
from collections.abc import Sequence
from operator import attrgetter
from typing import BinaryIO, NamedTuple, cast

from clspool import files
from clspool.commands.folder_run import axes
from clspool.commands.folder_run.errors import StopError, cause_of
from clspool.commands.folder_run.formats import Format
from clspool.commands.folder_run.journal import JournalRecord
from clspool.commands.folder_run.memory_budget import MemoryBudget, Reservation
from clspool.commands.folder_run.operator_spec import LoadedOperator
from clspool.commands.folder_run.stamps import FileStamp
from clspool.commands.folder_run.tasks import FileResult, FileResults, FileTask, RunSettings
from clspool.commands.folder_run.writing import DraftWriter
from clspool.engine.blocking.engine import BlockingEngine, job_type_of, run_as_item
from clspool.engine.dispatch.admission import JobType
from clspool.engine.jobs import Input, example_of
from clspool.errors import Error, FormatError, InvalidJobError
from clspool.files import LabelledArray
from clspool.kernels import Operator
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.workers.memory.staging import usable_cores

_SMALL_BYTES = 4 << 20  # a file with larger inputs and outputs reserves memory and runs alone
_GROUP_BYTES = 24 << 20  # of small files that reach the engine together. A batch costs as much as several files
_STREAMED_BYTES = 256 << 20  # larger outputs are computed straight into files
_BUDGET_FOR_A_CORE = 128 << 20
_COPIED_BYTES = 4 << 20


class _FileJob(NamedTuple):
    task: FileTask
    operator: Operator
    arrays: Sequence[LabelledArray]
    inputs: tuple[Input, ...]
    type: JobType
    nbytes: int  # of its own inputs and its outputs


class FileProcessor:
    def __init__(self, engine: BlockingEngine, loaded: LoadedOperator, settings: RunSettings) -> None:
        self._engine = engine
        self._loaded = loaded
        self._writer = DraftWriter(settings.drafts, settings.format, has_table=settings.spec.has_table)
        self._read_options = loaded.read_options._replace(
            map_file=functools.partial(_map_copy, folder=settings.drafts), lazy_above=_SMALL_BYTES
        )
        self._keeps_labels = settings.format in (Format.TIFF, Format.PNG, Format.ZARR)
        self._operator_for = axes.AxesAdapter(loaded.operator)
        self._timeout = settings.timeout
        self._budget = MemoryBudget(_BUDGET_FOR_A_CORE * max(usable_cores(), 2))

    def __call__(self, tasks: Sequence[FileTask]) -> FileResults:
        """Each task with its result, as they end."""
        group: list[_FileJob] = []
        nbytes = 0
        for task in tasks:
            result: FileResult | None = None
            with self._budget.reservation(free=_SMALL_BYTES) as reservation:
                try:
                    group.append(self._read(task, reservation))
                    if group[-1].nbytes > _SMALL_BYTES:
                        result = self._run_alone(group.pop())
                    else:
                        nbytes += group[-1].nbytes
                except (Exception, SystemExit) as error:  # a user's pipeline may call sys.exit
                    result = _portable(error)
            if result is not None:
                yield task, result
            if nbytes > _GROUP_BYTES:
                yield from self._run_together(group)
                group, nbytes = [], 0
        yield from self._run_together(group)

    def _read(self, task: FileTask, reservation: Reservation) -> _FileJob:
        try:
            arrays = files.read(task.record.input, self._read_options._replace(reserve=reservation.grow_to))
        except FormatError:
            _check_unchanged(task.record)  # if it changed, that is why it could not be read
            raise
        _check_unchanged(task.record)
        inputs: tuple[Input, ...] = (*[each.array for each in arrays], *self._loaded.constants)
        operator, job_type = self._validate(inputs, tuple([each.axes for each in arrays]))
        reservation.grow_to(job_type.job_bytes)
        return _FileJob(task, operator, arrays, inputs, job_type, job_type.job_bytes)

    def _validate(self, inputs: tuple[Input, ...], file_axes: axes.Axes) -> tuple[Operator, JobType]:
        try:
            operator = self._operator_for(inputs, file_axes)
            job_type = job_type_of(self._engine, operator, inputs)
        except InvalidJobError as error:
            if len(file_axes) < 2:
                raise
            raise InvalidJobError(
                f"{error} (each of the file's {len(file_axes)} arrays is an input; --series N picks one)"
            ) from None
        self._writer.check(job_type.outputs, job_type.names)
        return operator, job_type

    def _run_together(self, jobs: Sequence[_FileJob]) -> FileResults:
        by_operator: dict[Operator, list[_FileJob]] = {}
        for job in sorted(jobs, key=attrgetter("nbytes")):  # only jobs of similar sizes share a batch
            by_operator.setdefault(job.operator, []).append(job)
        for operator, alike in by_operator.items():
            for job_result in self._engine.map(operator, [job.inputs for job in alike], timeout=self._timeout):
                job = alike[job_result.id]
                result: FileResult
                try:
                    job_result.unwrap()
                    outputs = self._label(job, job_result.outputs)
                    result = self._writer.write(job.task.record.name, outputs, job.type.names)
                except Exception as error:
                    result = _portable(error)
                yield job.task, result

    def _run_alone(self, job: _FileJob) -> FileResult:
        name, infos, names = job.task.record.name, job.type.outputs, job.type.names

        def compute(out: tuple[Array, ...] | None = None) -> list[LabelledArray]:
            try:
                outputs = run_as_item(self._engine, job.operator, job.inputs, out, self._timeout)
            finally:
                if any(isinstance(each, files.StoredArray) for each in job.inputs):  # it was read only now
                    _check_unchanged(job.task.record)
            outputs = tuple(outputs.values()) if names else outputs
            return self._label(job, outputs if isinstance(outputs, tuple) else (outputs,))

        is_trimmed = job.type.status is not None and any(job.type.status.lengths)
        if sum(info.nbytes for info in infos) > _STREAMED_BYTES and not is_trimmed:
            examples = self._label(job, [cast(Array, example_of(info)) for info in infos])
            return self._writer.stream(name, examples, names, compute)
        return self._writer.write(name, compute(), names)

    def _label(self, job: _FileJob, outputs: Sequence[Array]) -> list[LabelledArray]:
        if not (self._keeps_labels and job.arrays):
            return [LabelledArray(output) for output in outputs]
        inputs = [TensorInfo(each.shape, each.dtype) for each in job.inputs]
        return axes.label_outputs(job.operator, job.arrays[0], inputs, outputs)


def _check_unchanged(record: JournalRecord) -> None:
    """Called after the last read of the file, so that no output mixes two versions of it."""
    stamp = FileStamp.of(record.input)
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


def _portable(error: BaseException) -> Error:
    """A copy without the traceback, which holds the file's arrays, and of a type that any process can unpickle."""
    return (StopError if isinstance(error, StopError) else Error)(cause_of(error))
