"""Operators against onnxruntime, with seeded random arguments. ONNX's own cases give many as inputs, and few shapes."""

import numpy as np
import pytest

from clspool import kernels as k
from clspool.errors import InvalidJobError
from tests.kernels.operators.onnx.support import assert_agrees, floats, model_of, reference

pytestmark = pytest.mark.mostly_slow


def attributes(**values):
    texts = (f'{key} = "{value}"' if isinstance(value, str) else f"{key} = {value}" for key, value in values.items())
    return f"<{', '.join(texts)}>"


def window(random, axes, dilates=True):
    size = random.integers(1, 4, axes)
    own = {"kernel_shape": size.tolist(), "strides": random.integers(1, 3, axes).tolist()}
    if random.random() < 0.25:
        return own | {"auto_pad": str(random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))}
    pads = random.integers(0, np.tile(size, 2))
    own["pads"] = (np.tile(pads[:axes], 2) if random.random() < 0.6 else pads).tolist()
    return own | ({"dilations": random.integers(1, 3, axes).tolist()} if dilates and random.random() < 0.3 else {})


@pytest.mark.parametrize("seed", range(36))
def test_convolutions(one_engine, seed):
    random, axes = np.random.default_rng(seed), (2, 2, 2, 1, 2, 3)[seed % 6]
    group, each, columns = [(1, 5, 19), (21, 1, 1), (3, 1, 2), (2, 3, 4), (1, 32, 24)][seed % 5]
    own, x = window(random, axes) | {"group": group}, floats(2, group * each, *random.integers(5, 12, axes))
    op, shape = "Conv", (group * columns, each)
    if seed % 3 == 2:
        op, shape = "ConvTranspose", (group * each, columns)
        own.pop("auto_pad", None)
        own |= {"output_padding": random.integers(0, own["strides"]).tolist()}
    weights = {"w": floats(*shape, *own["kernel_shape"]), "b": floats(group * columns)}
    assert_agrees(one_engine, model_of(f"y = {op}{attributes(**own)}(x, w, b)", {"x": x}, **weights), (x,), (-x,))


@pytest.mark.parametrize("seed", range(16))
def test_pooling(one_engine, seed):
    random, axes, is_max = np.random.default_rng(seed), (2, 2, 1, 2, 3)[seed % 5], seed % 2
    own, x = window(random, axes), floats(2, 19, *random.integers(5, 12, axes))
    own |= ({} if is_max else {"count_include_pad": seed // 2 % 2}) | {
        "ceil_mode": int(seed % 3 == 0 and "pads" in own)
    }
    assert_agrees(
        one_engine, model_of(f"y = {'Max' if is_max else 'Average'}Pool{attributes(**own)}(x)", {"x": x}), (x,)
    )


@pytest.mark.parametrize("seed", range(20))
def test_resize(one_engine, seed):
    random, x = np.random.default_rng(seed), floats(1, 3, 7, 10)
    places = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric"][seed % 5]
    own = {"mode": ["nearest", "linear", "cubic"][seed % 3], "coordinate_transformation_mode": places}
    if own["mode"] == "nearest":
        own["nearest_mode"] = str(random.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]))
    scales, sizes = np.float32([1, 1, *random.choice([0.5, 1.5, 2, 3], 2)]), [1, 3, *random.integers(2, 20, 2)]
    given = ("x, , s", scales) if seed % 2 else ("x, , , s", sizes)
    assert_agrees(one_engine, model_of(f"y = Resize{attributes(**own)}({given[0]})", {"x": x}, s=given[1]), (x,))


