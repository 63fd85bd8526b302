"""Crashing and endless kernels run on the CPU only, in worker processes."""

import os
import signal
import threading
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest
import trio

import clspool
from clspool import Job
from clspool import kernels as k
from clspool.workers.backend import TooLargeError
from clspool.workers.opencl.executor import Executor
from tests.engine.helpers import (
    CRASH,
    DEVICE,
    HANG,
    INCREMENT,
    SPIN,
    TREACHEROUS,
    collect,
    is_running,
    output_of,
    spin_for,
    start_script,
    until,
)

ITEMS = [np.int32([value]) for value in range(60)]


def values(results):
    return [type(result.error) if result.error else result.unwrap().item() - 1 for result in results]


def inject(monkeypatch, fault):
    """Call `fault(executor, task)` before each batch of an in-process worker."""
    execute = Executor.execute
    monkeypatch.setattr(Executor, "execute", lambda self, task: fault(self, task) or execute(self, task))
    monkeypatch.setattr(Executor, "start_inline", lambda *arguments: None)


def fail(error):
    raise error


async def test_after_a_device_error_jobs_run_again_with_their_constants(engine, monkeypatch):
    op, four = k.MagnitudePhase(phase=None), clspool.constant(np.int16([4]))
    assert await engine.run(op, np.int16([3]), four) == 5
    errors = [clspool.DeviceError("bus fault")]
    inject(monkeypatch, lambda executor, task: errors and fail(errors.pop()))
    assert await engine.run(op, np.int16([-3]), four) == 5
    (worker,) = engine.statistics().workers
    assert (worker.restarts, worker.healthy) == (1, True)


async def test_a_dead_device_is_retired_and_its_work_moves(monkeypatch):
    async with clspool.open_engine([DEVICE] * 2) as engine:
        survivor = engine._dispatcher.slots[1].worker.backend
        inject(monkeypatch, lambda executor, task: executor is not survivor and fail(clspool.DeviceError("gone")))
        while engine.statistics().workers[0].healthy:
            assert values(await collect(engine, INCREMENT, ITEMS)) == [*range(60)]
        assert values(await collect(engine, INCREMENT, ITEMS)) == [*range(60)]
        assert engine.statistics().workers[0].jobs_done == 0


async def test_with_no_worker_left_jobs_fail(engine, monkeypatch):
    inject(monkeypatch, lambda executor, task: fail(clspool.DeviceError("fell off the bus")))
    assert values(await collect(engine, INCREMENT, ITEMS)) == [clspool.DeviceError] * 60
    with pytest.raises(clspool.DeviceError, match=r"could not be restarted \(fell off the bus\)"):
        await engine.run(INCREMENT, ITEMS[0])


async def test_a_failed_allocation_is_retried_smaller(engine, monkeypatch):
    inject(
        monkeypatch, lambda executor, task: task.parts[0].compiled.plan.input_bytes > 12 and fail(TooLargeError("full"))
    )
    assert values(await collect(engine, INCREMENT, ITEMS)) == [*range(60)]
    assert engine.statistics().workers[0].restarts == 0


async def test_the_memory_limit_evicts_constants_and_shrinks_batches():
    limit, op = 1 << 20, k.pipeline(lambda x, c: k.MagnitudePhase("l1", None)(INCREMENT(INCREMENT(x)), c))
    constants = [clspool.constant(np.full(60_000, value, np.int16)) for value in range(20)]
    items = [(np.full(60_000, value, np.int16), constants[value % 20]) for value in range(100)]
    async with clspool.open_engine(DEVICE, memory_limit=limit) as engine:
        for result in await collect(engine, op, items):
            assert (result.unwrap() == result.id + 2 + result.id % 20).all()
        assert engine._dispatcher.slots[0].worker.backend.memory.peak <= limit
        assert engine.statistics().launches == 200  # the increments are fused


@pytest.mark.slow
async def test_a_cancelled_slow_job_stalls_no_other_device(gate):
    async with clspool.open_engine(["cpu", "cpu"]) as engine:
        await collect(engine, INCREMENT, ITEMS)
        gate.close()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(engine.run, SPIN, spin_for(0))
            await until(gate.reached.is_set)
            nursery.cancel_scope.cancel()
        with trio.fail_after(30):
            assert await engine.run(INCREMENT, ITEMS[0]) == 1
        gate.open()


async def test_sub_devices_share_the_work():
    cpu = next(device for device in clspool.devices() if device.kind == "cpu")
    parts = cpu.opencl.create_sub_devices([cl.device_partition_property.EQUALLY, 1])[:2]
    async with clspool.open_engine(parts) as engine:
        while not all(worker.jobs_done > 5 for worker in engine.statistics().workers):
            assert all(result.unwrap()[0] for result in await collect(engine, SPIN, [spin_for(0.005)] * 30))
    with pytest.raises(clspool.DeviceError, match="sub-device"):
        async with clspool.open_engine(parts, isolate=True):
            pass


@pytest.mark.slow
async def test_a_crash_fails_only_its_own_job():
    async with clspool.open_engine("cpu", isolate=True) as engine:
        results = await collect(engine, TREACHEROUS, [*ITEMS[:40], CRASH, *ITEMS[40:]])
        assert values(results) == [*range(40), clspool.DeviceError, *range(40, 60)]
        assert "Segmentation fault" in str(results[40].error)


