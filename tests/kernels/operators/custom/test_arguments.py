"""A kernel's parameters by name, on the engine."""

import numpy as np
import pytest

import clspool
from benchmarks.styles import STYLES
from clspool import kernels as k
from clspool.errors import InvalidJobError
from clspool.workers.quirks.drivers import quirks_of
from tests.engine.helpers import DEVICE
from tests.kernels.harness import assert_same, bench

# isort: split
from pyopencl import cltypes

SOURCE = """
typedef struct { int count; short step; } Ramp;

kernel void axpy(int n, int a, global const int *x, global int *y) {
    const int i = get_global_id(0);
    if (i < n) y[i] += a * x[i];
}
kernel void swap(global int *first, global int *sum, global int *second, global int *spare) {
    const int i = get_global_id(0), old = first[i];
    spare[i] += old + second[i];
    first[i] = second[i], second[i] = old, sum[i] += spare[i];
}
kernel void echo(global ulong *out, ulong seed, uchar flag, float factor) {
    out[0] = seed, out[1] = flag, out[2] = as_uint(factor);
}
kernel void ramp(Ramp ramp, int2 ends, global int *out) { out[0] = ramp.count * ramp.step + ends.x - ends.y; }
kernel void weigh(constant int *weights, global int *x, int which) { x[get_global_id(0)] *= weights[which]; }
kernel void rows(global int *x, int width, int add) { x[get_global_id(1) * width + get_global_id(0)] += add; }
kernel void staged(global int *x, local int *stage) {}
"""
RAMP = np.dtype([("count", "i4"), ("step", "i2")], align=True)
X = np.arange(33, dtype=np.int32)
INFO = k.TensorInfo(33, "int32")


def axpy(source=SOURCE, **changes):
    arguments = {"x": k.In(), "y": k.InOut(), "a": k.In(), "n": lambda x, *_: x.size} | changes
    return k.CustomKernel(
        source, "axpy", arguments={name: each for name, each in arguments.items() if each is not None}
    )


AXPY = axpy()
SHARING = axpy(SOURCE[: SOURCE.index("kernel void swap")])
HIDDEN = axpy("#define VALUES int n, int a\n" + SOURCE.replace("int n, int a", "VALUES"))
ECHO = k.CustomKernel(
    SOURCE,
    "echo",
    arguments={"out": k.Out(k.TensorInfo(3, "uint64")), "seed": k.In(), "flag": k.In(), "factor": k.In()},
    global_size=1,
)


@pytest.mark.parametrize("name", STYLES)
def test_each_style_against_numpy(engine, name):
    style, random = STYLES[name], np.random.default_rng(0)
    jobs = [style.job(random, nbytes) for nbytes in [4096] * 9 + [148, 600_000, 9000, 4096, 600_000] * 2]
    before = [[np.copy(each) for each in job] for job in jobs]
    for job, kept, result in zip(jobs, before, engine.map(style.operator, jobs), strict=True):
        np.testing.assert_allclose(result.unwrap(), style.reference(*job), 0, style.tolerance, strict=True)
        assert all(map(np.array_equal, job, kept))


@pytest.mark.parametrize("op", [SHARING, AXPY, HIDDEN], ids=["one launch", "offsets", "as it is"])
@pytest.mark.parametrize("sizes", [[32], [33], [5, 700, 0, 33], [70_001]], ids=str)
@pytest.mark.usefixtures("gathering")
def test_each_job_has_its_own_number_and_no_new_program(engine, op, sizes):
    jobs = [(np.arange(size, dtype=np.int32), np.full(size, a, np.int32), a) for a in range(-9, 9) for size in sizes]
    for _ in range(2):
        before = engine.statistics()
        for (x, y, a), result in zip(jobs, engine.map(op, jobs), strict=True):
            assert_same(result.unwrap(), y + a * x)
    after = engine.statistics()
    assert after.programs_built - before.programs_built <= 1  # a batch may need a copy that a lone job does not
    if op is SHARING and max(sizes) < 1000:
        assert after.launches - before.launches < len(jobs) / 2


