"""Pipelines written in NumPy: fusion, mixed sizes, a number for each job, and three everyday functions."""

import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import trio

import clspool
from benchmarks.measure import Row, drain, kernel_seconds, median_seconds, peer, steady_seconds, wall_seconds
from clspool import kernels as k
from clspool.commands.folder_run.operator_spec import edges

SHAPE = (1080, 1920)
STREAMS = 4

rng = np.random.default_rng(0)

EIGHT_STEPS = k.CustomKernel(
    """
    kernel void eight_steps(global const float4 *in, global float4 *out) {
        const float4 x = in[get_global_id(0)], y = (x * 2.0f + 1.0f) * x - 3.0f;
        const float4 z = (y < 0.0f ? (float4)0.0f : y) * 0.5f + x;
        out[get_global_id(0)] = z * z;
    }""",
    "eight_steps",
    outputs=lambda x: x,
    global_size=lambda x: x.size // 4,
    batched=True,
)


def eight_steps(x: Any) -> Any:
    return np.square(np.maximum((x * 2 + 1) * x - 3, 0) * 0.5 + x)


# Each of these is written once for NumPy, CuPy and torch. `xp` is the library.
def flat_field(xp: Any, image: Any, dark: Any, flat: Any) -> Any:
    return xp.clip((xp.asarray(image, dtype=xp.float32) - dark) / flat, 0, 65535)


def normalise(xp: Any, image: Any) -> Any:
    return (image - image.mean()) / xp.std(image)


