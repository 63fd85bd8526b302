"""ONNX models, from inputs in host memory to outputs there: beside torch on a GPU, and onnxruntime on a CPU.

The weights are random, which changes no time and needs no download. Every result is checked against onnxruntime's.
"""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import clspool
from benchmarks.measure import Row, median_seconds, peer, wall_seconds
from clspool import kernels as k

TOKENS, BATCH = 128, 32
_FIRST_RESULT = """
import sys, time, numpy, clspool
start = time.perf_counter()
network = clspool.kernels.load_onnx(sys.argv[1])
with clspool.open_blocking(sys.argv[2]) as engine:
    engine.run(network, numpy.zeros((1, 3, 224, 224), "float32"))
    print(time.perf_counter() - start)
"""


def rows(device: clspool.Device) -> Iterator[Row]:
    if not (peer("torch") and peer("onnx") and peer("onnxruntime")):
        return
    for name in "ResNet50", "MobileNetV2", "MiniLM":
        network, model, jobs = example(name)
        if device.kind == "cpu":
            yield from _cpu_rows(device, name, model, jobs)
        elif peer("torch").cuda.is_available():
            yield from _gpu_rows(device, name, network.cuda(), model, jobs)
    print(f"ResNet50 from load to first result, with cold caches: {_cold_seconds(device):.1f} s")


@functools.cache
def example(name: str) -> tuple[Any, bytes, list[tuple[np.ndarray, ...]]]:
    """The network in torch and in ONNX, and some jobs with a batch of one."""
    import torch

    from benchmarks import torch_networks

    torch.manual_seed(0)
    random, network = np.random.default_rng(0), getattr(torch_networks, name)()
    if name == "MiniLM":
        ones = np.ones((1, TOKENS), np.int64)
        jobs = [(random.integers(0, 30522, ones.shape), ones, 0 * ones) for _ in range(BATCH)]
    else:
        jobs = [(random.standard_normal((1, 3, 224, 224), np.float32),) for _ in range(BATCH)]
        for norm in (each for each in network.modules() if isinstance(each, torch.nn.BatchNorm2d)):
            norm.momentum = 1  # so that it learns these jobs' moments, and the signal neither fades nor grows
            torch.nn.init.uniform_(norm.weight, 0.2, 0.6)
            torch.nn.init.uniform_(norm.bias, 0.3, 0.6)
        with torch.no_grad():
            network(torch.from_numpy(np.concatenate([job[0] for job in jobs[:4]])))
    return network, torch_networks.exported(network, *map(torch.from_numpy, jobs[0])), jobs


def relative_error(output: np.ndarray, reference: np.ndarray) -> float:
    """The largest difference, as a share of the largest element."""
    return float(abs(output - reference).max() / abs(reference).max())


@functools.cache
def _session(model: bytes) -> Callable[[tuple[np.ndarray, ...]], np.ndarray]:
    session = peer("onnxruntime").InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return lambda job: session.run(None, dict(zip(names, job, strict=True)))[0]


def _lone_seconds(device: clspool.Device, model: bytes, jobs: list[Any], precision: str = "float32") -> float:
    op = k.load_onnx(model, precision=precision)
    with clspool.open_blocking(device) as engine:
        error = relative_error(engine.run(op, *jobs[0]), _session(model)(jobs[0]))
        assert error < (1e-2 if precision == "tf32" else 1e-4), error
        return median_seconds(lambda: engine.run(op, *jobs[0]), 41)


def _cpu_rows(device: clspool.Device, name: str, model: bytes, jobs: list[Any]) -> Iterator[Row]:
    session, ours = _session(model), _lone_seconds(device, model, jobs)
    yield Row(f"{name}, a lone input", "onnxruntime", ours, median_seconds(lambda: session(jobs[0]), 41))
    ours, theirs = wall_seconds(device, k.load_onnx(model), jobs), median_seconds(lambda: [*map(session, jobs)])
    yield Row(f"{name}, a stream of single inputs", "onnxruntime", ours, theirs / len(jobs))


def _gpu_rows(device: clspool.Device, name: str, network: Any, model: bytes, jobs: list[Any]) -> Iterator[Row]:
    import torch

    @torch.inference_mode()
    def eager(job: tuple[np.ndarray, ...]) -> np.ndarray:
        return network(*(torch.from_numpy(each).cuda() for each in job)).cpu().numpy()

    @torch.inference_mode()
    def stream(batch: Any) -> None:
        """The batches are stacked and pinned beforehand, and their copies overlap the kernels."""
        copies, outputs = torch.cuda.Stream(), []
        for _ in range(8):
            with torch.cuda.stream(copies):
                on_device = batch.cuda(non_blocking=True)
            torch.cuda.current_stream().wait_stream(copies)
            on_device.record_stream(torch.cuda.current_stream())
            outputs.append(network(on_device).to("cpu", non_blocking=True))
        torch.cuda.synchronize()

    torch.backends.cudnn.benchmark = True
    for precision in ("float32", "tf32") if name != "MiniLM" else ("float32",):
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        ours = _lone_seconds(device, model, jobs, precision)
        yield Row(f"{name}, a lone input, {precision}", "torch eager", ours, median_seconds(lambda: eager(jobs[0]), 41))
        if name != "MiniLM":
            batch = torch.from_numpy(np.concatenate([job[0] for job in jobs])).pin_memory()
            theirs = median_seconds(functools.partial(stream, batch)) / (8 * BATCH)
            ours = wall_seconds(device, k.load_onnx(model, precision=precision), jobs * 48)
            yield Row(f"{name}, a stream of single images, {precision}", f"torch eager at batch {BATCH}", ours, theirs)


def _cold_seconds(device: clspool.Device) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.onnx").write_bytes(example("ResNet50")[1])
        caches = {name: f"{folder}/{name}" for name in ("XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH")}
        command = [sys.executable, "-c", _FIRST_RESULT, f"{folder}/model.onnx", device.id]
        return float(subprocess.check_output(command, env=os.environ | caches))
