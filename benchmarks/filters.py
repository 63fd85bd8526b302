"""Each `ndimage` function alone, by device time, against CuPy's."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import clspool
from benchmarks.measure import Row, kernel_seconds, peer
from clspool import kernels as k

PLANE, VOLUME = (2048, 2048), (160, 160, 160)

rng = np.random.default_rng(0)


def ball(radius: int, ndim: int) -> np.ndarray:
    return (np.square(np.indices([2 * radius + 1] * ndim) - radius).sum(0)) <= radius**2


def weights(size: int, ndim: int) -> np.ndarray:
    return rng.random([size] * ndim, np.float32) / size**ndim


def cases(ndim: int) -> Iterator[tuple[str, str, str, dict[str, Any]]]:
    """The function, what to say of its window, the dtype and the arguments."""

    def of(plane: Any, volume: Any) -> Any:
        return plane if ndim == 2 else volume

    for sigma in 1, of(8, 4):
        yield "gaussian_filter", f"σ {sigma}", "float32", {"sigma": sigma}
    for size in 3, of(31, 15):
        yield "uniform_filter", str(size), "float32", {"size": size}
        yield "minimum_filter", str(size), "uint16", {"size": size}
    for size in 3, of(15, 7):
        yield "correlate", str(size), "float32", {"weights": weights(size, ndim)}
    for size, dtype in of([(3, "float32"), (5, "uint16"), (15, "uint8")], [(3, "float32"), (5, "uint16")]):
        yield "median_filter", str(size), dtype, {"size": size}
    for radius in 1, of(15, 4):
        yield "grey_erosion", f"radius {radius}", "uint16", {"footprint": ball(radius, ndim)}
        yield "binary_dilation", f"radius {radius}", "bool", {"structure": ball(radius, ndim)}
    yield "sobel", "", "float32", {}
    yield "laplace", "", "float32", {}
    yield "rotate", "order 1", "float32", {"angle": 30, "order": 1, "reshape": False}
    yield "zoom", "order 1", "uint16", {"zoom": 1.3, "order": 1}
    for name in "label", "binary_fill_holes", "distance_transform_edt":
        yield name, "", "bool", {}


def rows(device: clspool.Device) -> Iterator[Row]:
    if device.kind == "cpu" or not (cupy := peer("cupy")):
        return
    from cupyx.scipy import ndimage

    found = []
    for shape in PLANE, VOLUME:
        noise = rng.random(shape, np.float32)
        images = {dtype: (noise * np.iinfo(dtype).max).astype(dtype) for dtype in ("uint8", "uint16")}
        images |= {"float32": noise, "bool": (ndimage.uniform_filter(cupy.asarray(noise), 9) > 0.505).get()}
        for name, window, dtype, arguments in cases(len(shape)):
            image, op = images[dtype], k.pipeline(partial(getattr(k.ndimage, name), **arguments))
            resident = {key: cupy.asarray(each) if np.ndim(each) else each for key, each in arguments.items()}
            theirs = partial(getattr(ndimage, name), cupy.asarray(image), **resident)
            with clspool.open_blocking(device) as engine:
                _check(name, engine.run(op, image), theirs())
            work = f"{name} {window}".strip() + f", {len(shape)}D {dtype}"
            found.append(
                Row(work, "cupyx.scipy.ndimage", kernel_seconds(device, op, [image], 5), _seconds(cupy, theirs))
            )
            yield found[-1]
    means = [statistics.geometric_mean(times) for times in zip(*[row[2:] for row in found], strict=True)]
    yield Row("Their geometric mean", "cupyx.scipy.ndimage", *means)


def _check(name: str, ours: Any, theirs: Any) -> None:
    if name == "label":
        assert ours[1] == theirs[1]
    else:
        differs = ~np.isclose(ours, theirs.get(), rtol=1e-3, atol=1 if ours.dtype.kind == "u" else 1e-3)
        assert differs.mean() < 1e-3, name


def _seconds(cupy: Any, function: Callable[[], object]) -> float:
    """Queued behind a long kernel, so the host's share counts only if the function waits for the device."""
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin() { for (long t = clock64(); clock64() - t < 4000000;); }', "spin"
    )
    times = []
    for _ in range(5):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        spin((1,), (1,), ())
        start.record()
        function()
        end.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end) / 1e3)
    return statistics.median(times)
