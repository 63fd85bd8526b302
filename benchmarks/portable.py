"""The products that a GPU gets without NVIDIA's assembly, by the device's time for the product's own launch."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyopencl as cl

import clspool
from benchmarks.measure import Row
from clspool import kernels as k
from clspool.kernels.planning.recorder import record_plan
from clspool.workers.compiling.programs import ProgramCache
from clspool.workers.opencl.launches import BoundPlan, Enqueued
from clspool.workers.opencl.targets import target_of
from clspool.workers.quirks.drivers import quirks_of

SIDE = 4096


def rows(device: clspool.Device) -> Iterator[Row]:
    if device.kind == "cpu":
        return
    own = target_of(device.opencl)
    portable = replace(own, features=own.features - {"ptx", "integer_dot", "arm_integer_dot"})
    floats = _seconds(device, portable, k.MatMul(), "float32")
    # NVIDIA offers no extension for it, so there the same kernel gets the instruction through assembly.
    with_dot = replace(own, preferred_variants=frozenset({"gemm_dot", "gemm_dp4a"}))
    for name, target in {"without a dot product of bytes": portable, "with one, if any": with_dot}.items():
        ours = _seconds(device, target, k.MatMulInteger(), "uint8")
        yield Row(f"The portable int8 product of {SIDE}³, {name}", "the portable float32 one", ours, floats)


def _seconds(device: clspool.Device, target: k.Target, op: k.Operator, dtype: str) -> float:
    context = cl.Context([device.opencl])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    plan = record_plan(op, target, [k.TensorInfo((SIDE, SIDE), dtype)] * 2).plan
    a, b = np.random.default_rng(0).integers(0, 256, (2, SIDE, SIDE)).astype(dtype)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    contents = dict(enumerate(np.zeros(slot.nbytes, np.uint8) for slot in plan.slots)) | dict(
        zip(plan.inputs, (a, b), strict=True)
    )
    buffers = [cl.Buffer(context, flags, hostbuf=each) for each in contents.values()]
    kernels = ProgramCache(context, quirks_of(device.opencl)).kernels(plan.launches)
    bound, times = BoundPlan(plan.launches, kernels, [(slot, 0) for slot in contents], len(buffers)), []
    for _ in range(12):
        bound.enqueue_in_order(queue, buffers, enqueued := Enqueued())
        queue.finish()
        times.append((enqueued.events[-1].profile.end - enqueued.events[-1].profile.start) / 1e9)
    row = np.empty(SIDE, np.float32 if dtype == "float32" else np.int32)
    cl.enqueue_copy(queue, row, buffers[plan.outputs[0]])
    np.testing.assert_allclose(row, a[0].astype(np.float64) @ b, 1e-5 if dtype == "float32" else 0)
    return statistics.median(times[2:])
