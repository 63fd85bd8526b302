"""A worker takes batches and reports their ends, on threads of its own."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from clspool.errors import DeviceError, Error
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.workers import interpreter_exit
from clspool.workers.backend import Backend, BatchReport
from clspool.workers.compiling.variants import Variants
from clspool.workers.lane_queue import LaneQueue
from clspool.workers.memory.pool import HostPool
from clspool.workers.memory.staging import SMALLEST_DIRECT_UPLOAD, Column
from clspool.workers.runner import HostBatch, Runner, WithdrawnError
from clspool.workers.timeline import Track


class BatchOutcome(NamedTuple):
    """How a batch ended: with `outputs`, or an `error`, or neither if it was withdrawn in time.

    After a `DeviceError` the worker must be replaced. Any other error concerns the batch alone.
    """

    report: BatchReport
    outputs: list[Column] | None = None
    error: Exception | None = None
    ended: float = 0.0  # by `time.monotonic`, for outputs only


_Chore: TypeAlias = Callable[[], None]


class Worker:
    """Each of `lanes` threads takes one batch from staging to results, so that many overlap in plain code."""

    def __init__(
        self,
        backend: Backend,
        variants: Variants,
        *,
        lanes: int,
        host_budget: int,
        shared: bool = False,
        track: Track | None = None,
    ) -> None:
        self.backend = backend
        self._shared = shared
        self._chores: LaneQueue[_Chore | None] = LaneQueue()
        self._pool = HostPool(host_budget, shared=shared, on_drop=self._later(backend.forget_block))
        variants.attach(backend.target)
        self._runner = Runner(backend, self._pool, variants, track, self._later(backend.forget_constant))
        self._lanes = lanes
        self._last_lane = threading.Barrier(lanes, action=self._free)
        self._closed = threading.Event()
        interpreter_exit.watch(self)
        for _ in range(lanes):
            threading.Thread(target=self._serve, name="clspool-lane", daemon=True).start()

    def submit(self, work: HostBatch, on_end: Callable[[BatchOutcome], None]) -> None:
        """`on_end` is called once, on another thread."""
        self._chores.put(lambda: on_end(self._run(work)))

    def empty(self, info: TensorInfo) -> Array:
        """An array that this worker uploads without staging. The driver pins it at its first upload."""
        # Shared blocks take file descriptors, so only they are limited.
        if info.nbytes < SMALLEST_DIRECT_UPLOAD or (self._shared and not self._pool.can_lease):
            return np.empty(info.shape, info.dtype)
        return np.ndarray(info.shape, info.dtype, self._pool.lease(self._pool.take(info.nbytes)))

    def close(self) -> None:
        """Returns at once. Batches that cannot be stopped keep their memory until they end."""
        self.backend.interrupt()
        for _ in range(self._lanes):
            self._chores.put(None)

    def join(self, timeout: float | None = None) -> bool:
        """After `close`: whether everything was freed in time."""
        return self._closed.wait(timeout)

    def _later(self, forget: Callable[..., None]) -> Callable[[object], None]:
        """Finalizers run anywhere, so they leave the driver calls to a lane."""
        chores = self._chores
        return lambda key: chores.put(functools.partial(forget, key))

    def _serve(self) -> None:
        while chore := self._chores.get():
            chore()
            del chore  # an idle lane must not keep its last batch's arrays
        self._last_lane.wait()

    def _run(self, work: HostBatch) -> BatchOutcome:
        report = BatchReport()
        try:
            outputs = None if work.withdrawn else self._runner.run(work, report)
            return BatchOutcome(report, outputs, ended=time.monotonic())
        except WithdrawnError:
            return BatchOutcome(report)
        except Error as error:
            # Its frames would keep the batch's memory for as long as the user keeps the result.
            error.__context__ = None
            return BatchOutcome(report, error=error.with_traceback(None))
        except Exception as error:  # from a user's operator, who needs the traceback
            return BatchOutcome(report, error=error)
        except BaseException as error:  # such as its `sys.exit`, which would only end this lane
            return BatchOutcome(report, error=work.operator.refusal(f"planning it raised {error!r}"))

    def _free(self) -> None:
        self._pool.close()
        self._runner.close()
        with contextlib.suppress(DeviceError):
            self.backend.close()
        interpreter_exit.unwatch(self)
        self._closed.set()
