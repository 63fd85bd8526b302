"""Small jobs of unlike sizes, for each way in which a kernel can be given its part of a batch."""

import numpy as np
import pytest

import clspool
from clspool import kernels as k
from clspool.kernels.operators.custom.rewriting import can_share_launch, rewritten
from tests.kernels.harness import assert_same

pytestmark = pytest.mark.usefixtures("gathering")

BODY = "{ const int i = get_global_id(0); y[i] += x[i] * n; }"
SHARING = {
    "plain": f"kernel void f(global const int *x, global int *y, int n) {BODY}",
    "qualified": "__kernel void f(\n const __global int * restrict const x, // in\n"
    f" __global int*y, const int n\n)\n{BODY}",
    "typedef": f"typedef int T;\nkernel void f(global const T *x, global T *y, T n) {BODY}",
}
LAUNCHING_EACH = {
    "grid size": SHARING["plain"].replace("* n", "* get_global_size(0)"),
    "local memory": "kernel void f(global const int *x, global int *y, int n) {"
    "local int t[1024]; t[get_local_id(0)] = x[get_global_id(0)] * n; y[get_global_id(0)] += t[get_local_id(0)]; }",
    "hidden pointer": f"typedef global const int *In;\nkernel void f(In x, global int *y, int n) {BODY}",
    "macro": f"#define PARAMETERS global const int *x, global int *y\nkernel void f(PARAMETERS, int n) {BODY}",
    "called": f"kernel void f(global const int *x, global int *y, int n) {BODY}\n"
    "kernel void g(global int *y) { f(y, y, 1); }",
    "redefined type": f"#define T int\nkernel void f(global const int *x, global int *y, T n) {BODY}\n#define T float",
    "comment in a string": SHARING["plain"].replace("* n;", '* (sizeof("//") - 2) * get_global_size(0);'),
    "pragma": SHARING["plain"].replace("{", "{\n#pragma OPENCL FP_CONTRACT OFF\n"),
    "pointer in a macro": f"#define IN global const int *\nkernel void f(IN x, global int *y, private int n) {BODY}",
    "clashing name": f"#define clspool_offsets 1\nkernel void f(global const int *x, global int *y, int n) {BODY}",
}
ROWS = [np.arange(size, dtype=np.int32) for size in (700, 0, 1, 33, 701, 33, 2999, 5)] * 8


def launches_for(engine, op, items, expected):
    before = engine.statistics()
    for result, wanted in zip(engine.map(op, items), expected, strict=True):
        assert_same(result.unwrap(), wanted)
    after = engine.statistics()
    assert after.downloads - before.downloads < len(items) / 2
    return after.launches - before.launches


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", [*SHARING, *LAUNCHING_EACH])
def test_each_job_gets_its_own_arrays_and_numbers(engine, name, capfd):
    op = k.CustomKernel({**SHARING, **LAUNCHING_EACH}[name], "f", outputs=lambda x: x, scalars=lambda x: [x.size])
    launches = launches_for(engine, op, ROWS, [row * row.size for row in ROWS])
    assert (launches < len(ROWS) / 2) == (name in SHARING)
    assert "error" not in capfd.readouterr().err or name == "clashing name"


def test_constants_several_outputs_and_other_scalars(engine):
    source = """kernel void f(global const char *x, global const float *w, global float *y, global long *z,
                              float a, short b, long c) {
        const int i = get_global_id(0);
        y[i] = x[i] * w[1] + a;
        if (i == 0) z[1] = b + c;
    }"""
    op = k.CustomKernel(
        source,
        "f",
        outputs=lambda x, w: (k.TensorInfo(x.shape, "float32"), k.TensorInfo(2, "int64")),
        scalars=lambda x, w: (x.size / 2, np.int16(-x.size), 2**40),
    )
    weights = clspool.constant(np.float32([0, 3]))
    rows = [row.astype(np.int8)[::-1] for row in ROWS if row.size]
    expected = [(row * np.float32(3) + row.size / 2, np.int64([0, 2**40 - row.size])) for row in rows]
    assert launches_for(engine, op, [(row, weights) for row in rows], expected) < len(rows) / 2


def test_a_scalar_wider_than_a_column_gets_a_launch_for_each_job(engine):
    source = "kernel void f(global const int *x, global int *y, int4 v) { y[get_global_id(0)] = v.w; }"
    op = k.CustomKernel(source, "f", outputs=lambda x: x, scalars=lambda x: [(0, 0, 0, x.size)])
    assert launches_for(engine, op, ROWS, [np.full_like(row, row.size) for row in ROWS]) > len(ROWS) / 2


def test_outputs_whose_number_depends_on_the_size_fail_only_the_misfits(engine):
    op = k.CustomKernel(SHARING["plain"], "f", outputs=lambda x: (x, x) if x.size == 33 else x, scalars=[2])
    for row, result in zip(ROWS, engine.map(op, ROWS), strict=True):
        if row.size == 33:
            assert "takes 3 arguments" in str(result.error)
        else:
            assert_same(result.unwrap(), 2 * row)


def test_a_number_that_does_not_fit_fails_its_own_job(engine):
    op = k.CustomKernel(SHARING["plain"], "f", outputs=lambda x: x, scalars=lambda x: [2**31 if x.size == 5 else 2])
    for row, result in zip(ROWS, engine.map(op, ROWS), strict=True):
        if row.size == 5:
            assert "`int n` got 2147483648, which int32 cannot hold" in str(result.error)
        else:
            assert_same(result.unwrap(), 2 * row)


@pytest.mark.parametrize(
    ("addition", "options"),
    [("", ["-DN=get_global_size(0)"]), ("int g() { return get_global_id(1); }", []), ('#include "h.h"', [])],
)
def test_a_kernel_that_may_see_its_grid_shares_no_launch(addition, options):
    assert can_share_launch(k.Program(SHARING["plain"]), "f")
    assert not can_share_launch(k.Program(f"{addition}\n{SHARING['plain']}", tuple(options)), "f")


def test_rewriting_keeps_line_numbers():
    source = SHARING["qualified"] + "\n// the end"
    assert rewritten(k.Program(source)).splitlines().index("// the end") == source.count("\n")
