"""Image work from host to host: finding and measuring nuclei, and resizing photographs for a network."""

import itertools
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import Image

import clspool
from benchmarks.measure import Row, median_seconds, peer, skipped_peers, wall_seconds
from benchmarks.nuclei import MEASURED, SIGMA, THRESHOLD, TOP_HAT, plates
from clspool import kernels as k
from clspool.kernels import ndimage

STREAMS = 4
MEAN, DEVIATION = np.float32([123.7, 116.3, 103.5]), np.float32([58.4, 57.1, 57.4])


# These two are written once for clspool, SciPy and CuPy.
def flattened(ndimage: Any, image: Any) -> Any:
    return ndimage.white_tophat(ndimage.gaussian_filter(image, SIGMA), size=TOP_HAT)


def mask_of(ndimage: Any, image: Any) -> Any:
    return flattened(ndimage, image) > THRESHOLD


@k.pipeline
def table_of(image: Any) -> Any:
    flat = flattened(ndimage, image)
    labels, _ = ndimage.label(flat > k.Otsu()(flat))
    return k.RegionProps(MEASURED)(labels, image)


@k.pipeline
def network_input(photograph: Any) -> Any:
    small = k.Resize((224, 224), channels_last=True)(photograph)
    return ((small.astype(np.float32) - MEAN) / DEVIATION).transpose(2, 0, 1)


def rows(device: clspool.Device) -> Iterator[Row]:
    if peer("skimage"):
        yield from _nuclei_rows(device)
        yield from _resize_rows(device)


def _nuclei_rows(device: clspool.Device) -> Iterator[Row]:
    import scipy.ndimage

    images, masking = plates(), k.pipeline(lambda image: mask_of(ndimage, image))
    mask, table = mask_of(scipy.ndimage, images[0]), _table_by_scipy(images[0])
    with clspool.open_blocking(device) as engine:
        assert (engine.run(masking, images[0]) != mask).mean() < 1e-4
        ours = engine.run(table_of, images[0])
        assert all(np.allclose(ours[name], table[name], rtol=0.02) for name in table)
    jobs = images * (4 if device.kind == "cpu" else 32)
    works = "Gaussian, top-hat and threshold, 2048² uint16", "The same, then Otsu, label and RegionProps"
    times = [wall_seconds(device, op, jobs) for op in (masking, table_of)]
    if device.kind == "cpu":
        if cv2 := peer("cv2"):
            assert (_mask_by_opencv(cv2, images[0]) != mask).mean() < 1e-3
            cv2.setNumThreads(1)
            theirs = _pooled_seconds(device, lambda image: _mask_by_opencv(cv2, image), jobs)
            yield Row(works[0], "OpenCV on a thread for each core", times[0], theirs)
        theirs = _pooled_seconds(device, _table_by_scipy, images)
        yield Row(works[1], "SciPy and scikit-image, likewise", times[1], theirs)
        return
    if cupy := peer("cupy"):
        yield from map(
            Row, works, ["CuPy, four streams, pinned staging"] * 2, times, _cupy_seconds(cupy, images, table)
        )
    # Its own loader changes the environment that ours reads.
    other = subprocess.run([sys.executable, "-m", "benchmarks.nuclei"], capture_output=True, text=True, check=False)
    if other.returncode:
        skipped_peers.add("pyclesperanto")
    else:
        yield from map(Row, works, ["pyclesperanto"] * 2, times, map(float, other.stdout.split()[-2:]))


def _pooled_seconds(device: clspool.Device, function: Callable[[Any], object], jobs: Sequence[Any]) -> float:
    with ThreadPoolExecutor(device.compute_units) as pool:
        return median_seconds(lambda: [*pool.map(lambda job: function(job) is None, jobs)], 3) / len(jobs)


def _mask_by_opencv(cv2: Any, image: np.ndarray) -> np.ndarray:
    # OpenCV's Gaussian is slower for uint16 than its general separable filter.
    weights = cv2.getGaussianKernel(8 * SIGMA + 1, SIGMA, cv2.CV_32F)
    smooth = cv2.sepFilter2D(image, -1, weights, weights, borderType=cv2.BORDER_REFLECT)
    return cv2.morphologyEx(smooth, cv2.MORPH_TOPHAT, np.ones((TOP_HAT, TOP_HAT), np.uint8)) > THRESHOLD


