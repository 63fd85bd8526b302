"""`clspool run edges` on folders of pictures: against a plain loop, and from 2,000 files to 20,000.

Each side is a whole process, start-up included. Run it with `python -m benchmarks.files`.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import clspool
from benchmarks.measure import Row, peer

# It writes the same files, but not atomically, and with no record to resume from.
PLAIN_LOOP = """
import sys
from pathlib import Path
import cv2, msgpack, numpy as np
from PIL import Image

def tensor(a):
    return {b"nd": True, b"type": a.dtype.str, b"kind": b"", b"shape": a.shape, b"data": a.data}

source, output = map(Path, sys.argv[1:])
output.mkdir()
border = cv2.BORDER_REPLICATE
for path in sorted(source.iterdir()):
    blurred = cv2.GaussianBlur(np.asarray(Image.open(path).convert("L")), (3, 3), 0, borderType=border)
    gx = cv2.Sobel(blurred, cv2.CV_32F, 1, 0, borderType=border)
    gy = cv2.Sobel(blurred, cv2.CV_32F, 0, 1, borderType=border)
    magnitude, angle = cv2.cartToPolar(gx, gy)
    phase = np.rint(angle * np.float32(128 / np.pi)).astype(np.int16).astype(np.uint8)
    outputs = np.rint(magnitude).astype(np.int16), phase
    result = {"version": 1, "id": path.name, "device": None, "error": None, "outputs": [*map(tensor, outputs)]}
    (output / f"{path.name}.msgpack").write_bytes(msgpack.packb(result))
"""

# A thread for each core, each with one of OpenCV's own. It too writes no drafts and keeps no record.
THREAD_POOL = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
import cv2, numpy as np

def convert(name):
    border = cv2.BORDER_REPLICATE
    blurred = cv2.GaussianBlur(cv2.imread(f"{source}/{name}", cv2.IMREAD_GRAYSCALE), (3, 3), 0, borderType=border)
    gx = cv2.Sobel(blurred, cv2.CV_32F, 1, 0, borderType=border)
    gy = cv2.Sobel(blurred, cv2.CV_32F, 0, 1, borderType=border)
    magnitude, angle = cv2.cartToPolar(gx, gy)
    np.save(f"{output}/{name}.0.npy", np.rint(magnitude).astype(np.int16))
    np.save(f"{output}/{name}.1.npy", np.rint(angle * np.float32(128 / np.pi)).astype(np.int16).astype(np.uint8))

source, output = sys.argv[1:]
os.mkdir(output)
cv2.setNumThreads(1)
with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
    list(pool.map(convert, sorted(os.listdir(source))))
"""


class Files(NamedTuple):
    count: int
    width: int
    height: int
    mode: str
    suffix: str

    def __str__(self) -> str:
        return f"{self.count:,} {self.width} x {self.height} {'grey' if self.mode == 'L' else 'colour'} {self.suffix}"


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def make(files: Files, folder: Path) -> None:
    """Twenty different views of a photograph, with a sensor's noise, over and over."""
    from skimage import data

    folder.mkdir()
    photograph, random = Image.fromarray(data.astronaut()).convert(files.mode), np.random.default_rng(0)
    for index in range(files.count):
        path = folder / f"{index:05}.{files.suffix}"
        if index >= 20:
            shutil.copyfile(path.with_stem(f"{index % 20:05}"), path)
            continue
        view = np.asarray(photograph.resize((files.width, files.height), box=(index, index, 492 + index, 492 + index)))
        Image.fromarray((view + random.normal(0, 2, view.shape)).clip(0, 255).astype(np.uint8)).save(path)


def make_mixed(count: int, folder: Path) -> None:
    """Colour JPEGs of 150 to 400 pixels a side, nearly all of different sizes."""
    from skimage import data

    folder.mkdir()
    photograph, random = data.astronaut(), np.random.default_rng(0)
    for index in range(count):
        (height, width), (top, left) = random.integers(150, 401, 2), random.integers(0, 112, 2)
        Image.fromarray(photograph[top : top + height, left : left + width]).save(folder / f"{index:05}.jpg")


def measure(*arguments: object) -> Cost:
    """The peak is watched from here, since a child's own count starts at its parent's size."""
    os.sync()
    # As in an installed package, the sources are not compiled again for each run.
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, *map(str, arguments)]
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment) as process:
        while process.poll() is None:
            peak = max(peak, memory_of(process.pid, "VmHWM"))
            time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Cost(time.perf_counter() - start, peak)


