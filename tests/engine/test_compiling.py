"""Compiling and tracing happen aside, and `prepare` does them beforehand."""

import threading
import uuid

import numpy as np
import pytest
import trio
import trio.testing

import clspool
from clspool import kernels as k
from clspool.workers.compiling.programs import ProgramCache
from clspool.workers.process import parent, precompiler
from tests.engine.helpers import DEVICE, INCREMENT, collect, is_running, until
from tests.kernels.harness import assert_same

X = np.arange(100, dtype=np.int32)


def never_compiled(expression="x[i] + 2"):
    name = f"cold_{uuid.uuid4().hex}"
    body = f"int i = get_global_id(0); y[i] = {expression};"
    return k.CustomKernel(
        f"kernel void {name}(global const int *x, global int *y) {{ {body} }}", name, outputs=lambda x: x
    )


async def test_warm_jobs_flow_past_more_compiles_than_there_are_lanes(engine, monkeypatch):
    await engine.run(INCREMENT, X)
    building, may_build, build = [], threading.Event(), ProgramCache._build

    def held(cache, program):
        building.append(threading.current_thread().name)
        may_build.wait(60)
        return build(cache, program)

    monkeypatch.setattr(ProgramCache, "_build", held)
    monkeypatch.setattr(precompiler.Precompiler, "_run", lambda self, batch: None)
    results = []

    async def cold(op):
        results.append(await engine.run(op, X))

    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(cold, never_compiled())
        await until(lambda: len(building) == 5)
        assert len(await collect(engine, INCREMENT, [X] * 100)) == 100
        assert not results
        may_build.set()
    assert_same(np.array(results), np.array([X + 2] * 5))
    assert set(building) == {"clspool-compile"}
    assert engine.statistics().programs_built == 6


@pytest.mark.slow
async def test_a_second_operator_is_first_compiled_in_a_process_that_ends_with_the_engine(monkeypatch):
    pids, run = [], precompiler._Process.run
    monkeypatch.setattr(
        precompiler._Process, "run", lambda self, *job: (run(self, *job), pids.append(self.backend.pid))
    )
    first, second = never_compiled(), never_compiled()
    for _ in range(2):  # the second time, the driver's cache has both
        async with clspool.open_engine(DEVICE) as engine:
            if not engine._dispatcher.slots[0].starter._precompiler:
                pytest.skip("this driver compiles without holding up launches")
            await engine.run(first, X)
            assert_same(await engine.run(second, X), X + 2)
            assert engine.statistics().launches == 2
        assert len(pids) == 1 and not is_running(pids[0])


async def test_a_pipeline_is_traced_off_the_trio_thread(engine):
    threads, may_trace = set(), threading.Event()

    @k.pipeline
    def slow(x):
        threads.add(threading.current_thread())
        may_trace.wait(60)
        return INCREMENT(x)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(engine.run, slow, X)
        await until(lambda: threads)
        assert_same(await engine.run(INCREMENT, X), X + 1)
        with pytest.raises(clspool.JobTimeoutError):
            await engine.run(slow, X[:7], timeout=0.01)
        may_trace.set()
    items = [X[:size] for size in (3, 3, 4, 100, 5, 3, 6)]
    for result, item in zip(await collect(engine, slow, items), items, strict=True):
        assert_same(result.unwrap(), item + 1)
    async with engine.open_channels() as (jobs, results):
        await jobs.send(clspool.Job(slow, X[:9]))
        assert_same((await results.receive()).unwrap(), X[:9] + 1)
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("isolate", [False, True])
def test_prepare_builds_and_uploads_on_every_worker(isolate):
    weights, op = clspool.constant(X), k.Add()
    with clspool.open_blocking([DEVICE, DEVICE], isolate=isolate) as engine:
        engine.prepare(op, k.TensorInfo(100, "int32"), weights)
        ready = engine.statistics()
        assert (ready.programs_built, ready.jobs_done, ready.workers[0].jobs_done) == (len(ready.workers), 0, 0)
        assert ready.build_seconds > 0
        assert all((result.unwrap() == 2 * X).all() for result in engine.map(op, [(X, weights)] * 500))
        after = engine.statistics()
        assert (after.programs_built, after.build_seconds) == (ready.programs_built, ready.build_seconds)
        assert after.bytes_uploaded - ready.bytes_uploaded == after.bytes_downloaded - ready.bytes_downloaded