def _table_by_scipy(image: np.ndarray) -> dict[str, np.ndarray]:
    from scipy import ndimage
    from skimage.filters import threshold_otsu
    from skimage.measure import regionprops_table

    flat = flattened(ndimage, image)
    return regionprops_table(ndimage.label(flat > threshold_otsu(flat))[0], image, MEASURED)


def _cupy_seconds(cupy: Any, images: list[np.ndarray], table: dict[str, np.ndarray]) -> list[float]:
    from cupyx import empty_pinned
    from cupyx.scipy import ndimage

    shape, jobs = images[0].shape, images * 4
    slots = [
        (cupy.cuda.Stream(non_blocking=True), empty_pinned(shape, np.uint16), empty_pinned(shape, bool))
        for _ in range(STREAMS)
    ]

    def measured(image: Any, _: object) -> np.ndarray:
        flat = flattened(ndimage, image)
        counts = cupy.bincount(flat.ravel()).astype(float)
        count, total = counts.cumsum(), (counts * cupy.arange(len(counts))).cumsum()
        variances = (total[-1] * count - total * count[-1]) ** 2 / (count * (count[-1] - count))
        labels = ndimage.label(flat > cupy.nanargmax(variances))[0]
        # On the foreground alone, `bincount` is far faster than `ndimage.mean` and `center_of_mass`.
        y, x = cupy.nonzero(labels)
        own = labels[y, x] - 1
        area = cupy.bincount(own)
        return cupy.stack([area, *(cupy.bincount(own, each) / area for each in (y, x, image[y, x]))]).get()

    def masked(image: Any, result: np.ndarray) -> None:
        mask_of(ndimage, image).get(cupy.cuda.get_current_stream(), out=result, blocking=False)

    def run(function: Callable[[Any, Any], object]) -> None:
        for job, (stream, staged, result) in zip(jobs, itertools.cycle(slots)):
            stream.synchronize()
            staged[...] = job
            with stream:
                image = cupy.empty(shape, job.dtype)
                image.set(staged, stream)
                function(image, result)
        cupy.cuda.Device().synchronize()

    assert abs(measured(cupy.asarray(images[0]), None)[0].sum() / table["area"].sum() - 1) < 0.01
    return [median_seconds(lambda each=each: run(each), 3) / len(jobs) for each in (masked, measured)]


def _resize_rows(device: clspool.Device) -> Iterator[Row]:
    from skimage import data

    rng, originals = np.random.default_rng(0), itertools.cycle([data.astronaut(), data.chelsea(), data.coffee()])
    widths = rng.integers(300, 1600, 96)
    sizes = np.stack([widths, widths * rng.uniform(0.6, 1.4, len(widths))], 1).astype(int).tolist()
    photographs = [np.array(Image.fromarray(each).resize(size)) for each, size in zip(originals, sizes, strict=False)]

    def by_pillow(photograph: np.ndarray) -> np.ndarray:
        small = np.asarray(Image.fromarray(photograph).resize((224, 224), Image.Resampling.BILINEAR))
        return np.ascontiguousarray(((small - MEAN) / DEVIATION).transpose(2, 0, 1))

    def check(result: np.ndarray, index: int) -> None:
        np.testing.assert_allclose(result, by_pillow(photographs[index]), atol=1.1 / DEVIATION.min())

    with clspool.open_blocking(device) as engine:
        for result in engine.map(network_input, photographs):
            check(result.unwrap(), result.id)
    work, jobs = "Photographs 300 to 1,600 wide, to normalised 224²", photographs * (2 if device.kind == "cpu" else 8)
    ours = wall_seconds(device, network_input, jobs)
    if device.kind == "cpu":
        yield Row(work, "Pillow on a thread for each core", ours, _pooled_seconds(device, by_pillow, jobs))
    elif torch := peer("torch"):
        mean, deviation = (torch.from_numpy(each).cuda()[:, None, None] for each in (MEAN, DEVIATION))

        def resized(photograph: np.ndarray) -> Any:
            image = torch.from_numpy(photograph).cuda(non_blocking=True).permute(2, 0, 1)[None].float()
            return torch.nn.functional.interpolate(image, (224, 224), mode="bilinear", antialias=True)

        def by_torch(batch: Sequence[np.ndarray]) -> np.ndarray:
            return ((torch.cat([*map(resized, batch)]) - mean) / deviation).cpu().numpy()

        check(by_torch(photographs[:1])[0], 0)
        theirs = median_seconds(lambda: [len(by_torch(jobs[i : i + 32])) for i in range(0, len(jobs), 32)], 3)
        yield Row(work, "torch, in batches of 32", ours, theirs / len(jobs))
