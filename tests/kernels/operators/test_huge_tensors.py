"""Offsets beyond 31 bits. Only the end of the window runs, so most of the memory is never touched."""

import dataclasses

import numpy as np
import pytest

from clspool import kernels as k
from clspool.kernels.planning.recorder import record_plan
from tests.kernels.harness import assert_same, bench, cl

SIZE = 2**31 + 17
SPAN = 2**14


@pytest.mark.mostly_slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("op", "formula"), [(k.SimpleKernel("255 - x"), lambda x: 255 - x), (k.Concatenate(), lambda x: x)]
)
def test_right_at_the_boundary_and_at_the_end(op, formula, kind):
    device, queue = bench().device, bench().queue
    if device.max_mem_alloc_size < SIZE:
        pytest.skip(f"{device.name} allocates at most {device.max_mem_alloc_size} bytes at once")
    start = 2**31 - SPAN
    target = dataclasses.replace(bench().target, kind=kind)
    infos = [k.TensorInfo(SIZE, "uint8")]

    def from_just_before_the_start(whole):
        items = whole[0]
        return [k.Window((items.start + max(items.steps * start // SIZE - 1, 0) * items.step, items.end, items.step))]

    plan = record_plan(op, target, infos, split=from_just_before_the_start).plan

    x = np.random.default_rng(0).integers(0, 256, SIZE - start, np.uint8)
    buffers = [cl.Buffer(bench().context, cl.mem_flags.READ_WRITE, slot.nbytes) for slot in plan.slots]
    cl.enqueue_copy(queue, buffers[plan.inputs[0]], x, dst_offset=start)
    cl.enqueue_copy(queue, buffers[plan.outputs[0]], ~formula(x), dst_offset=start)
    bench().launch(plan.launches, buffers)
    result = np.empty_like(x)
    cl.enqueue_copy(queue, result, buffers[plan.outputs[0]], src_offset=start)
    assert_same(result, formula(x))
