"""The loops that people write by hand, around the same kernels that clspool runs."""

import statistics
from collections.abc import Sequence

import numpy as np
import pyopencl as cl

import clspool
from benchmarks.measure import median_seconds
from clspool.kernels import CustomKernel, Operator, TensorInfo
from clspool.kernels.planning.recorder import record_plan
from clspool.workers.compiling.programs import ProgramCache
from clspool.workers.opencl.launches import BoundPlan, Enqueued
from clspool.workers.opencl.targets import target_of
from clspool.workers.quirks.drivers import quirks_of


class Loop:
    """One in-order queue and one set of buffers, with the kernels built and their arguments set beforehand."""

    def __init__(self, device: clspool.Device, op: Operator, example: np.ndarray) -> None:
        self.context = cl.Context([device.opencl])
        self.queue = cl.CommandQueue(self.context)
        info = TensorInfo(example.shape, example.dtype)
        self.outputs = op.validate(info)
        self.plan = record_plan(op, target_of(device.opencl), [info]).plan
        self.buffers = [cl.Buffer(self.context, cl.mem_flags.READ_WRITE, slot.nbytes) for slot in self.plan.slots]
        # A cache for each launch, so that each has a kernel object of its own, which keeps its arguments.
        kernels = [
            ProgramCache(self.context, quirks_of(device.opencl)).kernels([launch])[0] for launch in self.plan.launches
        ]
        self.kernels = [kernel.opencl for kernel in kernels]
        places = [(slot, 0) for slot in range(len(self.buffers))]
        BoundPlan(self.plan.launches, kernels, places, len(places)).enqueue_in_order(
            self.queue, self.buffers, Enqueued()
        )
        self.queue.finish()

    def enqueue(self, source: np.ndarray, results: Sequence[np.ndarray]) -> list[cl.Event]:
        events = [cl.enqueue_copy(self.queue, self.buffers[self.plan.inputs[0]], source, is_blocking=False)]
        for kernel, launch in zip(self.kernels, self.plan.launches, strict=True):
            cl.enqueue_nd_range_kernel(self.queue, kernel, launch.global_size, launch.local_size)
        for result, slot in zip(results, self.plan.outputs, strict=True):
            events.append(cl.enqueue_copy(self.queue, result, self.buffers[slot], is_blocking=False))
        return events

    def __call__(self, source: np.ndarray) -> list[np.ndarray]:
        """Copy, launch, copy back."""
        results = [np.empty(info.shape, info.dtype) for info in self.outputs]
        self.enqueue(source, results)[-1].wait()
        return results

    def pinned(self, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        buffer = cl.Buffer(self.context, flags, TensorInfo(shape, dtype).nbytes)
        return cl.enqueue_map_buffer(self.queue, buffer, cl.map_flags.READ | cl.map_flags.WRITE, 0, shape, dtype)[0]

    def link_seconds(self, bytes_up: int, bytes_down: int) -> float:
        """The time for those bytes to cross both ways at once, in a stream of pinned transfers with no kernel."""
        repeats = 32
        hosts = [self.pinned((size,), np.dtype(np.uint8)) for size in (bytes_up, bytes_down)]
        buffers = [cl.Buffer(self.context, cl.mem_flags.READ_WRITE, host.nbytes) for host in hosts]
        up, down = cl.CommandQueue(self.context), cl.CommandQueue(self.context)

        def transfer() -> None:
            events = []
            for _ in range(repeats):
                events.append(cl.enqueue_copy(up, buffers[0], hosts[0], is_blocking=False))
                events.append(cl.enqueue_copy(down, hosts[1], buffers[1], is_blocking=False))
            cl.wait_for_events(events)

        return median_seconds(transfer) / repeats


class PlainLoop:
    """A loop around an element-wise kernel of one's own, for float32 rows of any length up to 64 KiB.

    `operator` runs the same source in clspool.
    """

    def __init__(self, device: clspool.Device, expression: str) -> None:
        source = f"""
        kernel void apply(global const float *in, global float *out, int n) {{
            const int i = get_global_id(0);
            if (i < n) {{ const float x = in[i]; out[i] = {expression}; }}
        }}"""
        self.operator = CustomKernel(source, "apply", outputs=lambda x: x, scalars=lambda x: (x.size,))
        context = cl.Context([device.opencl])
        self._queue = cl.CommandQueue(context)
        self._buffers = [cl.Buffer(context, cl.mem_flags.READ_WRITE, 64 << 10) for _ in range(2)]
        self._kernel = cl.Kernel(cl.Program(context, source).build(), "apply")
        self._kernel.set_scalar_arg_dtypes([None, None, np.int32])

    def __call__(self, row: np.ndarray, launches: int = 1) -> np.ndarray:
        """Copy, launch, copy back. The local size is fixed, since PoCL compiles again for each one."""
        source, target = self._buffers
        result, global_size = np.empty_like(row), (row.size + -row.size % 64,)
        upload = cl.enqueue_copy(self._queue, source, row, is_blocking=False)
        for _ in range(launches):
            self._kernel(self._queue, global_size, (64,), source, target, row.size)
            source, target = target, source
        cl.enqueue_copy(self._queue, result, source)
        del upload  # dropping it earlier would have waited for it
        return result


def copy_seconds(device: clspool.Device, nbytes: int) -> float:
    """The device time of a copy that reads and writes `nbytes` in all."""
    context = cl.Context([device.opencl])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    source, target = (cl.Buffer(context, cl.mem_flags.READ_WRITE, nbytes // 2) for _ in range(2))
    cl.enqueue_copy(queue, source, np.random.default_rng(0).integers(0, 2**64, nbytes // 16, np.uint64))
    events = [cl.enqueue_copy(queue, target, source) for _ in range(12)]
    queue.finish()
    return statistics.median(event.profile.end - event.profile.start for event in events[2:]) / 1e9
