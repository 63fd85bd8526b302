"""`Conv2d` against cuDNN on a GPU and onnxruntime on a CPU, and the output transform against a copy."""

import statistics
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import clspool
from benchmarks.baselines import copy_seconds
from benchmarks.measure import Row, kernel_seconds, median_seconds, peer, wall_seconds
from clspool.kernels import Conv2d, WinogradInfo, WinogradInputTransform, WinogradOutputTransform

Floats = NDArray[np.float32]

SETS = 3  # of inputs, used in turn so that they do not stay in the cache


class Layer(NamedTuple):
    in_channels: int
    out_channels: int
    image_size: int
    size: int = 3
    stride: int = 1

    def __str__(self) -> str:
        stride = f" stride {self.stride}" if self.stride > 1 else ""
        channels = f"{self.in_channels} to {self.out_channels} channels"
        return f"Conv2d {self.size}x{self.size}{stride}, {channels} at {self.image_size}²"

    @property
    def padding(self) -> int:
        return self.size // 2

    @property
    def operator(self) -> Conv2d:
        return Conv2d(self.stride, self.padding)

    def data(self, batches: int) -> tuple[Floats, Floats]:
        """Sets of images, and the weights."""
        return (
            normal(SETS, batches, self.in_channels, self.image_size, self.image_size),
            normal(self.out_channels, self.in_channels, self.size, self.size),
        )


WINOGRAD_LAYERS = [
    Layer(64, 64, 56),
    Layer(128, 128, 28),
    Layer(256, 256, 14),
    Layer(512, 512, 7),
    Layer(64, 64, 56, size=5),
]
DIRECT_LAYERS = [Layer(3, 64, 224, size=7, stride=2), Layer(64, 128, 56, stride=2), Layer(256, 64, 56, size=1)]


def rows(device: clspool.Device) -> Iterator[Row]:
    if device.kind == "cpu":
        if (onnxruntime := peer("onnxruntime")) and (onnx := peer("onnx")):
            yield from against_onnxruntime(device, onnxruntime, onnx)
        return
    if (torch := peer("torch")) and torch.cuda.is_available():
        yield from against_cudnn(device, torch)
    yield from against_a_copy(device)


def against_cudnn(device: clspool.Device, torch: ModuleType) -> Iterator[Row]:
    counted = []
    for layer in WINOGRAD_LAYERS + DIRECT_LAYERS:
        images, weights = layer.data(batches=32)
        ours = kernel_seconds(device, layer.operator, checked_jobs(device, layer, images, weights))
        exact, rounded = (cudnn_seconds(torch, layer, images, weights, tf32=tf32) for tf32 in (False, True))
        work = f"{layer}, batch 32"
        counted.append(Row(work, "cuDNN, float32", ours, exact))
        yield counted[-1]
        yield Row(work, "cuDNN, TF32", ours, rounded)
    yield geometric_mean(counted[: len(WINOGRAD_LAYERS)])


def against_onnxruntime(device: clspool.Device, onnxruntime: ModuleType, onnx: ModuleType) -> Iterator[Row]:
    counted = []
    for layer in WINOGRAD_LAYERS + DIRECT_LAYERS:
        images, weights = layer.data(batches=4)
        ours = wall_seconds(device, layer.operator, checked_jobs(device, layer, images, weights) * 4)
        theirs = onnxruntime_seconds(onnxruntime, onnx, layer, images, weights)
        counted.append(Row(f"{layer}, batch 4", "onnxruntime", ours, theirs))
        yield counted[-1]
    yield geometric_mean(counted[: len(WINOGRAD_LAYERS)])


def against_a_copy(device: clspool.Device) -> Iterator[Row]:
    images = normal(128, 64, 56, 56)
    for layout, source in (("NCHW", images), ("NHWC", images.transpose(0, 2, 3, 1))):
        info = WinogradInfo(4, 3, (56, 56), padding=1, layout=layout)  # type: ignore[arg-type]
        op = WinogradOutputTransform(info)
        # These are the products for a filter with a 1 at its centre, which gives the images back.
        centre = np.array([0, -1 / 6, 1 / 6, 1 / 12, -1 / 12, 0], np.float32)
        with clspool.open_blocking(device) as engine:
            products = engine.run(WinogradInputTransform(info), source)
            products = products * np.outer(centre, centre).reshape(-1, 1, 1)
            check(engine.run(op, products), source)
        ours, theirs = (kernel_seconds(device, op, [products]), copy_seconds(device, products.nbytes + source.nbytes))
        yield Row(f"WinogradOutputTransform F(4x4,3x3), {layout}, 334 MB", "device copy", ours, theirs)


def geometric_mean(layers: list[Row]) -> Row:
    ours = statistics.geometric_mean(row.ours for row in layers)
    theirs = statistics.geometric_mean(row.theirs for row in layers)
    return Row("Conv2d, geometric mean of the five unit-stride layers", layers[0].against, ours, theirs)


def normal(*shape: int) -> Floats:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def check(actual: Floats, expected: NDArray[Any]) -> None:
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    if not error < 2e-5:
        raise AssertionError(f"the relative error is {error:.1e}")


def checked_jobs(device: clspool.Device, layer: Layer, images: Floats, weights: Floats) -> list[Any]:
    """A job for each set of images, once the last image of one has come out as in float64."""
    constant = clspool.constant(weights)
    with clspool.open_blocking(device) as engine:
        actual = engine.run(layer.operator, images[0], constant)[-1]
    padded = np.pad(images[0, -1].astype(np.float64), [(0, 0), *[(layer.padding, layer.padding)] * 2])
    windows = sliding_window_view(padded, weights.shape[2:], axis=(1, 2))[:, :: layer.stride, :: layer.stride]
    check(actual, np.einsum("chwyx,ocyx->ohw", windows, weights, optimize=True))
    return [(each, constant) for each in images]


def cudnn_seconds(torch: ModuleType, layer: Layer, images: Floats, weights: Floats, *, tf32: bool) -> float:
    """Autotuned, in the faster layout, and replayed from a graph so that no launch overhead counts."""

    def seconds(memory_format: object) -> float:
        filters, *inputs = (
            torch.from_numpy(array).cuda().contiguous(memory_format=memory_format) for array in (weights, *images)
        )

        def convolve() -> list[object]:
            return [torch.conv2d(each, filters, None, layer.stride, layer.padding) for each in inputs * 4]

        launches = len(convolve())
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            convolve()

        def replay() -> float:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            return float(start.elapsed_time(end)) / 1e3

        return statistics.median(replay() for _ in range(7)) / launches

    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=tf32):
        return min(map(seconds, (torch.contiguous_format, torch.channels_last)))


def onnxruntime_seconds(
    onnxruntime: ModuleType, onnx: ModuleType, layer: Layer, images: Floats, weights: Floats
) -> float:
    build = onnx.helper
    node = build.make_node("Conv", ["x", "w"], ["y"], strides=[layer.stride] * 2, pads=[layer.padding] * 4)
    graph = build.make_graph(
        [node],
        "layer",
        [build.make_tensor_value_info("x", onnx.TensorProto.FLOAT, images.shape[1:])],
        [build.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(weights, "w")],
    )
    model = build.make_model(graph, ir_version=9, opset_imports=[build.make_opsetid("", 19)])
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return median_seconds(lambda: [session.run(None, {"x": each}) for each in images]) / len(images)
