import numpy as np
import pytest

from clspool import kernels as k
from clspool.errors import BuildError, InvalidJobError
from clspool.workers.compiling.programs import ProgramCache
from clspool.workers.quirks.drivers import quirks_of
from tests.kernels.harness import assert_same, bench, record, run

SOURCE = """
typedef float real;
typedef real real_too;
typedef uint2 pair;
typedef struct { int count; float weight; } Item;

kernel void scale(global const float *x, global float *y, float factor) {
    y[get_global_id(0)] = x[get_global_id(0)] * factor;
}
kernel void scale4(global const float4 *x, global float4 *y) {
    y[get_global_id(0)] = 2 * x[get_global_id(0)];
}
kernel void named(global const real *x, global real_too *y, real factor, pair add) {
    y[get_global_id(0)] = x[get_global_id(0)] * factor + add.x - add.y;
}
kernel void numbers(global long *out, char a, unsigned int b, long c, float3 d) {
    out[0] = a, out[1] = b, out[2] = c, out[3] = d.x + 10 * d.y + 100 * d.z;
}
kernel void items(global const Item *x, global float *y, Item extra) {
    y[0] = x[0].count * x[0].weight + extra.count * extra.weight;
}
kernel void flags(global const uchar *x, global const void *anything, global bool *y) { y[0] = x[0]; }
kernel void swapped(global float *y, global const float *x) { y[0] = x[0]; }
kernel void lookup(constant float *x, global float *y) { y[0] = x[0]; }
kernel void staged(global const float *x, global float *const y, local float *stage) {
    stage[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    y[get_global_id(0)] = stage[get_local_size(0) - 1 - get_local_id(0)];
}
__attribute__((reqd_work_group_size(4, 1, 1)))
kernel void fixed(global const float *x, global float *y) { y[get_global_id(0)] = x[get_global_id(0)]; }
kernel void picture(read_only image2d_t x, global float *y) {}
"""
X = np.arange(8, dtype=np.float32)
ITEM = np.dtype([("count", "i4"), ("weight", "f4")])


def kernel(name, *scalars, **arguments):
    return k.CustomKernel(SOURCE, name, scalars=scalars, **{"outputs": lambda x: x, **arguments})


def numbers(*scalars):
    return run(kernel("numbers", *scalars, outputs=k.TensorInfo(4, "int64"), global_size=1)).tolist()


@pytest.mark.parametrize("factor", [np.float32(3), 3, 3.0, np.array(3, ">f4")])
def test_a_float_parameter_takes_float32_and_python_numbers(factor):
    assert_same(run(kernel("scale", factor), X), 3 * X)


def test_python_numbers_take_the_declared_types():
    assert numbers(-128, 2**32 - 1, 2**63 - 1, (1, 2.0, 3)) == [-128, 2**32 - 1, 2**63 - 1, 321]
    assert numbers(True, 7.0, -(2**63), np.float32([3, 2, 1])) == [1, 7, -(2**63), 123]
    assert np.signbit(run(kernel("scale", -0.0), X)).all()
    assert np.isinf(run(kernel("scale", np.inf), X + 1)).all()


@pytest.mark.parametrize(
    ("scalars", "message"),
    [
        ((128, 0, 0, (0, 0, 0)), "`char a` got 128, which int8 cannot hold"),
        ((0, -1, 0, (0, 0, 0)), "`uint b` got -1, which uint32 cannot hold"),
        ((0, 0.5, 0, (0, 0, 0)), "`uint b` got 0.5"),
        ((0, np.nan, 0, (0, 0, 0)), "`uint b` got nan"),
        ((0, 0, 2**63, (0, 0, 0)), "int64 cannot hold"),
        ((0, 0, 0, (0, 0, 1e39)), "float32 cannot hold"),
        ((0, 0, 0, (0, 0, 1e-60)), "float32 cannot hold"),
        ((0, 0, 0, 1), "`float3 d` got 1; it needs 3 numbers"),
        ((0, 0, 0, np.float32([1, 2])), "got 2 of float32; pass 3 of float32"),
        ((0, np.int32(1), 0, (0, 0, 0)), "got np.int32; pass np.uint32 or a Python number"),
    ],
)
def test_a_scalar_that_does_not_fit_is_refused_even_after_one_that_did(scalars, message):
    assert numbers(100, 10, 0, (0, 0, 0)) == [100, 10, 0, 0]
    with pytest.raises(InvalidJobError, match=message):
        numbers(*scalars)


def test_vector_pointers_take_arrays_of_their_lanes():
    assert_same(run(kernel("scale4", global_size=2), X), 2 * X)
    assert_same(run(kernel("scale4", global_size=2), X.view(np.complex64)), 2 * X.view(np.complex64))


def test_typedefs_stand_for_their_types():
    assert_same(run(kernel("named", 2, (5, 1)), X), 2 * X + 4)


def test_structs_are_known_by_their_size():
    item = np.array([(2, 1.5)], ITEM)
    op = kernel("items", item[0], outputs=k.TensorInfo(1, "float32"))
    assert run(op, item.view(np.uint8)).tolist() == [6]


def test_booleans_are_bytes_and_void_takes_anything():
    op = kernel("flags", outputs=k.TensorInfo(1, bool))
    assert run(op, np.array([True]), X).tolist() == [True]