async def test_prepare_raises_what_a_job_would(engine):
    with pytest.raises(clspool.BuildError, match="oops"):
        await engine.prepare(k.SimpleKernel("x + oops"), X)
    with pytest.raises(clspool.InvalidJobError, match="takes 1 input"):
        await engine.prepare(INCREMENT, X, k.TensorInfo(3, "int32"))
    assert_same(await engine.run(INCREMENT, X), X + 1)
    assert engine.statistics().jobs_failed == 0


async def test_prepare_cuts_a_job_that_does_not_fit():
    async with clspool.open_engine(DEVICE, memory_limit=1 << 20) as engine:
        await engine.prepare(INCREMENT, k.TensorInfo(1 << 20, "int32"))
        assert engine.statistics().programs_built == 1


async def test_a_long_chain_on_constants_needs_no_recursion(engine):
    @k.pipeline
    def chain(x):
        w = X
        for _ in range(1500):
            w = k.Add()(w, w) if _ < 5 else INCREMENT(w)
        return k.Add()(x, w)

    assert_same(await engine.run(chain, X), 33 * X + 1495)
    launches = engine.statistics().launches
    await engine.run(chain, X)
    assert engine.statistics().launches == launches + 1


@pytest.mark.slow
def test_an_isolated_worker_gets_each_plan_once_and_each_program_once_in_it(monkeypatch):
    sizes, send = [], parent.ProcessExecutor._send

    def measured(self, *message, **options):
        sizes.append(len(repr(message)))
        send(self, *message, **options)

    def chain(x):
        for _ in range(200):
            x = INCREMENT(x)
        return x

    op = k.pipeline(chain)
    with clspool.open_blocking(DEVICE, isolate=True) as engine:
        monkeypatch.setattr(parent.ProcessExecutor, "_send", measured)
        engine.run(op, X)
        assert max(sizes) < 200 * 1500
        sizes.clear()
        assert_same(engine.run(op, X), X + 200)
        assert 0 < sum(sizes) < 1000


@pytest.mark.parametrize("size", [4, 100_000])
async def test_prepare_does_not_run_a_users_kernel_on_zeros(engine, size):
    source = """kernel void collatz(global const int *x, global int *y) {
        const int i = get_global_id(0);
        for (int n = x[i]; n != 1 && y[i] < 1000; y[i]++) n = n % 2 ? 3 * n + 1 : n / 2;
    }"""
    op = k.CustomKernel(source, "collatz", outputs=lambda x: x)
    job = await engine._dispatcher.admit(op, [np.zeros(size, np.int32)])
    (dry,) = await engine._dispatcher.callers.run_on_each(job, [0])
    assert not dry.unwrap().any()
    assert (await engine.run(op, np.full(size, 27, np.int32)) == 111).all()


async def test_tasks_that_meet_one_untraced_pipeline_share_a_thread(engine):
    may_trace = threading.Event()
    slow, threads = k.pipeline(lambda x: may_trace.wait(60) and INCREMENT(x)), threading.active_count()
    async with trio.open_nursery() as nursery:
        for _ in range(100):
            nursery.start_soon(engine.run, slow, X)
        await trio.testing.wait_all_tasks_blocked()
        assert threading.active_count() <= threads + 1
        may_trace.set()


async def test_copy_snapshots_before_a_trace_is_awaited(engine):
    array, may_trace = X.copy(), threading.Event()

    async def overwrite():
        array[:] = -1
        may_trace.set()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(overwrite)
        result = await engine.run(k.pipeline(lambda x: may_trace.wait(60) and INCREMENT(x)), array, copy=True)
    assert_same(result, X + 1)
