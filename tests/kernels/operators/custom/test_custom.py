import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clspool import kernels as k
from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import constant
from clspool.kernels.operators.custom.source import read_only_parameters
from tests.kernels.harness import assert_gathers_and_splits, assert_same, bench, random_array, record, run, run_batch

SOURCE = """
kernel void axpy(global const int *x, global const int *y, global int *out, int a) {
    const size_t i = get_global_id(0);
    out[i] = a * x[i] + y[i];
}

kernel void weigh(global const int *x, constant int *weights, global int *out, int count) {
    const size_t i = get_global_id(0);
    out[i] = x[i] * weights[i % count];
}

kernel void vandal(global int *x, global int *weights, global int *out, int count) {
    const size_t i = get_global_id(0);
    out[i] = ++x[i] * ++weights[i % count];
}

kernel void histogram(global const uchar *x, global uint *counts, global uchar *marks) {
    atomic_inc(&counts[x[get_global_id(0)]]);
    if (get_global_id(0) == 0) marks[1] = 1;
}

kernel void row_sums(global const int *x, global int *sums, local int *row) {
    row[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0)
        for (int i = 0; i < get_local_size(0); i++) sums[get_group_id(0)] += row[i];
}

kernel void row_steps(global const int *image, global int *steps, int height, int width) {
    const int x = get_global_id(0), y = get_global_id(1);
    steps[y * width + x] = image[min(y + 1, height - 1) * width + x] - image[y * width + x];
}

kernel void burglar(global const int *loot, global int *out) {
    out[get_global_id(0)] = ++((global int *)loot)[get_global_id(0)];
}

kernel void reordered(global const int *y, global const int *x, global int *out) { axpy(x, y, out, 2); }

kernel void ramp(global int *out) { out[get_global_id(0)] = get_global_id(0); }
"""


def like_first(first, *others):
    return first


def kernel(name, **arguments):
    return k.CustomKernel(SOURCE, name, **{"outputs": like_first, **arguments})


def integers(seed, *shape):
    return np.random.default_rng(seed).integers(-999, 999, shape, np.int32)


def launches_of(op, *inputs, jobs):
    return [launch for launch in record(op, *inputs, jobs=jobs).plan.launches if launch.kernel == op.name]


@pytest.mark.parametrize("batched", [False, True])
@given(shape=st.lists(st.sampled_from([0, 1, 3, 7, 32]), max_size=3), jobs=st.integers(1, 4))
def test_jobs_of_any_size_keep_their_own_results(batched, shape, jobs):
    pairs = [(integers(job, *shape), integers(job + 9, *shape)) for job in range(jobs)]
    outputs = run_batch(kernel("axpy", scalars=[3], batched=batched), pairs)
    for (x, y), (output,) in zip(pairs, outputs, strict=True):
        assert_same(output, np.asarray(3 * x + y))


def test_batched_jobs_share_a_launch():
    jobs = [tuple(integers(job, 2, 5, 7)) for job in range(3)]
    assert_gathers_and_splits(kernel("axpy", scalars=[3], batched=True), jobs)
    assert len(launches_of(kernel("axpy", scalars=[3], batched=True), *jobs[0], jobs=50)) == 1
    assert len(launches_of(kernel("axpy", scalars=[3]), *jobs[0], jobs=50)) == 50


@pytest.mark.parametrize("batched", [False, True])
def test_any_input_may_be_a_constant(batched):
    x, ys = integers(0, 7), integers(1, 3, 7)
    fixed = constant(x)
    outputs = run_batch(kernel("axpy", scalars=[2], batched=batched), [(fixed, y) for y in ys])
    assert_same(np.concatenate(outputs), 2 * x + ys)


def test_a_shared_input_lets_jobs_share_a_launch_only_if_they_share_it():
    op = kernel("weigh", scalars=lambda x, weights: weights.size, batched=True, shared=[1])
    xs, weights = integers(0, 3, 7), integers(1, 3, 7)
    common = constant(weights[0])
    assert_same(np.concatenate(run_batch(op, [(x, common) for x in xs])), xs * weights[0])
    assert len(launches_of(op, xs[0], common, jobs=3)) == 1
    assert_same(np.concatenate(run_batch(op, list(zip(xs, weights, strict=True)))), xs * weights)


@pytest.mark.parametrize("options", [{}, {"batched": True}, {"batched": True, "shared": [1]}])
@pytest.mark.parametrize("size", [7, 128])
def test_writes_to_an_input_reach_no_constant_and_no_other_job(options, size):
    # The harness also fails if an input or a constant has changed.
    count = (lambda x, weights: weights.size) if options else [size]
    xs, weights = integers(0, 3, size), constant(integers(1, size))
    outputs = run_batch(kernel("vandal", scalars=count, **options), [(x, weights) for x in xs])
    assert_same(np.concatenate(outputs), (xs + 1) * (weights.array + 1))


def test_casting_const_away_reaches_no_constant():
    fixed = constant(integers(0, 128))
    for (output,) in run_batch(kernel("burglar"), [(fixed,)] * 2):
        assert_same(output, fixed.array + 1)


