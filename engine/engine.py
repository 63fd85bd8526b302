"""`open_engine` and `Engine`: `run` for one job, `map` for an iterable, and channels for jobs of any kind."""

import contextlib
import os
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

import numpy as np
import trio
from numpy.typing import DTypeLike

from clspool.engine.dispatch.admission import UntracedError, ValidJob, check_operator
from clspool.engine.dispatch.callers import Caller
from clspool.engine.dispatch.cutting import goes_in_pieces, is_one_piece, prepare_pieces, read_whole, run_in_pieces
from clspool.engine.dispatch.destinations import check_out, fill
from clspool.engine.dispatch.dispatcher import Dispatcher
from clspool.engine.dispatch.submissions import Started
from clspool.engine.dispatch.worker_set import open_worker_set
from clspool.engine.jobs import InputLike, Options, Out, example_of
from clspool.engine.nurseries import open_plain_nursery
from clspool.engine.results import Result
from clspool.engine.statistics import Statistics
from clspool.engine.streams.channel import JobChannel
from clspool.engine.streams.feeder import Feeder
from clspool.engine.streams.items import Item, Load, check_load, snapshot
from clspool.engine.streams.result_queue import ResultChannel, open_queue
from clspool.engine.streams.stream import Stream
from clspool.errors import InvalidJobError
from clspool.kernels.authoring.dtypes import C_TYPES, Array
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.schedules.credit import Credit
from clspool.workers.backend import TooLargeError
from clspool.workers.devices.device import Device

if TYPE_CHECKING:
    import pyopencl as cl

DeviceChoice: TypeAlias = "str | Device | cl.Device | Sequence[str | Device | cl.Device]"


def devices() -> list[Device]:
    """The usable devices, each once, GPUs first. A driver's first use runs a self-test of a second or two."""
    from clspool.workers.devices import discovery  # loads pyopencl, which `import clspool` must not

    return discovery.usable_devices()


