"""An engine's workers: how each is sized for its device, started, replaced and closed."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import trio

from clspool.engine.nurseries import open_plain_nursery
from clspool.errors import DeviceError, Error
from clspool.schedules.records import WorkerSpec
from clspool.workers.backend import WorkerKilledError
from clspool.workers.devices.device import Device
from clspool.workers.timeline import Timeline, WorkerTimeline
from clspool.workers.worker import Worker

if TYPE_CHECKING:
    from clspool.workers.starting import WorkerStarter

_START_ATTEMPTS = 3
_KILLED_START_ATTEMPTS = 20

_log = logging.getLogger("clspool")


class Limits(NamedTuple):
    lanes: int
    batch_jobs: int
    batch_bytes: int
    pending_bytes: int


def _limits_for(device: Device) -> Limits:
    if device.kind == "cpu":
        # One batch is staged while another runs, and small ones stay in the cache.
        return Limits(lanes=2, batch_jobs=1024, batch_bytes=8 << 20, pending_bytes=128 << 20)
    # One batch each in staging, upload, compute and download. Under load a batch can cost the host a
    # millisecond, in which a fast link moves 50 MB. Smaller cards have slower links and smaller hosts.
    batch_bytes = min(max(device.memory // 256, 32 << 20), 128 << 20)
    return Limits(lanes=4, batch_jobs=4096, batch_bytes=batch_bytes, pending_bytes=8 * batch_bytes)


class WorkerSlot:
    """One of the engine's devices, with the worker that drives it now."""

    worker: Worker

    def __init__(self, starter: WorkerStarter, spec: WorkerSpec, pending_bytes: int) -> None:
        self.starter = starter
        self.spec = spec
        self.pending_bytes = pending_bytes
        self.id = starter.device.id
        self.jobs_done = 0
        self.restarts = 0
        # Called on any thread, with the number of restarts that the dead process was started after.
        self.on_exit: Callable[[int, DeviceError], None] = lambda restarts, error: None

    async def start(self, *, check: bool = False) -> None:
        restarts = self.restarts
        self.worker = await trio.to_thread.run_sync(
            lambda: self.starter.start(lambda error: self.on_exit(restarts, error), check=check), abandon_on_cancel=True
        )

    async def restart(self) -> DeviceError | None:
        """Returns the reason if the device cannot be brought back."""
        failures = kills = 0
        while True:
            try:
                await self.start(check=True)
                return None
            except (Error, OSError) as error:
                kills += isinstance(error, WorkerKilledError)
                failures += not isinstance(error, WorkerKilledError)
                if failures == _START_ATTEMPTS or kills == _KILLED_START_ATTEMPTS:
                    hint = "" if self.spec.killable else "; with isolate=True it would restart in a new process"
                    _log.warning("%s is retired: %s", self.id, error)
                    return DeviceError(f"{self.id} failed and could not be restarted ({error}){hint}")
            await trio.sleep(0.1 * failures)


@contextlib.asynccontextmanager
async def open_worker_set(
    choice: object, memory_limit: int | None, isolate: bool, trace: str | os.PathLike[str] | None
) -> AsyncIterator[list[WorkerSlot]]:
    chosen = await trio.to_thread.run_sync(_select, choice, abandon_on_cancel=True)
    with contextlib.closing(Timeline(trace)) if trace is not None else contextlib.nullcontext() as timeline:
        slots = [_slot(index, device, memory_limit, isolate, timeline) for index, device in enumerate(chosen)]
        try:
            async with open_plain_nursery() as nursery:
                for slot in slots:
                    nursery.start_soon(slot.start)
            yield slots
        finally:
            for slot in slots:
                slot.starter.cancel()
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(_join, slots)


def _select(choice: object) -> list[Device]:
    # Imported here and on this thread: loading pyopencl takes a while, and `import clspool` must not.
    from clspool.workers import starting  # noqa: F401
    from clspool.workers.devices import discovery

    return discovery.select(choice)


def _slot(index: int, device: Device, memory_limit: int | None, isolate: bool, timeline: Timeline | None) -> WorkerSlot:
    from clspool.workers.starting import WorkerStarter

    limits = _limits_for(device)
    batch_bytes = min(limits.batch_bytes, (memory_limit or device.memory) // (2 * limits.lanes))
    model = device.name, device.driver, device.compute_units, device.memory
    starter = WorkerStarter(
        device,
        lanes=limits.lanes,
        host_budget=2 * limits.pending_bytes,
        memory_limit=memory_limit,
        isolate=isolate,
        timeline=WorkerTimeline(timeline, index, f"{device.id} {device.name}") if timeline else None,
    )
    spec = WorkerSpec(
        model, limits.lanes, batch_bytes, discrete=device.kind != "cpu", killable=isolate, batch_jobs=limits.batch_jobs
    )
    return WorkerSlot(starter, spec, limits.pending_bytes)


def _join(slots: Sequence[WorkerSlot]) -> None:
    """An idle worker closes in a moment. One with a kernel that cannot be stopped is left to close later."""
    for slot in slots:
        slot.starter.join(timeout=0.1 / len(slots))
