"""What is fused, and that fusing changes no result."""

import numpy as np
import onnx
import pytest

import clspool
from clspool import kernels as k
from tests.engine.helpers import DEVICE
from tests.kernels.harness import bench, run_batch
from tests.kernels.operators.onnx.support import assert_agrees, floats, kernels_of, model_of, quantised, reference

NUMBERS = {
    name: np.float32(value) for name, value in {"zero": 0, "half": 0.5, "one": 1, "six": 6, "root": 2**0.5}.items()
}
ACTIVATIONS = {
    "Relu": "y = Relu(s)",
    "Clip": "y = Clip(s, zero, six)",
    "LeakyRelu": "y = LeakyRelu<alpha = 0.2>(s)",
    "HardSwish": "g = HardSigmoid<alpha = 0.16666667>(s) y = Mul(g, s)",
    "SiLU": "g = Sigmoid(s) y = Mul(s, g)",
    "GELU": "d = Div(s, root) e = Erf(d) f = Add(e, one) g = Mul(s, f) y = Mul(g, half)",
}
NORM = "BatchNormalization(c, scale, shift, mean, variance)"
PRODUCTS = {
    "1 x 1": (f"c = Conv(x, w) p = {NORM}", (36, 36, 1, 1)),
    "3 x 3": (f"c = Conv<pads = [1, 1, 1, 1]>(x, w, shift) p = {NORM}", (36, 36, 3, 3)),
    "depthwise": ("c = Conv<group = 36, pads = [1, 1, 1, 1]>(x, w) m = Mul(c, half) p = Add(one, m)", (36, 1, 3, 3)),
    "MatMul": ("c = MatMul(x, w) p = Add(c, shift)", (36, 36)),
}
STATISTICS = {
    "scale": floats(36),
    "shift": floats(36, seed=1),
    "mean": floats(36, seed=2),
    "variance": 1 + floats(36) ** 2,
}


def block(product, activation):
    nodes, shape = PRODUCTS[product]
    x = floats(2, 9, 36) if product == "MatMul" else floats(1, 18, 17, 36)
    last = "out = Identity(y)" if product == "MatMul" else "out = Transpose<perm = [0, 2, 3, 1]>(y)"
    first = "x = Identity(given)" if product == "MatMul" else "x = Transpose<perm = [0, 3, 1, 2]>(given)"
    nodes = f"{first} {nodes} s = Add(x, p) {ACTIVATIONS[activation]} {last}"
    return model_of(nodes, {"given": x}, "out", w=floats(*shape) / 4, **NUMBERS, **STATISTICS), x


@pytest.mark.mostly_slow
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("product", PRODUCTS)
def test_normalisation_residual_and_activation_cost_no_launch(one_engine, product, activation):
    model, x = block(product, activation)
    assert "map" not in kernels_of(model, x)
    assert_agrees(one_engine, model, (x,), (-x,), (3 * x,), tolerance=5e-5)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("variant", ["float_tiles", "float_registers"])
@pytest.mark.parametrize("product", PRODUCTS)
def test_each_variant_finishes_its_sums_alike(product, variant):
    model, x = block(product, "GELU" if product == "MatMul" else "Clip")
    options = {"preferred_variants": {variant}, "kind": "gpu" if variant == "float_tiles" else bench().target.kind}
    outputs = run_batch(k.load_onnx(model), [(x,), (-x,)], **options)
    np.testing.assert_allclose(outputs, reference(model, (x,), (-x,)), 0, 2e-4)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("nodes", "outputs"),
    [
        ("c = Conv(x, w) y = Relu(c)", "y c"),
        ("c = Conv(x, w) r = Relu(c) y = Add(c, r)", "y"),
        ("c = Conv(x, w) y = Add(c, c)", "y"),
        ("c = Conv(x, w) d = Conv(x, w) s = Add(d, c) y = Relu(s)", "y"),
        ("c = Conv(x, w) m = GlobalMaxPool(x) s = Add(c, m) y = Relu(s)", "y"),
        ("m = GlobalAveragePool(x) c = Conv(m, w) s = Add(c, x) y = Relu(s)", "y"),
        ("c = Conv(x, w) m = Mul(c, row) y = Add(m, row)", "y"),
        ("c = Conv(x, w) m = ReduceMax<keepdims = 0>(x) y = Clip(c, zero, m)", "y"),
        ("c = Conv(x, w) r = Relu(c) y = Add(r, x)", "y"),
        ("c = Conv(x, w) g = Sigmoid(x) y = Mul(c, g)", "y"),
        ("c = Conv(x, w) d = Conv(c, w) j = Concat<axis = 1>(c, x, d) y = Flatten(j)", "y"),
    ],
)
def test_what_only_looks_fusable(one_engine, nodes, outputs):
    x = floats(2, 5, 5, 5)
    assert_agrees(one_engine, model_of(nodes, {"x": x}, outputs, w=floats(5, 5, 1, 1), row=floats(5), **NUMBERS), (x,))