class Engine:
    """Runs jobs on the devices that `open_engine` chose. Any number of tasks may share it."""

    def __init__(self, dispatcher: Dispatcher, max_pending_jobs: int | None, max_pending_bytes: int | None) -> None:
        self._dispatcher = dispatcher
        self._max_pending_jobs = max_pending_jobs
        self._max_pending_bytes = max_pending_bytes

    async def run(
        self,
        op: Operator,
        *inputs: InputLike,
        out: Out = None,
        priority: float = 0,
        timeout: float | None = None,
        copy: bool = False,
    ) -> Any:
        """Run one job.

        Parameters
        ----------
        op : Operator
            What to compute.
        *inputs : array, Constant or number
            The operator's inputs. Only a pipeline takes Python numbers. A Zarr or h5py array is read piece by piece.
        out : array, or a tuple or dict of arrays, optional
            Filled and returned in place of new arrays. Memory-mapped ones will do, and those of Zarr or h5py.
        priority : float
            Higher goes first.
        timeout : float, optional
            Seconds from now, after which the job fails with `JobTimeoutError`.
        copy : bool
            Snapshot the inputs now. Otherwise they are borrowed until the result arrives.

        Returns
        -------
        array, or a tuple or dict of arrays
            The output, or a tuple if the operator has several, or a dict if they have names. The job's error is raised.
        """
        return await self._run(op, inputs, out, Options(priority, timeout, copy))

    async def prepare(self, op: Operator, *inputs: InputLike | TensorInfo) -> None:
        """Compile an operator and upload its constants on every worker, so that its first job is not slow.

        Some drivers compile only at a launch, so each worker makes a dry run of one job, with zeros for a `TensorInfo`.
        It raises what a job would, and is not counted as one. A job that must be cut is run in full instead, or
        a few parts of it if it is on Zarr or h5py arrays.

        Parameters
        ----------
        op : Operator
            What to prepare.
        *inputs : array, Constant, number or TensorInfo
            Like the inputs of the jobs to come. A number stands for any of its type.
        """
        dispatcher = self._dispatcher
        dispatcher.check_open()
        await trio.lowlevel.checkpoint_if_cancelled()
        job = await dispatcher.admit(op, list(map(example_of, inputs)))
        if is_one_piece(dispatcher, job):
            job = await read_whole(dispatcher, job)
        workers = () if goes_in_pieces(job) else range(len(dispatcher.slots))
        errors = [result.error for result in await dispatcher.callers.run_on_each(job, workers) if result.error]
        if errors and not isinstance(errors[0], TooLargeError):
            Result(None, error=errors[0]).unwrap()
        if errors or not workers:
            await prepare_pieces(dispatcher, job)

    async def _run(
        self, op: Operator, inputs: Sequence[InputLike], out: object, options: Options, started: Started | None = None
    ) -> Any:
        dispatcher = self._dispatcher
        dispatcher.check_open()
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            options.check()
            deadline = options.deadline()
            if options.copy:
                with dispatcher.working():
                    inputs = await snapshot(tuple(inputs))
            try:
                job = dispatcher.admission.admit(op, inputs, may_trace=False)
            except UntracedError:
                job = await _admit_in_time(dispatcher, op, inputs, options, deadline)
            destinations = None if out is None else check_out(job, out)
        except Exception as error:
            dispatcher.count(Result(None, error=error))
            raise
        if goes_in_pieces(job, destinations):
            result = await run_in_pieces(dispatcher, job, options, deadline, None, out=destinations)
        else:
            result = await dispatcher.callers.run(Caller(job, options, deadline, None, started))
            if isinstance(result.error, TooLargeError):
                result = await run_in_pieces(dispatcher, job, options, deadline, result.error, out=destinations)
        dispatcher.count(result)
        if destinations and result.error is None:
            await fill(destinations, result.outputs)
            result.outputs = destinations
        return result.unwrap()

    def _run_inline(self, op: Operator, inputs: Sequence[InputLike], options: Options) -> Result | Started | None:
        """From another thread, try a small job. Unless that gives its result, `_run` must follow."""
        dispatcher = self._dispatcher
        try:
            options.check()
            job = dispatcher.admission.admit(op, inputs, may_trace=False)
        except Exception:
            return None
        attempt = dispatcher.run_inline(job, options, may_block=True)
        if isinstance(attempt, Result):
            dispatcher.count(attempt)
        return attempt

    @contextlib.asynccontextmanager
    async def map(
        self,
        op: Operator,
        items: Iterable[Item] | AsyncIterable[Item],
        *,
        ordered: bool = True,
        priority: float = 0,
        timeout: float | None = None,
        copy: bool = False,
        load: Load | None = None,
    ) -> AsyncIterator[ResultChannel[Result]]:
        """Run a job for each item. This is the fast path: jobs share batches, whose transfers overlap.

        Parameters
        ----------
        op : Operator
            What to compute.
        items : iterable or async iterable
            Each is an input, or a tuple of inputs. They are read only as fast as results are taken.
        ordered : bool
            Give results in the order of the items, and not as they end.
        priority : float
            Higher goes first.
        timeout : float, optional
            Seconds for each item, from when it reaches a worker.
        copy : bool
            Snapshot the inputs as each item is read. Otherwise they are borrowed until its result arrives.
        load : function, optional
            Gives an item's input or tuple of inputs, such as by reading a file. It runs on a pool of threads, and its
            exception is that item's error.

        Returns
        -------
        async context manager
            Gives a `ResultChannel`. A result's `id` is its item's index. Leaving the block cancels what is left.
        """
        options = Options(priority, timeout, copy, from_start=True)
        options.check()
        check_operator(op)
        check_load(load)
        if not isinstance(items, AsyncIterable):
            items = iter(items)
        async with self._open_stream(ordered=ordered) as stream:
            stream.nursery.start_soon(Feeder(stream, op, options, load).feed, items)
            try:
                yield ResultChannel(stream)
            finally:
                stream.stop_reading()

    @overload
    def open_channels(
        self, *, packed: Literal[False] = False
    ) -> AbstractAsyncContextManager[tuple[JobChannel, ResultChannel[Result]]]: ...

    @overload
    def open_channels(
        self, *, packed: Literal[True]
    ) -> AbstractAsyncContextManager[tuple[JobChannel, ResultChannel[bytes]]]: ...

    @contextlib.asynccontextmanager
    async def open_channels(self, *, packed: bool = False) -> AsyncIterator[tuple[JobChannel, ResultChannel[Any]]]:
        """Open a pair of channels, for jobs that each have their own operator, id, priority and timeout.

        Parameters
        ----------
        packed : bool
            Give each result as msgpack bytes, which `Result.unpack` reads.

        Returns
        -------
        async context manager
            Gives a `JobChannel` and a `ResultChannel`, with results in the order of completion. A normal exit waits
            for the jobs that were sent; an error, or closing the results, cancels them.
        """
        async with self._open_stream(packed=packed) as stream:
            yield JobChannel(stream), ResultChannel(stream)
            stream.stop_sending()
            await stream.finish()

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike) -> Array:
        """A pinned array of `shape` and `dtype` to decode into, which the first device uploads with no copy."""
        self._dispatcher.check_open()
        info = TensorInfo(shape, dtype)
        if info.dtype not in C_TYPES:
            raise InvalidJobError(f"dtype is {info.dtype}; devices take booleans and numbers")
        return self._dispatcher.slots[0].worker.empty(info)

    def statistics(self) -> Statistics:
        """A snapshot of what the engine has done."""
        return self._dispatcher.statistics()

    def _open_stream(self, *, ordered: bool = False, packed: bool = False) -> AbstractAsyncContextManager[Stream]:
        self._dispatcher.check_open()
        slots = self._dispatcher.slots
        batch_jobs = [slot.spec.batch_jobs for slot in slots]
        credit = Credit(
            max_jobs=self._max_pending_jobs or sum(batch_jobs) + 3 * max(batch_jobs),
            max_bytes=self._max_pending_bytes or sum(slot.pending_bytes for slot in slots),
            min_jobs=1 if self._max_pending_bytes else len(slots) + 1,
        )
        return open_queue(lambda nursery: Stream(self._dispatcher, nursery, credit, ordered=ordered, packed=packed))


