"""Every portable kernel of the matrix products, on sizes that a simulator can check access by access."""

import dataclasses

import pytest

from clspool.kernels.operators.gemm import Interleave4x4, Transpose1xW
from tests.kernels.harness import assert_same, run
from tests.kernels.operators.gemm import references
from tests.kernels.operators.gemm.cases import CASES, lowp_case, operands


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("sizes", [(1, 1, 1), (7, 35, 19), (2, 64, 3), (2, 0, 3)])
def test_products(kind, case, sizes):
    op, inputs, expected = case(*operands(*sizes, ("int8", "uint8")))
    assert_same(run(op, *inputs, kind=kind, features=frozenset()), expected)


def test_reshaping():
    op, (a, b), expected = lowp_case(*operands(5, 3, 17))
    reshaped = run(Interleave4x4(), a), run(Transpose1xW(), b)
    assert_same(reshaped, (references.interleave(a), references.transpose(b)))
    assert_same(run(dataclasses.replace(op, reshaped=(5, 17)), *reshaped), expected)
