"""`open_cluster` and `Cluster`: the blocking interface over Dask."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import count, islice, takewhile
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import trio
from numpy.typing import DTypeLike

from clspool.engine.blocking.base import BlockingBase, iterate, wait_for
from clspool.engine.blocking.engine import BlockingEngine
from clspool.engine.blocking.thread import EngineThread
from clspool.engine.cluster.chunks import ChunkSizer, admitted_chunks, counted_chunks, unloaded_chunks
from clspool.engine.dispatch.admission import ValidJob, check_operator
from clspool.engine.jobs import Input, InputLike, Options, Out
from clspool.engine.results import Result
from clspool.engine.statistics import Statistics
from clspool.engine.stored import as_stored
from clspool.engine.streams.items import Item, Load, check_load
from clspool.errors import Error
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.dtypes import Array, as_array
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.tensor import SCALAR_INFOS, TensorInfo

if TYPE_CHECKING:
    from distributed import Client

    from clspool.engine.cluster.client_engine import ClientEngine

T = TypeVar("T")
V = TypeVar("V")

_RECOUNT_SECONDS = 0.25  # how soon a waiting map sees that workers have joined


class Cluster(BlockingBase["ClientEngine"]):
    """`BlockingEngine`'s interface, with an engine in each Dask worker. Any number of threads may share it."""

    def __init__(self, thread: EngineThread[ClientEngine]) -> None:
        super().__init__(thread)
        self._remote = thread.engine
        self._sender = thread.engine.sender

    def map(
        self,
        op: Operator,
        items: Iterable[Item],
        *,
        ordered: bool = True,
        priority: float = 0,
        timeout: float | None = None,
        copy: bool = False,
        load: Load | None = None,
    ) -> Generator[Result, None, None]:
        """Run a job for each item. They travel to the Dask workers in chunks.

        Parameters
        ----------
        op : Operator
            What to compute.
        items : iterable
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
            Gives an item's input or tuple of inputs, such as by reading a file. It runs on the Dask workers, so only
            the item travels there, and it may see an item twice. Its exception is that item's error.

        Returns
        -------
        iterator of Result
            A result's `id` is its item's index. Closing or dropping the iterator cancels what is left.
        """
        from clspool.engine.cluster.client_engine import item_of
        from clspool.engine.cluster.worker_plugin import LoadFunction, RunJobs

        self._thread.check_open()
        Options(priority, timeout).check()
        check_operator(op)
        check_load(load)
        chunks: Iterator[list[Item]]
        if load is None:
            work, sizer = RunJobs(op, priority, timeout), ChunkSizer()
            chunks = admitted_chunks(op, iterate(items, copy=copy), sizer)
        else:
            # Its chunks grow slowly, since a few items that fail at once say nothing of the others' size.
            work, sizer = RunJobs(op, priority, timeout, LoadFunction(load), copy), ChunkSizer(max_growth=4)
            self._send_once(work.load)
            chunks = unloaded_chunks(iterate(items), sizer)

        async def run(chunk: list[Item], chunk_ids: list[int]) -> list[Result]:
            if load is None:
                valid = [item_of(job) for job in chunk if isinstance(job, ValidJob)]
                ran = iter(await self._remote.run_mapped(work, valid, sizer))
                results = [next(ran) if isinstance(job, ValidJob) else Result(None, error=job) for job in chunk]
            else:
                results = await self._remote.run_mapped(work, chunk, sizer)
            for result, job_id in zip(results, chunk_ids, strict=True):
                result.id = job_id
            self._sender.totals.count(len(results), sum(result.error is not None for result in results))
            return results

        ids = count()
        calls = (functools.partial(run, chunk, list(islice(ids, len(chunk)))) for chunk in chunks)
        return self._stream(calls, ordered)

    def prepare(self, op: Operator, *inputs: InputLike | TensorInfo) -> None:
        """`Engine.prepare` for `op` and such `inputs`, on each Dask worker that there is now."""
        from clspool.engine.cluster.worker_plugin import Prepare

        self._thread.check_may_wait()
        check_operator(op)
        converted = [_to_send(each, f"{op.label}: input {index}") for index, each in enumerate(inputs)]
        call = self._thread.call(lambda: self._sender.send_to_each(Prepare(op), converted), finish=True)
        for error in wait_for(call):
            if error is not None:
                raise error

    def map_chunks(
        self,
        function: Callable[[BlockingEngine, list[T]], Sequence[V]],
        items: Iterable[T],
        *,
        chunk_size: int,
        ordered: bool = True,
    ) -> Generator[tuple[T, V | Exception], None, None]:
        """Call `function(engine, chunk)` on the workers, and yield each item with its value or exception.

        `function` gets its worker's engine and a list of items, such as paths, and returns a value for
        each. It may see an item twice: after a worker dies, and, one at a time, after it has raised.
        The `items` go in chunks of `chunk_size`, and come back in their own order if `ordered`.
        """
        from clspool.engine.cluster.worker_plugin import CallFunction

        if not callable(function):
            raise TypeError(f"function is a {type(function).__name__}; it must take an engine and a list")
        if isinstance(chunk_size, bool) or not isinstance(chunk_size, int | np.integer) or chunk_size < 1:
            raise ValueError(f"chunk_size is {chunk_size!r}; it must be a positive integer")
        work, sender = CallFunction(function), self._sender
        self._send_once(work)

        async def run(chunk: list[T]) -> list[tuple[T, V | Exception]]:
            values = await sender.send(work, chunk, priority=0)
            sender.totals.count(len(values), sum(isinstance(value, Exception) for value in values))
            return list(zip(chunk, values, strict=True))

        chunks = counted_chunks(iterate(items), int(chunk_size))
        return self._stream((functools.partial(run, chunk) for chunk in chunks), ordered)

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike) -> Array:
        """An ordinary array of `shape` and `dtype`, since the client has no device to pin it for."""
        return np.empty(shape, dtype)

    def statistics(self) -> Statistics:
        """The devices' totals are as of each worker's last chunk. An item of `map_chunks` counts as one job."""
        self._thread.check_process()
        return self._sender.totals.statistics()

    async def _run(self, op: Operator, inputs: tuple[Input, ...], out: Out, options: Options) -> Any:
        return await self._remote.run(op, inputs, out, options)

    def _send_once(self, function: object) -> None:
        """Before any chunk, so that a function that cannot be pickled is refused at once."""
        self._thread.check_may_wait()
        wait_for(self._thread.call(lambda: trio.to_thread.run_sync(self._sender.sent.place, function), finish=False))

    def _stream(self, calls: Iterator[Callable[[], Awaitable[list[V]]]], ordered: bool) -> Generator[V, None, None]:
        """Make the calls, no more at once than the workers can use, and yield the values that they give."""
        in_flight: list[Future[list[V]]] = []
        reading, source_error = True, None
        try:
            while reading or in_flight:
                self._thread.check_may_wait()
                if reading and len(in_flight) < self._sender.capacity:
                    try:
                        call = next(calls)
                    except StopIteration:
                        reading = False
                    except Exception as error:  # from the items: it follows the earlier results
                        reading, source_error = False, error
                    else:
                        in_flight.append(self._thread.call(call, finish=False))
                else:
                    self._thread.check_process()
                    wait(in_flight[:1] if ordered else in_flight, _RECOUNT_SECONDS, FIRST_COMPLETED)
                for future in list((takewhile if ordered else filter)(Future.done, in_flight)):
                    in_flight.remove(future)
                    yield from future.result()
        finally:
            for future in in_flight:
                future.cancel()
        if source_error is not None:
            raise source_error