def test_a_small_kernel_can_put_the_arguments_in_order():
    assert run(kernel("reordered"), np.int32([1]), np.int32([10])).tolist() == [21]


def test_writes_to_an_input_reach_no_other_step():
    @k.pipeline
    def both(x):
        double = kernel("axpy", scalars=[1])(x, x)
        return kernel("vandal", scalars=[x.shape[0]])(double, double), double

    x = integers(0, 9)
    assert_same(run(both, x), ((2 * x + 1) ** 2, 2 * x))


def test_aligned_const_inputs_are_not_copied():
    x = integers(0, bench().target.alignment)
    launches = record(kernel("axpy", scalars=[1]), x, constant(x), jobs=2).plan.launches
    assert [launch.kernel for launch in launches] == ["axpy", "axpy"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("kernel void f(global const int *a, int const global *b, __constant int *c)", {0, 1, 2}),
        ("kernel void f(global int *const a, global /* const */ int *b, global int *constants)", set()),
        ("// void f(const int *a, b, c)\nkernel void f(global int *a, const global int *b, int c)", {1}),
        ("void f(const int *a, const int *b, int c); void f(int *a, const int *b, int c)", {1}),
        ("kernel void f(global const int *a, TWO_MORE)", set()),
        ("kernel void f(\n#if A\nconst\n#endif\nglobal int *a, global int *b, int c)", set()),
        ("void f(const int *a, const int *b, const int *restrict c) { *(global int *)(c + 1) = 0; }", {0, 1}),
        ("void f(const int *a, const int *b, const int *c) { __global int *p = &a[1]; }", {1, 2}),
        ("void f(const int *a, const int *b, const int *c) { g((const global int4 *)a, 2 * b[0]); }", {0, 1, 2}),
        ("void f(const int *a, const int *b, const int *c) { ((Pointer)a)[0] = (T)b[0]; *(AS int *)c = 0; }", {1}),
        ("KERNEL(f)(global const int *a, global int *b, int c)", set()),
    ],
)
def test_an_input_is_read_only_where_the_source_leaves_no_doubt(source, expected):
    assert read_only_parameters(source, "f", 3) == expected


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_outputs_start_as_zeros(kind):
    op = kernel(
        "histogram", outputs=[k.TensorInfo(256, "uint32"), k.TensorInfo(4099, "uint8")], global_size=lambda x: x.size
    )
    images = random_array(np.random.default_rng(0), (3, 50), "uint8")
    for image, (counts, marks) in zip(images, run_batch(op, [(x,) for x in images], kind=kind), strict=True):
        assert counts.tolist() == np.bincount(image, minlength=256).tolist()
        assert np.flatnonzero(marks).tolist() == [1]
    assert not run(op, np.zeros(0, np.uint8), kind=kind)[0].any()


@pytest.mark.parametrize("batched", [False, True])
def test_local_memory(batched):
    op = kernel(
        "row_sums",
        outputs=lambda x: k.TensorInfo(x.shape[:-1], x.dtype),
        scalars=lambda x: k.LocalMemory(4 * x.shape[-1]),
        global_size=lambda x: x.size,
        local_size=16,
        batched=batched,
    )
    xs = integers(0, 3, 5, 16)
    assert_same(np.concatenate(run_batch(op, [(x,) for x in xs])), xs.sum(-1, np.int32))


def test_between_built_in_steps_of_a_pipeline():
    offsets = integers(0, 5, 7)

    @k.pipeline
    def chain(image):
        scaled = kernel("axpy", scalars=[np.int32(3)])(k.Convert("int32")(image), offsets)
        return k.Convert("uint8")(scaled)

    images = random_array(np.random.default_rng(0), (3, 5, 7), "uint8")
    expected = (3 * images.astype(np.int32) + offsets).clip(0, 255).astype(np.uint8)
    assert_same(np.concatenate(run_batch(chain, [(image,) for image in images])), expected)


def test_a_kernel_without_inputs():
    assert run(kernel("ramp", outputs=k.TensorInfo(5, "int32"))).tolist() == [0, 1, 2, 3, 4]


def test_pieces_cut_with_the_declared_border_equal_the_whole():
    op = kernel("row_steps", scalars=lambda x: x.shape, global_size=lambda x: x.shape[::-1], border_size=1)
    image = integers(0, 9, 5)
    (cut,) = op.cuts(k.TensorInfo(image.shape, image.dtype))
    assert cut == k.Cut((0,), (0,), 1, 1)
    pieces = run(op, image[: 4 + cut.after])[:4], run(op, image[4 - cut.before :])[cut.before :]
    assert_same(np.concatenate(pieces), np.diff(image, axis=0, append=image[-1:]))


def test_only_a_declared_border_allows_cuts_and_shared_inputs_stay_whole():
    infos = k.TensorInfo((9, 5), "int32"), k.TensorInfo(5, "int32")
    assert kernel("weigh", scalars=[5]).cuts(*infos) == ()
    assert kernel("weigh", scalars=[5], border_size=0, shared=[1]).cuts(*infos) == (k.Cut((0, None), (0,)),)


