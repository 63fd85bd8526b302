"""Jobs of `run`: enqueued from the caller's thread when alone, and gathered when they arrive together."""

import errno
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import trio
import trio.testing

import clspool
from clspool import kernels as k
from clspool.workers.opencl import executor, inline
from clspool.workers.worker import Worker
from tests.engine.helpers import DEVICE, INCREMENT, SPIN, spin_for
from tests.kernels.harness import assert_same

X = np.arange(1000, dtype=np.int32)


@pytest.fixture
def lane_batches(monkeypatch):
    """The batches that went to a lane from the start. A busy host does not keep a job from running inline."""
    batches, submit = [], Worker.submit
    monkeypatch.setattr(Worker, "submit", lambda self, batch, *rest: (batches.append(1), submit(self, batch, *rest)))
    set_limits(monkeypatch, last_seconds=100)
    return batches


def set_limits(monkeypatch, **changes):
    for name in "_ON_EVENT_LOOP", "_ON_BLOCKING_THREAD":
        monkeypatch.setattr(inline, name, getattr(inline, name)._replace(**changes))


def backend_of(blocking_engine):
    return blocking_engine._thread.engine._dispatcher.slots[0].worker.backend


@pytest.mark.parametrize("poll_seconds", [0, 100], ids=["handed over", "polled"])
async def test_warm_small_jobs_run_inline_and_are_counted(engine, lane_batches, monkeypatch, poll_seconds):
    set_limits(monkeypatch, poll_seconds=poll_seconds)
    offset = clspool.constant(X)
    op = k.pipeline(lambda x, c: (k.Add()(x, INCREMENT(c)), INCREMENT(x)))
    results = []
    for value in range(30):
        with trio.testing.assert_checkpoints():
            results.append(await engine.run(op, (X + value).astype(">i4")[::-1], offset))
    for value, result in enumerate(results):
        assert_same(result, (np.full_like(X, value + 1000), X[::-1] + value + 1))
    assert len(lane_batches) < 10
    statistics = engine.statistics()
    assert statistics.jobs_done == statistics.workers[0].jobs_done == statistics.downloads == 30


def test_the_blocking_engine_runs_them_inline_too(lane_batches):
    with clspool.open_blocking(DEVICE) as engine:
        assert [engine.run(INCREMENT, X + value)[0] for value in range(30)] == list(range(1, 31))
        with pytest.raises(clspool.InvalidJobError, match="takes 1 input"):
            engine.run(INCREMENT, X, X)
        assert len(lane_batches) < 10
        assert (engine.statistics().jobs_done, engine.statistics().jobs_failed) == (30, 1)


COPY_SOURCE = "kernel void copy(global const float *x, global float *y) { y[get_global_id(0)] = x[get_global_id(0)]; }"
NEVER_FUSED = k.CustomKernel(COPY_SOURCE, "copy", outputs=lambda x: x)


@k.pipeline
def wide_inside(x):
    """It has many launches, and more scratch than the inline queue owns."""
    wide = k.Concatenate(0)(x, x, x, x)
    for _ in range(10):
        wide = NEVER_FUSED(INCREMENT(wide))
    return wide[..., 3::4]


@pytest.mark.parametrize("poll_seconds", [0, 100], ids=["handed over", "polled"])
def test_a_blocking_thread_runs_larger_jobs_inline(lane_batches, monkeypatch, poll_seconds):
    set_limits(monkeypatch, poll_seconds=poll_seconds)
    x = np.arange(200_000, dtype=np.float32).reshape(1, 1, 500, 400)
    with clspool.open_blocking(DEVICE) as engine:
        memory, used = backend_of(engine).memory, []
        results = [(engine.run(wide_inside, x + value), used.append(memory.used))[0] for value in range(20)]
        assert len(lane_batches) < 10 and used[-1] == used[10]
        before = len(lane_batches)
        engine.run(wide_inside, x, timeout=60)
        assert len(lane_batches) == before + 1
    for value, result in enumerate(results):
        assert_same(result, np.concatenate([x[..., 3::4] + value + 10] * 4))


async def test_the_event_loop_leaves_them_to_a_lane(engine, lane_batches):
    for _ in range(6):
        await engine.run(wide_inside, np.zeros((1, 1, 4, 4), np.float32))
    assert len(lane_batches) == 6


