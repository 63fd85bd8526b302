"""`clspool serve` over a socket file: a lone job, a stream of frames, and eight processes that share a model."""

import contextlib
import functools
import multiprocessing
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import trio

import clspool
from benchmarks.measure import Row, median_seconds, peer
from clspool import kernels as k
from clspool.engine.server.addresses import tuned

CLIENTS, SECONDS = 8, 2
IMAGE = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)

increment = k.SimpleKernel("x + 1")
_SPAWN = multiprocessing.get_context("spawn")


def rows(device: clspool.Device) -> Iterator[Row]:
    with server(device.id, "benchmarks.serving:increment", "edges") as (address, _):
        yield from _lone_rows(device, address)
        yield from _stream_rows(address)
    if device.kind != "cpu" and peer("torch") and peer("onnx") and peer("torch").cuda.is_available():
        yield from _model_rows(device)


@contextlib.contextmanager
def server(device: str, *arguments: str) -> Iterator[tuple[str, int]]:
    """Gives its address and its process's id."""
    with tempfile.TemporaryDirectory() as folder:
        address = f"unix:{folder}/socket"
        command = [sys.executable, "-m", "clspool", "serve", *arguments, "--listen", address, "--device", device]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout.readline().startswith(b"ready")
                yield address, process.pid
            finally:
                process.terminate()


def _lone_rows(device: clspool.Device, address: str) -> Iterator[Row]:
    job = np.arange(1024, dtype=np.float32)

    async def awaited(opener: Any, op: Any) -> float:
        async with opener as engine:
            times = []
            for _ in range(3000):
                start = time.perf_counter()
                await engine.run(op, job)
                times.append(time.perf_counter() - start)
        return statistics.median(times)

    with _bare_server(functools.partial(_reply, job.nbytes, job.nbytes)) as path, _connected(path) as bare:
        answer = np.empty_like(job)
        round_trip = median_seconds(lambda: _exchange(bare, job, answer), 3000)
    against = f"in process, plus a bare round trip of {round_trip * 1e6:.0f} µs"
    with clspool.connect(address) as client, clspool.open_blocking(device) as engine:
        assert np.array_equal(client.run("increment", job), job + 1)
        ours = median_seconds(lambda: client.run("increment", job), 3000)
        theirs = median_seconds(lambda: engine.run(increment, job), 3000)
    yield Row("Served: a lone 4 KiB job, by connect", against, ours, theirs + round_trip)
    ours = trio.run(awaited, clspool.open_connection(address), "increment")
    theirs = trio.run(awaited, clspool.open_engine(device), increment)
    yield Row("Served: a lone 4 KiB job, by open_connection", against, ours, theirs + round_trip)


def _stream_rows(address: str) -> Iterator[Row]:
    frames = [np.random.default_rng(seed).integers(0, 256, (1080, 1920), np.uint8) for seed in range(20)] * 10
    with clspool.connect(address) as client:
        for name in "increment", "edges":
            (result,) = client.map(name, frames[:1])
            answer = np.empty(sum(output.nbytes for output in result.outputs), np.uint8)
            ours = median_seconds(
                lambda name=name: [None for each in client.map(name, frames) if each.unwrap() is None], 3
            )
            with (
                _bare_server(functools.partial(_reply, frames[0].nbytes, answer.nbytes)) as path,
                _connected(path) as bare,
            ):
                theirs = median_seconds(functools.partial(_stream, bare, frames, answer), 3)
            yield Row(
                f"Served: 1080p frames, {name}", "the socket's own rate", ours / len(frames), theirs / len(frames)
            )
        small = [np.zeros(1024, np.float32)] * 5000
        ours = median_seconds(lambda: [each.unwrap() for each in client.map("increment", small)], 3) / len(small)
        yield Row(
            "Served: 4 KiB jobs in a map",
            "a loop of run",
            ours,
            median_seconds(lambda: client.run("increment", small[0]), 999),
        )