def test_a_cpu_sees_few_local_sizes_however_many_global_sizes():
    op = kernel("axpy", scalars=[1])
    plans = [record(op, *integers(0, 2, size), kind="cpu").plan for size in range(1, 600)]
    launches = [launch for plan in plans for launch in plan.launches if launch.kernel == "axpy"]
    assert {launch.local_size for launch in launches} <= {(1,), (8,), (64,)}
    assert all(launch.global_size[0] % launch.local_size[0] == 0 for launch in launches)


def test_equal_arguments_make_equal_operators():
    first = kernel("f", scalars=[np.nan, np.float32([1, 2])], global_size=8, options="-DA")
    second = kernel("f", scalars=(float("nan"), np.float32([1, 2])), global_size=[np.int64(8)], options=["-DA"])
    assert len({first, second, pickle.loads(pickle.dumps(first))}) == 1
    assert first != kernel("g", scalars=first.scalars, global_size=8, options="-DA")


def test_scalars_that_a_kernel_could_tell_apart_make_different_operators():
    scalars = [0, 0.0, -0.0, False, np.int32(0), np.uint32(0), np.float32(0), np.float32(-0.0), np.float64(0)]
    scalars += [4, (4,), k.LocalMemory(4)]
    assert len({kernel("f", scalars=[scalar]) for scalar in scalars}) == len(scalars)


def test_scalars_are_a_snapshot():
    vector = np.int32([3])
    op = kernel("axpy", scalars=[vector])
    vector[0] = 9
    assert run(op, np.int32([1]), np.int32([0])).tolist() == [3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"outputs": lambda x, y: x}, r"the outputs function, .* failed on int32 \(4, 6\): TypeError"),
        ({"outputs": lambda x: x.shape}, r"outputs gave \(4, 6\); it must give a TensorInfo"),
        ({"outputs": lambda x: ()}, r"outputs gave \(\)"),
        ({"outputs": None}, "outputs gave None"),
        ({"outputs": k.TensorInfo(3, object)}, "output 0 is object"),
        ({"scalars": lambda x: x.shape[2]}, "the scalars function, .* IndexError"),
        ({"scalars": [1, "2"]}, "scalar 1 is '2'; it must be a Python or NumPy number"),
        ({"scalars": [{}]}, "scalar 0 is {}"),
        ({"scalars": [np.str_("a")]}, "kernels take no <U1"),
        ({"scalars": [np.zeros(5)]}, "pass any other array as an input"),
        ({"scalars": [k.LocalMemory(0)]}, "at least 1"),
        ({"global_size": lambda x: 1 // 0}, "the global_size function, .* ZeroDivisionError"),
        ({"global_size": lambda x: x.size / 4}, "global_size gave 6.0"),
        ({"global_size": (1, 2, 3, 4)}, "1 to 3 integers"),
        ({"global_size": -1}, "at least 0"),
        ({"local_size": 0}, "local_size gave .* at least 1"),
        ({"local_size": (2, 2)}, "same number of dimensions"),
        ({"local_size": 16}, r"local_size \(16,\) does not divide the global size \(24,\)"),
        ({"options": [3]}, r"options is \(3,\)"),
        ({"shared": [1]}, "positions among the 1 inputs"),
        ({"shared": [0.0]}, r"shared is \(0.0,\)"),
        ({"batched": "yes"}, "batched is 'yes'"),
        ({"batched": True, "outputs": k.TensorInfo(256, "int32")}, "the first axis of each input counts the jobs"),
        ({"batched": True, "global_size": 24}, "must learn how many jobs"),
        ({"border_size": -1}, "border_size is -1"),
        ({"border_size": 1, "global_size": 24}, "global_size must be a function"),
        ({"border_size": 1, "outputs": k.TensorInfo(3, "int32")}, "the same number of rows"),
    ],
)
def test_refusals(arguments, message):
    op = kernel("f", **arguments)
    assert op in {op}
    with pytest.raises(InvalidJobError, match=rf"CustomKernel\('f'\): .*{message}"):
        op.validate(k.TensorInfo((4, 6), "int32"))


@pytest.mark.parametrize(
    ("source", "name", "message"), [(b"kernel", "f", "source is a bytes"), ("f", SOURCE, "name must be")]
)
def test_source_and_name_must_be_what_they_say(source, name, message):
    with pytest.raises(InvalidJobError, match=message):
        k.CustomKernel(source, name, outputs=like_first).validate(k.TensorInfo(4, "int32"))


def test_a_batched_kernel_whose_launch_ignores_the_batch_runs_once_for_each_job():
    source = "kernel void twice(global const int *x, global int *y) { y[get_global_id(0)] = 2 * x[get_global_id(0)]; }"
    op = k.CustomKernel(source, "twice", outputs=lambda x: x, global_size=lambda x: x.shape[-1], batched=True)
    rows = np.arange(15, dtype=np.int32).reshape(3, 5)
    assert_same(tuple(output for (output,) in run_batch(op, [(row,) for row in rows])), tuple(2 * rows))
