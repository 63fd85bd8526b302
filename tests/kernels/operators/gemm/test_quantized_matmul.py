import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clspool import kernels as k
from clspool.errors import InvalidJobError
from clspool.kernels.operators.gemm import QuantizedMatMul
from clspool.kernels.operators.quantization import Quantization
from tests.kernels.harness import assert_same, random_array, run
from tests.kernels.operators.gemm import references
from tests.kernels.operators.gemm.cases import onnx_peer, operands, quantized_case

UNIT = Quantization(1.0, 0)
DTYPES = st.sampled_from(["uint8", "int8"])


@given(
    sizes=st.tuples(st.integers(0, 20), st.integers(0, 70), st.integers(0, 40)),
    dtypes=st.tuples(DTYPES, DTYPES),
    relu=st.booleans(),
    biased=st.booleans(),
    per_column=st.booleans(),
)
def test_agrees_with_unbounded_integers(sizes, dtypes, relu, biased, per_column):
    op, inputs, _ = quantized_case(*operands(*sizes, dtypes))
    op = dataclasses.replace(op, relu=relu, b=op.b if per_column else Quantization(0.7, op.b.zero_point))
    inputs = inputs if biased else inputs[:2]
    assert_same(run(op, *inputs), references.quantized_matmul(op, *inputs))


@pytest.mark.parametrize("fraction", [0.5, 0.75, 0.61803, 1 - 2**-40])
def test_every_shift_with_sums_of_every_size(fraction):
    rng = np.random.default_rng(0)
    exponents, bits = (grid.ravel() for grid in np.meshgrid(np.arange(-40, 40), np.arange(32)))
    bias = random_array(rng, bits.size, "int32") >> bits.astype(np.int32)
    a, b = np.int8([[-128], [-1], [0], [1], [127]]), rng.integers(-2, 3, (1, bits.size), np.int8)
    op = QuantizedMatMul(UNIT, Quantization(np.ldexp(fraction, exponents), 0), Quantization(1, 5))
    assert_same(run(op, a, b, bias), references.quantized_matmul(op, a, b, bias))


def test_ties_round_away_from_zero():
    op = QuantizedMatMul(UNIT, UNIT, Quantization(4, 0))
    assert run(op, np.int8([[1]]), np.int8([[-6, -2, 2, 6]])).tolist() == [[-2, -1, 1, 2]]


def test_the_bias_does_not_wrap_around():
    op = QuantizedMatMul(UNIT, UNIT, Quantization(2**25, 0))
    assert run(op, np.int8([[9]]), np.int8([[9, -9]]), np.int32([2**31 - 1, -(2**31)])).tolist() == [[64, -64]]


def test_scales_whose_product_overflows_a_float():
    op = QuantizedMatMul(Quantization(2.0**513, 0), Quantization(2.0**512, 0), Quantization(2.0**1023, 0))
    assert run(op, np.int8([[3]]), np.int8([[-5, 7]])).tolist() == [[-60, 84]]


def test_within_one_step_of_onnxruntime():
    op, (a, b, _), _ = quantized_case(*operands(60, 200, 50))
    a_pair, b_pair, out_pair = (
        (np.float32(each.scale), np.full(np.shape(each.scale), each.zero_point, np.uint8))
        for each in (op.a, op.b, op.out)
    )
    difference = run(op, a, b).astype(int) - onnx_peer("QLinearMatMul", a, *a_pair, b, *b_pair, *out_pair)
    assert abs(difference).max() <= 1
    assert np.mean(difference != 0) < 0.01


def test_scales_of_any_sequence_make_equal_operators():
    scales = [[0.5, 2], (0.5, 2.0), np.float32([0.5, 2])]
    assert len({QuantizedMatMul(UNIT, Quantization(each, np.int8(0)), UNIT) for each in scales}) == 1


@pytest.mark.parametrize(
    ("changes", "bias", "message"),
    [
        ({"a": Quantization(0, 0)}, [], "a.scale is 0; it must be positive and finite"),
        ({"b": Quantization([1, -1, 1], 0)}, [], "b.scale is -1"),
        ({"out": Quantization(np.inf, 0)}, [], "out.scale is inf"),
        ({"out": Quantization(np.nan, 0)}, [], "out.scale is nan"),
        ({"a": Quantization([1, 1, 1], 0)}, [], "a.scale has 3 values; it must be one number"),
        ({"b": Quantization([1, 1], 0)}, [], "one for each of the 3 columns"),
        ({"b": Quantization(1, 128)}, [], "b.zero_point is 128"),
        ({"out": Quantization(1, -1)}, [], "out.zero_point is -1"),
        ({"a": 0.5}, [], "a is 0.5; it must be a Quantization"),
        ({"relu": "yes"}, [], "relu is 'yes'"),
        ({}, [(4, "int32")], r"bias is int32 \(4,\); it must be int32 \(3,\)"),
        ({}, [(3, "int64")], "bias is int64"),
        ({}, [(3, "int32")] * 2, "takes 2 or 3 inputs"),
    ],
)
def test_refusals(changes, bias, message):
    op = QuantizedMatMul(**{"a": UNIT, "b": UNIT, "out": UNIT, **changes})
    with pytest.raises(InvalidJobError, match=message):
        op.validate(*(k.TensorInfo(*each) for each in [((2, 5), "uint8"), ((5, 3), "int8"), *bias]))


def test_refuses_a_sum_that_could_overflow():
    with pytest.raises(InvalidJobError, match="K is 33026"):
        QuantizedMatMul(UNIT, UNIT, UNIT).validate(k.TensorInfo((1, 33026), "u1"), k.TensorInfo((33026, 1), "u1"))
