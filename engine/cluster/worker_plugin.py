"""The Dask plugin that keeps an engine in each worker, and the task that runs a chunk on it."""

import asyncio
import contextlib
import functools
import logging
import pickle
import threading
import time
import traceback
import uuid
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
from distributed import Reschedule, Worker, WorkerPlugin, get_worker
from distributed.comm.addressing import get_address_host
from distributed.core import Status

from clspool.engine.blocking.engine import BlockingEngine
from clspool.engine.blocking.thread import EngineThread
from clspool.engine.engine import open_engine
from clspool.engine.results import Result
from clspool.engine.statistics import Statistics
from clspool.engine.streams.items import Load
from clspool.errors import Error
from clspool.kernels.authoring.caches import RecentlyUsed
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.operator import Operator
from clspool.workers.devices.device import Device

T = TypeVar("T")

ChunkFunction: TypeAlias = Callable[["WorkerEngine", list[Any]], list[Any]]

_DIVISION_SECONDS = 1.0
_OPERATORS_KEPT = 256

_log = logging.getLogger("clspool")
_running: dict[object, Future[Any]] = {}  # the jobs of each Dask task, whose keys are unique


class Snapshot(NamedTuple):
    """An engine's statistics. Of two from one address, the later has the greater `taken_at`."""

    engine: str
    address: str
    taken_at: float
    statistics: Statistics


class WorkerEngine:
    """One engine of a Dask worker. Once replaced, it closes when its last chunk lets go of it."""

    def __init__(self, address: str, devices: list[Device], options: dict[str, Any]) -> None:
        self.address = address
        self.devices = devices
        self.thread = EngineThread(open_engine(devices, **options))
        self.engine = BlockingEngine(self.thread)
        self._id = uuid.uuid4().hex

    def snapshot(self) -> Snapshot:
        return Snapshot(self._id, self.address, time.monotonic(), self.engine.statistics())


class EnginePlugin(WorkerPlugin):
    """A plugin, not an actor, because Dask gives those to workers that join or restart."""

    worker_engine: WorkerEngine

    def __init__(self, devices: str | Sequence[str], divide: bool, options: dict[str, Any]) -> None:
        self._choice = devices
        self._divide = divide
        self._options = options

    async def setup(self, worker: Worker) -> None:
        from clspool.workers.devices import discovery  # only workers need a driver

        self._lock = threading.Lock()
        self._operators: RecentlyUsed[bytes, Operator] = RecentlyUsed(_OPERATORS_KEPT)
        self._devices = await asyncio.to_thread(discovery.select, self._choice)
        await self._take_share(worker)
        self._divider = asyncio.create_task(self._keep_dividing(worker))

    async def teardown(self, worker: Worker) -> None:
        if hasattr(self, "worker_engine"):
            self._divider.cancel()
            await asyncio.to_thread(self.worker_engine.thread.close, finish=False)

    def transition(self, key: object, start: str, finish: str, **kwargs: Any) -> None:
        """Dask cannot interrupt a task that it has started, but we can cancel its jobs."""
        if finish == "released" and (jobs := _running.get(key)):
            jobs.cancel()

    def operator(self, pickled: bytes) -> Operator:
        """One object for the same bytes: a fresh copy's lambdas would make it unequal to the last."""
        operator: Operator = pickle.loads(pickled)  # not under the lock, since it may hold other operators
        with self._lock:
            return self._operators.get(pickled) or self._operators.put(pickled, operator)

    async def _keep_dividing(self, worker: Worker) -> None:
        while self._divide and len(self._devices) > 1:
            await asyncio.sleep(_DIVISION_SECONDS)
            try:
                await self._take_share(worker)
            except (Error, OSError) as error:
                _log.warning("%s keeps its devices: %s", worker.address, error)

    async def _take_share(self, worker: Worker) -> None:
        addresses = list(await worker.scheduler.ncores()) if self._divide else []
        devices = share_of(self._devices, worker.address, addresses)
        if not hasattr(self, "worker_engine") or devices != self.worker_engine.devices:
            self.worker_engine = await asyncio.to_thread(WorkerEngine, worker.address, devices, self._options)


def share_of(devices: list[T], address: str, addresses: Sequence[str]) -> list[T]:
    """The devices of the worker at `address`. Its host's workers share devices only if they outnumber them."""
    host = get_address_host(address)
    neighbours = sorted({address, *(each for each in addresses if get_address_host(each) == host)})
    return devices[neighbours.index(address) % len(devices) :: len(neighbours)]


class SentOnce:
    """Holds a user's function, which goes to each worker once and not with every chunk."""


@dataclass(frozen=True, eq=False)
class LoadFunction(SentOnce):
    function: Load