def test_lone_jobs_read_their_own_number(one_engine):
    for a in [*range(8), 2.0, True, np.int64(5), np.float32(6), np.array(7), clspool.constant(np.int8(8))]:
        assert_same(one_engine.run(AXPY, X, X, a), X + int(getattr(a, "array", a)) * X)


@pytest.mark.parametrize("op", [SHARING, AXPY], ids=["one launch", "offsets"])
@pytest.mark.parametrize("size", [33, 70_001])
def test_a_number_that_does_not_fit_fails_only_its_own_job(engine, op, size):
    x, numbers = np.arange(size, dtype=np.int32), [1, 2, 2**31, 3, 2**70, 4, 5, -(2**40), 2.5, 6.0, np.nan, 7.0] * 2
    for a, result in zip(numbers, engine.map(op, [(x, x, a) for a in numbers]), strict=True):
        if a in range(8):
            assert_same(result.unwrap(), x + int(a) * x)
        else:
            assert type(result.error) is InvalidJobError
            assert "`int a` got" in str(result.error) and "which int32 cannot hold" in str(result.error)


def test_a_lone_job_whose_number_does_not_fit_is_refused_and_the_next_runs(one_engine):
    for _ in range(4):
        assert_same(one_engine.run(AXPY, X, X, 1), 2 * X)
    with pytest.raises(InvalidJobError, match="got 2147483648, which int32 cannot hold"):
        one_engine.run(AXPY, X, X, 2**31)
    assert_same(one_engine.run(AXPY, X, X, 2), 3 * X)


def test_numbers_keep_every_bit(engine):
    jobs = [(seed, True, -0.0) for seed in (1, 2**63 - 1, 5, 2**63, 2**64 - 1, 2**63 + 1, 7)]
    assert [each.unwrap().tolist() for each in engine.map(ECHO, jobs)] == [[seed, 1, 2**31] for seed, _, _ in jobs]
    with pytest.raises(InvalidJobError, match="float32 cannot hold"):
        engine.run(ECHO, 0, 0, 1e-60)
    with pytest.raises(InvalidJobError, match="no type of OpenCL C can hold"):
        engine.run(ECHO, 10**400, 0, 0)


def ramp(**keywords):
    arguments = {"ramp": k.In(), "ends": k.In(), "out": k.InOut()}
    return k.CustomKernel(SOURCE, "ramp", arguments=arguments, **keywords)


@pytest.mark.parametrize("keywords", [{}, {"batched": True}, {"border_size": 0}], ids=str)
def test_a_struct_and_a_vector_for_each_job(engine, keywords):
    ramps = [np.array((count, -2), RAMP.newbyteorder("<>"[count % 2]))[()] for count in range(18)]
    ends = [np.array([100, index]) if index < 9 else cltypes.make_int2(100, index) for index in range(18)]
    results = engine.map(ramp(**keywords), zip(ramps, ends, [X[:1]] * 18, strict=True), copy=True)
    assert [each.unwrap()[0] for each in results] == [100 - 3 * i for i in range(18)]


def test_a_pipeline_can_write_out_a_struct_and_a_vector(one_engine):
    op = k.pipeline(lambda x: ramp()(np.array((3, -2), RAMP)[()], (100, 1), x))
    assert one_engine.run(op, X[:1]).tolist() == [93]


@pytest.mark.parametrize(
    ("given", "ends"), [(np.array(2.0), X[:2]), (X[:2], X[:2]), (np.zeros((), RAMP), np.zeros((), "u1,u1"))]
)
def test_bytes_of_another_kind_are_not_taken_for_a_struct_or_a_vector(one_engine, given, ends):
    with pytest.raises(InvalidJobError, match=r"got an array, .*; pass"):
        one_engine.run(ramp(), given, ends, X[:1])


def test_batched_jobs_cannot_share_scratch_memory():
    arguments = {"first": k.InOut(), "second": k.InOut(), "sum": k.Out(lambda x, y: x), "spare": k.Scratch(INFO)}
    with pytest.raises(InvalidJobError, match="would share a Scratch"):
        k.CustomKernel(SOURCE, "swap", arguments=arguments, batched=True).validate(INFO, INFO)


