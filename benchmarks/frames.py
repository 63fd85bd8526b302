"""1080p uint8 frames through Sobel3x3 and MagnitudePhase, end to end."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import trio

import clspool
from benchmarks.baselines import Loop
from benchmarks.measure import Row, median_seconds, peer, steady_seconds, wall_seconds
from clspool import kernels as k

SHAPE = (1080, 1920)
WORK = "1080p frames"


@k.pipeline
def gradients(image):
    return k.MagnitudePhase()(*k.Sobel3x3()(image))


def random_frames(count: int) -> list[np.ndarray]:
    """32 different ones in turn, which is more than a CPU's cache holds."""
    frames = np.random.default_rng(0).integers(0, 256, (32, *SHAPE), np.uint8)
    return list(itertools.islice(itertools.cycle(frames), count))


def check(frame: np.ndarray, magnitude: np.ndarray, phase: np.ndarray) -> None:
    padded = np.pad(frame, 1, "edge").astype(np.float64)
    across, down = padded[:, 2:] - padded[:, :-2], padded[2:] - padded[:-2]
    gx, gy = across[:-2] + 2 * across[1:-1] + across[2:], down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    assert abs(magnitude - np.hypot(gx, gy)).max() < 0.501
    assert abs((phase - np.arctan2(gy, gx) * 128 / np.pi + 128) % 256 - 128).max() < 1


def rows(device: clspool.Device) -> Iterator[Row]:
    frames = random_frames(128 if device.kind == "cpu" else 1024)
    ours = trio.run(_through_map, device, frames, False)
    if device.kind == "cpu":
        if cv2 := peer("cv2"):
            yield Row(WORK, "OpenCV", ours, _opencv(cv2, frames))
        return
    loop = Loop(device, gradients, frames[0])
    check(frames[1], *loop(frames[1]))
    yield Row(WORK, "a blocking pyopencl loop", ours, median_seconds(lambda: [*map(len, map(loop, frames[:64]))]) / 64)
    if cupy := peer("cupy"):
        yield Row(WORK, "CuPy, four streams, pinned staging", ours, _cupy(cupy, frames[:256]))
    link = loop.link_seconds(8 * frames[0].nbytes, 8 * 3 * frames[0].nbytes) / 8  # large transfers, of eight frames
    yield Row(f"{WORK}, pinned", "the link's rate", trio.run(_through_map, device, frames, True), link)
    yield Row(f"{WORK}, isolated", "in process", wall_seconds(device, gradients, frames, isolate=True), ours)


async def _through_map(device: clspool.Device, frames: list[np.ndarray], pinned: bool) -> float:
    async with clspool.open_engine(device) as engine:
        if pinned:
            ring = engine.empty((32, *SHAPE), np.uint8)
            ring[:] = frames[:32]
            frames = list(itertools.islice(itertools.cycle(ring), len(frames)))
        async with engine.map(gradients, frames[:40]) as results:
            async for result in results:
                if result.id % 13 == 0:
                    check(frames[result.id], *result.unwrap())
        return await steady_seconds(engine, gradients, frames)


def _opencv(cv2, frames: Sequence[np.ndarray]) -> float:
    gx, gy, magnitude, angle = (np.empty(SHAPE, np.float32) for _ in range(4))

    def loop() -> None:
        for frame in frames:
            cv2.Sobel(frame, cv2.CV_32F, 1, 0, dst=gx, borderType=cv2.BORDER_REPLICATE)
            cv2.Sobel(frame, cv2.CV_32F, 0, 1, dst=gy, borderType=cv2.BORDER_REPLICATE)
            cv2.cartToPolar(gx, gy, magnitude, angle)

    seconds = median_seconds(loop) / len(frames)
    check(frames[-1], magnitude, angle * 128 / np.pi)
    return seconds


def _cupy(cupy, frames: Sequence[np.ndarray]) -> float:
    """One fused kernel, with every buffer reused."""
    from cupyx import empty_pinned

    kernel = cupy.RawKernel(Path(__file__).with_suffix(".cu").read_text(), "gradients")
    dtypes = (np.uint8, np.int16, np.uint8)
    slots = [
        (
            cupy.cuda.Stream(non_blocking=True),
            [empty_pinned(SHAPE, t) for t in dtypes],
            [cupy.empty(SHAPE, t) for t in dtypes],
        )
        for _ in range(4)
    ]

    def loop() -> None:
        for frame, (stream, host, device) in zip(frames, itertools.cycle(slots)):
            stream.synchronize()
            host[0][...] = frame
            device[0].set(host[0], stream)
            kernel((SHAPE[1] // 128, SHAPE[0]), (128,), (*device, *map(np.int32, SHAPE)), stream=stream)
            for output in (1, 2):
                device[output].get(stream, out=host[output], blocking=False)
        cupy.cuda.Device().synchronize()

    seconds = median_seconds(loop) / len(frames)
    check(*slots[0][1])
    return seconds