def _model_rows(device: clspool.Device) -> Iterator[Row]:
    import torch

    from benchmarks.models import example

    network, model, _ = example("ResNet50")
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        path = Path(folder, "net.onnx")
        path.write_bytes(model)
        torch.save(network.cpu(), weights := Path(folder, "net.pt"))
        expected = network(torch.from_numpy(IMAGE)).numpy()
        with server(device.id, str(path)) as (address, _):
            ours = _seconds_for_each(functools.partial(_served, address), expected)
        work = f"Served: ResNet-50 for {CLIENTS} processes"
        yield Row(
            work, "an engine in each", ours, _seconds_for_each(functools.partial(_own, device.id, path), expected)
        )
        with _bare_server(functools.partial(_reply_by_torch, weights)) as bare:
            theirs = _seconds_for_each(functools.partial(_by_socket, bare), expected)
        yield Row(work, "torch eager behind a socket", ours, theirs)


def _seconds_for_each(make: Callable[[], Callable[[], np.ndarray]], expected: np.ndarray) -> float:
    """The time for a request, when all the processes ask in turn at once."""
    barrier, rates = _SPAWN.Barrier(CLIENTS, timeout=120), _SPAWN.Queue()
    processes = [_SPAWN.Process(target=_ask, args=(make, expected, barrier, rates)) for _ in range(CLIENTS)]
    for process in processes:
        process.start()
    total = sum(rates.get(timeout=150) for _ in processes)
    for process in processes:
        process.join()
    return 1 / total


def _ask(make: Callable[[], Callable[[], np.ndarray]], expected: np.ndarray, barrier: Any, rates: Any) -> None:
    ask = make()
    for rounds in 3, 300:  # the second is together, so that it meets every size of batch
        for _ in range(rounds):
            assert abs(ask() - expected).max() < 1e-3 * abs(expected).max()
        barrier.wait()
    start, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < SECONDS:
        ask()
        count += 1
    rates.put(count / seconds)


def _served(address: str) -> Callable[[], np.ndarray]:
    return functools.partial(clspool.connect(address).run, "net", IMAGE)


def _own(device: str, path: Path) -> Callable[[], np.ndarray]:
    return functools.partial(clspool.open_blocking(device).run, k.load_onnx(path), IMAGE)


def _by_socket(path: str) -> Callable[[], np.ndarray]:
    return functools.partial(_exchange, _connected(path), IMAGE, np.empty((1, 1000), np.float32))


@contextlib.contextmanager
def _bare_server(serve: Callable[[socket.socket], None]) -> Iterator[str]:
    """A process that serves raw bytes, with no framing."""
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(f"{folder}/s", family=socket.AF_UNIX) as listener,
    ):
        process = _SPAWN.Process(target=serve, args=(listener,))
        process.start()
        try:
            yield f"{folder}/s"
        finally:
            process.kill()
            process.join()


def _connected(path: str) -> socket.socket:
    connection = tuned(socket.socket(socket.AF_UNIX))
    connection.connect(path)
    return connection


def _exchange(connection: socket.socket, request: np.ndarray, answer: np.ndarray) -> np.ndarray:
    connection.sendall(request)
    connection.recv_into(answer, answer.nbytes, socket.MSG_WAITALL)
    return answer


def _stream(connection: socket.socket, frames: list[np.ndarray], answer: np.ndarray) -> None:
    sender = threading.Thread(target=lambda: [*map(connection.sendall, frames)])
    sender.start()
    for _ in frames:
        connection.recv_into(answer, answer.nbytes, socket.MSG_WAITALL)
    sender.join()


def _reply(request_bytes: int, answer_bytes: int, listener: socket.socket) -> None:
    connection, request, answer = tuned(listener.accept()[0]), bytearray(request_bytes), bytearray(answer_bytes)
    while connection.recv_into(request, request_bytes, socket.MSG_WAITALL):
        connection.sendall(answer)


def _reply_by_torch(weights: Path, listener: socket.socket) -> None:
    """A thread for each client receives and sends. One more runs the requests in turn, in float32 as clspool does."""
    from concurrent.futures import ThreadPoolExecutor

    import torch

    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    network, runner = torch.load(weights, weights_only=False).cuda(), ThreadPoolExecutor(1)

    @torch.inference_mode()
    def infer(image: np.ndarray) -> np.ndarray:
        return network(torch.from_numpy(image).cuda()).cpu().numpy()

    def serve(connection: socket.socket) -> None:
        image = np.empty_like(IMAGE)
        while connection.recv_into(image, image.nbytes, socket.MSG_WAITALL):
            connection.sendall(runner.submit(infer, image).result())

    while True:
        threading.Thread(target=serve, args=(tuned(listener.accept()[0]),)).start()