@dataclass(frozen=True)
class RunJobs:
    """The work of `map` and `submit`. An item is a job's inputs, or is for `load`; a value is a `Result`'s fields."""

    op: Operator
    priority: float
    timeout: float | None
    load: LoadFunction | None = None
    copy: bool = False  # what `load` gives

    def __call__(self, worker_engine: WorkerEngine, items: list[Any]) -> list[Any]:
        results = _call_cancellably(worker_engine, functools.partial(self._run, worker_engine, items))
        return [
            (
                each.outputs,
                each.error and _portable(each.error),
                each.device and f"{worker_engine.address}/{each.device}",
                each.names,
            )
            for each in results
        ]

    async def _run(self, worker_engine: WorkerEngine, items: list[Any]) -> list[Result]:
        results: list[Result] = []
        engine = worker_engine.thread.engine
        load = self.load.function if self.load else None
        stream = engine.map(self.op, items, priority=self.priority, timeout=self.timeout, copy=self.copy, load=load)
        async with stream as channel:
            while len(results) < len(items):
                results += await channel.receive_many()
        return results


@dataclass(frozen=True)
class Prepare:
    """The work of `prepare`. Its one item is the inputs, and its value is `None` or the error."""

    op: Operator

    def __call__(self, worker_engine: WorkerEngine, items: list[Any]) -> list[Any]:
        try:
            _call_cancellably(worker_engine, lambda: worker_engine.thread.engine.prepare(self.op, *items[0]))
        except Exception as error:
            return [_portable(error)]
        return [None]


def _call_cancellably(worker_engine: WorkerEngine, function: Callable[[], Awaitable[T]]) -> T:
    """Run `function` on the engine's thread, until it ends or the current Dask task is cancelled."""
    worker = get_worker()
    key = worker.get_current_task()
    jobs: Future[T] = worker_engine.thread.call(function, finish=False)
    _running[key] = jobs
    try:
        if worker.state.tasks[key].state == "cancelled":  # before the jobs could be found
            jobs.cancel()
        return jobs.result()
    finally:
        del _running[key]


@dataclass(frozen=True, eq=False)
class CallFunction(SentOnce):
    """The work of `map_chunks`."""

    function: Callable[[BlockingEngine, list[Any]], Sequence[Any]]

    def __call__(self, worker_engine: WorkerEngine, items: list[Any]) -> list[Any]:
        try:
            values = self.function(worker_engine.engine, items.copy())
        except Exception as error:
            if len(items) == 1:
                return [_portable(error)]
            return [value for item in items for value in self(worker_engine, [item])]
        if not isinstance(values, list | tuple) or len(values) != len(items):
            given = f"{len(values)} values" if isinstance(values, list | tuple) else type(values).__name__
            message = f"the function returned {given} for {len(items)} items; it must return a list, a value for each"
            return [Error(message)] * len(items)
        return [_portable(value) if isinstance(value, Exception) else value for value in values]


def as_byte_array(pickled: bytes) -> Array:
    """Dask neither searches nor unpickles an array of bytes, and moves it in half the time of `bytes`."""
    return np.frombuffer(pickled, np.uint8)


def run_chunk(name: str, payload: Array) -> Array:
    """The Dask task."""
    try:
        worker_engine = plugin_of(name).worker_engine
        work, items = pickle.loads(payload.data)
        start = time.perf_counter()
        values = work(worker_engine, items)
    finally:
        # A retiring worker closes its engine under the chunk. That is no failure of the jobs.
        if get_worker().status in (Status.closing, Status.closed):
            raise Reschedule
    report = time.perf_counter() - start, worker_engine.snapshot()
    with contextlib.suppress(Exception):
        return as_byte_array(cloudpickle.dumps((values, *report)))
    return as_byte_array(cloudpickle.dumps(([_picklable(value) for value in values], *report)))


def plugin_of(name: str) -> EnginePlugin:
    host = get_worker().plugins[name]
    assert isinstance(host, EnginePlugin)
    return host


def take_snapshot(name: str, dask_worker: Any) -> Snapshot:
    worker_engine: WorkerEngine = dask_worker.plugins[name].worker_engine
    return worker_engine.snapshot()


def _picklable(value: object) -> object:
    try:
        cloudpickle.dumps(value)
    except Exception as error:
        return Error(f"the function returned a {type(value).__name__}, which cannot be pickled: {error}")
    return value


def _portable(error: Exception) -> Exception:
    """A copy that the client can unpickle, with the traceback of a user's exception as a note."""
    try:
        copy: Exception = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        copy = Error(f"{type(error).__name__}: {error}")
    if error.__traceback__ and not isinstance(error, Error):
        copy.add_note("On the worker:\n" + "".join(traceback.format_tb(error.__traceback__)).rstrip())
    return copy
