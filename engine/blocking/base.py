"""The base of `BlockingEngine` and `Cluster`: calls from any thread into a trio run."""

import functools
import itertools
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import Any, Generic, Self, TypeVar

from clspool.engine.blocking.thread import EngineThread
from clspool.engine.jobs import InputLike, Options, Out
from clspool.engine.streams.items import copy_of
from clspool.kernels.authoring.operator import Operator

E = TypeVar("E")
T = TypeVar("T")


class BlockingBase(ABC, Generic[E]):
    def __init__(self, thread: EngineThread[E]) -> None:
        self._thread = thread
        weakref.finalize(self, thread.abandon)

    def run(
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
        self._thread.check_may_wait()
        return self._run_and_wait(op, copy_of(inputs) if copy else inputs, out, Options(priority, timeout))

    def submit(
        self,
        op: Operator,
        *inputs: InputLike,
        out: Out = None,
        priority: float = 0,
        timeout: float | None = None,
        copy: bool = False,
    ) -> Future[Any]:
        """Start a job, and give a `concurrent.futures.Future` for what `run` would return.

        `op`, `inputs`, `out`, `priority`, `timeout` and `copy` are as for `run`. Cancelling the future cancels the job,
        also while it runs. Its callbacks run on the engine's thread, so keep them short.
        """
        if copy:
            inputs = copy_of(inputs)
        options = Options(priority, timeout)
        return self._thread.call(lambda: self._run(op, inputs, out, options), finish=True)

    def close(self) -> None:
        """Finish the jobs of `run` and `submit`, cancel those of unfinished maps, and free the devices."""
        self._thread.close(finish=True)

    def __enter__(self) -> Self:
        self._thread.check_open()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._thread.close(finish=kind is None)

    def _run_and_wait(self, op: Operator, inputs: tuple[InputLike, ...], out: Out, options: Options) -> Any:
        return wait_for(self._thread.call(lambda: self._run(op, inputs, out, options), finish=True))

    @abstractmethod
    async def _run(self, op: Operator, inputs: tuple[InputLike, ...], out: Out, options: Options) -> Any: ...


def wait_for(future: Future[T]) -> T:
    """The future's result. Ctrl-C cancels it."""
    try:
        return future.result()
    except BaseException:
        future.cancel()
        raise


def iterate(items: Iterable[T], *, copy: bool = False, convert: bool = True) -> Iterator[T]:
    """Never asks `items` again after their end, when a reader of a queue would wait for ever."""
    return itertools.chain(map(functools.partial(copy_of, convert=convert), items) if copy else iter(items))