def softmax(xp: Any, image: Any) -> Any:
    exponentials = xp.exp(image - xp.amax(image, axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


class _InPipeline:
    """NumPy, with `asarray` as `astype`."""

    def __getattr__(self, name: str) -> Any:
        return (lambda x, dtype: x.astype(dtype)) if name == "asarray" else getattr(np, name)


def rows(device: clspool.Device) -> Iterator[Row]:
    yield from _fusion_rows(device)
    yield trio.run(_mixed_sizes_row, device)
    yield trio.run(_numbers_row, device)
    dark, flat = rng.random(SHAPE, np.float32) * 100, rng.random(SHAPE, np.float32) + 0.5
    counts = list(rng.integers(0, 4096, (8, *SHAPE), np.uint16))
    floats = list(rng.standard_normal((8, *SHAPE), np.float32))
    yield from _function_rows(device, "Flat-field correction, uint16", flat_field, counts, dark, flat)
    yield from _function_rows(device, "Normalising by mean and deviation", normalise, floats)
    yield from _function_rows(device, "Softmax of each row", softmax, floats)


def _fusion_rows(device: clspool.Device) -> Iterator[Row]:
    fused, frames = k.pipeline(eight_steps), list(rng.standard_normal((8, *SHAPE), np.float32))
    with clspool.open_blocking(device) as engine:
        assert np.array_equal(engine.run(fused, frames[0]), eight_steps(frames[0]))
        assert engine.statistics().launches == 1
        assert np.allclose(engine.run(EIGHT_STEPS, frames[0]), eight_steps(frames[0]), atol=1e-4)
    work, against = "Eight element-wise steps on 1080p", "one hand-written kernel"
    # In turns, since the host's link changes its speed.
    times = [[wall_seconds(device, op, frames * 16) for op in (fused, EIGHT_STEPS)] for _ in range(3)]
    yield Row(work, against, *np.median(times, axis=0).tolist())
    large = [np.concatenate(frames)]
    yield Row(
        "The same on 66 MB, by device time",
        against,
        *(kernel_seconds(device, op, large) for op in (fused, EIGHT_STEPS)),
    )


async def _mixed_sizes_row(device: clspool.Device) -> Row:
    """Each pass has sizes that the engine has never seen."""
    op, count = edges(), 2000
    sizes = rng.permutation(list(itertools.product(range(150, 401), repeat=2)))[: 6 * count].reshape(6, count, 2)
    pixels = rng.integers(0, 256, 400 * 400 + count, np.uint8)

    def images(shapes: Sequence[Sequence[int]]) -> list[np.ndarray]:
        return [
            pixels[start : start + height * width].reshape(height, width)
            for start, (height, width) in enumerate(shapes)
        ]

    side = round(np.sqrt(sizes.prod(-1).mean()))
    async with clspool.open_engine(device) as engine:
        async with engine.map(op, warm_up := images(sizes[0])) as results:
            outputs = [result.unwrap() async for result in results]
        for index in range(0, count, 100):
            assert all(map(np.array_equal, outputs[index], await engine.run(op, warm_up[index])))
        del outputs
        built = engine.statistics().programs_built
        mixed = statistics.median([await drain(engine, op, images(shapes)) for shapes in sizes[1:]])
        assert engine.statistics().programs_built == built
        alike = await steady_seconds(engine, op, images([(side, side)] * count))
    return Row("edges on images of 150² to 400², every size new", "as many pixels at one size", mixed, alike)


async def _numbers_row(device: clspool.Device) -> Row:
    images = list(rng.standard_normal((16, 256, 256), np.float32)) * 128
    jobs = list(zip(images, rng.random(len(images)).tolist(), strict=True))
    fixed, varying = k.pipeline(lambda x: x * 1.5 + 1), k.pipeline(lambda x, gain: x * gain + 1)
    async with clspool.open_engine(device) as engine:
        async with engine.map(varying, jobs[:200]) as results:
            async for result in results:
                image, gain = jobs[result.id]
                assert np.array_equal(result.unwrap(), image * gain + 1)
        built = engine.statistics().programs_built
        ours = await steady_seconds(engine, varying, jobs)
        assert engine.statistics().programs_built == built
        return Row(
            "A different number for each job, 256²",
            "one fixed number",
            ours,
            await steady_seconds(engine, fixed, images),
        )


def _function_rows(
    device: clspool.Device, work: str, function: Callable[..., Any], frames: list[np.ndarray], *constants: np.ndarray
) -> Iterator[Row]:
    def check(index: int, result: np.ndarray) -> None:
        expected = function(np, frames[index % len(frames)], *constants)
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5 * float(expected.max()))

    op = k.pipeline(lambda image: function(_InPipeline(), image, *constants))
    jobs = frames * (8 if device.kind == "cpu" else 32)
    with clspool.open_blocking(device) as engine:
        check(1, engine.run(op, frames[1]))
    work, ours = f"{work}, 1080p", wall_seconds(device, op, jobs)
    if device.kind == "cpu":
        with ThreadPoolExecutor(device.compute_units) as pool:
            seconds = median_seconds(lambda: [*pool.map(lambda frame: len(function(np, frame, *constants)), jobs)])
        yield Row(work, "NumPy on a thread for each core", ours, seconds / len(jobs))
        return
    for name, runner in (("cupy", _with_cupy), ("torch", _with_torch)):
        if library := peer(name):
            against, run = runner(library, function, frames[0], constants)
            check(len(jobs) - 1, run(jobs))
            yield Row(work, against, ours, median_seconds(lambda run=run: run(jobs), 3) / len(jobs))


def _with_cupy(cupy: Any, function: Callable[..., Any], frame: np.ndarray, constants: Sequence[np.ndarray]) -> Any:
    """Several streams with pinned staging, whose results are left in the pinned arrays."""
    from cupyx import empty_pinned

    resident = list(map(cupy.asarray, constants))
    slots = [
        (cupy.cuda.Stream(non_blocking=True), empty_pinned(SHAPE, frame.dtype), empty_pinned(SHAPE, np.float32))
        for _ in range(STREAMS)
    ]

    def run(jobs: Sequence[np.ndarray]) -> np.ndarray:
        for job, (stream, staged, result) in zip(jobs, itertools.cycle(slots)):
            stream.synchronize()
            staged[...] = job
            with stream:
                image = cupy.empty(SHAPE, job.dtype)
                image.set(staged, stream)
                function(cupy, image, *resident).get(stream, out=result, blocking=False)
        cupy.cuda.Device().synchronize()
        return result

    return "CuPy, four streams, pinned staging", run


def _with_torch(torch: Any, function: Callable[..., Any], frame: np.ndarray, constants: Sequence[np.ndarray]) -> Any:
    """As a program would call it: to the device, the compiled function, and back."""
    resident = [torch.from_numpy(each).cuda() for each in constants]
    compiled = torch.compile(lambda image: function(torch, image, *resident))

    def run(jobs: Sequence[np.ndarray]) -> np.ndarray:
        for job in jobs:
            result = compiled(torch.from_numpy(job).cuda()).cpu().numpy()
        return result

    return "torch.compile, called on each frame in turn", run
