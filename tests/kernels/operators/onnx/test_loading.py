"""Reading models, and what is refused before anything is compiled."""

import pickle
import re
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import onnx
import pytest

from clspool import kernels as k
from clspool.errors import InvalidJobError
from clspool.kernels.operators.onnx.table import TABLE
from tests.kernels.harness import assert_same
from tests.kernels.operators.onnx.support import model_of

X, W = np.float32([[1, -2, 3]]), np.float32([10, 20, 30])


def adding(declared="float[N, 3] x"):
    return model_of("y = Add(x, w)", declared, w=W)


@pytest.fixture
def with_weights_apart(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model/net.onnx"
    onnx.save(adding(), path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def test_a_path_bytes_and_a_message_give_the_same(one_engine, tmp_path, with_weights_apart):
    onnx.save(adding(), tmp_path / "net.onnx")
    for source in adding(), adding().SerializeToString(), tmp_path / "net.onnx", str(with_weights_apart):
        assert_same(one_engine.run(k.load_onnx(source), X), X + W)


def test_it_travels_as_a_pickle_and_is_a_step_of_other_pipelines(engine):
    network = pickle.loads(cloudpickle.dumps(k.load_onnx(adding())))
    assert_same(engine.run(k.pipeline(lambda x: network(network(2 * x)) + network(X)), X), 3 * X + 3 * W)


def test_several_outputs_come_by_name_and_initializers_are_no_inputs(one_engine):
    model = model_of("z = Mul(x, n) a = Add(x, w)", "float[1, 3] x, float[3] w, float n", "z a w", w=W)
    outputs = one_engine.run(k.load_onnx(model), X, 2)
    assert list(outputs) == ["z", "a", "w"]
    assert_same(tuple(outputs.values()), (2 * X, X + W, W))


def test_a_function_of_the_models_own_and_one_of_onnxs(one_engine):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 19, "own": 1]> net (float[1, 3] x) => (float[1, 3] y) { y = own.Twice(x) }
        <domain: "own", opset_import: ["": 19]> Twice (a) => (b) { c = Softsign(a) b = Add(c, c) }""")
    assert_same(one_engine.run(k.load_onnx(model), X), 2 * X / (1 + abs(X)))


def test_every_node_that_is_not_supported_is_named():
    nodes = """[first] a = NonZero(x) [second] b = NonZero(x) c = my.Own(x) d = Cast<to = 16>(x)
               y = ScatterND<reduction = "add">(x, a, x)"""
    with pytest.raises(InvalidJobError) as caught:
        k.load_onnx(model_of(nodes, "float[3] x, string[3] text"))
    for part in (
        "NonZero ('first', 'second')",
        "my.Own",
        "Cast to bfloat16",
        "reduction='add'",
        "input of string ('text')",
    ):
        assert part in str(caught.value)


def test_a_file_that_is_cut_anywhere_is_refused():
    data = adding().SerializeToString()
    for length in range(len(data)):
        with pytest.raises(InvalidJobError, match="cut short"):
            k.load_onnx(data[:length])


def test_a_damaged_file_is_refused_or_runs():
    model = model_of(
        "a = Conv<pads = [1, 1]>(x, w) b = Relu(a) y = Reshape(b, s)", "float[1, 1, 3] x", w=X[None], s=[-1]
    )
    data, random, refused = np.frombuffer(model.SerializeToString(), np.uint8), np.random.default_rng(0), 0
    for _ in range(1500):
        damaged = data.copy()
        damaged[random.integers(len(data))] = random.choice([0, 1, 2, 7, 127, 255])
        try:
            k.load_onnx(damaged.tobytes()).validate(k.TensorInfo((1, 1, 3), "float32"))
        except InvalidJobError:
            refused += 1
    assert refused > 750


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (b"<html>Not found</html>", "it is not an ONNX model"),
        ("absent.onnx", "absent.onnx: cannot be read: No such file"),
        (3, "got a int; pass a path"),
        (model_of("y = Relu(x)", "float[3] x", opset=6), "its opset is 6; export it again"),
        (model_of("y = Relu(x)", "float[3] x", opset=999), "upgrade onnx"),
        (model_of("y = Relu(z)", "float[3] x"), "the node Relu reads 'z', which no input or earlier node gives"),
        (model_of("z = Relu(x)", "float[3] x"), "no node gives the output 'y'"),
        (model_of("y = Relu(x) y = Relu(x)", "float[3] x"), "gives 'y', which exists already"),
        (model_of("y = Relu(x, x)", "float[3] x"), "is invalid in opset 19: it has 2 inputs"),
        (model_of("y = Concat(x, x)", "float[3] x"), "its attribute 'axis' must be given as INT"),
        (model_of("y = Gelu(x)", "float[3] x"), "Gelu in opset 19"),
        (model_of("y = Reshape(w, s)", "", w=W, s=[2]), "Reshape: cannot reshape"),
    ],
)
def test_an_invalid_model_is_refused_with_the_cause(model, message):
    with pytest.raises(InvalidJobError, match=message):
        k.load_onnx(model)


def test_weights_that_are_missing_or_short_are_refused(with_weights_apart):
    with pytest.raises(InvalidJobError, match="pass the model's path"):
        k.load_onnx(with_weights_apart.read_bytes())
    with_weights_apart.with_name("weights").write_bytes(bytes(11))
    with pytest.raises(InvalidJobError, match="'weights', which is cut short: it has 11 bytes of 12"):
        k.load_onnx(with_weights_apart)
    with_weights_apart.with_name("weights").unlink()
    with pytest.raises(InvalidJobError, match="the tensor 'w' is in the file 'weights', which is missing"):
        k.load_onnx(with_weights_apart)


@pytest.mark.parametrize("location", ["../secret", "{}/secret", "link", "folder/secret"])
def test_no_weights_are_read_from_outside_the_models_folder(with_weights_apart, tmp_path, location):
    (tmp_path / "secret").write_bytes(W.tobytes())
    with_weights_apart.with_name("link").symlink_to(tmp_path / "secret")
    with_weights_apart.with_name("folder").symlink_to(tmp_path)
    model = onnx.load(with_weights_apart, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(tmp_path)
    with_weights_apart.write_bytes(model.SerializeToString())
    with pytest.raises(InvalidJobError, match="leads out of the model's folder"):
        k.load_onnx(with_weights_apart)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((X.astype("f8"),), r"'x' is float64 \(1, 3\); the model takes float32 \(N, 3\); convert it with astype"),
        ((X[:, :2],), r"is float32 \(1, 2\); the model takes float32 \(N, 3\)$"),
        ((X[0],), r"for a batch of one, pass array\[None\]"),
        ((X, X), r"got 2 inputs; it takes 1: 'x', float32 \(N, 3\)"),
    ],
)
def test_a_wrong_input_is_refused_before_a_compile(one_engine, inputs, message):
    network = k.load_onnx(adding())
    one_engine.run(network, X)
    built = one_engine.statistics().programs_built
    with pytest.raises(InvalidJobError, match=message):
        one_engine.run(network, *inputs)
    assert one_engine.statistics().programs_built == built


def test_a_shape_that_depends_on_values_is_refused(one_engine):
    with pytest.raises(InvalidJobError, match="Reshape 'late': its shape must not depend on a job's values"):
        one_engine.run(k.load_onnx(model_of("[late] y = Reshape(x, s)", "float[1, 3] x, int64[1] s")), X, np.array([3]))


def test_an_unknown_precision_and_a_missing_extra_are_named(monkeypatch):
    with pytest.raises(InvalidJobError, match="precision is 'half'"):
        k.load_onnx(b"", precision="half")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InvalidJobError, match=r"pip install 'clspool\[onnx\]'"):
        k.load_onnx(b"")


def test_the_manual_lists_the_table():
    k.load_onnx(adding())
    page = (Path(__file__).parents[4] / "docs/models.md").read_text()
    rows = page[page.index("| Kind |") : page.index("An operator that ONNX defines")]
    assert sorted(re.findall(r"`(\w+)`", rows)) == sorted(name.removeprefix("com.microsoft.") for name in TABLE)