def test_a_layer_normalisation_that_is_written_out_is_one_launch(one_engine):
    nodes = """m = ReduceMean<axes = [-1]>(x) c = Sub(x, m) p = Pow(c, two) v = ReduceMean<axes = [-1]>(p)
               e = Add(v, half) d = Sqrt(e) n = Div(c, d) s = Mul(n, scale) y = Add(s, shift)"""
    x = floats(2, 7, 36)
    model = model_of(nodes, {"x": x}, opset=11, two=np.float32(2), **NUMBERS, **STATISTICS)
    assert kernels_of(model, x) == ["layer_norm"]
    assert_agrees(one_engine, model, (x,))


def attention(features, scores, mask):
    nodes = " ".join(
        f"{n}1 = MatMul(x, w{n}) {n}2 = Add({n}1, b) {n}3 = Reshape({n}2, heads) {n} = Transpose<perm = {order}>({n}3)"
        for n, order in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()
    )
    nodes += f" {scores} p = Softmax(s) c = MatMul(p, v) t = Transpose<perm = [0, 2, 1, 3]>(c) y = Reshape(t, flat)"
    weights = {f"w{name}": floats(10, 3 * features, seed=ord(name)) / 3 for name in "qkv"}
    shapes = {"heads": [0, 0, 3, -1], "flat": [0, 0, -1]}
    return model_of(
        nodes, f"float[B, T, 10] x, float[{mask}] mask", b=floats(3 * features), **weights, **shapes, **NUMBERS
    )


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("features", "scores", "mask", "is_fused"),
    [
        (8, "a = MatMul(q, k) d = Div(a, six) s = Add(d, mask)", "B, 1, 1, T", True),
        (32, "a = MatMul(q, k) d = Mul(half, a) s = Add(mask, d)", "T, T", True),
        (64, "a = Mul(q, half) d = Mul(k, half) s = MatMul(a, d)", "T", True),
        (8, "a = MatMul(q, k) m = Transpose(mask) s = Add(a, m)", "T, T", True),
        (6, "a = MatMul(q, k) s = Add(a, mask)", "T", False),
        (8, "a = MatMul(q, k) s = Div(six, a)", "T", False),
        (8, "a = MatMul(q, k) s = Add(a, mask)", "B, 3, T, T", True),
    ],
)
def test_attention_is_two_launches(one_engine, features, scores, mask, is_fused):
    model, jobs = attention(features, scores, mask), []
    for batch, tokens in (2, 37), (2, 37), (1, 1), (1, 130):
        penalty = floats(
            *[{"B": batch, "T": tokens}.get(each) or int(each) for each in mask.split(", ")], seed=len(jobs)
        )
        penalty[..., 1:20] = -np.inf if mask != "T, T" else -1e4
        jobs.append((floats(batch, tokens, 10, seed=len(jobs)), penalty))
    launched = [name for name in kernels_of(model, *jobs[0]) if name != "map" or "Transpose" not in scores]
    assert (launched == ["multiply", "attend"]) == is_fused
    assert_agrees(one_engine, model, *jobs, tolerance=1e-4 if is_fused or features == 6 else 1e-2)
    if is_fused:
        outputs = run_batch(k.load_onnx(model), jobs[:2], kind="gpu", preferred_variants={"float_registers"})
        np.testing.assert_allclose(outputs, reference(model, *jobs[:2]), 0, 1e-4)


def test_shape_arithmetic_folds_and_one_trace_serves_every_length(one_engine):
    nodes = """s = Shape(x) n = Gather(s, i) u = Unsqueeze(n, first) h = Concat<axis = 0>(u, heads)
               p = Slice(places, first, u) r = Range(i, n, j) f = Cast<to = 1>(r) g = Unsqueeze(f, last)
               a = Add(x, p) b = Add(a, g) y = Reshape(b, h)"""
    model = model_of(nodes, "float[N, 6] x", i=0, j=1, first=[0], last=[1], heads=[2, -1], places=floats(50, 6))
    assert_agrees(one_engine, model, *[(floats(length, 6),) for length in (1, 5, 9, 50)])
    network = k.load_onnx(model)
    assert len({id(network.trace([k.TensorInfo((length, 6), "float32")])[0]) for length in range(5, 40)}) == 1


