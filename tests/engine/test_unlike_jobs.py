"""Jobs of mixed sizes: one trace, no new program, and shared launches."""

import numpy as np
import pytest

import clspool
from clspool import kernels as k
from clspool.engine.dispatch.admission import Admission
from clspool.workers.backend import BatchReport
from clspool.workers.host_batch import HostBatch
from tests.engine.helpers import DEVICE, collect, edges

SOURCE = "kernel void triple(global const int *x, global int *y) { y[get_global_id(0)] += 3 * x[get_global_id(0)]; }"
TRIPLE = k.CustomKernel(SOURCE, "triple", outputs=lambda x: x)


def images(count, dtype, largest=60):
    rng = np.random.default_rng(0)
    shapes = rng.permutation([(height, width) for height in range(5, largest) for width in range(5, largest)])
    return [rng.integers(0, 99, shape).astype(dtype) for shape in shapes[:count]]


def run_as_one_batch(engine, op, jobs):
    """The outputs of each job, and the launches. How the scheduler would gather them depends on the device's speed."""
    valid = [Admission().admit(op, job) for job in jobs]
    columns = [list(column) for column in zip(*[job.arrays for job in valid], strict=True)]
    batch = HostBatch(op, [job.type.signature for job in valid], valid[0].constants, columns)
    runner, report = engine._dispatcher.slots[0].worker._runner, BatchReport()
    runner.run(batch, BatchReport())
    return list(zip(*runner.run(batch, report), strict=True)), report.launches


async def test_stencils_share_their_launches(engine):
    jobs = [(image,) for image in images(30, "uint8")]
    outputs, launches = run_as_one_batch(engine, edges, jobs)
    assert launches == 3
    for job, together in zip(jobs, outputs, strict=True):
        assert all(map(np.array_equal, together, await engine.run(edges, *job)))


async def test_a_users_kernel_launches_once_a_job_between_shared_launches(engine):
    calls = []

    @k.pipeline
    def function(x, offset):
        calls.append(x)
        return TRIPLE(x + offset) - x

    jobs = [(image, number) for number, image in enumerate(images(30, "int32"))]
    outputs, launches = run_as_one_batch(engine, function, jobs)
    assert (launches, len(calls)) == (32, 1)
    for (x, offset), (result,) in zip(jobs, outputs, strict=True):
        np.testing.assert_array_equal(result, 3 * (x + offset) - x, strict=True)


async def test_results_keep_their_order_across_groups_of_sizes(engine):
    rng, op = np.random.default_rng(0), k.pipeline(lambda x: x + 1)
    items = [np.full(rng.choice([3, 40_000, 300_000]), value, np.int32) for value in range(200)]
    items[70] = "not an array"
    for load in (None, lambda item: item):
        results = await collect(engine, op, items, load=load)
        assert [result.id for result in results] == list(range(200))
        assert [result.id for result in results if result.error or result.unwrap()[-1] != result.id + 1] == [70]


def test_the_function_runs_again_only_for_a_size_that_it_read():
    calls = []
    blind = k.pipeline(lambda x: calls.append("blind") or x[2:-2] + x[:1])
    counting = k.pipeline(lambda x: calls.append("counting") or x / len(x))
    for shape in [(9, 9), (3, 9), (1, 1), (9, 0), (9, 500)]:
        info = k.TensorInfo(shape, "float32")
        assert blind.validate(info)[0].shape == (max(shape[0] - 4, 0), shape[1])
        counting.validate(info)
    assert calls.count("blind") == 1
    assert 3 <= calls.count("counting") <= 4


@pytest.mark.parametrize("start", [0, 1])
def test_a_large_input_may_be_read_only_and_lie_anywhere(start):
    data = np.frombuffer(np.arange(300_000, dtype=np.int32).tobytes(), np.int32)[start:]
    with clspool.open_blocking(DEVICE) as engine:
        np.testing.assert_array_equal(engine.run(k.pipeline(lambda x, y: x + y[::-1]), data, data), data + data[::-1])


async def test_a_run_of_like_tuples_still_checks_each_number_and_constant(engine):
    op, x = k.pipeline(lambda x, table, number: x + table + number), np.uint8([1, 2])
    tables = [clspool.constant(np.uint8([value])) for value in (10, 20)]
    items = [(x, tables[index // 30], 300 if index % 20 == 7 else 0.5 if index == 12 else index) for index in range(60)]
    for (_, table, number), result in zip(items, await collect(engine, op, items), strict=True):
        if number == 300:
            assert "300 is out of bounds for uint8" in str(result.error)
        else:
            np.testing.assert_array_equal(result.unwrap(), x + table.array + number, strict=True)
