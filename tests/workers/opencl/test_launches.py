import numpy as np
import pyopencl as cl

from clspool import kernels as k
from clspool.kernels.planning.plan import Launch, Plan, PointerArgument
from clspool.workers.opencl.launches import Binding, Enqueued, enqueue_launches
from tests.kernels.harness import bench

PROGRAM = k.Program("kernel void mark(global int *a, global int *b) { a[0] = 1; b[1] = 2; }")


def test_a_buffer_and_its_sub_buffers_are_never_in_use_together(monkeypatch):
    step = bench().target.alignment
    cells = np.zeros((3, step // 4), np.int32)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    buffer = cl.Buffer(bench().context, flags, hostbuf=cells)
    pointers = [PointerArgument(slot, "int32", 0, step, True) for slot in range(3)]
    launches = [Launch(PROGRAM, "mark", (1,), (1,), (pointers[0], pointers[slot])) for slot in (0, 0, 1, 2, 0)]
    kernel, enqueued, waits, enqueue = bench().programs.kernel(launches[0]), Enqueued(), [], cl.enqueue_nd_range_kernel

    def note_waits(*call):
        waits.append([enqueued.events.index(event) for event in call[-1]])
        return enqueue(*call)

    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", note_waits)
    plan = Plan((), (), (), tuple(launches), 0, 0, 0)
    enqueue_launches(bench().queue, plan, [kernel] * 5, [Binding(buffer, slot * step) for slot in range(3)], enqueued)
    cl.enqueue_copy(bench().queue, cells, buffer)
    assert waits == [[], [], [0, 1], [2], [3]]
    assert len(enqueued.sub_buffers) == 4  # also for the pointer to the start, beside one that is further in
    assert cells[:, :2].tolist() == [[1, 2], [0, 2], [0, 2]]
