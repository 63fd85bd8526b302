import enum
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

from clspool import InvalidJobError
from clspool import kernels as k
from clspool.kernels.authoring.dtypes import as_array
from tests.kernels.harness import assert_same, run

PALETTE = np.arange(768, dtype=np.int16).reshape(256, 3)
X = np.uint8([[0, 7, 255], [3, 3, 9]])


def colours(x, palette=PALETTE):
    return palette[x]


@pytest.mark.slow
def test_a_tensor_indexes_the_arrays_that_the_function_names():
    gamma = np.linspace(0, 1, 256, dtype=np.float32) ** 2
    inner = k.pipeline(lambda x: gamma[x])

    def function(x, nested=inner):
        taken = np.take(gamma, x), PALETTE.take(x, axis=0)
        return PALETTE[x, 1], gamma[x], (gamma * 2)[x], *taken, colours(x), nested(x)

    assert_same(run(k.pipeline(function), X), function(X, lambda x: gamma[x]))


def test_a_table_stays_as_it_was_at_first_use():
    table = np.arange(256)
    op = k.pipeline(lambda x: table[x.reshape(x.shape)])
    first = op.constants(k.TensorInfo((2, 3), "uint8"))
    table += 1
    assert [each.key for each in op.constants(k.TensorInfo((3, 3), "uint8"))] == [each.key for each in first]


def test_a_table_out_of_reach_is_refused_with_the_remedy():
    settings = SimpleNamespace(palette=PALETTE)
    with pytest.raises(InvalidJobError, match=r"like=x.*test_lookups\.py, line") as raised:
        k.pipeline(lambda x: settings.palette[x]).validate(k.TensorInfo(X.shape, X.dtype))
    assert type(raised.value) is InvalidJobError


def test_another_librarys_function_is_refused_by_its_name_at_the_users_line():
    with pytest.raises(InvalidJobError, match=r"^gaussian_filter: .*another library.*test_lookups\.py, line"):
        k.pipeline(lambda x: ndimage.gaussian_filter(x, 2)).validate(k.TensorInfo(X.shape, X.dtype))


def test_a_pipeline_may_format_its_tensors_and_give_another_keywords():
    inner = k.pipeline(lambda x, gain=1: x * gain)
    op = k.pipeline(lambda x: f"{x.mean():.2f}" and inner(x, gain=0.5))
    assert op.validate(k.TensorInfo(X.shape, X.dtype)) == (k.TensorInfo(X.shape, "float64"),)


def test_a_subclass_of_a_number_is_refused_with_the_remedy():
    with pytest.raises(InvalidJobError, match="is a Level; convert it with int"):
        as_array(enum.IntEnum("Level", "LOW").LOW, "input 1")
