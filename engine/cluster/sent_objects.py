"""Pickles chunks so that constants, pipelines and functions travel to each worker only once.

Each of those is a worker plugin of its own. As a task's dependency it would draw every chunk to the
workers that hold it already, and Dask would drop and fetch its replicas as it saw fit.
"""

import asyncio
import io
import itertools
import pickle
import threading
import weakref
from collections import deque
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
from distributed import Client, SchedulerPlugin, WorkerPlugin, get_worker

from clspool.engine.cluster.worker_plugin import SentOnce, plugin_of
from clspool.errors import DeviceError, Error, InvalidJobError
from clspool.kernels.authoring.constant import Constant
from clspool.kernels.authoring.operator import Operator
from clspool.kernels.tracing.pipeline import Pipeline

_BROADCAST_ATTEMPTS = 3


class Reference:
    """Keeps an object on the workers, and those that it refers to."""

    def __init__(self, name: str, needs: set["Reference"]) -> None:
        self.name = name
        self.needs = needs


class SentObjects:
    """The plugins of one cluster, whose names all start with `name`. `unused` lists those to remove."""

    def __init__(self, client: Client, name: str) -> None:
        self.name = name
        self.unused: deque[str] = deque()
        self._client = client
        self._references: weakref.WeakKeyDictionary[object, Reference] = weakref.WeakKeyDictionary()
        self._serial = itertools.count()
        self._lock = threading.RLock()

    def pack(self, value: object, inline: tuple[object, ...] = ()) -> tuple[bytes, set[Reference]]:
        """The pickle, which is good for as long as the references are kept. Blocks while it sends new objects."""
        pickler = _Pickler(self, inline)
        try:
            pickler.dump(value)
        except Error:
            raise
        except Exception as error:  # a `__reduce__` may raise anything
            raise InvalidJobError(f"everything sent to a cluster must be picklable: {error}") from error
        return pickler.file.getvalue(), pickler.references

    def place(self, value: object, inline: tuple[object, ...] = ()) -> Reference:
        if reference := self._references.get(value):
            return reference
        with self._lock:
            if value not in self._references:
                pickled, needs = self.pack(value, (*inline, value))
                reference = Reference(f"{self.name}-{next(self._serial)}", needs)
                weakref.finalize(reference, self.unused.append, reference.name)
                self.register(_SentObject(pickled), reference.name)
                self._references[value] = reference
            return self._references[value]

    def register(self, plugin: WorkerPlugin, name: str) -> None:
        for attempts_left in reversed(range(_BROADCAST_ATTEMPTS)):
            try:
                self._client.register_plugin(plugin, name=name)
                return
            except OSError as error:  # a worker died meanwhile
                if not attempts_left:
                    raise DeviceError(f"the Dask workers cannot be reached: {error}") from error


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """`inline` are the objects being packed further out, which ends any cycle among pipelines."""

    def __init__(self, sent: SentObjects, inline: tuple[object, ...]) -> None:
        self.file = io.BytesIO()
        self.references: set[Reference] = set()
        self._sent = sent
        self._inline = inline
        super().__init__(self.file, protocol=5)

    def reducer_override(self, value: object) -> Any:
        kinds = type(value).__mro__  # `isinstance` on an abstract class is slow, and this sees every array
        if (Operator not in kinds and Constant not in kinds and SentOnce not in kinds) or any(
            value is each for each in self._inline
        ):
            return super().reducer_override(value)
        if isinstance(value, Constant | Pipeline | SentOnce):
            reference = self._sent.place(value, self._inline)
            self.references.add(reference)
            return _sent_object, (reference.name,)
        # Other operators are small, and often made anew for each job.
        pickled, references = self._sent.pack(value, (*self._inline, value))
        self.references |= references
        return _operator, (self._sent.name, pickled)


class _SentObject(WorkerPlugin):
    """Unpickled at first use, so that a missing module fails jobs and not the worker's start."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled
        self._value: object = None

    def setup(self, worker: object) -> None:
        self._lock = threading.Lock()

    def value(self) -> object:
        with self._lock:
            if self._value is None:
                self._value, self._pickled = pickle.loads(self._pickled), b""
            return self._value


def _sent_object(name: str) -> object:
    plugin = get_worker().plugins[name]
    assert isinstance(plugin, _SentObject)
    return plugin.value()


def _operator(name: str, pickled: bytes) -> Operator:
    return plugin_of(name).operator(pickled)


class CleanupPlugin(SchedulerPlugin):
    """Frees the workers' devices if the client disappears without closing its cluster."""

    def __init__(self, name: str, client_id: str) -> None:
        self.name = name
        self._client_id = client_id

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client_id:
            self._removing = asyncio.create_task(remove_plugins(self.name, scheduler))


async def remove_plugins(name: str, dask_scheduler: Any) -> None:
    """On the scheduler: remove every plugin of one cluster."""
    if name in dask_scheduler.plugins:
        dask_scheduler.remove_plugin(name)
    names = [each for each in dask_scheduler.worker_plugins if each.startswith(name)]
    await asyncio.gather(
        *(dask_scheduler.unregister_worker_plugin(None, each) for each in names), return_exceptions=True
    )
