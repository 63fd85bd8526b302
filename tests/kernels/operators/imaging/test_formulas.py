import dataclasses

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clspool import kernels as k
from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import constant
from tests.kernels.harness import assert_gathers_and_splits, assert_same, bench, random_array, record, run, run_batch

SHAPES = st.lists(st.integers(0, 19), max_size=3).map(tuple)


def saturated(values, dtype):
    """Through Python's integers, which lose nothing."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    elements = [round(min(max(value, low), high)) if value == value else 0 for value in values.ravel().tolist()]
    return np.array(elements, dtype).reshape(values.shape)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("mode", "dtype"),
    [
        ("binary", "uint8"),
        ("binary_inv", "uint16"),
        ("trunc", "uint8"),
        ("trunc", "int16"),
        ("tozero", "float32"),
        ("tozero_inv", "uint8"),
    ],
)
@given(threshold=st.floats(-300, 300) | st.sampled_from([-1, 0, 254, 255, 70000, -32768]), value=st.integers(0, 255))
def test_threshold_equals_opencv(mode, dtype, threshold, value):
    image = random_array(np.random.default_rng(value), (13, 21), dtype)
    _, expected = cv2.threshold(image, threshold, value, getattr(cv2, f"THRESH_{mode.upper()}"))
    assert_same(run(k.Threshold(threshold, value, mode), image), expected)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("dtype", "default"), [("uint8", 255), ("int32", 2**31 - 1), ("float32", 1)])
@given(shape=SHAPES, threshold=st.sampled_from([-np.inf, -(2**31), -0.5, 0, 7, 2**31 - 2, 2**40, np.inf]))
def test_threshold_agrees_with_numpy(dtype, default, shape, threshold):
    x = random_array(np.random.default_rng(shape), shape, dtype)
    expected = np.where(x.astype(np.float64) > threshold, default, 0).astype(dtype)
    assert_same(run(k.Threshold(threshold), x), expected)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        ("int16", "uint8"),
        ("uint64", "int64"),
        ("int64", "uint32"),
        ("float32", "uint8"),
        ("float32", "int32"),
        ("float16", "int8"),
        ("float64", "int64"),
    ],
)
@given(shape=SHAPES)
def test_convert_rounds_and_saturates(source, dtype, shape):
    x = random_array(np.random.default_rng(shape), shape, source)
    assert_same(run(k.Convert(dtype), x), saturated(x, dtype))


@pytest.mark.parametrize(("source", "dtype"), [("float32", "uint8"), ("float32", "int32"), ("float64", "int64")])
def test_convert_at_ties_and_extremes(source, dtype):
    values = [0.5, 1.5, 2.5, -0.5, -1.5, 0.49999997, 254.5, 255.5, 2**23 - 0.5, 2**23 + 1, 2**31, 2**52 + 1]
    x = np.tile(np.array([*values, 1e30, -1e30, np.inf, -np.inf, np.nan], source), 5)
    assert_same(run(k.Convert(dtype), x), saturated(x, dtype))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("source", "dtype"), [("uint8", "float32"), ("int32", "float32"), ("float64", "float16"), ("int8", "bool")]
)
@given(shape=SHAPES)
def test_convert_to_floats_and_booleans_equals_numpy(source, dtype, shape):
    x = random_array(np.random.default_rng(shape), shape, source)
    assert_same(run(k.Convert(dtype), x), x.astype(dtype))


def test_convert_equals_opencv():
    x = np.arange(-100, 1200, dtype=np.float32).reshape(26, 50) / 4
    assert_same(run(k.Convert("uint8"), x), cv2.add(x, np.zeros_like(x), dtype=cv2.CV_8U))
    assert_same(run(k.Convert("uint8", scale=0.75, offset=20), x), cv2.convertScaleAbs(x, alpha=0.75, beta=20))


def test_convert_scales_wide_integers_in_float64():
    x = random_array(np.random.default_rng(0), 99, "int32")
    op = k.Convert("int32", scale=0.5, offset=1)
    assert_same(run(op, x), saturated(x * 0.5 + 1, "int32"))
    with pytest.raises(InvalidJobError, match="needs float64"):
        run(op, x, features=frozenset())


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("function", "dtype", "formula"),
    [
        ("relu", "float32", lambda x: np.maximum(x, 0)),
        ("relu", "int8", lambda x: np.maximum(x, 0)),
        ("bounded_relu", "float32", lambda x: x.clip(0, 5)),
        ("bounded_relu", "uint16", lambda x: x.clip(0, 5)),
        ("logistic", "float32", lambda x: np.exp(-np.logaddexp(0, -x))),
        ("tanh", "float32", np.tanh),
        ("tanh", "float16", np.tanh),
        ("tanh", "float64", np.tanh),
    ],
)
@given(shape=SHAPES, scale=st.sampled_from([1e-6, 0.01, 0.1, 1]))
def test_activations_agree_with_float64(function, dtype, formula, shape, scale):
    x = np.asarray(random_array(np.random.default_rng(shape), shape, dtype) * scale).astype(dtype)
    actual = run(k.Activation(function, limit=5), x)
    assert (actual.shape, actual.dtype) == (x.shape, x.dtype)
    rtol, atol = {"float16": (1e-3, 1e-7), "float64": (1e-14, 0)}.get(dtype, (1e-6, 2e-38))
    np.testing.assert_allclose(actual, formula(x.astype(np.float64)), rtol=rtol, atol=atol)


@pytest.mark.parametrize(
    ("function", "ends"), [("relu", [0, np.inf]), ("bounded_relu", [0, 6]), ("logistic", [0, 1]), ("tanh", [-1, 1])]
)
def test_activations_at_infinity_and_nan(function, ends):
    x = np.tile(np.float32([-np.inf, np.inf, np.nan]), 7)
    assert_same(run(k.Activation(function), x), np.tile(np.float32([*ends, np.nan]), 7))


@pytest.mark.mostly_slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("source", "dtype"), [("uint8", "uint8"), ("int8", "int8"), ("uint8", "float32"), ("int16", "float64")]
)
@given(shape=SHAPES)
def test_table_lookup_equals_indexing(source, dtype, kind, shape):
    rng = np.random.default_rng(shape)
    x = random_array(rng, shape, source)
    table = random_array(rng, 256**x.itemsize, dtype)
    assert_same(run(k.TableLookup(table), x, kind=kind), np.asarray(table[x]))


def test_table_lookup_equals_opencv(photographs):
    gamma = np.rint(255 * np.linspace(0, 1, 256) ** 0.45).astype(np.uint8)
    assert_same(run(k.TableLookup(gamma), photographs[0]), cv2.LUT(photographs[0], gamma))


def test_a_table_is_a_snapshot_that_compares_by_content():
    table = np.arange(256, dtype=np.uint16)
    op = k.TableLookup(table)
    assert len({op, k.TableLookup(table.astype(">u2")), k.TableLookup(constant(table))}) == 1
    assert op != k.TableLookup(table.view(np.int16))
    table[:] = 0
    assert op != k.TableLookup(table)
    assert run(op, np.uint8([7])).tolist() == [7]


OPERATORS = [
    (k.Threshold(100), "uint8"),
    (k.Convert("uint8"), "float32"),
    (k.Activation("bounded_relu"), "float32"),
    (k.TableLookup(np.arange(256, dtype=np.uint8)[::-1]), "uint8"),
]


@pytest.mark.parametrize(("op", "dtype"), OPERATORS)
def test_gathers_splits_and_takes_a_constant(op, dtype):
    rng = np.random.default_rng(0)
    jobs = [(random_array(rng, (7, 1301), dtype),) for _ in range(3)]
    assert_gathers_and_splits(op, jobs)
    for (output,) in run_batch(op, [(constant(jobs[0][0]),)] * 2):
        assert_same(output, run(op, *jobs[0]))


def test_new_parameters_compile_nothing():
    def adjust(level):
        @k.pipeline
        def adjusted(x):
            scaled = k.Activation("bounded_relu", limit=level)(x)
            return k.Threshold(2 * level, 5 * level)(k.Convert("uint8", scale=2, offset=level)(scaled))

        return run(adjusted, np.float32([0, 1000])).tolist()

    assert adjust(1) == [0, 5]
    programs = set(bench().launched)
    assert all(adjust(level) == [0, 5 * level] for level in range(2, 9))
    assert bench().launched == programs


def test_neighbours_in_a_pipeline_share_one_launch():
    squares = np.arange(256, dtype=np.float32) ** 2

    @k.pipeline
    def chain(x):
        doubled = k.Activation("relu")(k.SimpleKernel("x - 50")(k.Add()(x, x)))
        return k.TableLookup(squares)(k.Threshold(200, mode="trunc")(k.Convert("uint8", scale=0.5)(doubled)))

    x = np.arange(-20, 300, dtype=np.float32)
    assert_same(run(chain, x), (x - 25).clip(0, 200) ** 2)
    assert len(record(chain, x).plan.launches) == 1


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize(("op", "dtype"), OPERATORS)
def test_a_trial_builds_the_jobs_own_program(op, dtype, kind):
    target = dataclasses.replace(bench().target, kind=kind)
    own = op.configure(target, k.TensorInfo((40, 50, 3), dtype))
    assert own.trial.operator.configure(target, *own.trial.inputs).program == own.program


def test_a_subclass_keeps_its_own_checks():
    @dataclasses.dataclass(frozen=True)
    class OfImages(k.Threshold):
        def validate(self, x):
            if len(set(x.shape)) != 1:
                raise self.refusal("is not square")
            return super().validate(x)

    for op in (OfImages(100), k.pipeline(lambda x: OfImages(100)(x))):
        assert run(op, np.uint8([[0, 200], [101, 100]])).tolist() == [[0, 255], [255, 0]]
        with pytest.raises(InvalidJobError, match="OfImages: is not square"):
            run(op, np.uint8([[0, 200]]))


@pytest.mark.parametrize(
    ("op", "dtype", "message"),
    [
        (k.Threshold(1, mode="otsu"), "uint8", "mode is 'otsu'"),
        (k.Threshold(np.nan), "uint8", "threshold is nan"),
        (k.Threshold("1"), "uint8", "threshold is '1'"),
        (k.Threshold(1e39), "float32", "float32 cannot hold"),
        (k.Threshold(1, 256), "uint8", "value is 256"),
        (k.Threshold(1), "int64", "the input is int64"),
        (k.Convert("complex64"), "uint8", "dtype is complex64"),
        (k.Convert(None), "uint8", "dtype is None"),
        (k.Convert("uint8", scale=np.nan), "uint8", "scale is nan"),
        (k.Activation("gelu"), "float32", "function is 'gelu'"),
        (k.Activation("tanh"), "uint8", "the input of tanh is uint8"),
        (k.Activation("bounded_relu", -1), "float32", "limit is -1"),
        (k.Activation("bounded_relu", 0.5), "int8", "limit is 0.5"),
        (k.TableLookup(np.zeros(255)), "uint8", r"must have shape \(256,\)"),
        (k.TableLookup(np.zeros(256)), "uint16", r"must have shape \(65536,\)"),
        (k.TableLookup([[1], [2, 3]]), "uint8", "table is no array"),
        (k.TableLookup(["a"] * 256), "uint8", "table is <U1"),
        (k.TableLookup(np.zeros(256)), "float32", "the input is float32"),
    ],
)
def test_refusals(op, dtype, message):
    with pytest.raises(InvalidJobError, match=message):
        op.validate(k.TensorInfo(4, dtype))
