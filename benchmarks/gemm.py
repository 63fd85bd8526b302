"""Integer matrix products with constant weights: against torch and Triton on a GPU, onnxruntime on a CPU."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import clspool
from benchmarks.measure import Row, kernel_seconds, median_seconds, peer, wall_seconds
from clspool.kernels import Operator, Symbol, pipeline
from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.window import round_up
from clspool.kernels.operators.gemm import GemmLowp, Interleave4x4, MatMulInteger

# M, K and N.
LARGE = [(4096, 4096, 4096), (8192, 8192, 8192)]
OTHERS = [(1024, 1024, 1024), (2048, 2048, 2048), (1000, 1001, 999), (16, 4096, 4096)]
INPUT_SETS = 4


def rows(device: clspool.Device) -> Iterator[Row]:
    return _cpu_rows(device) if device.kind == "cpu" else _gpu_rows(device)


def _gpu_rows(device: clspool.Device) -> Iterator[Row]:
    torch = peer("torch")
    if torch is None or not torch.cuda.is_available():
        return
    # What the two drivers' timers read for next to no work. Each row below includes it.
    cell = torch.zeros(1, device="cuda")
    floor = _opencl_seconds(device, Interleave4x4(), [np.zeros((4, 4), np.uint8)])
    yield Row("A launch with next to no work", "torch", floor, _cuda_seconds(torch, cell.zero_, [()]))

    for sizes in LARGE + OTHERS:
        inputs, weights = _operands(*sizes, INPUT_SETS)
        # Sums have a deviation of 5461 √K, so this scale spreads the outputs over their range.
        deviation = 5461 * math.sqrt(sizes[1])
        op = GemmLowp(-127, -128, int(3 * deviation), int(2**24 * 40 / deviation), 24)
        shared = clspool.constant(weights)
        sample = _sample(sizes[0])
        sums = _sums(inputs[0][sample], weights, op.a_offset, op.b_offset)
        scaled = ((sums + op.output_offset) * op.output_mult_int + 2**23) >> 24
        np.testing.assert_array_equal(_output(device, op, (inputs[0], shared))[sample], scaled.clip(0, 255))

        work = "GemmLowp {} x {} x {}".format(*sizes)
        ours, theirs = _opencl_seconds(device, op, inputs, shared), _gpu_peers(torch, inputs, weights)
        if sizes in LARGE:
            yield from (Row(work, name, ours, theirs[name]) for name in theirs)
        else:
            fastest = min(theirs, key=theirs.__getitem__)
            yield Row(work, fastest, ours, theirs[fastest])


def _opencl_seconds(device: clspool.Device, op: Operator, inputs: Sequence[Array], *shared: clspool.Constant) -> float:
    """Device time for a launch that is queued while the device is still busy, as the peers' are.

    On an idle device the timer also counts part of the launch's way there, which outlasts a small product.
    """

    @pipeline
    def after_an_upload(a: Symbol, ballast: Symbol) -> Any:
        return op(a, *shared)

    ballast = np.zeros(8 * 2**20, np.uint8)
    return kernel_seconds(device, after_an_upload, [(a, ballast) for a in inputs], repeats=20)


def _gpu_peers(torch: Any, inputs: Sequence[Array], weights: Array) -> dict[str, float]:
    """Seconds for the bare int8 product of the same bytes, padded beforehand, with B in column order."""
    (rows, depth), columns = inputs[0].shape, weights.shape[1]
    products: dict[str, tuple[Callable[..., object], int]] = {
        "torch._int_mm": (lambda a, b, out: torch._int_mm(a, b, out=out), round_up(rows, 32))
    }
    if peer("triton") and (kernel := peer("benchmarks.triton_gemm")):
        products["Triton"] = kernel.multiply, rows

    def upload(matrix: Array, height: int) -> Any:
        padding = (0, height - len(matrix)), (0, -depth % 256)
        return torch.from_numpy(np.pad(matrix.view(np.int8), padding)).cuda().contiguous()

    sample = _sample(rows)
    expected = _sums(inputs[0][sample].view(np.int8), weights.view(np.int8))
    b = upload(weights.T, round_up(columns, 256)).t()
    seconds = {}
    for name, (multiply, height) in products.items():
        out = torch.empty((height, b.shape[1]), dtype=torch.int32, device="cuda")
        calls = [(upload(a, height), b, out) for a in inputs]
        multiply(*calls[0])
        np.testing.assert_array_equal(out[sample, :columns].cpu().numpy(), expected)
        seconds[name] = _cuda_seconds(torch, multiply, calls)
    return seconds


def _cuda_seconds(torch: Any, function: Callable[..., object], calls: Sequence[tuple[Any, ...]]) -> float:
    """Timed like ours: by events around one launch, on a device that has rested."""
    times: list[float] = []
    for index in range(20):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        time.sleep(0.002)
        torch.cuda._sleep(1_000_000)  # the host queues all three meanwhile, so its delays do not count
        start.record()
        function(*calls[index % len(calls)])
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3)
    return statistics.median(times)


def _cpu_rows(device: clspool.Device) -> Iterator[Row]:
    onnx, onnxruntime = peer("onnx"), peer("onnxruntime")
    if onnx is None or onnxruntime is None:
        return
    inputs, weights = _operands(1024, 1024, 1024, 16)
    op, shared = MatMulInteger(127, 128), clspool.constant(weights)
    expected = _sums(inputs[0], weights, -127, -128)
    np.testing.assert_array_equal(_output(device, op, (inputs[0], shared)), expected)

    constants = {"b": weights, "a_zero_point": np.uint8(127), "b_zero_point": np.uint8(128)}
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("MatMulInteger", ["a", *constants], ["out"])],
        "product",
        [onnx.helper.make_tensor_value_info("a", onnx.TensorProto.UINT8, inputs[0].shape)],
        [onnx.helper.make_empty_tensor_value_info("out")],
        [onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 13)])
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    np.testing.assert_array_equal(session.run(None, {"a": inputs[0]})[0], expected)

    def run_all() -> None:
        for a in inputs:
            session.run(None, {"a": a})

    # In turns, since on a shared host the vector units' speed drifts within seconds.
    jobs = [(a, shared) for a in inputs]
    turns = [(wall_seconds(device, op, jobs), median_seconds(run_all) / len(inputs)) for _ in range(5)]
    ours, theirs = np.median(turns, axis=0)
    yield Row("MatMulInteger 1024 x 1024 x 1024", "onnxruntime", ours, theirs)


def _operands(rows: int, depth: int, columns: int, count: int) -> tuple[list[Array], Array]:
    rng = np.random.default_rng(0)
    inputs = [rng.integers(0, 256, (rows, depth), np.uint8) for _ in range(count)]
    return inputs, rng.integers(0, 256, (depth, columns), np.uint8)


def _sample(rows: int) -> Array:
    """The rows to check: all of a large product would take the host longer than the rest of the run."""
    return np.linspace(0, rows - 1, min(rows, 100)).astype(np.int64)


def _sums(a: Array, b: Array, a_offset: int = 0, b_offset: int = 0) -> Array:
    return ((a.astype(np.float64) + a_offset) @ (b.astype(np.float64) + b_offset)).astype(np.int64)


def _output(device: clspool.Device, op: Operator, job: tuple[Any, ...]) -> Any:
    with clspool.open_blocking(device) as engine:
        return engine.run(op, *job)
