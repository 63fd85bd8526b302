"""The engine for code without trio: scripts, notebooks, threads and asyncio."""

import functools
import os
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

from numpy.typing import DTypeLike

from clspool.engine.blocking.base import BlockingBase, iterate, wait_for
from clspool.engine.blocking.maps import MapBridge, map_results
from clspool.engine.blocking.thread import EngineThread
from clspool.engine.dispatch.admission import JobType, check_operator
from clspool.engine.engine import DeviceChoice, Engine, open_engine
from clspool.engine.jobs import InputLike, Options, Out
from clspool.engine.results import Result
from clspool.engine.statistics import Statistics
from clspool.engine.streams.feeder import Feeder
from clspool.engine.streams.items import Item, Load, check_load
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.authoring.tensor import TensorInfo


class BlockingEngine(BlockingBase[Engine]):
    """An engine on a thread of its own. Any number of threads may share it, and their jobs gather."""

    def __init__(self, thread: EngineThread[Engine]) -> None:
        super().__init__(thread)
        self._callers: set[int] = set()  # the threads in `run`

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
        """Run a job for each item. Items are read on the thread that takes the results.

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
            Gives an item's input or tuple of inputs, such as by reading a file. It runs on a pool of threads, and its
            exception is that item's error.

        Returns
        -------
        iterator of Result
            A result's `id` is its item's index. Closing or dropping the iterator cancels what is left.
        """
        self._thread.check_open()
        options = Options(priority, timeout, copy and load is not None, from_start=True)
        options.check()
        check_operator(op)
        check_load(load)
        make_feeder = functools.partial(Feeder, operator=op, options=options, load=load)
        bridge = MapBridge(self._thread.engine._open_stream(ordered=ordered), make_feeder)
        return self._results(bridge, iterate(items, copy=copy, convert=load is None))

    def prepare(self, op: Operator, *inputs: InputLike | TensorInfo) -> None:
        """Compile `op` for such `inputs` and upload its constants on every worker, as `Engine.prepare` does."""
        self._thread.check_may_wait()
        wait_for(self._thread.call(lambda: self._thread.engine.prepare(op, *inputs), finish=True))

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike) -> Array:
        """A pinned array of `shape` and `dtype` to decode into, which the first device uploads with no copy."""
        self._thread.check_open()
        return self._thread.engine.empty(shape, dtype)

    def statistics(self) -> Statistics:
        """A snapshot of what the engine has done."""
        self._thread.check_process()
        return self._thread.engine.statistics()

    async def _run(self, op: Operator, inputs: tuple[InputLike, ...], out: Out, options: Options) -> Any:
        return await self._thread.engine._run(op, inputs, out, options)

    def _run_and_wait(self, op: Operator, inputs: tuple[InputLike, ...], out: Out, options: Options) -> Any:
        """A sole caller tries its job inline, which saves two changes of thread. Several gather on the trio thread."""
        thread = self._thread
        thread.check_open()
        caller = threading.get_ident()
        try:
            self._callers.add(caller)
            attempt = (
                thread.engine._run_inline(op, inputs, options) if out is None and len(self._callers) == 1 else None
            )
            if isinstance(attempt, Result):
                return attempt.unwrap()
            return wait_for(thread.call(lambda: thread.engine._run(op, inputs, out, options, attempt), finish=True))
        finally:
            self._callers.discard(caller)

    def _results(self, bridge: MapBridge, items: Iterator[Item]) -> Generator[Result, None, None]:
        """It refers to the engine, which would otherwise close if the caller kept only this."""
        yield from map_results(self._thread, bridge, items)


def open_blocking(
    devices: DeviceChoice = "auto",
    *,
    memory_limit: int | None = None,
    isolate: bool = False,
    trace: str | os.PathLike[str] | None = None,
    max_pending_jobs: int | None = None,
    max_pending_bytes: int | None = None,
) -> BlockingEngine:
    """Open an engine for code without trio: scripts, notebooks, threads and asyncio.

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
    BlockingEngine
        Use it in a `with` block, or `close` it. A normal exit finishes submitted jobs; an error abandons them.
    """
    opener = open_engine(
        devices,
        memory_limit=memory_limit,
        isolate=isolate,
        trace=trace,
        max_pending_jobs=max_pending_jobs,
        max_pending_bytes=max_pending_bytes,
    )
    return BlockingEngine(EngineThread(opener))


def job_type_of(engine: BlockingEngine, op: Operator, inputs: tuple[InputLike, ...]) -> JobType:
    """Validates a job on this thread, and raises as it would. The engine then need not do so again."""
    return engine._thread.engine._dispatcher.admission.admit(op, inputs).type


def run_as_item(
    engine: BlockingEngine, op: Operator, inputs: tuple[InputLike, ...], out: Out, timeout: float | None
) -> Any:
    """`run`, with a timeout that leaves out the wait for a worker, as that of a `map`'s item does."""
    return engine._run_and_wait(op, inputs, out, Options(timeout=timeout, from_start=True))