async def _admit_in_time(
    dispatcher: Dispatcher, op: Operator, inputs: Sequence[InputLike], options: Options, deadline: float
) -> ValidJob:
    with trio.move_on_at(deadline):
        return await dispatcher.admit(op, inputs)
    raise options.timeout_error(op.label)


@contextlib.asynccontextmanager
async def open_engine(
    devices: DeviceChoice = "auto",
    *,
    memory_limit: int | None = None,
    isolate: bool = False,
    trace: str | os.PathLike[str] | None = None,
    max_pending_jobs: int | None = None,
    max_pending_bytes: int | None = None,
) -> AsyncIterator[Engine]:
    """Open a worker on each chosen device.

    Parameters
    ----------
    devices : str, Device or a list of them
        "auto" (every GPU and accelerator, else the CPU), "all", a kind, an id such as "gpu:1", a `Device` or a
        `pyopencl.Device`. A device named twice gets two workers.
    memory_limit : int, optional
        Bytes on each device. A larger job is cut into pieces.
    isolate : bool
        Put each worker in a process of its own, to survive crashing and endless kernels.
    trace : path, optional
        A file for a Chrome trace of every transfer and launch.
    max_pending_jobs, max_pending_bytes : int, optional
        How far each `map` or channel may run ahead of its reader.

    Returns
    -------
    async context manager
        Gives an `Engine`. A normal exit finishes accepted jobs; any other abandons them.
    """
    if not trio.lowlevel.in_trio_task():
        raise RuntimeError("open_engine needs trio; in asyncio or a notebook, use open_blocking and its submit")
    for name, limit in [
        ("memory_limit", memory_limit),
        ("max_pending_jobs", max_pending_jobs),
        ("max_pending_bytes", max_pending_bytes),
    ]:
        if limit is not None and (isinstance(limit, bool) or not isinstance(limit, int | np.integer) or limit < 1):
            raise ValueError(f"{name} is {limit!r}; it must be None or a positive integer")
    memory_limit = memory_limit and int(memory_limit)
    async with open_worker_set(devices, memory_limit, isolate, trace) as slots, open_plain_nursery() as nursery:
        dispatcher = Dispatcher(slots, nursery)
        try:
            yield Engine(dispatcher, max_pending_jobs, max_pending_bytes)
            await dispatcher.drain()
        finally:
            dispatcher.close()
            nursery.cancel_scope.cancel()
