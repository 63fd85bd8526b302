"""NumPy's element-wise, indexing and shape functions in a pipeline, against NumPy itself."""

import os

import numpy as np
import pytest

import clspool
from clspool import InvalidJobError
from clspool import kernels as k
from clspool.kernels.authoring.tensor import NUMBER_INFOS
from clspool.kernels.planning.recorder import record_plan
from tests.kernels.harness import assert_same, run
from tests.kernels.operators.numpy_functions.cases import TOPICS, function_of, inputs, results

LINES = [pytest.param(line, id=f"{topic}{n}") for topic, lines in TOPICS.items() for n, line in enumerate(lines)]
LINES_MOSTLY_SLOW = [
    each._replace(marks=() if each.id in ("ufuncs0", "indexing0", "masks0", "views0") else (pytest.mark.slow,))
    for each in LINES
]


@pytest.fixture(scope="module")
def engine():
    with clspool.open_blocking(os.environ.get("CLSPOOL_TEST_DEVICE", "auto")) as engine:
        yield engine


def infos(arguments):
    return [NUMBER_INFOS.get(type(each)) or k.TensorInfo(each.shape, each.dtype) for each in arguments]


@pytest.mark.parametrize("line", LINES)
def test_shapes_and_dtypes_are_numpys(line):
    with np.errstate(all="ignore"):
        wanted = infos([*map(np.asarray, results(line, inputs()))])
    assert list(k.pipeline(function_of(line)).validate(*infos(inputs()))) == wanted


@pytest.mark.parametrize("line", LINES_MOSTLY_SLOW)
def test_values_are_numpys(engine, line):
    def in_one_row(*arguments, case=function_of(line)):  # noqa: B008 (each shape would take a program of its own)
        value = case(*[each.copy() if hasattr(each, "copy") else each for each in arguments])
        return np.concatenate(value if isinstance(value, list | tuple) else [value], None, dtype=float)

    arguments = inputs()
    with np.errstate(all="ignore"):
        wanted = in_one_row(*arguments)
    np.testing.assert_allclose(engine.run(k.pipeline(in_one_row), *arguments), wanted, rtol=1e-6)
    assert all(map(np.array_equal, arguments, inputs())), "an input was changed"


def test_several_rolls_are_not_vectorised():
    """LLVM would take most of a minute over the Game of Life."""
    for rolls in (1, 2):
        op = k.pipeline(lambda x, rolls=rolls: sum(np.roll(x, 1, axis) for axis in range(rolls)))
        assert ("#define SCALAR_LOOPS" in clspool.explain(op, inputs()[1], source=True)) == (rolls > 1)


