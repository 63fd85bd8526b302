"""MatMulInteger, and what all the products share."""

import dataclasses

import numpy as np
import pytest

import clspool
from clspool import kernels as k
from clspool.errors import InvalidJobError
from clspool.kernels.authoring.constant import constant
from clspool.kernels.operators.gemm import MatMulInteger
from clspool.kernels.planning.plan import Derived
from tests.kernels.harness import assert_gathers_and_splits, assert_same, record, run, run_batch
from tests.kernels.operators.gemm import references
from tests.kernels.operators.gemm.cases import CASES, integer_case, lowp_case, onnx_peer, operands, quantized_case


def test_zero_points_are_subtracted():
    assert run(MatMulInteger(128, 128), np.uint8([[130]]), np.uint8([[125]])).tolist() == [[-6]]


def test_nothing_saturates_at_16_bits():
    assert run(MatMulInteger(), np.uint8([[255, 255]]), np.int8([[127], [127]])).tolist() == [[64770]]


def test_numpy_integers_are_plain_integers():
    op = MatMulInteger(np.uint8(200), np.int8(-128))
    assert {op} == {MatMulInteger(200, -128)}
    assert run(op, np.uint8([[1]]), np.int8([[2]])).tolist() == [[-199 * 130]]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_agrees_with_onnxruntime(dtype):
    a, b = operands(37, 150, 53, (dtype, dtype), a_leading=[2])
    if dtype == "int8":
        b //= 2  # some of its x86 kernels saturate pairs of full-range products
    op, inputs, _ = integer_case(a, b)
    zero_points = np.array([op.a_zero_point, op.b_zero_point], dtype)
    assert_same(run(op, *inputs), onnx_peer("MatMulInteger", a, b, *zero_points))


@pytest.mark.parametrize(
    ("op", "dtypes", "deepest"),
    [
        (MatMulInteger(), ("uint8", "uint8"), 33025),
        (MatMulInteger(), ("uint8", "int8"), 65793),
        (MatMulInteger(), ("int8", "int8"), 131071),
        (MatMulInteger(128, 128), ("uint8", "uint8"), 131071),
        (MatMulInteger(127, 128), ("uint8", "uint8"), 131072),  # -2^31 fits, where 2^31 does not
    ],
)
def test_refuses_exactly_the_sums_that_could_overflow(op, dtypes, deepest):
    def validate(depth):
        return op.validate(k.TensorInfo((1, depth), dtypes[0]), k.TensorInfo((depth, 1), dtypes[1]))

    assert validate(deepest) == (k.TensorInfo((1, 1), "int32"),)
    with pytest.raises(InvalidJobError, match=f"could overflow.*at most {deepest},"):
        validate(deepest + 1)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("b_leading", [(), (2,)])
def test_gathers_and_splits(case, b_leading):
    cases = [case(*operands(7, 19, 70, a_leading=[2], b_leading=b_leading, seed=seed)) for seed in range(3)]
    op, (_, *others), _ = cases[0]
    assert_gathers_and_splits(op, [inputs for _, inputs, _ in cases])
    others = [constant(each) for each in others]
    assert_gathers_and_splits(op, [(inputs[0], *others) for _, inputs, _ in cases])


def test_each_job_keeps_its_own_bias_beside_a_shared_b():
    op, (a, b, bias), _ = quantized_case(*operands(5, 9, 11))
    b = constant(b)
    assert_gathers_and_splits(op, [(a, b, bias * sign) for sign in (1, -1, 0)])


def test_jobs_of_constants_alone():
    op, inputs, expected = integer_case(*operands(5, 9, 11))
    job = tuple(map(constant, inputs))
    assert_same(np.concatenate(run_batch(op, [job] * 2)), np.stack([expected] * 2))


def test_jobs_that_share_b_make_one_tall_product():
    a, b = operands(1, 64, 64)
    gathered = record(MatMulInteger(), a, constant(b), jobs=500).plan.launches
    tall = record(MatMulInteger(), np.repeat(a, 500, axis=0), constant(b)).plan.launches
    assert [each.global_size for each in gathered] == [each.global_size for each in tall]


def test_a_constant_b_is_packed_once_for_every_batch_size():
    a, b = operands(4, 512, 512)
    plans = [record(MatMulInteger(), a, constant(b), jobs=jobs).plan for jobs in (1, 3, 2000)]
    assert len({each.digest for plan in plans for each in plan.residents if isinstance(each, Derived)}) == 1
    assert not any(launch.kernel == "pack_columns" for plan in plans for launch in plan.launches)


def test_layers_in_a_pipeline():
    x, first_weights = operands(9, 40, 33)
    first, _, hidden = lowp_case(x, first_weights)
    second, (_, weights, bias), expected = quantized_case(hidden, operands(9, 33, 10, ("uint8", "int8"))[1])

    @k.pipeline
    def layers(x):
        return second(first(x, first_weights), weights, bias)

    assert_same(run(layers, x), expected)
    assert_gathers_and_splits(layers, [(x,), (x[::-1],), (~x,)])


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("b_leading", [(), (2, 3)])
def test_pieces_along_each_cut_make_the_whole(case, b_leading):
    op, inputs, expected = case(*operands(5, 7, 6, a_leading=(2, 3), b_leading=b_leading))
    cuts = op.cuts(*(k.TensorInfo(each.shape, each.dtype) for each in inputs))
    # That case has a scale for each column, which rules out a cut by columns.
    assert [cut.outputs[0] for cut in cuts] == ([0, 1, 2] if case is quantized_case else [0, 1, 2, 3])
    for cut in cuts:
        parts = [
            [each] * 2 if axis is None else np.array_split(each, 2, axis)
            for each, axis in zip(inputs, cut.inputs, strict=True)
        ]
        pieces = [run(op, *piece) for piece in zip(*parts, strict=True)]
        assert_same(np.concatenate(pieces, cut.outputs[0]), expected)


def test_a_b_too_large_for_the_device_is_cut_by_columns():
    op, (a, b, bias), _ = quantized_case(*operands(1, 64, 20000))
    op = dataclasses.replace(op, b=k.Quantization(1, op.b.zero_point))
    with clspool.open_blocking(memory_limit=2**20) as engine:
        assert_same(engine.run(op, a, b, bias), references.quantized_matmul(op, a, b, bias))


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        (MatMulInteger(), [((4, 8), "u1"), ((9, 3), "u1")], "a's columns must equal b's rows"),
        (MatMulInteger(), [(8, "u1"), ((8, 3), "u1")], r"a is \(8,\).*must be \(..., M, K\)"),
        (MatMulInteger(), [((2, 4, 8), "u1"), ((3, 8, 3), "u1")], "leading axes"),
        (MatMulInteger(), [((4, 8), "u1"), ((2, 8, 3), "u1")], "leading axes"),
        (MatMulInteger(), [((4, 8), "u1"), ((8, 3), "i2")], "b is int16; it must be uint8 or int8"),
        (MatMulInteger(), [((4, 8), "u1")], "takes 2 inputs"),
        (MatMulInteger(128), [((4, 8), "i1"), ((8, 3), "u1")], "a_zero_point is 128.*-128 to 127"),
        (MatMulInteger(0, -1), [((4, 8), "i1"), ((8, 3), "u1")], "b_zero_point is -1"),
        (MatMulInteger([1, 2]), [((2, 8), "u1"), ((8, 3), "u1")], r"a_zero_point is \(1, 2\)"),
    ],
)
def test_refusals(op, inputs, message):
    with pytest.raises(InvalidJobError, match=message):
        op.validate(*(k.TensorInfo(*each) for each in inputs))