@pytest.mark.slow
async def test_an_endless_kernel_is_killed_at_its_timeout():
    async with clspool.open_engine("cpu", isolate=True) as engine, engine.open_channels() as (jobs, results):
        await collect(engine, TREACHEROUS, ITEMS)
        pid = engine.statistics().workers[0].pid
        async with jobs:
            await jobs.send(Job(TREACHEROUS, HANG, id=-1, timeout=0.3))
            for item in ITEMS:
                await jobs.send(Job(TREACHEROUS, item))
        ended = sorted([result async for result in results], key=lambda result: result.id)
        assert values(ended) == [clspool.JobTimeoutError, *range(60)]
        await until(lambda: not is_running(pid))


@pytest.mark.slow
async def test_a_killed_worker_restarts_busy_or_idle_and_nothing_outlives_the_engine():
    descriptors, pids = set(Path("/proc/self/fd").iterdir()), []

    def kill():
        pids.append(engine.statistics().workers[0].pid)
        os.kill(pids[-1], signal.SIGKILL)

    async with clspool.open_engine(DEVICE, isolate=True) as engine:
        async with engine.map(SPIN, [np.int32([500 + value]) for value in range(100)]) as results:
            async for result in results:
                assert result.unwrap()[0] == 500 + result.id
                if result.id == 3:
                    kill()
        await until(lambda: engine.statistics().workers[0].pid not in pids)
        kill()
        await until(lambda: engine.statistics().workers[0].pid not in pids)
        pids.append(engine.statistics().workers[0].pid)
    assert os.getpid() not in pids
    assert not any(map(is_running, pids))
    await until(lambda: not any(thread.name == "clspool-link" for thread in threading.enumerate()))
    await until(lambda: set(Path("/proc/self/fd").iterdir()) <= descriptors)


async def test_workers_die_with_a_killed_parent(tmp_path):
    script = """
        async def main():
            async with clspool.open_engine("cpu", isolate=True) as engine:
                await engine.run(TREACHEROUS, np.int32([1]))
                trio.lowlevel.current_trio_token().run_sync_soon(print, engine.statistics().workers[0].pid)
                await engine.run(TREACHEROUS, HANG)
        trio.run(main)
    """
    with start_script(tmp_path, script) as parent:
        pid = int(parent.stdout.readline())
        assert is_running(pid)
        parent.kill()
    await until(lambda: not is_running(pid))


@pytest.mark.mostly_slow
@pytest.mark.parametrize("isolate", [False, True])
def test_ctrl_c_does_not_wait_for_an_endless_kernel(tmp_path, isolate):
    script = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        async def main():
            async with clspool.open_engine("cpu", isolate={isolate}) as engine:
                await engine.run(TREACHEROUS, np.int32([1]))
                async with engine.map(TREACHEROUS, [HANG]) as results:
                    await trio.sleep(0.2)
                    print("running")
                    await results.receive()
        try:
            trio.run(main)
        except KeyboardInterrupt:
            sys.exit(42)
    """
    with start_script(tmp_path, script) as process:
        assert process.stdout.readline() == "running\n"
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(30) == 42
        finally:
            process.kill()


def test_use_after_fork_names_spawn(tmp_path):
    script = """
        def in_a_fork(action):
            if os.fork() == 0:
                try:
                    action()
                except clspool.DeviceError as error:
                    print("spawn" in str(error))
                os._exit(0)
            os.wait()

        async def reopen():
            async with clspool.open_engine("cpu"):
                pass

        async def main():
            async with clspool.open_engine("cpu") as engine:
                in_a_fork(lambda: engine.run(INCREMENT, np.int32([1])).send(None))
                print(await engine.run(INCREMENT, np.int32([1])))
        trio.run(main)
        in_a_fork(lambda: trio.run(reopen))
    """
    assert output_of(start_script(tmp_path, script)).split() == ["True", "[2]", "True"]


@pytest.mark.slow
async def test_an_endless_item_costs_a_timed_map_no_other():
    async with clspool.open_engine("cpu", isolate=True) as engine:
        await collect(engine, TREACHEROUS, ITEMS)
        results = await collect(engine, TREACHEROUS, [*ITEMS[:40], HANG, *ITEMS[40:]], timeout=3)
        assert values(results) == [*range(40), clspool.JobTimeoutError, *range(40, 60)]
        assert engine.statistics().jobs_failed == 1


@pytest.mark.slow
async def test_a_timed_map_loses_no_item_behind_a_cancelled_endless_job():
    async with clspool.open_engine("cpu", isolate=True) as engine:
        await collect(engine, TREACHEROUS, ITEMS)
        with trio.move_on_after(0.5):
            await engine.run(TREACHEROUS, HANG)
        assert values(await collect(engine, TREACHEROUS, ITEMS[:1], timeout=60)) == [0]
        assert engine.statistics().workers[0].restarts == 1


async def test_an_operator_that_exits_fails_alone(engine):
    class Quitter(k.Gaussian3x3):
        def configure(self, target, *inputs):
            raise SystemExit

    with pytest.raises(clspool.InvalidJobError, match="SystemExit"):
        await engine.run(Quitter(), np.zeros((3, 3), np.uint8))
    assert await engine.run(INCREMENT, ITEMS[0]) == 1


def test_a_forked_child_keeps_the_results_that_it_inherited(tmp_path):
    script = """
        async def main():
            async with clspool.open_engine("cpu", isolate=True) as engine:
                result = await engine.run(INCREMENT, np.zeros(100_000, np.int32))
                wait, go = os.pipe()
                if os.fork() == 0:
                    os.read(wait, 1)
                    print(result.max())
                    os._exit(0)
                del result
                for _ in range(5):
                    await engine.run(INCREMENT, np.full(100_000, 50, np.int32))
                os.write(go, b"!")
        trio.run(main)
    """
    assert output_of(start_script(tmp_path, script)) == "1"
