"""Named outputs, per-job numbers and faults in a job's data, through each of the engine's fronts."""

import numpy as np
import pytest
import trio

import clspool
from clspool import kernels as k
from tests.engine.helpers import DEVICE
from tests.engine.numpy_jobs import BAD_INDEX, GOOD, JOBS, LOOK_UP, check, check_blocking_front, check_results


@pytest.mark.parametrize("isolate", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_blocking_front(isolate):
    with clspool.open_blocking(DEVICE, isolate=isolate) as engine:
        done = check_blocking_front(engine)
        for _ in range(3):
            with pytest.raises(clspool.InvalidJobError, match=r"numpy_jobs\.py, line"):
                engine.run(LOOK_UP, *BAD_INDEX)
        assert sum(worker.jobs_done for worker in engine.statistics().workers) == done


async def test_packed_channels(engine):
    async with engine.open_channels(packed=True) as (jobs, frames):
        async with jobs:
            for job in JOBS:
                await jobs.send(clspool.Job(LOOK_UP, *job, copy=True))
        check_results([clspool.Result.unpack(frame) async for frame in frames])


async def test_a_fault_spares_the_calls_that_share_its_batch(engine):
    results = []

    async def call(index, job):
        try:
            outputs = await engine.run(LOOK_UP, *job)
            results.append(clspool.Result(index, tuple(outputs.values()), names=tuple(outputs)))
        except clspool.InvalidJobError as error:
            results.append(clspool.Result(index, error=error))

    async with trio.open_nursery() as nursery:
        for index, job in enumerate(JOBS):
            nursery.start_soon(call, index, job)
    check_results(results)


async def test_out_is_a_tuple_or_a_dict_with_the_same_keys(engine):
    values, total = np.empty(5, np.uint8), np.empty((), np.uint64)
    check(await engine.run(LOOK_UP, *GOOD[0], out=(values, total)), GOOD[0])
    check({"values": values, "total": total}, GOOD[0])
    with pytest.raises(clspool.InvalidJobError, match=r"keys \['values'\], and the outputs are named"):
        await engine.run(LOOK_UP, *GOOD[0], out={"values": values})
    with pytest.raises(clspool.InvalidJobError, match="have no names"):
        await engine.run(k.SimpleKernel("x"), values, out={"values": values})


@pytest.mark.slow
async def test_an_item_may_be_a_lone_number(engine):
    doubled = k.pipeline(lambda number: np.float32(2) * number)
    async with engine.map(doubled, [1.5, 2, True, -4.0], copy=True) as results:
        assert [result.unwrap().item() async for result in results] == [3, 4, 2, -8]


@pytest.mark.slow
async def test_a_job_that_is_cut_keeps_its_names_and_faults():
    indices = np.arange(400_000, dtype=np.int32) % 10
    async with clspool.open_engine(DEVICE, memory_limit=1 << 20) as engine:
        check(await engine.run(LOOK_UP, indices, 7), (indices, 7))
        indices[-1] = 10
        with pytest.raises(clspool.InvalidJobError, match=r"numpy_jobs\.py, line"):
            await engine.run(LOOK_UP, indices, 7)
