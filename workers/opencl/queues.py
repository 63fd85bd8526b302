"""A device's command queues, and waiting for their events."""

import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyopencl as cl

from clspool.errors import DeviceError
from clspool.workers.backend import Interval
from clspool.workers.quirks.drivers import Quirks

_SPIN_SECONDS = 100e-6
_LONGEST_NAP = 2e-3
_SHORTEST_LAUNCH = 2e-6


class Queues:
    """One queue each for uploads, kernels and downloads, since NVIDIA overlaps nothing within one.

    Events alone order the commands, so the same code is right on in-order queues. Hold `lock` from a
    batch's first command to its last: kernel arguments are shared, and queues must agree on the order.

    A small batch has nothing to overlap, and takes a *serial* queue instead: an in-order one that it has to itself.
    """

    def __init__(
        self, context: cl.Context, device: cl.Device, quirks: Quirks, *, profile: bool, in_order: bool = False
    ) -> None:
        flags = cl.command_queue_properties
        properties: Any = 0 if in_order else device.queue_properties & flags.OUT_OF_ORDER_EXEC_MODE_ENABLE
        timed: Any = properties | flags.PROFILING_ENABLE
        # Kernels are always timed, since the scheduler sizes batches by them.
        self.kernel = cl.CommandQueue(
            context, device, flags.PROFILING_ENABLE if quirks.kernels_wait_for_downloads else timed
        )
        self.upload = cl.CommandQueue(context, device, timed if profile else properties)
        self.download = cl.CommandQueue(context, device, timed if profile else properties)
        self.lock = threading.Lock()
        self.profile = profile
        self._polls = not device.type & cl.device_type.CPU
        self._clock_offset: int | None = None
        self._idle_serial: list[cl.CommandQueue] = []
        self.new_in_order: Callable[..., cl.CommandQueue] = functools.partial(cl.CommandQueue, context, device)

    @contextlib.contextmanager
    def serial(self) -> Iterator[cl.CommandQueue]:
        try:
            queue = self._idle_serial.pop()
        except IndexError:
            # On a GPU, profiling makes each command cost the host half as much again.
            queue = self.new_in_order(0 if self._polls else cl.command_queue_properties.PROFILING_ENABLE)
        yield queue
        self._idle_serial.append(queue)

    def serial_seconds(self, kernels: Sequence[cl.Event], waited: float) -> float:
        """How long a serial queue's `kernels` took. Without profiling, it is what `wait` saw of them."""
        if self._polls or not kernels:
            return max(waited, len(kernels) * _SHORTEST_LAUNCH)
        return (kernels[-1].profile.end - kernels[0].profile.start) / 1e9

    def wait(self, events: Sequence[cl.Event]) -> float:
        """Wait for `events`, whose last waits for all the others. Returns the seconds that polling saw them run.

        That time holds none of the host's own delays. A failed kernel can be followed by a successful download, so
        each event is checked.
        """
        waited = 0.0
        for event in reversed(events):
            status: int = event.command_execution_status
            if status > 0:
                status, waited = poll(event) if self._polls else (self._block(event), 0.0)
            if status < 0:
                raise DeviceError(f"a command failed on the device: OpenCL error {status}")
        # Only a wait is sure to make the commands' writes visible. They have ended, so it returns at once.
        if events:
            events[-1].wait()
        return waited

    def settle(self, own: cl.CommandQueue, events: Sequence[cl.Event]) -> None:
        """After an error: let what was enqueued end, so that its memory can be reused."""
        for queue in (self.upload, own, self.download):
            with contextlib.suppress(cl.Error):
                queue.flush()
        for event in events:
            with contextlib.suppress(cl.Error, DeviceError):
                self.wait([event])

    def interval(self, queue: str, name: str, event: cl.Event, enqueued_ns: int) -> Interval:
        """The event's times on the host's clock. `enqueued_ns` is the host's time just before its batch."""
        if self._clock_offset is None:
            self._clock_offset = enqueued_ns - event.profile.queued
        return Interval(queue, name, event.profile.start + self._clock_offset, event.profile.end + self._clock_offset)

    def _block(self, event: cl.Event) -> int:
        event.wait()
        return event.command_execution_status


def poll(event: cl.Event, seconds: float = math.inf) -> tuple[int, float]:
    """The event's status once it has ended or `seconds` have passed, and how long it was seen to run.

    A GPU driver's own wait spins a core. Naps that grow with the wait add a few percent to it.
    """
    start, seen = time.perf_counter(), 0.0
    while True:
        waited = time.perf_counter() - start
        if (status := event.command_execution_status) <= 0 or waited > seconds:
            return status, seen
        seen = waited
        if waited > _SPIN_SECONDS:
            time.sleep(min(waited / 16, _LONGEST_NAP))