def _to_send(example: InputLike | TensorInfo, name: str) -> object:
    if isinstance(example, Constant | TensorInfo) or type(example) in SCALAR_INFOS or isinstance(example, np.void):
        return example
    stored = as_stored(example, name)
    return TensorInfo(stored.shape, stored.dtype) if stored else as_array(example, name)


def open_cluster(
    client: Client,
    devices: str | Sequence[str] = "auto",
    *,
    memory_limit: int | None = None,
    isolate: bool = True,
    divide_devices: bool = True,
) -> Cluster:
    """Open an engine in each worker of a Dask cluster, those that join later too.

    Parameters
    ----------
    client : dask.distributed.Client
        A blocking client, which must stay open for as long as the cluster.
    devices, memory_limit
        As for `open_engine`, on each worker. Devices are given by name.
    isolate : bool
        Keep each driver in a process of its own, so that a crashing kernel spares the Dask worker.
    divide_devices : bool
        The workers on one host divide the chosen devices. Otherwise each opens them all.

    Returns
    -------
    Cluster
        Use it in a `with` block, or `close` it.
    """
    try:
        from distributed import Client
    except ImportError as error:
        raise Error("open_cluster needs Dask: pip install distributed, or 'clspool[dask]'") from error
    from clspool.engine.cluster.client_engine import open_client_engine
    from clspool.engine.cluster.worker_plugin import EnginePlugin

    if not isinstance(client, Client):
        raise TypeError(f"client is a {type(client).__name__}; pass a dask.distributed.Client(address)")
    if client.asynchronous:
        raise TypeError("client is asynchronous; open_cluster blocks, so it needs a blocking Client")
    choices = devices if isinstance(devices, list | tuple) else [devices]
    if not all(isinstance(choice, str) for choice in choices):
        raise TypeError(f"devices is {devices!r}; on a cluster it takes names, such as 'gpu' or 'gpu:0'")
    host = EnginePlugin(devices, divide_devices, {"memory_limit": memory_limit, "isolate": isolate})
    return Cluster(EngineThread(open_client_engine(client, host)))
