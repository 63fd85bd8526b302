"""Arrays beyond the host's memory through `clspool run`, and the anonymous memory that they take.

Run it with `python -m benchmarks.huge_array [GiB] [--only npy|zarr] [--chunks Z Y X]`. A .npy goes through a stencil,
and a Zarr volume through a 3D Gaussian. It needs three times that size free in the temporary folder.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import zarr
from scipy import ndimage

from benchmarks.files import memory_of

WIDTH = 1 << 16
BAND_ROWS = 1024
SIGMA, RADIUS = 2, 8
BOX, RANDOM_BOXES = 72, 24  # a checked box is wider than the usual chunk, so that it lies across seams


def make_image(path: Path, height: int) -> None:
    array, random = np.lib.format.open_memmap(path, "w+", np.uint8, (height, WIDTH)), np.random.default_rng(0)
    for top in range(0, height, BAND_ROWS):
        band = array[top : top + BAND_ROWS]
        band[...] = random.integers(0, 256, band.shape, np.uint8)
    array.flush()


def check_image(source: Path, output: Path) -> None:
    """Every cell, against OpenCV."""
    image, blurred = np.load(source, mmap_mode="r"), np.load(output, mmap_mode="r")
    assert blurred.shape == image.shape
    for top in range(0, len(image), BAND_ROWS):
        halo = min(top, 1)
        band = image[top - halo : top + BAND_ROWS + 1]
        expected = cv2.GaussianBlur(band, (3, 3), 0, borderType=cv2.BORDER_REPLICATE)[halo : halo + BAND_ROWS]
        assert np.array_equal(blurred[top : top + BAND_ROWS], expected), f"wrong in the band from row {top}"


def make_volume(path: Path, nbytes: int, chunks: tuple[int, ...]) -> None:
    """Twelve bits of noise in uint16."""
    side = 2048 if nbytes >= 4 << 30 else 1024
    shape, random = (max(nbytes // (2 * side * side), 1), side, side), np.random.default_rng(0)
    compressor = zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle")
    volume = zarr.create_array(path, shape=shape, dtype="u2", chunks=chunks, compressors=compressor)
    for z, y in np.ndindex(volume.cdata_shape[:2]):
        rows = min(chunks[0], shape[0] - z * chunks[0]), min(chunks[1], side - y * chunks[1])
        volume.blocks[z, y] = random.integers(0, 4096, (*rows, side), np.uint16)


def check_volume(source: Path, output: Path) -> None:
    """The corners and random boxes, against SciPy, which would take many minutes for the whole."""
    volume, blurred = zarr.open_array(source, mode="r"), zarr.open_array(output, mode="r")
    assert (blurred.shape, blurred.nchunks_initialized) == (volume.shape, blurred.nchunks)
    last = np.maximum(np.subtract(volume.shape, BOX), 0)
    corners = itertools.product(*((0, each) for each in last))
    for start in [*corners, *np.random.default_rng(0).integers(0, last + 1, (RANDOM_BOXES, 3))]:
        around = volume[tuple(slice(max(at - RADIUS, 0), at + BOX + RADIUS) for at in map(int, start))]
        expected = ndimage.gaussian_filter(around, SIGMA)[tuple(slice(min(at, RADIUS), None) for at in start)]
        found = blurred[tuple(slice(at, at + BOX) for at in map(int, start))]
        error = np.abs(found.astype(int) - expected[:BOX, :BOX, :BOX])
        assert error.max() <= 3 and error.mean() < 0.01, f"wrong in the box from {start}"  # one for each pass


def run(*arguments: str | Path) -> str:
    start, peak = time.perf_counter(), 0
    with subprocess.Popen([sys.executable, "-m", "clspool", "run", *arguments]) as process:
        while process.poll() is None:
            peak = max(peak, memory_of(process.pid, "RssAnon") + memory_of(process.pid, "RssShmem"))
            time.sleep(0.01)
    assert process.returncode == 0
    return f"{time.perf_counter() - start:.1f} s, peak anonymous and shared memory {peak >> 20} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gibibytes", nargs="?", type=float, default=8)
    parser.add_argument("--only", choices=["npy", "zarr"])
    parser.add_argument("--chunks", nargs=3, type=int, default=[64, 64, 64], metavar=("Z", "Y", "X"))
    options = parser.parse_args()
    nbytes = int(options.gibibytes * 2**30)
    if options.only != "zarr":
        with tempfile.TemporaryDirectory() as top:
            source, output = Path(top, "huge.npy"), Path(top, "out")
            make_image(source, nbytes // WIDTH)
            figures = run("Gaussian3x3", source, "-o", output, "--format", "npy")
            check_image(source, output / "huge.npy.0.npy")
        print(f"{options.gibibytes:g} GiB of .npy through Gaussian3x3: {figures}, every cell right")
    if options.only != "npy":
        with tempfile.TemporaryDirectory() as top:
            source, output = Path(top, "huge.zarr"), Path(top, "out")
            make_volume(source, nbytes, tuple(options.chunks))
            figures = run("gaussian_filter", source, "-o", output, "--set", f"sigma={SIGMA}", "--format", "zarr")
            check_volume(source, output / "huge.zarr.0.zarr")
        print(f"{options.gibibytes:g} GiB of Zarr through gaussian_filter: {figures}, every checked box right")


if __name__ == "__main__":
    main()
