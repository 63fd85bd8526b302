from types import SimpleNamespace

import numpy as np
import pytest

from clspool import InvalidJobError
from clspool import kernels as k
from tests.kernels.harness import assert_same, run

PALETTE = np.arange(768, dtype=np.int16).reshape(256, 3)
X = np.uint8([[0, 7, 255], [3, 3, 9]])


def colours(x, palette=PALETTE):
    return palette[x]


def test_a_tensor_indexes_the_arrays_that_the_function_names():
    gamma = np.linspace(0, 1, 256, dtype=np.float32) ** 2
    inner = k.pipeline(lambda x: gamma[x])

    def function(x, nested=inner):
        taken = np.take(gamma, x), PALETTE.take(x, axis=0)
        return PALETTE[x, 1], gamma[x], (gamma * 2)[x], *taken, colours(x), nested(x)

    assert_same(run(k.pipeline(function), X), function(X, lambda x: gamma[x]))


def test_a_table_out_of_reach_is_refused_with_the_remedy():
    settings = SimpleNamespace(palette=PALETTE)
    with pytest.raises(InvalidJobError, match=r"like=x.*test_lookups\.py, line") as raised:
        k.pipeline(lambda x: settings.palette[x]).validate(k.TensorInfo(X.shape, X.dtype))
    assert type(raised.value) is InvalidJobError