@pytest.mark.parametrize(
    ("nodes", "opset", "constants"),
    [
        ("y = Slice(x, a, b, c, d)", 19, {"a": [-99, 1], "b": [-(2**63), 2**63 - 1], "c": [-1, 1], "d": [-1, 2]}),
        ("y = Slice<starts = [1], ends = [-1], axes = [2]>(x)", 9, {}),
        ('y = Pad<mode = "reflect">(x, a)', 19, {"a": [0, 0, 2, 1, 0, 0, 1, 3]}),
        ("y = Pad(x, a, b, c)", 19, {"a": [-1, 2, 1, -2], "b": np.float32(7), "c": [1, -1]}),
        ("y = Pad<pads = [0, 1, 0, 0, 0, 0, 1, 0], value = 2.0>(x)", 9, {}),
        ("a, y = Split<axis = 1>(x, s)", 13, {"s": [1, 3]}),
        ("a, b, y = Split<axis = 2, num_outputs = 3>(x)", 19, {}),
        ("a = Unsqueeze(x, s) b = Tile(a, t) y = Expand(b, e)", 19, {"s": [-1], "t": [1, 2, 1, 1, 1], "e": [3]}),
        ("y = Softmax<axis = 1>(x)", 11, {}),
        ("y = Softmax<axis = 1>(x)", 13, {}),
        ("y = Upsample(x, s)", 9, {"s": np.float32([1, 1, 2, 3])}),
        ('y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 2.0]>(x)', 7, {}),
        ("y = Resize(x, s)", 10, {"s": np.float32([1, 1, 0.6, 1.5])}),
        ('y = Resize<mode = "linear", antialias = 1>(x, , , s)', 19, {"s": [2, 4, 2, 4]}),
        ("y = Clip<min = -0.5>(x)", 9, {}),
        ("y = ReduceLogSumExp<keepdims = 0>(x, a)", 19, {"a": [1, -1]}),
        ("y = ReduceMax(x, a)", 19, {"a": [0, 2]}),
        ("y = CumSum<exclusive = 1, reverse = 1>(x, a)", 19, {"a": 2}),
        ("y = Trilu<upper = 0>(x, a)", 19, {"a": -1}),
        ("a = ArgMax<axis = 1>(x) y = OneHot<axis = 1>(a, d, v)", 19, {"d": 4, "v": np.float32([2, 5])}),
        ("y = ScatterND(x, i, u)", 19, {"i": [[1, 2], [0, -1]], "u": floats(2, 5, 6)}),
        ('y = Einsum<equation = "bhqd,bhkd->bkhq">(x, x)', 19, {}),
        ("y = ConvTranspose<strides = [2, 3]>(x, w, b)", 19, {"w": floats(4, 3, 2, 3), "b": floats(3)}),
        ("y = LayerNormalization(x, w)", 19, {"w": floats(6)}),
        ("y = GroupNormalization<num_groups = 2>(x, w, w)", 21, {"w": floats(4)}),
        ("y = Erf(x)", 19, {}),
    ],
)
@pytest.mark.parametrize("after_a_convolution", [False, True], ids=["", "channels last"])
def test_with_constant_arguments(one_engine, nodes, opset, constants, after_a_convolution):
    x, first = floats(2, 4, 5, 6), "x = Conv(given, filters)" if after_a_convolution else "x = Identity(given)"
    model = model_of(f"{first} {nodes}", {"given": x}, opset=opset, filters=floats(4, 4, 1, 1), **constants)
    assert_agrees(one_engine, model, (x,))


@pytest.mark.parametrize("seed", range(10))
def test_integer_convolutions_with_zero_points_as_inputs(one_engine, seed):
    random, (group, each) = np.random.default_rng(seed), [(1, 7), (6, 1), (2, 3)][seed % 3]
    own, x = window(random, 2) | {"group": group}, random.integers(0, 256, (2, group * each, 9, 8), np.uint8)
    w = random.integers(-127, 128, (6, each, *own["kernel_shape"])).astype(np.int8 if seed % 2 else np.uint8)
    inputs = {"x": x, "zero": np.array(99, np.uint8), "scale": np.array(30, np.float32)}
    constants = {"w": w, "wz": w.dtype.type(0 if seed % 2 else 131), "ws": np.float32(1 + random.random(6)) / 4}
    nodes = f"y = QLinearConv{attributes(**own)}(x, xs, zero, w, ws, wz, scale, zero, b)"
    model = model_of(nodes, inputs, xs=np.float32(0.5), b=np.int32(random.integers(-999, 999, 6)), **constants)
    others = x[::-1], np.array(3, np.uint8), np.array(99, np.float32)
    assert_agrees(one_engine, model, tuple(inputs.values()), others, tolerance=0)


