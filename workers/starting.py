"""Makes a device's worker, and makes it again after a fault."""

from collections.abc import Callable

from clspool.errors import DeviceError
from clspool.workers.backend import Backend
from clspool.workers.cache_folder import driver_identity
from clspool.workers.compiling.trials import PassedTests
from clspool.workers.compiling.variants import Variants
from clspool.workers.devices.device import Device
from clspool.workers.devices.selftest import check_worker
from clspool.workers.opencl.executor import Executor
from clspool.workers.process.parent import ProcessExecutor
from clspool.workers.process.precompiler import Precompiler
from clspool.workers.quirks.drivers import quirks_of
from clspool.workers.timeline import WorkerTimeline
from clspool.workers.tuning.tuning_file import load_tuning
from clspool.workers.worker import Worker

_ROOM_FOR_A_PRECOMPILER = 1 << 30  # its process takes device memory of its own, which no limit counts


class WorkerStarter:
    """Holds what outlives any one worker of a device. `start` blocks; `cancel` ends it from another thread."""

    def __init__(
        self,
        device: Device,
        *,
        lanes: int,
        host_budget: int,
        memory_limit: int | None = None,
        isolate: bool = False,
        timeline: WorkerTimeline | None = None,
    ) -> None:
        if isolate and device.position is None:
            raise DeviceError(f"{device.id} is a sub-device, which another process cannot open; use isolate=False")
        self.device = device
        self._lanes = lanes
        self._host_budget = host_budget
        self._memory_limit = memory_limit
        self._isolate = isolate
        self._timeline = timeline
        self._variants = Variants(PassedTests(driver_identity(device.opencl)), load_tuning(device))
        self._process: ProcessExecutor | None = None
        self._worker: Worker | None = None
        self._precompiler: Precompiler | None = None
        self._cancelled = False

    def start(self, on_exit: Callable[[DeviceError], None], *, check: bool = False) -> Worker:
        """`on_exit` hears of a worker process that dies, also while idle. `check` runs a job on it first."""
        backend = self._backend(on_exit)
        is_tight = self._memory_limit and self._memory_limit < _ROOM_FOR_A_PRECOMPILER
        position = None if is_tight else self.device.position
        if position and quirks_of(self.device.opencl).compiling_blocks_launches:
            self._precompiler = Precompiler(position, driver_identity(self.device.opencl), self._variants)
        worker = self._worker = Worker(
            backend,
            self._variants,
            lanes=self._lanes,
            host_budget=self._host_budget,
            shared=self._isolate,
            timeline=self._timeline,
            precompiler=self._precompiler,
        )
        try:
            self._raise_if_cancelled()
            if check:
                check_worker(worker)
        except BaseException:
            worker.close()
            raise
        return worker

    def cancel(self) -> None:
        """Close the latest worker, whether it is running or still starting, and start no other."""
        self._cancelled = True
        if self._process:
            self._process.interrupt()
        if self._worker:
            self._worker.close()

    def join(self, timeout: float) -> None:
        """After `cancel`: wait for the process to be gone, and up to `timeout` for the rest."""
        if self._process:
            self._process.close()
        if self._precompiler:
            self._precompiler.join()
        if self._worker:
            self._worker.join(timeout)

    def _backend(self, on_exit: Callable[[DeviceError], None]) -> Backend:
        profile = self._timeline is not None
        if not self._isolate or self.device.position is None:
            return Executor(self.device.opencl, memory_limit=self._memory_limit, profile=profile)
        if self._process:
            self._process.close()
        process = self._process = ProcessExecutor(on_exit=on_exit)
        try:
            self._raise_if_cancelled()
            process.start(*self.device.position, memory_limit=self._memory_limit, profile=profile)
        except BaseException:
            process.close()
            raise
        return process

    def _raise_if_cancelled(self) -> None:
        if self._cancelled:
            raise DeviceError("the engine was closed while a worker started")
