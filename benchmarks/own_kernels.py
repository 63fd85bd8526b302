"""Streams through kernels in the common styles, against the pyopencl loop that each would come with."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
import trio

import clspool
from benchmarks.measure import Row, drain, median_seconds, wall_seconds
from benchmarks.styles import SOURCE, STYLES, Style, saxpy
from clspool import kernels as k
from clspool.kernels.operators.custom.custom_kernel import default_local_size
from clspool.workers.opencl.targets import target_of

SIZES = {"4 KiB": (4 << 10, 500, 10), "8 MiB": (8 << 20, 8, 32)}  # an array's bytes, distinct jobs, and their repeats


class PlainLoop:
    """Copy, launch, copy back, for jobs like the `example`. Its memory and fixed arguments are made beforehand."""

    def __init__(self, device: clspool.Device, op: k.CustomKernel, example: Sequence[Any]) -> None:
        context = cl.Context([device.opencl])
        self._queue = cl.CommandQueue(context)
        self._kernel = kernel = cl.Kernel(cl.Program(context, SOURCE.read_text()).build("-cl-kernel-arg-info"), op.name)
        names = [kernel.get_arg_info(index, cl.kernel_arg_info.NAME) for index in range(kernel.num_args)]
        infos = [k.TensorInfo(np.shape(each), np.asarray(each).dtype) for each in example]
        call = op.checked_call(infos)
        self._sizes = (
            call.global_size,
            call.local_size or default_local_size(target_of(device.opencl), call.global_size),
        )
        (self._output,) = call.outputs
        self._inputs: list[tuple[int, Any, dict[str, Any]]] = []
        self._clears, self._kept = False, []
        for name, entry in op.arguments.items():
            value = entry(*infos) if callable(entry) else entry
            if isinstance(entry, k.In | k.InOut | k.Out):
                info = self._output if isinstance(entry, k.Out) else infos[len(self._inputs)]
                value, where = _memory(context, info)
                if not isinstance(entry, k.Out):
                    self._inputs.append((names.index(name), value, where))
                if not isinstance(entry, k.In):
                    self._result, self._clears = (value, where), name == "counts"
            elif isinstance(value, k.Sampler):
                value = cl.Sampler(context, False, cl.addressing_mode.CLAMP_TO_EDGE, cl.filter_mode.NEAREST)
            elif isinstance(value, k.LocalMemory):
                value = cl.LocalMemory(value.nbytes)
            if value is not None:
                self._kept.append(value)  # a kernel does not keep its arguments alive
                kernel.set_arg(names.index(name), np.int32(value) if isinstance(value, int) else value)

    def __call__(self, job: Sequence[Any]) -> np.ndarray:
        queue, (memory, where), uploads = self._queue, self._result, []
        for (index, own, own_where), value in zip(self._inputs, job, strict=True):
            if own is None:
                self._kernel.set_arg(index, np.float32(value))
            else:
                uploads.append(cl.enqueue_copy(queue, own, value, is_blocking=False, **own_where))
        if self._clears:
            cl.enqueue_fill_buffer(queue, memory, np.uint32(0), 0, self._output.nbytes)
        cl.enqueue_nd_range_kernel(queue, self._kernel, *self._sizes)
        result = np.empty(self._output.shape, self._output.dtype)
        cl.enqueue_copy(queue, result, memory, **where)
        return result


def _memory(context: cl.Context, info: k.TensorInfo) -> tuple[Any, dict[str, Any]]:
    """Also the arguments of a copy to or from it. A number has none."""
    if info.ndim < 3:
        return cl.Buffer(context, cl.mem_flags.READ_WRITE, info.nbytes) if info.ndim else None, {}
    sizes, layout = info.shape[1::-1], cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.UNORM_INT8)
    return cl.create_image(context, cl.mem_flags.READ_WRITE, layout, sizes), {"origin": (0, 0), "region": sizes}


def rows(device: clspool.Device) -> Iterator[Row]:
    yield Row("A number for each 4 KiB job", "one fixed number", *trio.run(_number_seconds, device))
    for size, (nbytes, count, repeats) in SIZES.items():
        for name, style in STYLES.items():
            if nbytes > 1 << 20 and device.kind == "cpu":  # the kernel is then all of the time, on both sides
                return
            random = np.random.default_rng(0)
            jobs = [style.job(random, nbytes) for _ in range(count)]
            yield Row(f"Own kernel, {name}, {size}", "its pyopencl loop", *_seconds(device, style, jobs, repeats))


def _seconds(device: clspool.Device, style: Style, jobs: list[tuple[Any, ...]], repeats: int) -> tuple[float, float]:
    loop = PlainLoop(device, style.operator, jobs[0])
    with clspool.open_blocking(device) as engine:
        for result in loop(jobs[1]), engine.run(style.operator, *jobs[1]):
            np.testing.assert_allclose(result, style.reference(*jobs[1]), 0, style.tolerance)
    theirs = median_seconds(lambda: [len(loop(job)) for job in jobs]) / len(jobs)
    return wall_seconds(device, style.operator, jobs * repeats), theirs


async def _number_seconds(device: clspool.Device) -> tuple[float, float]:
    """The passes alternate, since the difference is less than a machine's drift."""
    random = np.random.default_rng(0)
    jobs = [STYLES["BLAS"].job(random, 4 << 10) for _ in range(1000)] * 10
    streams = (saxpy(k.In()), jobs), (saxpy(0.5), [job[:2] for job in jobs])
    async with clspool.open_engine(device) as engine:
        passes = [[await drain(engine, op, own) for op, own in streams] for _ in range(10)]
    varying, fixed = map(statistics.median, zip(*passes[1:], strict=True))
    return varying, fixed