@pytest.mark.parametrize("size", [33, 70_001])
def test_inputs_and_outputs_follow_the_dict_and_memory_starts_as_zeros(engine, size):
    like = lambda second, first: first  # noqa: E731
    arguments = {"second": k.InOut(), "spare": k.Scratch(like), "sum": k.Out(like), "first": k.InOut()}
    op, x = k.CustomKernel(SOURCE, "swap", arguments=arguments), np.arange(size, dtype=np.int32)
    for job, result in enumerate(engine.map(op, [(x + job, 2 * x) for job in range(12)])):
        assert_same(result.unwrap(), (2 * x, 3 * x + job, x + job))


def test_no_array_of_the_callers_changes(one_engine):
    pinned, fixed = one_engine.empty(200_000, np.int32), clspool.constant(np.ones(200_000, np.int32))
    pinned[:] = 5
    small = clspool.constant(X)
    for _ in range(4):
        assert (one_engine.run(AXPY, pinned, pinned, 1) == 10).all()
        assert (one_engine.run(AXPY, pinned, fixed, 1) == 6).all()
        assert_same(one_engine.run(AXPY, X, small, 1), 2 * X)
    assert (pinned == 5).all()


@pytest.mark.parametrize("is_constant", [False, True])
def test_constant_memory(engine, is_constant):
    op = k.CustomKernel(SOURCE, "weigh", arguments={"x": k.InOut(), "weights": k.In(), "which": k.In()})
    weights = clspool.constant(X) if is_constant else X
    for which, result in enumerate(engine.map(op, [(X, weights, which) for which in range(20)])):
        assert_same(result.unwrap(), X * which)


@pytest.mark.usefixtures("gathering")
def test_batched_jobs_share_a_launch_unless_they_have_numbers(one_engine):
    for add, jobs in (7, [(X + job,) for job in range(50)]), (k.In(), [(X, job + 7) for job in range(50)]):
        arguments = {"x": k.InOut(), "add": add, "width": lambda x, *_: x.shape[1]}
        op = k.CustomKernel(SOURCE, "rows", arguments=arguments, global_size=lambda x, *_: x.shape[::-1], batched=True)
        before = one_engine.statistics().launches
        assert_same(np.array([each.unwrap() for each in one_engine.map(op, jobs)]), X + np.int32(range(7, 57))[:, None])
        assert (one_engine.statistics().launches - before < 50) == (add == 7)


def test_a_job_with_a_number_is_cut():
    op = k.CustomKernel(SOURCE, "axpy", arguments=AXPY.arguments, border_size=0, batched=True)
    x = np.arange(3_000_000, dtype=np.int32)
    with clspool.open_blocking(DEVICE, memory_limit=x.nbytes) as engine:
        assert_same(engine.run(op, x, x, 3), 4 * x)
        assert_same(engine.run(k.pipeline(lambda x, a: op(x, op(x, x, 1), a + 1)), x, 2), 5 * x)


def test_prepare_and_explain(one_engine):
    op = axpy(SOURCE + "// another program")
    one_engine.prepare(op, k.TensorInfo(33, "int32"), X, 0)
    built = one_engine.statistics().programs_built
    assert_same(one_engine.run(op, X, X, 4), 5 * X)
    assert one_engine.statistics().programs_built == built
    assert "float64:     none" in clspool.explain(op, X, X, 4.0, device=DEVICE)