async def test_the_inline_queue_makes_way_for_a_job_that_needs_all_the_memory(lane_batches, monkeypatch):
    limit = 4 << 20
    monkeypatch.setattr(executor, "_AMPLE_MEMORY", limit)
    table = clspool.constant(np.arange(limit // 4 - (100 << 10), dtype=np.int32))
    source = "kernel void f(global const int *x, global const int *t, global int *y) { y[0] = t[x[0]]; }"
    look_up = k.CustomKernel(source, "f", outputs=lambda x, t: x)
    async with clspool.open_engine(DEVICE, memory_limit=limit) as engine:
        assert [(await engine.run(look_up, np.int32([value]), table))[0] for value in range(6)] == list(range(6))


def test_jobs_succeed_if_the_host_has_no_memory_for_the_inline_queue(lane_batches, monkeypatch):
    def allocate(nbytes, shared):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    monkeypatch.setattr(inline, "Block", SimpleNamespace(allocate=allocate))
    with clspool.open_blocking(DEVICE) as engine:
        assert [engine.run(INCREMENT, X + value)[0] for value in range(5)] == list(range(1, 6))
    assert len(lane_batches) == 5


def test_freeing_memory_includes_an_inline_queue_that_is_being_made(lane_batches, monkeypatch):
    made, may_return = threading.Event(), threading.Event()

    def make(*arguments, **options):
        queue = inline.InlineQueue(*arguments, **options)
        made.set()
        may_return.wait(0.2)  # in vain, if the freeing waits for this
        return queue

    monkeypatch.setattr(executor, "InlineQueue", make)
    with clspool.open_blocking(DEVICE) as engine, ThreadPoolExecutor() as threads:
        jobs = threads.submit(lambda: [engine.run(INCREMENT, X) for _ in range(2)])
        assert made.wait(60)
        backend_of(engine)._free_memory()
        may_return.set()
        jobs.result()
        assert backend_of(engine).memory.used == 0


def test_the_second_lane_to_free_memory_need_not_wait_for_the_first(lane_batches, monkeypatch):
    with clspool.open_blocking(DEVICE) as engine:
        for _ in range(4):
            engine.run(INCREMENT, X)
        backend, used = backend_of(engine), []

        def overtake():
            monkeypatch.setattr(backend._inline, "settle", lambda: None)
            backend._free_memory()
            used.append(backend.memory.used)

        monkeypatch.setattr(backend._inline, "settle", overtake)
        backend._free_memory()
        assert used == [0] == [backend.memory.used]


async def test_an_inline_job_that_turns_out_long_times_out_and_frees_its_queue(engine, lane_batches):
    for _ in range(10):
        await engine.run(SPIN, spin_for(0))
    before = len(lane_batches)
    with pytest.raises(clspool.JobTimeoutError):
        await engine.run(SPIN, spin_for(0.5), timeout=0.02)
    assert len(lane_batches) == before
    assert [(await engine.run(SPIN, np.int32([value])))[0] for value in range(5)] == list(range(5))


@pytest.mark.usefixtures("gathering")
async def test_tasks_that_arrive_together_share_a_batch_whatever_their_shapes(engine):
    for _ in range(4):
        await engine.run(INCREMENT, X)

    async def task(size):
        assert_same(await engine.run(INCREMENT, X[:size]), X[:size] + 1)

    async with trio.open_nursery() as nursery:
        for size in range(32):
            nursery.start_soon(task, 990 + size % 5)
    assert engine.statistics().downloads < 4 + 8


async def test_cancelling_one_of_the_jobs_that_arrived_together_spares_the_others(engine, gate):
    await engine.run(SPIN, spin_for(0))
    gate.close()
    scopes, results = [trio.CancelScope() for _ in range(6)], {}

    async def task(value):
        with scopes[value]:
            results[value] = (await engine.run(SPIN, np.int32([value])))[0]

    async with trio.open_nursery() as nursery:
        for value in range(6):
            nursery.start_soon(task, value)
        await trio.to_thread.run_sync(gate.reached.wait)
        statistics = engine.statistics()
        assert statistics.jobs_waiting + statistics.jobs_running == 6 and statistics.jobs_running
        scopes[2].cancel()
        scopes[5].cancel()
        await trio.testing.wait_all_tasks_blocked()
        statistics = engine.statistics()
        assert statistics.jobs_waiting + statistics.jobs_running == 4
        gate.open()
    assert results == {value: value for value in (0, 1, 3, 4)}
    assert (engine.statistics().jobs_waiting, engine.statistics().jobs_running) == (0, 0)


def interrupt_at(step, path="clspool"):
    """A profiler that raises Ctrl-C at this one of the points where it can come, in the files with such a path."""
    events = itertools.count()

    def profile(frame, event, argument):
        # No code can guard the gap between a lock's `__enter__` and its block. Only Python 3.14 has signals there.
        may_interrupt = event == "call" or (event == "c_return" and argument.__name__ != "__enter__")
        if path in frame.f_code.co_filename and may_interrupt and next(events) == step:
            raise KeyboardInterrupt

    return profile


def test_ctrl_c_anywhere_in_an_inline_job_leaves_the_engine_sound(lane_batches):
    offset = clspool.constant(X)
    with clspool.open_blocking(DEVICE) as engine:
        for step in itertools.count():
            for value in range(4):
                assert_same(engine.run(k.Add(), X + value, offset), 2 * X + value)
            try:
                sys.setprofile(interrupt_at(step))
                engine.run(k.Add(), X, offset)
            except KeyboardInterrupt:
                continue
            finally:
                sys.setprofile(None)
            break
        assert step > 40
        wide = np.zeros(1 << 20, np.int32)
        assert not engine.run(k.Add(), wide, wide).any()


def test_ctrl_c_in_an_inline_job_leaks_neither_borrowed_scratch_nor_constants(lane_batches, monkeypatch):
    set_limits(monkeypatch, poll_seconds=100)
    x, offset = np.zeros((1, 1, 500, 400), np.float32), clspool.constant(np.ones(100, np.float32))
    op = k.pipeline(lambda x, c: k.Add()(wide_inside(x), c))
    with clspool.open_blocking(DEVICE) as engine:
        backend = backend_of(engine)
        settle = backend.settle_inline
        monkeypatch.setattr(backend, "settle_inline", lambda: None)  # a late lane would finish the next job
        for step in itertools.count():
            for _ in range(4):
                assert (engine.run(op, x, offset) == 11).all()
            try:
                sys.setprofile(interrupt_at(step, "device_memory"))
                engine.run(op, x, offset)
            except KeyboardInterrupt:
                settle()
                continue
            finally:
                sys.setprofile(None)
            break
        backend._free_memory()
        assert step > 10 and backend.memory.used == 0
