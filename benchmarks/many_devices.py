"""What a second device adds, what isolation costs on a CPU, and how the scheduler scales."""

import time
from collections.abc import Iterator

import numpy as np
import pyopencl as cl
import trio

import clspool
from benchmarks.frames import gradients, random_frames
from benchmarks.measure import Row, drain, steady_seconds, wall_seconds
from benchmarks.overlap import churn, churned
from benchmarks.small_jobs import AFFINE, random_jobs
from tests.schedules.simulation import Device, Simulation

ROUNDS = 200


def rows(device: clspool.Device) -> Iterator[Row]:
    heavy = list(np.random.default_rng(0).integers(0, 2**32, (100, 1 << 15), np.uint32))
    if device.kind != "cpu":
        for work, op, jobs in [
            ("1080p frames", gradients, random_frames(1024)),
            ("4 KiB jobs", AFFINE, random_jobs(20_000)),
            ("Compute-bound jobs", churn(50 * ROUNDS), heavy * 10),
        ]:
            both, alone = trio.run(_in_turns, [device, "cpu"], device, op, jobs)
            yield Row(f"{work}, GPU and CPU", "the GPU alone", both, alone)
        return

    frames = random_frames(128)
    isolated, in_process = (wall_seconds(device, gradients, frames, isolate=flag) for flag in (True, False))
    yield Row("1080p frames, isolated", "in process", isolated, in_process)
    cores = device.opencl.create_sub_devices([cl.device_partition_property.EQUALLY, 1])
    if len(cores) > 1:
        two, one = (trio.run(_checked, cores[:count], heavy) for count in (2, 1))
        yield Row("Compute-bound jobs, two one-core sub-devices", "one of them", two, one)
    yield Row("Scheduling a job, 1,000 simulated devices", "4 devices", _scheduling(1000), _scheduling(4))


async def _in_turns(first, second, op, jobs) -> list[float]:
    """Medians of five passes on each of two engines, alternating."""
    async with clspool.open_engine(first) as one, clspool.open_engine(second) as other:
        passes = [[await drain(engine, op, jobs) for engine in (one, other)] for _ in range(7)]
    return np.median(passes[2:], axis=0).tolist()


async def _checked(devices: list[cl.Device], jobs: list[np.ndarray]) -> float:
    async with clspool.open_engine(devices) as engine:
        async with engine.map(churn(ROUNDS), jobs) as results:
            async for result in results:
                assert np.array_equal(result.unwrap()[:64], churned(jobs[result.id][:64], ROUNDS))
        return await steady_seconds(engine, churn(ROUNDS), jobs)


def _scheduling(devices: int, jobs: int = 40_000) -> float:
    """Each job is a batch of its own, which is the scheduler's worst case. The simulator's time is included."""
    simulation = Simulation(*(Device(1 + index % 4) for index in range(devices)))
    start = time.process_time()
    simulation.submit(jobs, seconds=0.01)
    simulation.run().assert_settled()
    return (time.process_time() - start) / jobs