def test_a_size_that_must_be_plain_becomes_so(one_engine):
    nodes = "s = Shape(x) o = ConstantOfShape<value = int64[1] {1}>(s) n = ReduceSum(o) y = Reshape(x, n)"
    assert_agrees(one_engine, model_of(nodes, "float[N] x"), (floats(5),), (floats(7),))


def small_cnn():
    nodes = """a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w1, b1) b = Relu(a)
               c = Conv<pads = [1, 1, 1, 1], group = 8>(b, w2) d = Relu(c) e = Conv(d, w3, b1) f = Add(e, b)
               g = MaxPool<kernel_shape = [2, 2]>(f) h = GlobalAveragePool(g) i = Flatten(h)
               y = Gemm<transB = 1>(i, w4, b4)"""
    shapes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (8, 8, 1, 1), "w4": (10, 8), "b4": (10,)}
    jobs = [(floats(1, 3, 15, 16, seed=seed) * (1 + seed % 3),) for seed in range(40)]
    model = model_of(nodes, {"x": jobs[0][0]}, **{name: floats(*shape) for name, shape in shapes.items()})
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return onnx.shape_inference.infer_shapes(model), jobs


@pytest.mark.usefixtures("gathering")
def test_jobs_with_a_batch_of_one_share_launches():
    model, jobs = small_cnn()
    assert kernels_of(model, *jobs[0], jobs=30) == kernels_of(model, *jobs[0])
    with clspool.open_blocking(DEVICE) as engine:
        assert_agrees(engine, model, *jobs)
        assert engine.statistics().downloads < len(jobs) / 2


def test_tf32_is_near_and_is_used_only_where_the_device_has_it(one_engine):
    model, x = block("3 x 3", "Relu")
    exact, rough = (one_engine.run(k.load_onnx(model, precision=each), x) for each in ("float32", "tf32"))
    np.testing.assert_allclose(rough, exact, 0, 2e-3 * exact.max())
    assert np.array_equal(rough, exact) == (bench().target.architecture != "sm_90")


@pytest.mark.mostly_slow
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("per_channel", [True, False])
def test_a_quantised_network_uses_the_integer_kernels(one_engine, tmp_path, form, per_channel):
    model, jobs = small_cnn()
    onnx.save(model, tmp_path / "net.onnx")
    tool = pytest.importorskip("onnxruntime.quantization")
    options = {"quant_format": tool.QuantFormat[form], "activation_type": tool.QuantType.QUInt8}
    path = quantised(tmp_path / "net.onnx", jobs, tmp_path, per_channel=per_channel, **options)
    launched = kernels_of(path, *jobs[0])
    assert (launched.count("product"), launched.count("multiply")) == (3, 0)
    assert_agrees(one_engine, path, *jobs[:6], tolerance=0.02)


def test_a_batch_that_is_too_large_for_the_device_is_cut():
    model = model_of("c = Conv(x, w) s = Add(c, x) y = Relu(s)", "float[N, 8, 64, 64] x", w=floats(8, 8, 1, 1))
    with clspool.open_blocking(DEVICE, memory_limit=8 << 20) as engine:
        assert_agrees(engine, model, (floats(70, 8, 64, 64),))


def test_both_sides_of_a_residual_fold_their_batch_normalisations(one_engine):
    nodes = """a = Conv(x, w) b = BatchNormalization(a, s, t, t, s) c = Conv(x, v) d = BatchNormalization(c, s, t, t, s)
        e = Add(b, d) y = Relu(e)"""
    x, weights = floats(1, 8, 5, 6), {"w": floats(8, 8, 1, 1), "v": floats(8, 8, 1, 1, seed=1)}
    model = model_of(nodes, {"x": x}, s=abs(floats(8)) + 1, t=floats(8, seed=1), **weights)
    assert [step.op for step in k.load_onnx(model).model.body.steps] == ["Conv", "Conv"]
    assert_agrees(one_engine, model, (x,))


def test_a_bias_of_the_wrong_length_is_refused(one_engine):
    x = floats(1, 8, 5, 6)
    model = model_of("a = Conv(x, w, b) y = Add(a, c)", {"x": x}, w=floats(8, 8, 1, 1), b=floats(3), c=floats(8, 1, 1))
    with pytest.raises(clspool.InvalidJobError, match="Conv"):
        one_engine.run(k.load_onnx(model), x)
