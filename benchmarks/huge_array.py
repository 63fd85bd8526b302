"""An 8 GiB .npy through a stencil with `clspool run`, and the anonymous memory that it takes.

Run it with `python -m benchmarks.huge_array [GiB]`. It needs three times that size free in the temporary folder.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks.files import memory_of

WIDTH = 1 << 16
BAND_ROWS = 1024


def make(path: Path, height: int) -> None:
    array, random = np.lib.format.open_memmap(path, "w+", np.uint8, (height, WIDTH)), np.random.default_rng(0)
    for top in range(0, height, BAND_ROWS):
        band = array[top : top + BAND_ROWS]
        band[...] = random.integers(0, 256, band.shape, np.uint8)
    array.flush()


def check(source: Path, output: Path) -> None:
    """Every cell, against OpenCV."""
    image, blurred = np.load(source, mmap_mode="r"), np.load(output, mmap_mode="r")
    assert blurred.shape == image.shape
    for top in range(0, len(image), BAND_ROWS):
        halo = min(top, 1)
        band = image[top - halo : top + BAND_ROWS + 1]
        expected = cv2.GaussianBlur(band, (3, 3), 0, borderType=cv2.BORDER_REPLICATE)[halo : halo + BAND_ROWS]
        assert np.array_equal(blurred[top : top + BAND_ROWS], expected), f"wrong in the band from row {top}"


def main(gibibytes: float = 8) -> None:
    with tempfile.TemporaryDirectory() as top:
        source, output = Path(top, "huge.npy"), Path(top, "out")
        make(source, int(gibibytes * 2**30) // WIDTH)
        command = [sys.executable, "-m", "clspool", "run", "Gaussian3x3", source, "-o", output, "--format", "npy"]
        start, peak = time.perf_counter(), 0
        with subprocess.Popen(command) as process:
            while process.poll() is None:
                peak = max(peak, memory_of(process.pid, "RssAnon"))
                time.sleep(0.01)
        seconds = time.perf_counter() - start
        assert process.returncode == 0
        check(source, output / "huge.npy.0.npy")
    print(f"{gibibytes:g} GiB through Gaussian3x3 in {seconds:.1f} s, every cell right")
    print(f"peak anonymous memory {peak >> 20} MiB")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
