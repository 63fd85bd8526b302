import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clspool import kernels as k
from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import constant
from clspool.kernels.operators.gemm import GemmLowp, Interleave4x4, Transpose1xW
from tests.kernels.harness import assert_gathers_and_splits, assert_same, record, run
from tests.kernels.operators.gemm import references
from tests.kernels.operators.gemm.cases import forced_variants, lowp_case, operands

INT32 = st.integers(-(2**31), 2**31 - 1)


@pytest.mark.parametrize("forced", forced_variants())
def test_a_real_layer_matches_gemmlowp(outside_data, forced):
    with np.load(outside_data / "gemmlowp_real.npz") as layer:
        names = ["a_offset", "b_offset", "output_offset", "output_mult_int", "shift"]
        op = GemmLowp(**{name: layer[name] for name in names})
        assert_same(run(op, layer["a"], layer["b"], **forced), layer["expected"])


@given(
    sizes=st.tuples(st.integers(1, 20), st.integers(0, 40), st.integers(1, 40)),
    offsets=st.tuples(st.integers(-3000, 3000), st.integers(-3000, 3000)),
    output_offset=INT32,
    multiplier=INT32,
    rounding=st.sampled_from(["nearest", "floor"]),
)
def test_agrees_with_unbounded_integers(sizes, offsets, output_offset, multiplier, rounding):
    a, b = operands(*sizes)
    for shift in (0, 1, 8, 16, 23, 31, 32, 33, 40, 47, 54, 62):
        op = GemmLowp(*offsets, output_offset, multiplier, shift, rounding)
        assert_same(run(op, a, b), references.gemm_lowp(op, a, b))


@pytest.mark.parametrize(("rounding", "expected"), [("nearest", [0, 0, 1, 1, 1, 2]), ("floor", [0] * 4 + [1] * 2)])
def test_ties(rounding, expected):
    out = run(GemmLowp(shift=2, rounding=rounding), np.uint8([[1]]), np.uint8([[0, 1, 2, 3, 5, 6]]))
    assert out.tolist() == [expected]


def test_the_output_offset_is_added_in_64_bits():
    a, b = np.full((1, 33025), 255, np.uint8), np.full((33025, 1), 255, np.uint8)
    assert run(GemmLowp(output_offset=2**31 - 1, shift=25), a, b).tolist() == [[128]]


@pytest.mark.parametrize(("architecture", "programs"), [("sm_75", 1), ("sm_86", 2)])
def test_only_tensor_cores_have_a_second_program_for_large_multipliers(architecture, programs):
    target = k.Target(kind="gpu", architecture=architecture, features=frozenset({"ptx"}))
    infos = [k.TensorInfo((64, 64), "uint8")] * 2
    assert len({GemmLowp(output_mult_int=each).configure(target, *infos).program for each in (1, 2**30)}) == programs


def test_no_depth_gives_the_output_stage_of_zero():
    assert_same(run(GemmLowp(-7, 9, 10, 3, 1), *operands(2, 0, 3)), np.full((2, 3), 15, np.uint8))


@given(
    sizes=st.tuples(st.integers(0, 13), st.integers(0, 20), st.integers(0, 50)),
    leading=st.sampled_from([((), ()), ((2,), ()), ((2,), (2,))]),
)
def test_reshaped_operands(sizes, leading):
    op, (a, b), expected = lowp_case(*operands(*sizes, ("uint8", "uint8"), *leading))
    op = dataclasses.replace(op, reshaped=[sizes[0], sizes[2]])
    assert_same(run(op, references.interleave(a), references.transpose(b)), expected)


def test_reshaped_in_a_pipeline():
    op, (a, b), expected = lowp_case(*operands(7, 11, 21))
    op = dataclasses.replace(op, reshaped=(7, 21))

    @k.pipeline
    def multiply(a, b):
        return op(Interleave4x4()(a), Transpose1xW()(b))

    assert_same(run(multiply, a, b), expected)
    assert_gathers_and_splits(multiply, [(a, b), (~a, ~b)])
    b = constant(b)
    assert_gathers_and_splits(multiply, [(a, b), (~a, b)])
    assert [launch.kernel for launch in record(multiply, a, b).plan.launches].count("reshape") == 2  # A's alone


def test_reshaped_rows_cannot_be_cut():
    cuts = GemmLowp(reshaped=(8, 16)).cuts(k.TensorInfo((5, 2, 12), "u1"), k.TensorInfo((1, 48), "u1"))
    assert cuts == (k.Cut((0, None), (0,)),)


@pytest.mark.parametrize(
    ("op", "a", "b", "message"),
    [
        (GemmLowp(), (4, 8), (9, 3), r"GemmLowp: a is \(4, 8\) and b is \(9, 3\); a's columns must equal b's rows"),
        (GemmLowp(), (1, 33026), (33026, 1), "K is 33026.*at most 33025"),
        (GemmLowp(50000, 50000), (1, 1), (1, 1), "could overflow the int32 sum"),
        (GemmLowp(shift=-1), (1, 1), (1, 1), "shift is -1"),
        (GemmLowp(shift=64), (1, 1), (1, 1), "shift is 64"),
        (GemmLowp(a_offset=0.5), (1, 1), (1, 1), "a_offset is 0.5"),
        (GemmLowp(output_mult_int=2**31), (1, 1), (1, 1), "output_mult_int is 2147483648"),
        (GemmLowp(0, 0, 2**31 - 1, 2**31 - 1, 63), (1, 1), (1, 1), "could overflow 64 bits"),
        (GemmLowp(rounding="up"), (1, 1), (1, 1), "rounding is 'up'"),
        (GemmLowp(reshaped=True), (1, 4), (1, 16), r"reshaped is True; it must be \(M, N\)"),
        (GemmLowp(reshaped=(-1, 2)), (1, 4), (1, 16), "reshaped's M is -1"),
        (GemmLowp(reshaped=(5, 16)), (1, 4), (1, 16), "from Interleave4x4"),
        (GemmLowp(reshaped=(4, 16)), (1, 5), (1, 16), "from Interleave4x4"),
        (GemmLowp(reshaped=(4, 16)), (1, 4), (1, 32), "from Transpose1xW"),
        (GemmLowp(reshaped=(4, 16)), (), (1, 16), "from Interleave4x4"),
    ],
)
def test_refusals(op, a, b, message):
    with pytest.raises(InvalidJobError, match=message):
        op.validate(k.TensorInfo(a, "uint8"), k.TensorInfo(b, "uint8"))


def test_refuses_int8():
    with pytest.raises(InvalidJobError, match="b is int8; it must be uint8"):
        GemmLowp().validate(k.TensorInfo((1, 1), "uint8"), k.TensorInfo((1, 1), "int8"))