def test_the_largest_group_that_a_simple_kernel_can_have_runs():
    size = bench().target.max_local_size
    x = np.arange(size, dtype=np.float32)
    assert_same(run(kernel("staged", k.LocalMemory(x.nbytes), local_size=size), x), x[::-1])


@pytest.mark.slow
def test_a_large_group_of_a_kernel_that_needs_many_registers_runs():
    source = """
    kernel void churn(global const uint *x, global uint *y, int rounds) {
        uint v[96], sum = 0;
        _Pragma("unroll") for (int i = 0; i < 96; i++) v[i] = x[get_global_id(0)] + i;
        for (int round = 0; round < rounds; round++)
            _Pragma("unroll") for (int i = 0; i < 96; i++) v[i] += v[i] * v[(i + 7) % 96];
        _Pragma("unroll") for (int i = 0; i < 96; i++) sum ^= v[i];
        y[get_global_id(0)] = sum;
    }
    """
    x = np.arange(min(bench().target.max_local_size, 1024), dtype=np.uint32)
    small, large = (
        run(k.CustomKernel(source, "churn", outputs=lambda x: x, scalars=[2], local_size=size), x)
        for size in (32, x.size)
    )
    assert_same(large, small)


def test_a_required_group_size_runs():
    assert_same(run(kernel("fixed", local_size=4), X), X)


@pytest.mark.parametrize(
    ("op", "x", "message"),
    [
        (
            kernel("scale"),
            X,
            r"takes 3 arguments \(global const float \*x, global float \*y, float factor\) "
            "but got 2: 1 input, 1 output and 0 scalars",
        ),
        (kernel("scale", 1), X.astype("f8"), r"`global const float \*x` got an array of float64"),
        (kernel("scale", 1), X.astype("i4"), "make that float32, or declare the pointer as int"),
        (kernel("scale", 1, outputs=k.TensorInfo(8, "u1")), X, r"`global float \*y` got an array of uint8"),
        (kernel("scale", np.float64(1)), X, "`float factor` got np.float64; pass np.float32"),
        (kernel("scale", np.int32(1)), X, "`float factor` got np.int32"),
        (kernel("scale", k.LocalMemory(4)), X, "only a local pointer"),
        (kernel("scale", outputs=lambda x: (x, x)), X, "`float factor` got an array"),
        (kernel("flags", 1), X.astype("u1"), r"`global const void \*anything` is read-only"),
        (kernel("scale4", global_size=2), X.astype("i4"), "got an array of int32"),
        (kernel("scale4", global_size=1), X[:6], "no whole number of float4"),
        (kernel("scale4"), X, "has room for 2 float4, but the global size is 8"),
        (kernel("named", 2, (5, 1)), X.astype("i4"), r"`global const real \*x` got an array of int32"),
        (kernel("named", np.int32(2), (5, 1)), X, "`real factor` got np.int32; pass np.float32"),
        (kernel("named", 2, (5, -1)), X, "uint32 cannot hold"),
        (kernel("items", np.int32(1)), X, "`Item extra` takes 8 bytes but got 4"),
        (kernel("items", 1), X, "`Item extra` got 1; pass a NumPy scalar"),
        (kernel("items", np.zeros((), ITEM)), X[:3], r"no whole number of Item \(8 bytes each\)"),
        (kernel("swapped"), X, r"`global const float \*x` is read-only but got an output"),
        (kernel("staged", 32), X, "needs a LocalMemory"),
        (kernel("staged", k.LocalMemory(2**30)), X, "bytes of local memory, but this device has"),
        (kernel("scale", 1, global_size=2**16, local_size=2**16), X, "takes at most"),
        (kernel("scale", 1, global_size=(256, 256), local_size=(256, 256)), X, "takes at most"),
        (kernel("fixed"), X, r"reqd_work_group_size; pass local_size=\(4,\)"),
        (kernel("picture"), X, r"`read_only image2d_t x` got the shape \(8,\)"),
    ],
)
def test_refusals(op, x, message):
    with pytest.raises(InvalidJobError, match=f"the kernel {op.name}.*{message}"):
        run(op, x)


def test_a_scalar_given_for_a_pointer_is_refused():
    with pytest.raises(InvalidJobError, match=r"`global const float \*x` got a scalar"):
        run(kernel("swapped", 1, outputs=k.TensorInfo(8, "float32")))


def test_an_array_too_large_for_constant_memory_is_refused():
    x = np.zeros(bench().device.max_constant_buffer_size // 4 + 1, np.float32)
    with pytest.raises(InvalidJobError, match="declare it as global const"):
        run(kernel("lookup"), x)


def test_a_launch_whose_local_size_does_not_divide_is_refused():
    launch = record(kernel("scale", 1), X).plan.launches[-1]
    with pytest.raises(InvalidJobError, match=r"local size \(3,\), which does not divide"):
        bench().programs.kernels([launch._replace(local_size=(3,))])


def test_types_are_checked_when_the_driver_has_the_program_cached():
    launch = record(kernel("named", 2, (5, 1)), X.astype(np.int32)).plan.launches[-1]
    for _ in range(2):
        with pytest.raises(InvalidJobError, match="got an array of int32"):
            ProgramCache(bench().context, quirks_of(bench().device)).kernels([launch])


def test_a_missing_kernel_names_those_that_exist():
    with pytest.raises(BuildError, match=r"no kernel named 'scael'; its source declares scale, scale4, .* fixed"):
        run(kernel("scael"), X)
