"""What the engine costs the rest of the program. Run it with `python -m benchmarks.upkeep [DEVICE]`."""

import itertools
import sys
import time

import numpy as np
import trio

import clspool
from benchmarks.overlap import churn
from benchmarks.small_jobs import AFFINE, random_jobs
from clspool import kernels as k
from tests.engine.helpers import heartbeat, resources


async def cores_used(function, *arguments) -> float:
    cpu, wall = time.process_time(), time.perf_counter()
    await function(*arguments)
    return (time.process_time() - cpu) / (time.perf_counter() - wall)


async def main(device: str) -> None:
    async with clspool.open_engine(device) as engine:
        jobs, resident = random_jobs(1000), []
        async with engine.map(AFFINE, itertools.islice(itertools.cycle(jobs), 1_000_000)) as results:
            async for result in results:
                if result.id % 100_000 == 99_999:
                    assert np.array_equal(result.unwrap(), 2 * jobs[-1] + 1)
                    resident.append(resources()[0] >> 20)
        print("Resident MiB after each 100,000 of a million jobs:", *resident)

        large = np.ones(100 << 20, np.uint8)
        for name, op, job in [
            ("a cold compile", k.SimpleKernel(f"x + 0 * {time.time_ns()}"), jobs[0]),
            ("a 100 MiB job", AFFINE, large),
        ]:
            async with heartbeat() as gaps:
                await engine.run(op, job)
            print(f"Longest gap of a 10 ms heartbeat during {name}: {max(wall for _, wall in gaps) * 1e3:.0f} ms")

        print(f"Cores used while idle: {await cores_used(trio.sleep, 1):.4f}")
        if not engine.statistics().workers[0].id.startswith("cpu"):
            slow, job = churn(30_000_000), np.ones(32, np.uint32)
            await engine.run(slow, job)
            print(f"Cores used while waiting for a long kernel: {await cores_used(engine.run, slow, job):.3f}")


if __name__ == "__main__":
    trio.run(main, sys.argv[1] if len(sys.argv) > 1 else "auto")