def memory_of(pid: int, field: str) -> int:
    """Bytes, from Linux's account of the process. Zero once it has ended."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(f"{field}:"))


def run_edges(device: clspool.Device, source: Path, output: Path, *options: str) -> Cost:
    return measure("-m", "clspool", "run", "edges", source, "-o", output, "--device", device.id, *options)


def check_equal(ours: Path, theirs: Path) -> None:
    """OpenCV's angle is an approximation, so a phase may be one step off."""
    names = sorted(path.name for path in theirs.iterdir())
    assert names == sorted(path.name for path in ours.glob("*.msgpack"))
    for name in names[:: len(names) // 23]:
        (magnitude, phase), (their_magnitude, their_phase) = (
            clspool.Result.unpack((folder / name).read_bytes()).outputs for folder in (ours, theirs)
        )
        assert np.abs(magnitude - their_magnitude).max() <= 1
        assert np.abs((phase - their_phase).view(np.int8)).max() <= 1


def compare(device: clspool.Device, files: Files, repeats: int = 3) -> Row:
    with tempfile.TemporaryDirectory() as top:
        source, ours, theirs = (Path(top, name) for name in ("in", "ours", "theirs"))
        make(files, source)
        run_edges(device, next(source.iterdir()), Path(top, "warm"))
        our_times, their_times = [], []
        for _ in range(repeats):
            our_times.append(run_edges(device, source, ours).seconds)
            their_times.append(measure("-c", PLAIN_LOOP, source, theirs).seconds)
            check_equal(ours, theirs)
            shutil.rmtree(ours)
            shutil.rmtree(theirs)
    medians = map(statistics.median, (our_times, their_times))
    return Row(f"clspool run edges, {files}", "a Pillow and OpenCV loop", *medians)


def check_close(ours: Path, theirs: Path) -> None:
    """OpenCV takes a JPEG's own luma and clspool that of its colours, which differ a little in a few pixels."""
    names = sorted(path.name for path in theirs.glob("*.0.npy"))
    assert sorted(path.name for path in ours.glob("*.npy")) == sorted(path.name for path in theirs.iterdir())
    for name in names[:: max(len(names) // 23, 1)]:
        (magnitude, phase), (their_magnitude, their_phase) = (
            (np.load(folder / name), np.load(folder / name.replace(".0.", ".1."))) for folder in (ours, theirs)
        )
        assert np.mean(np.abs(magnitude - their_magnitude) <= 4) > 0.95
        assert np.mean(np.abs((phase - their_phase).view(np.int8))[magnitude > 40] <= 2) > 0.95


def compare_mixed(device: clspool.Device, count: int = 2000, repeats: int = 3) -> Row:
    with tempfile.TemporaryDirectory() as top:
        source, ours, theirs = (Path(top, name) for name in ("in", "ours", "theirs"))
        make_mixed(count, source)
        our_times, their_times = [], []
        for _ in range(1 + repeats):  # the first fills the driver's cache
            our_times.append(run_edges(device, source, ours, "--format", "npy").seconds)
            their_times.append(measure("-c", THREAD_POOL, source, theirs).seconds)
            check_close(ours, theirs)
            shutil.rmtree(ours)
            shutil.rmtree(theirs)
    medians = map(statistics.median, (our_times[1:], their_times[1:]))
    return Row(f"clspool run edges, {count:,} JPEGs of mixed sizes", "OpenCV, a thread for each core", *medians)


def rows(device: clspool.Device) -> Iterator[Row]:
    if peer("cv2") and peer("skimage"):
        yield compare(device, Files(300, 1920, 1080, "RGB", "jpg"))
        yield compare(device, Files(2000, 512, 512, "L", "png"))
        yield compare(device, Files(5000, 256, 256, "L", "png"))
        yield compare(device, Files(10_000, 128, 128, "L", "png"))
        yield compare_mixed(device)


def main() -> None:
    device = clspool.devices()[0]
    print(device.name)
    for count in (2000, 20_000):
        with tempfile.TemporaryDirectory() as top:
            source, output = Path(top, "in"), Path(top, "out")
            make(files := Files(count, 256, 256, "L", "png"), source)
            run_edges(device, next(source.iterdir()), Path(top, "warm"))
            first, again = run_edges(device, source, output), run_edges(device, source, output)
            assert sum(1 for _ in output.glob("*.msgpack")) == count
        print(f"{files}: {first.seconds:.1f} s, peak {first.peak_bytes >> 20} MiB; again {again.seconds:.1f} s")
    for row in rows(device):
        print(f"{row.work}: {row.ours:.1f} s; {row.against}: {row.theirs:.1f} s; {row.ratio:.2f}x")


if __name__ == "__main__":
    main()
