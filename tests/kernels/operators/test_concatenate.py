import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clspool import kernels as k
from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import constant
from tests.kernels.harness import assert_gathers_and_splits, assert_same, halves, random_array, record, run, run_batch

Q = k.Quantization
DTYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)] + ["f2", "f4", "f8", "bool"]


@st.composite
def shapes_and_axis(draw):
    shape = draw(st.lists(st.integers(1, 9), min_size=1, max_size=5))
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    sizes = draw(st.lists(st.sampled_from([0, 1, 2, 3, 16, 37]), min_size=1, max_size=9))
    at = axis % len(shape)
    return [(*shape[:at], size, *shape[at + 1 :]) for size in sizes], axis


def requantised(q, source, output):
    """One element at a time, in float32."""
    limits = np.iinfo(q.dtype)
    values = [
        np.float32(element - source.zero_point) * np.float32(source.scale) / np.float32(output.scale)
        + np.float32(output.zero_point)
        for element in q.ravel().tolist()
    ]
    elements = [min(max(round(float(value)), limits.min), limits.max) for value in values]
    return np.array(elements, q.dtype).reshape(q.shape)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("itemsize", [1, 2, 4, 8])
@given(case=shapes_and_axis())
def test_equals_numpy(itemsize, kind, case):
    shapes, axis = case
    rng = np.random.default_rng(shapes[0])
    for dtype in (each for each in DTYPES if np.dtype(each).itemsize == itemsize):
        parts = [random_array(rng, shape, dtype) for shape in shapes]
        assert_same(run(k.Concatenate(axis), *parts, kind=kind), np.concatenate(parts, axis))


@pytest.mark.slow
def test_thousands_of_parts():
    parts = [np.full((2, position % 3), position, np.uint16) for position in range(3000)]
    assert k.pipeline(lambda *xs: k.Concatenate()(*xs)).validate(*[k.TensorInfo(x.shape, x.dtype) for x in parts])[
        0
    ].shape == (2, 3000)
    assert_same(run(k.Concatenate(), *parts[:40]), np.hstack(parts[:40]))


def test_every_bit_of_a_float_survives():
    bits = np.uint32([0x7FA00001, 0xFFC12345, 0x80000000, 1])
    joined = run(k.Concatenate(), bits.view(np.float32), bits.view(np.float32))
    assert_same(joined.view(np.uint32), np.tile(bits, 2))


@pytest.mark.parametrize(("widths", "launches"), [([3, 1, 4, 1], 1), ([3, 0, 1, 0, 4, 1], 1), ([2] * 9, 3)])
def test_four_parts_take_one_launch_and_empty_ones_none(widths, launches):
    parts = [np.zeros((5, width), np.uint8) for width in widths]
    assert len(record(k.Concatenate(), *parts, jobs=7).plan.launches) == launches


@pytest.mark.parametrize("shapes", [[(0, 3), (0, 2)], [(3, 0), (3, 0)]])
def test_an_empty_result(shapes):
    parts = [np.zeros(shape, np.uint8) for shape in shapes]
    assert_same(run(k.Concatenate(), *parts), np.concatenate(parts, -1))


def test_requantises_the_known_case():
    op = k.Concatenate(quantization=[Q(0.1, 0), Q(0.5, 128)], output_quantization=Q(0.25, 10))
    assert run(op, np.uint8([100]), np.uint8([200])).tolist() == [50, 154]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@given(
    scales=st.lists(st.floats(0.01, 3) | st.sampled_from([0.25, 0.5, 1]), min_size=2, max_size=7),
    width=st.sampled_from([1, 4, 64]),
)
def test_requantises_every_value(dtype, kind, scales, width):
    rng = np.random.default_rng(len(scales))
    output, *sources = (Q(scale, random_array(rng, (), dtype)) for scale in scales)
    parts = [rng.permutation(256).astype(dtype).reshape(-1, width) for _ in sources]
    parts[0] = parts[0][:, : width // 2]
    expected = np.hstack([requantised(*pair, output) for pair in zip(parts, sources, strict=True)])
    op = k.Concatenate(quantization=sources, output_quantization=output)
    assert_same(run(op, *parts, kind=kind), expected)


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("widths", [[1, 1, 1], [5, 70, 33, 2, 1, 3], [4500, 16]])
def test_gathers_and_splits(widths, kind):
    rng = np.random.default_rng(0)
    rows = 20_000 // sum(widths)
    jobs = [tuple(random_array(rng, (rows, width), "uint8") for width in widths) for _ in range(3)]
    assert_same(run(k.Concatenate(), *jobs[0], kind=kind, split=halves), np.hstack(jobs[0]))
    assert_gathers_and_splits(k.Concatenate(), jobs, kind=kind)


def test_in_a_pipeline_with_a_constant_and_a_repeated_part():
    margin = constant(np.full((2, 3), 9, np.uint8))
    framed = k.pipeline(lambda x: k.Concatenate()(margin, k.Concatenate(0)(x, x), margin))
    jobs = [(np.full((1, 5), value, np.uint8),) for value in range(3)]
    for value, (output,) in enumerate(run_batch(framed, jobs)):
        assert output.tolist() == [[9] * 3 + [value] * 5 + [9] * 3] * 2


def test_every_other_axis_can_be_cut():
    cuts = k.Concatenate(-2).cuts(*[k.TensorInfo((4, 5, 6), "uint8")] * 2)
    assert cuts == (k.Cut((0, 0), (0,)), k.Cut((2, 2), (2,)))


def quantised(*sources, output=None):
    return k.Concatenate(quantization=list(sources) or None, output_quantization=output)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        (k.Concatenate(), [], "at least 1 input"),
        (k.Concatenate(), [((), "uint8")], "no axes"),
        (k.Concatenate(2), [((2, 3), "uint8")], "axis is 2; it must be an integer from -2 to 1"),
        (k.Concatenate(), [((2, 3), "uint8"), ((3, 3), "uint8")], r"input 1 is uint8 \(3, 3\)"),
        (k.Concatenate(), [((2, 3), "uint8"), (2, "uint8")], r"input 1 is uint8 \(2,\)"),
        (k.Concatenate(), [(3, "uint8"), (3, "int8")], "input 1 is int8"),
        (quantised(Q(1)), [(3, "uint8")], "output_quantization is None"),
        (quantised(output=Q(1)), [(3, "uint8")], "quantization is None"),
        (quantised(Q(1), output=Q(1)), [(3, "uint8")] * 2, "each of the 2 inputs"),
        (quantised(Q(1), output=Q(1)), [(3, "int16")], "int16; it must be uint8 or int8"),
        (quantised(Q(0), output=Q(1)), [(3, "uint8")], r"quantization\[0\].scale is 0"),
        (quantised(Q(1), output=Q(1e-60)), [(3, "uint8")], "float32 cannot hold"),
        (quantised(Q(1, 128), output=Q(1)), [(3, "int8")], "zero_point is 128"),
    ],
)
def test_refusals(op, inputs, message):
    with pytest.raises(InvalidJobError, match=message):
        op.validate(*(k.TensorInfo(*each) for each in inputs))
