import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clspool import kernels as k
from clspool.errors import InvalidJobError
from clspool.kernels.operators.gemm import Interleave4x4, Transpose1xW
from tests.kernels.harness import assert_gathers_and_splits, assert_same, random_array, run
from tests.kernels.operators.gemm import references

OPERATORS = [Interleave4x4(), Transpose1xW()]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64"])
@given(leading=st.lists(st.integers(0, 3), max_size=2), rows=st.integers(0, 20), columns=st.integers(0, 40))
def test_agrees_with_the_definitions(dtype, leading, rows, columns):
    matrix = random_array(np.random.default_rng([rows, columns]), (*leading, rows, columns), dtype)
    assert_same(run(Interleave4x4(), matrix), references.interleave(matrix))
    assert_same(run(Transpose1xW(), matrix), references.transpose(matrix))


def test_small_examples():
    matrix = np.float32([[1, 2], [3, 4], [5, 6]])
    assert run(Interleave4x4(), matrix).tolist() == [[1, 3, 5, 0, 2, 4, 6, 0]]
    assert run(Transpose1xW(), matrix).tolist() == [[1, 2, 0, 0, 3, 4, 0, 0, 5, 6, 0, 0]]


@pytest.mark.parametrize("op", OPERATORS)
def test_gathers_splits_and_cuts(op):
    matrices = random_array(np.random.default_rng(0), (3, 2, 9, 37), "uint8")
    assert_gathers_and_splits(op, [(each,) for each in matrices])
    assert op.cuts(k.TensorInfo((2, 9, 37), "uint8")) == (k.Cut((0,), (0,)),)


@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.parametrize(
    ("info", "message"), [((5, "uint8"), r"matrix has shape \(5,\)"), (((2, 2), "complex64"), "matrix is complex64")]
)
def test_refusals(op, info, message):
    with pytest.raises(InvalidJobError, match=message):
        op.validate(k.TensorInfo(*info))
