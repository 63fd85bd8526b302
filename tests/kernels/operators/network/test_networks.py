"""The operators together, and against onnxruntime."""

import functools
import os

import numpy as np
import pytest

from clspool.kernels import (
    Add,
    Conv2d,
    Cut,
    MatMul,
    Pool2d,
    TensorInfo,
    WinogradFilterTransform,
    WinogradInfo,
    WinogradInputTransform,
    WinogradOutputTransform,
    pipeline,
)
from tests.kernels.harness import assert_gathers_and_splits, assert_same, run
from tests.kernels.operators.network.references import LAYOUTS, assert_close, in_layout, normal

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnxruntime = pytest.importorskip("onnxruntime")
onnx = pytest.importorskip("onnx")


class Weights:
    """Random parameters, each made when it is first asked for."""

    def __init__(self):
        self.arrays = {}

    def __call__(self, name, *shape):
        if name not in self.arrays:
            scale = np.float32(np.prod(shape[1:]) ** -0.5)
            self.arrays[name] = normal(len(self.arrays), shape)[0] * scale
        return self.arrays[name]


class Ours:
    def __init__(self, layout):
        self.layout = layout

    def conv(self, x, weights, bias, stride, relu):
        return Conv2d(stride, weights.shape[2] // 2, self.layout, relu=relu)(x, weights, bias)

    def max_pool(self, x):
        return Pool2d("max", 3, 2, 1, self.layout)(x)

    def add_relu(self, x, y):
        return Add(relu=True)(x, y)

    def classify(self, x, weights, bias):
        means = Pool2d("average", "global", layout=self.layout)(x)
        return MatMul()(means.reshape(x.shape[0], -1), weights, bias)


class Onnx:
    def __init__(self):
        self.nodes, self.arrays = [], []

    def node(self, kind, *inputs, **attributes):
        names = [each if isinstance(each, str) else self._array(each) for each in inputs]
        self.nodes.append(onnx.helper.make_node(kind, names, [f"node{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def conv(self, x, weights, bias, stride, relu):
        x = self.node("Conv", x, weights, bias, strides=[stride] * 2, pads=[weights.shape[2] // 2] * 4)
        return self.node("Relu", x) if relu else x

    def max_pool(self, x):
        return self.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def add_relu(self, x, y):
        return self.node("Relu", self.node("Add", x, y))

    def classify(self, x, weights, bias):
        return self.node("Gemm", self.node("Flatten", self.node("GlobalAveragePool", x)), weights, bias)

    def run(self, output, images):
        ends = [[onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None)] for n in ("images", output)]
        graph = onnx.helper.make_graph(self.nodes, "network", *ends, self.arrays)
        model = onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 19)])
        session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        return session.run(None, {"images": images})[0]

    def _array(self, array):
        self.arrays.append(onnx.numpy_helper.from_array(array, f"array{len(self.arrays)}"))
        return self.arrays[-1].name


def resnet18(layers, weights, x, width):
    """With each batch norm folded into the convolution before it."""

    def conv(name, x, channels, size, stride=1, relu=False):
        filters = weights(name, *channels, size, size)
        return layers.conv(x, filters, weights(f"{name}.bias", channels[0]), stride, relu)

    x = layers.max_pool(conv("stem", x, (width, 3), 7, 2, relu=True))
    for block, stride in enumerate([1, 1, 2, 1, 2, 1, 2, 1]):
        before, width = width, width * stride
        y = conv(f"{block}.first", x, (width, before), 3, stride, relu=True)
        y = conv(f"{block}.second", y, (width, width), 3)
        x = layers.add_relu(y, x if stride == 1 else conv(f"{block}.shortcut", x, (width, before), 1, stride))
    return layers.classify(x, weights("classifier", width, 100), weights("classifier.bias", 100))


@pytest.mark.slow
def test_resnet18_is_one_pipeline_that_agrees_with_onnxruntime():
    weights, peer = Weights(), Onnx()
    (images,) = normal(0, (2, 3, 96, 80))
    expected = peer.run(resnet18(peer, weights, "images", 32), images)
    for layout in LAYOUTS:
        network = pipeline(functools.partial(resnet18, Ours(layout), weights, width=32))
        assert_close(run(network, in_layout(images, layout)), expected)


@pytest.mark.slow
def test_a_network_gathers_and_splits():
    weights = Weights()
    network = pipeline(lambda x: resnet18(Ours("NCHW"), weights, x, 8))
    assert_gathers_and_splits(network, [normal(seed, (2, 3, 40, 33)) for seed in range(2)])
    assert network.cuts(TensorInfo((2, 3, 40, 33), "float32")) == (Cut((0,), (0,)),)


@pytest.mark.parametrize(("algorithm", "size"), [("winograd2", 3), ("winograd4", 3), ("winograd4", 5), ("direct", 4)])
def test_convolution_agrees_with_onnxruntime(algorithm, size):
    images, weights, bias = normal(0, (2, 24, 15, 22), (40, 24, size, size), 40)
    peer = Onnx()
    expected = peer.run(peer.node("Conv", "images", weights, bias, pads=[1, 2, 1, 2]), images)
    assert_close(run(Conv2d(padding=(1, 2), algorithm=algorithm), images, weights, bias), expected)


@pytest.mark.parametrize("counted", [False, True])
def test_average_agrees_with_onnxruntime(counted):
    (images,), peer = normal(0, (2, 3, 11, 14)), Onnx()
    window = {"kernel_shape": [3, 4], "strides": [2, 1], "pads": [1, 2, 1, 2]}
    expected = peer.run(peer.node("AveragePool", "images", count_include_pad=counted, **window), images)
    assert_close(run(Pool2d("average", (3, 4), (2, 1), (1, 2), count_padding=counted), images), expected, 1e-6)


INFO = WinogradInfo(4, 3, (6, 7))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        (Conv2d(padding=1), [(3, 4, 6, 7), (5, 4, 3, 3), 5]),
        (Conv2d(2, layout="NHWC"), [(3, 6, 7, 4), (5, 4, 3, 3)]),
        (WinogradInputTransform(INFO), [(3, 4, 6, 7)]),
        (WinogradFilterTransform(INFO), [(5, 4, 3, 3)]),
        (WinogradOutputTransform(INFO), [(3, 36, 2, 5), 5]),
        (MatMul(), [(3, 4, 5), (5, 6), 6]),
        (MatMul(), [(3, 4, 5), (3, 5, 6)]),
        (Add(), [(3, 1, 5), (4, 5)]),
        (Pool2d(), [(3, 4, 6, 7)]),
        (Pool2d("average", "global", layout="NHWC"), [(3, 6, 7, 4)]),
    ],
)
def test_the_pieces_of_a_cut_job_join_into_the_whole(op, shapes):
    inputs = normal(0, *shapes)
    cuts = op.cuts(*(TensorInfo(array.shape, array.dtype) for array in inputs))
    assert cuts
    for cut in cuts:
        columns = [
            [array] * 2 if axis is None else np.array_split(array, 2, axis)
            for array, axis in zip(inputs, cut.inputs, strict=True)
        ]
        pieces = [run(op, *piece) for piece in zip(*columns, strict=True)]
        assert_same(np.concatenate(pieces, *cut.outputs), run(op, *inputs))