def test_equal_arguments_make_equal_operators():
    def made(**changes):
        return axpy(n=33, **changes)

    assert len({made(), made(), made(a=1), made(a=1.0), made(x=k.InOut()), made(a=k.Sampler())}) == 5
    assert made() != k.CustomKernel(SOURCE, "axpy", arguments=dict(reversed(made().arguments.items())))


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        (axpy(n=None), (X, X, 1), "gets nothing for `int n`"),
        (axpy(y=None, yy=k.InOut()), (X, 1, X), r"has no parameter 'yy' \(did you mean 'y'\?\)"),
        (axpy(extra=1), (X, X, 1), "has no parameter 'extra'"),
        (AXPY, (X, X), "got 2 inputs; it takes 3, one for each In and InOut: x, y, a"),
        (AXPY, (X, X, X), r"`int a` got an array, int32 \(33,\); pass a number"),
        (AXPY, (X, X, X[:1]), r"`int a` got an array, int32 \(1,\)"),
        (AXPY, (X, X, np.array(1j)), "`int a` got an array, complex128"),
        (axpy(n=1), (np.int32(1), X, 1), r"`global const int \*x` got a scalar; it needs an array"),
        (AXPY, (X, 1, 1), "'y' is an InOut but got a number"),
        (AXPY, (X, X.astype("f4"), 1), "got an array of float32"),
        (axpy(x=k.InOut()), (X, X, 1), "is read-only but got an output; make it an In"),
        (axpy(x=3), (X, 1), r"\*x` got a scalar"),
        (axpy(n=k.Out(lambda x, *_: x)), (X, X, 1), "`int n` got an array"),
        (axpy(n=k.LocalMemory(4)), (X, X, 1), "only a local pointer"),
        (axpy(n=k.Sampler()), (X, X, 1), "`int n` got a Sampler"),
        (axpy(n=np.float32(1)), (X, X, 1), "`int n` got np.float32"),
        (axpy(n="33"), (X, X, 1), "'n' is '33'; it must be a Python or NumPy number"),
        (axpy(x=X), (X, 1), "pass any other array as an input"),
        (axpy(x=k.In), (X, X, 1), r"'x' is the class In; pass an instance"),
        (axpy(y=k.TensorInfo(3, "int32")), (X, 1), "wrap it in Out or Scratch"),
        (axpy(y=k.In()), (X, X, 1), "has no Out or InOut"),
        (axpy(y=k.Out(lambda x, a: x.shape)), (X, 1), r"'y' gave \(33,\); it must give a TensorInfo"),
        (axpy(n=lambda x: x.size), (X, X, 1), "the 'n' function, which takes one TensorInfo for each input, failed"),
        (axpy(x=k.In(normalized="yes")), (X, X, 1), "it must be True, False or None"),
        (k.CustomKernel(SOURCE, "axpy", arguments=AXPY.arguments, scalars=[1]), (X, X, 1), "takes the place of"),
        (k.CustomKernel(SOURCE, "axpy", arguments=[k.In()]), (X,), "must be a dict"),
    ],
)
def test_a_mistake_is_refused_with_the_signature_before_any_launch(one_engine, op, inputs, message):
    before = one_engine.statistics().launches
    with pytest.raises(InvalidJobError, match=message) as caught:
        one_engine.run(op, *inputs)
    assert "axpy(int n, int a, global const int *x, global int *y)" in str(caught.value)
    assert one_engine.statistics().launches == before


def test_the_signature_is_the_compilers_where_a_macro_hides_it(one_engine):
    with pytest.raises(InvalidJobError, match=r"The kernel is axpy\(int n, int a, global const int"):
        one_engine.run(axpy(HIDDEN.source, n=None), X, X, 1)


def test_a_local_pointer_needs_local_memory(one_engine):
    with pytest.raises(InvalidJobError, match=r"`local int \*stage` needs a LocalMemory"):
        one_engine.run(k.CustomKernel(SOURCE, "staged", arguments={"x": k.InOut(), "stage": k.In()}), X, X)


def test_names_that_built_in_functions_have_too(one_engine):
    name = "step" if quirks_of(bench().device).built_in_prefix else "advance"  # other compilers refuse that kernel
    source = f"kernel void {name}(int length, global int *distance, int min) {{ distance[0] += length * min; }}"
    op = k.CustomKernel(source, name, arguments={"distance": k.InOut(), "min": k.In(), "length": 3})
    assert one_engine.run(op, np.int32([1]), 2).tolist() == [7]


def test_neither_form_is_refused():
    with pytest.raises(InvalidJobError, match="it needs arguments"):
        k.CustomKernel(SOURCE, "axpy").validate()
