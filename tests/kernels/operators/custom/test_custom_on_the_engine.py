"""What only the engine can show: reused memory, the user's own arrays, real batches and real cuts."""

import numpy as np
import pytest

import clspool
from clspool import kernels as k
from tests.kernels.harness import assert_same
from tests.kernels.operators.custom.test_custom import integers, kernel


@pytest.mark.parametrize("isolate", [False, True])
async def test_a_kernel_that_writes_to_its_inputs_harms_neither_arrays_nor_constants(isolate):
    weights = integers(0, 4096)
    fixed = clspool.constant(weights)
    async with clspool.open_engine(isolate=isolate) as engine:
        x = engine.empty(4096, np.int32)
        x[:] = 5
        for _ in range(3):
            assert_same(await engine.run(kernel("vandal", scalars=[4096]), x, fixed), 6 * (weights + 1))
        assert (x == 5).all()


async def test_an_accumulating_kernel_sees_nothing_of_earlier_jobs():
    outputs = k.TensorInfo(256, "uint32"), k.TensorInfo(3, "uint8")
    op = kernel("histogram", outputs=outputs, global_size=lambda x: x.size)
    images = np.random.default_rng(0).integers(0, 256, (200, 333), np.uint8)
    async with clspool.open_engine() as engine, engine.map(op, images) as results:
        async for result in results:
            counts, marks = result.unwrap()
            assert counts.tolist() == np.bincount(images[result.id], minlength=256).tolist()
            assert marks.tolist() == [0, 1, 0]


@pytest.mark.usefixtures("gathering")
async def test_batched_jobs_share_launches():
    pairs = [tuple(integers(job, 2, 37)) for job in range(1000)]
    async with clspool.open_engine() as engine:
        async with engine.map(kernel("axpy", scalars=[3], batched=True), pairs) as results:
            assert_same(
                np.array([result.unwrap() async for result in results]), np.int32([3 * x + y for x, y in pairs])
            )
        assert engine.statistics().launches < len(pairs)


async def test_a_job_with_a_declared_border_may_be_larger_than_the_device():
    op = kernel("row_steps", scalars=lambda x: x.shape, global_size=lambda x: x.shape[::-1], border_size=1)
    image = integers(0, 4001, 1000)
    async with clspool.open_engine(memory_limit=image.nbytes // 2) as engine:
        assert_same(await engine.run(op, image), np.diff(image, axis=0, append=image[-1:]))


async def test_a_mismatch_fails_its_own_job_and_no_other():
    x = integers(0, 9)
    async with clspool.open_engine() as engine:
        with pytest.raises(clspool.InvalidJobError, match="int32 cannot hold"):
            await engine.run(kernel("axpy", scalars=[0.5]), x, x)
        with pytest.raises(clspool.InvalidJobError, match="got an array of float32"):
            await engine.run(kernel("axpy", scalars=[2]), x, x.astype(np.float32))
        assert_same(await engine.run(kernel("axpy", scalars=[2]), x, x), 3 * x)
