"""The ways in which an argument may be written, and that equal operators behave alike."""

import numpy as np
import pytest

import clspool
from clspool import kernels as k
from clspool.kernels import Quantization
from tests.kernels.harness import assert_same, run

INFO = k.WinogradInfo(4, 3, 6)

SPELLINGS = [
    (k.Threshold(np.array(3), [np.uint8(9)]), k.Threshold(3, 9)),
    (k.Convert(np.float32, scale=np.array(0.5), offset=-0.0), k.Convert("float32", scale=0.5)),
    (k.Activation("bounded_relu", np.array([6.0])), k.Activation("bounded_relu")),
    (k.Box3x3(constant=np.array(3), channels_last=np.True_), k.Box3x3(constant=3, channels_last=True)),
    (k.SimpleKernel("x", border_size=np.array(1)), k.SimpleKernel("x", border_size=1)),
    (k.MagnitudePhase(np.str_("l1")), k.MagnitudePhase("l1")),
    (k.Concatenate(np.array(0)), k.Concatenate(0)),
    (k.Concatenate(quantization=Quantization(1)), k.Concatenate(quantization=[Quantization(1)])),
    (
        k.Concatenate(quantization=np.array([Quantization(1), Quantization(2)])),
        k.Concatenate(quantization=(Quantization(1), Quantization(2))),
    ),
    (k.GemmLowp(-1.0, reshaped=np.array([5, 7])), k.GemmLowp(-1, reshaped=(5, 7))),
    (k.MatMulInteger(np.array([1], np.uint8)), k.MatMulInteger(1)),
    (Quantization(np.array([0.5], np.float32), np.array([3], np.uint8)), Quantization(0.5, 3)),
    (Quantization(np.array([[0.5, 2]]), np.zeros(2, np.int8)), Quantization([0.5, 2])),
    (k.Conv2d((2,), [1.0, 1.0], relu=np.array(True)), k.Conv2d(2, 1, relu=True)),
    (k.WinogradInfo((4, 4), [3], np.array([6, 6])), INFO),
    (k.WinogradOutputTransform(INFO, relu=np.array(True)), k.WinogradOutputTransform(INFO, relu=True)),
    (k.MatMul(relu=np.array(True)), k.MatMul(relu=True)),
    (k.Add(relu=np.array(True)), k.Add(relu=True)),
    (k.Pool2d(size=(3,)), k.Pool2d(size=3)),
]


@pytest.mark.parametrize(("written", "plain"), SPELLINGS, ids=lambda value: type(value).__name__)
def test_spellings_give_one_value(written, plain):
    assert (written, hash(written), repr(written)) == (plain, hash(plain), repr(plain))


def test_a_numpy_float_does_not_equal_the_number_that_it_rounds():
    rounded, exact = (k.Convert("float64", scale=scale) for scale in (np.float32(0.1), 0.1))
    assert rounded != exact
    assert_same(run(rounded, np.ones(1)), np.array([np.float32(0.1)], np.float64))
    assert_same(run(exact, np.ones(1)), np.array([0.1]))


def test_equal_operators_give_equal_bits():
    zero, minus_zero = (k.Threshold(0, value) for value in (0.0, -0.0))
    x = np.ones(3, np.float32)
    assert zero == minus_zero
    assert run(zero, x).tobytes() == run(minus_zero, x).tobytes() == bytes(12)


@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (lambda one: k.Concatenate(one), [((2, 2), "uint8")]),
        (lambda one: k.Threshold(one), [(2, "uint8")]),
        (lambda one: k.GemmLowp(shift=one), [((2, 2), "uint8")] * 2),
        (lambda one: k.QuantizedMatMul(*[Quantization(one)] * 3), [((2, 2), "uint8")] * 2),
        (lambda one: k.Conv2d(padding=(0, one)), [((1, 1, 1, 1), "float32")] * 2),
        (lambda one: k.WinogradInputTransform(k.WinogradInfo(2, 3, 4, one)), [((1, 1, 4, 4), "float32")]),
    ],
)
@pytest.mark.parametrize("true", [True, np.True_])
def test_true_is_no_number_and_does_not_equal_one(make, inputs, true):
    infos = [k.TensorInfo(*each) for each in inputs]
    make(1).validate(*infos)
    assert make(true) != make(1)
    with pytest.raises(clspool.InvalidJobError, match=r"is (True|\(0, True\)); it must be"):
        make(true).validate(*infos)


def test_the_border_of_a_boolean_image_may_be_true():
    op = k.SimpleKernel("at(0, 1)", border_size=1, border="constant", constant=True)
    image = k.TensorInfo((2, 2), bool)
    assert op.validate(image) == (image,)


def test_zero_points_that_differ_by_column_are_refused():
    op = k.QuantizedMatMul(Quantization(1), Quantization([1, 2], [0, 1]), Quantization(1))
    with pytest.raises(clspool.InvalidJobError, match=r"b.zero_point is \(0, 1\); it must be an integer"):
        op.validate(k.TensorInfo((2, 2), "uint8"), k.TensorInfo((2, 2), "uint8"))


def test_the_engine_names_an_argument_that_was_given_as_a_list():
    op = k.Gaussian3x3(border="constant", constant=[1, 2, 3], channels_last=True)
    with clspool.open_blocking() as engine, pytest.raises(clspool.InvalidJobError, match="constant is"):
        engine.run(op, np.zeros((5, 5, 3), np.uint8))