def test_a_load_under_a_condition_may_divide_its_index():
    """LLVM's vectoriser gets this wrong."""
    x = np.arange(5 * 43, dtype=np.float32).reshape(5, 43)
    assert_same(run(k.pipeline(lambda x: np.pad(np.tile(x, (3, 1)), 3)), x), np.pad(np.tile(x, (3, 1)), 3))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("u + 300", "300 out of bounds for uint8"),
        ("u += 0.5; u", "Cannot cast ufunc 'add' output"),
        ("i += x; i", "cannot be broadcast|Cannot cast"),
        ("i ** -1", "negative integer powers"),
        ("x * 1j", "only move complex"),
        ("x.astype(complex).astype(float)", "only move complex"),
        ("x.astype(str)", "no dtype"),
        ("x.astype(x.dtype.newbyteorder())", "no dtype"),
        ("np.float32(gain) * x", "use a number as it is"),
        ("x.view(np.uint8)", "dtype of its size"),
        ("np.add(x, 1, order='F')", "'order'"),
        ("a = TABLE[:7] * 1; a += i; a", r"a = a \+ b"),
        ("np.add.at(x, i, 1)", "cannot run this"),
        ("np.where(x)", "both x and y"),
        ("np.hanning(256)[u]", r"np.asarray\(table, like=x\)\[x\]"),
        ("np.uint8(x)", r"x.astype\(np.uint8\)"),
        ("np.einsum('ii', x[:, :5])", "cannot repeat a label"),
        ("x[:n]", "cannot be sizes"),
        ("x.reshape(n, -1)", "cannot be sizes"),
        ("np.flip(x, n)", "cannot be sizes"),
        ("np.pad(x, n)", "cannot be sizes"),
        ("np.repeat(i, i)", "cannot be sizes"),
        ("x[5]", "index 5 is out of bounds"),
        ("x[:, [0, -8]]", "index -8 is out of bounds"),
        ("x[0, 0, 0]", "too many indices"),
        ("x[x]", "not of float32"),
        ("x[i > 0]", "does not match"),
        ("x[i] = 0; x", "indices that differ for each job"),
        ("x[x > 0]", "depends on values"),
        ("x[x > 0][0]", "depends on values"),
        ("x + x[x > 0]", "depends on values"),
        ("x[x > 0] = i; x", "depends on values"),
        ("x[x > 0] = x[x > 1]; x", "same mask"),
        ("rgb[x > 0].sum(1)", "along the mask's axis"),
        ("np.broadcast_to(i, (2, 7))[0] = 1; i", "read-only"),
        ("np.asarray(TABLE, like=x)[0] = 1; i", "read-only"),
        ("x[0, 0][...] = 1; x", "scalar cannot be written"),
        ("x[:, ::2].reshape(-1)[0] = 1; x", "may share memory"),
        ("row = x[n]; x += 1; row", "may share memory"),
        ("x.reshape(-1, -1)", "cannot reshape"),
        ("x.ravel('K')", "order='K' is not supported"),
        ("np.pad(x, 1, 'mean')", "mode='mean' is not supported"),
        ("np.concatenate([x, x.T])", "may differ only along axis 0"),
        ("np.split(x, 2)", "equal parts"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(line, message):
    with pytest.raises(InvalidJobError, match=message):
        k.pipeline(function_of(line)).validate(*infos(inputs()))


@pytest.mark.slow
def test_a_bad_value_fails_only_its_own_job(engine):
    op = k.pipeline(lambda x, i, n: x[i] ** x[:1] + n)
    good = np.int8([2, 3, 4]), np.int8([-3, 2]), 1
    jobs = [
        good,
        (good[0], np.int8([0, 3]), 1),
        (good[0], np.int8([-4, 0]), 1),
        (-good[0], *good[1:]),
        (*good[:2], 128),
    ]
    first, *others = engine.map(op, jobs)
    np.testing.assert_array_equal(first.unwrap(), np.int8([5, 17]), strict=True)
    for result, cause in zip(others, ["out of bounds"] * 2 + ["negative integer powers", "128 is out of"], strict=True):
        with pytest.raises(InvalidJobError, match=f"{cause}.*test_functions.py"):
            result.unwrap()


@pytest.mark.parametrize(
    "line",
    [
        "y = (x[8:-8, 8:-8] - u[16:, :-16]) * gain; y[y < 0] = 0; np.clip(y, 0, 255).astype(np.uint8)",
        "y = np.pad(x, 2, 'reflect'); y[1:-1, ::2] += 1; np.roll(y, 3, 1).T, np.diff(x), np.gradient(x, axis=0)",
        "rgb[u > n] = (255, 0, 0); np.concatenate([rgb[::2, ::-1], rgb]).reshape(-1, 3), np.asarray(TABLE, like=u)[u]",
    ],
)
def test_one_trace_and_one_set_of_programs_serve_all_ordinary_sizes(line):
    calls = []
    op = k.pipeline(lambda *arguments: calls.append(1) or function_of(line)(*arguments))
    signatures = [infos(inputs(*size)) for size in [(150, 201), (333, 160), (256, 256), (399, 177)]]
    traces = [op.trace(each)[0] for each in signatures]
    plans = [
        record_plan(trace.fused, k.Target(), trace.graph_inputs(each, [])[0]).plan
        for trace, each in zip(traces, signatures, strict=True)
    ]
    assert len(calls) == len(set(traces)) == len({tuple(each.program for each in plan.launches) for plan in plans}) == 1


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("step", "count"),
    [("x = x[1:]; x += 1", 1000), ("gain = gain * 1.001", 1000), ("x = x.ravel()[2:].reshape(-1, 2); x += 1", 100)],
)
def test_a_long_chain_needs_no_recursion_and_few_nodes(step, count):
    line = "; ".join(["whole = x", *[step] * count, "x *= gain", "whole"])
    arguments = inputs(1002, 2)
    trace, outputs = k.pipeline(function_of(line)).trace(infos(arguments))
    trace.numbers.check(arguments)
    assert outputs == (k.TensorInfo((1002, 2), "float32"),)
    assert len(trace.fused.graph.nodes) < 10 * count
