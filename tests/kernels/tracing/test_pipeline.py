import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clspool import InvalidJobError, constant
from clspool import kernels as k
from clspool.kernels.planning.recorder import record_plan
from clspool.workers.process.link import decode, encode
from tests.engine.helpers import INCREMENT, NEGATE, edges
from tests.kernels.harness import assert_gathers_and_splits, assert_same, random_array, run

INFO = k.TensorInfo((5, 40), "int16")
L1 = k.MagnitudePhase("l1", None)


def test_a_pipeline_gathers_and_splits():
    rng = np.random.default_rng(0)
    assert_gathers_and_splits(edges, [(random_array(rng, (21, 37), "uint8"),) for _ in range(3)])


def test_nested_pipelines_reshapes_and_repeated_outputs():
    inner = k.pipeline(lambda x: INCREMENT(x.reshape(-1)))

    @k.pipeline
    def outer(x):
        NEGATE(x)
        y = inner(x)
        return y.reshape(3, 2), x, y

    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    assert_same(run(outer, x), (x.reshape(3, 2) + 1, x, x.ravel() + 1))
    plan = record_plan(outer, k.Target(), [k.TensorInfo(x.shape, x.dtype)]).plan
    assert len(plan.launches) == 2  # the increment with its copy, and the copy of x; nothing needs the negation


def test_a_captured_array_is_one_snapshot_for_all_signatures():
    captured = np.int16([5])
    op = k.pipeline(lambda x: (INCREMENT(captured), x))
    assert run(op, np.int16([1]))[0] == 6
    captured[0] = 0
    assert run(op, np.int16([1, 2]))[0] == 6


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.sort_complex(x), "sort_complex: a pipeline cannot run this"),
        (lambda x: x or INCREMENT(x), "branch on shape"),
        (lambda x: 5, "must return a tensor"),
        (lambda x: L1(x, 3), "input 1 is a int"),
        (lambda x: x.reshape(7, -1), "cannot reshape"),
        (lambda x: k.pipeline(lambda y: L1(x, y)).validate(INFO), "another pipeline"),
    ],
)
def test_mistakes_in_a_pipeline_are_named(function, message):
    with pytest.raises(InvalidJobError, match=message):
        k.pipeline(function).validate(INFO)


def test_numpy_and_operators_mix():
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    assert_same(run(k.pipeline(lambda x: INCREMENT(x.T[::-1] * 2) - 1), x), x.T[::-1] * 2)


def test_calling_an_operator_outside_a_pipeline_says_what_to_do():
    with pytest.raises(InvalidJobError, match=r"engine\.run"):
        edges(np.zeros((3, 3), np.uint8))


def test_a_chain_reuses_its_scratch_memory():
    def chain(x):
        for _ in range(20):
            x = INCREMENT(x)
        return x

    assert record_plan(k.pipeline(chain), k.Target(), [INFO]).plan.scratch_bytes <= 2 * 512


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99), st.booleans()), min_size=1, max_size=12))
def test_launches_that_touch_the_same_bytes_are_ordered(steps):
    def graph(x):
        values = [x]
        for first, second, widen in steps:
            a, b = values[first % len(values)], values[second % len(values)]
            values.append(
                k.SimpleKernel("x", dtype="int16")(k.SimpleKernel("x", dtype="int64")(a)) if widen else L1(a, b)
            )
        return values[-1], values[len(values) // 2]

    plan = record_plan(k.pipeline(graph), k.Target(), [INFO]).plan
    touched = [[plan.slots[a.slot] for a in launch.arguments if hasattr(a, "slot")] for launch in plan.launches]
    ancestors = []
    for later, launch in enumerate(plan.launches):
        ancestors.append({*launch.after}.union(*(ancestors[position] for position in launch.after)))
        for earlier in set(range(later)) - ancestors[later]:
            for writer, other in ((earlier, later), (later, earlier)):
                written = touched[writer][-1]
                for slot in touched[other]:
                    apart = (
                        slot.offset + slot.nbytes <= written.offset or written.offset + written.nbytes <= slot.offset
                    )
                    assert slot.space != written.space or apart


def test_a_plan_crosses_as_msgpack():
    weights = constant(np.ones(INFO.shape, INFO.dtype))
    plan = record_plan(k.pipeline(lambda x: L1(x, INCREMENT(weights))), k.Target(), [INFO], jobs=3).plan
    assert repr(decode(encode(plan))) == repr(plan)


@pytest.mark.parametrize(
    "condition",
    [
        lambda x: x == 0,
        lambda x: x != 0.5,
        lambda x: x == x,
        lambda x: np.float32(0) == x,
        lambda x: np.zeros(1) != x,
        lambda x: x == [0],
        lambda x: x in (0, 1),
        lambda x: np.array_equal(x, [0]),
        lambda x: np.allclose([0], x),
        lambda x: np.any(x),
    ],
)
def test_a_pipeline_cannot_branch_on_its_values(condition):
    branching = k.pipeline(lambda x: k.Activation()(x) if condition(x) else x)
    with pytest.raises(InvalidJobError, match="no values yet"):
        branching.validate(k.TensorInfo(1, "float32"))


def test_a_pipeline_may_ask_what_needs_no_values():
    @k.pipeline
    def curious(x):
        assert (np.shape(x), np.ndim(x), np.result_type(x, 1)) == ((3,), 1, np.float32)
        assert x not in (None, "auto")
        return {x: x}[x]

    assert curious.validate(k.TensorInfo(3, "float32")) == (k.TensorInfo(3, "float32"),)