@pytest.mark.parametrize("length", [1, 15, 16, 130, 9000])
def test_rows_of_any_length_with_masked_elements(one_engine, length):
    x = 30 * floats(3, length) + 100
    masked = np.where(np.arange(length) % 3 == 1, -np.inf, x).astype(np.float32)
    model = model_of("y = Softmax(m) z = LayerNormalization(x, w, w)", {"x": x, "m": masked}, "y z", w=floats(length))
    assert_agrees(one_engine, model, (x, masked), (-x, masked), tolerance=1e-4)


def test_an_index_out_of_range_fails_its_own_job(one_engine):
    network = k.load_onnx(model_of("y = Gather(table, x)", "int64[N] x", table=floats(5, 3)))
    good, bad = one_engine.map(network, [np.array([0, -5]), np.array([1, 5])])
    assert np.array_equal(good.unwrap(), floats(5, 3)[[0, 0]])
    with pytest.raises(InvalidJobError, match=r"Gather.*out of (range|bounds)"):
        bad.unwrap()


@pytest.mark.mostly_slow
@pytest.mark.parametrize("rounding", ["floor", "round_prefer_floor", "round_prefer_ceil", "ceil"])
@pytest.mark.parametrize("mode", ["asymmetric", "half_pixel", "align_corners"])
def test_nearest_resizing_takes_onnxruntimes_pixels_at_any_scale(one_engine, mode, rounding):
    x = np.arange(45, dtype=np.float32).reshape(1, 1, 45)
    node = f'y = Resize<coordinate_transformation_mode="{mode}", nearest_mode="{rounding}">'
    for scale in 1 / 3, 0.1, 0.2, 0.4, 0.6, 2 / 3, 0.8, 1.1, 1.2, 1.6, 3:
        assert_agrees(one_engine, model_of(f"{node}(x, , s)", {"x": x}, s=np.float32([1, 1, scale])), (x,))
        assert_agrees(one_engine, model_of(f"{node}(x, , , s)", {"x": x}, s=np.int64([1, 1, 45 * scale])), (x,))


def test_a_range_may_be_computed_from_sizes_in_floats(one_engine):
    nodes = """s = Shape(x) n = Squeeze(s) f = Cast<to=1>(n) h = Sqrt(f) r = Range(zero, h, one)
        t = ReduceSum(x) y = Add(r, t)"""
    model = model_of(nodes, "float[n] x", zero=np.float32(0), one=np.float32(1))
    assert_agrees(one_engine, model, (floats(9),), (floats(25),))


def test_nodes_may_come_in_any_order(one_engine):
    x = floats(5)
    assert_agrees(one_engine, model_of("y = Add(a, b) b = Relu(a) a = Neg(x)", {"x": x}), (x,))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "node",
    [
        "QLinearSoftmax<opset=13, axis=-1>",
        "QLinearSoftmax<opset=11, axis=1>",
        "QLinearLeakyRelu<alpha=0.2>",
        "QLinearAveragePool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>",
    ],
)
def test_onnxruntimes_own_quantised_operators(one_engine, node):
    x = np.random.default_rng(0).integers(0, 256, (2, 3, 5, 6), np.uint8)
    scale, zero = (1 / 256, 0) if "Softmax" in node else (0.03, 100)
    numbers = {"a": np.float32(0.04), "b": np.uint8(120), "c": np.float32(scale), "d": np.uint8(zero)}
    model = model_of(f"y = com.microsoft.{node}(x, a, b, c, d)", {"x": x}, **numbers)
    model.opset_import.add(domain="com.microsoft", version=1)
    ((expected,),) = reference(model, (x,))
    np.testing.assert_allclose(one_engine.run(k.load_onnx(model), x).astype(int), expected, 0, 1)
