import numpy as np
import pytest
from PIL import Image

from clspool import InvalidJobError
from clspool import kernels as k
from clspool.files.colour import luma
from tests.kernels.harness import assert_same, random_array, run


@pytest.mark.mostly_slow
@pytest.mark.parametrize("channels", [3, 4])
def test_it_is_pillows_mode_l(channels):
    for shape in (1, 1), (3, 37), (301, 299):
        image = random_array(np.random.default_rng(0), (*shape, channels), "uint8")
        assert_same(run(k.Grey(), image), np.asarray(Image.fromarray(image).convert("L")))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint16", "int16", "uint32", "float32"])
def test_other_dtypes_give_what_reading_a_file_as_grey_does(dtype):
    stack = random_array(np.random.default_rng(0), (2, 19, 23, 3), dtype)
    if stack.dtype.kind == "f":
        np.testing.assert_allclose(run(k.Grey(), stack), luma(stack), atol=1e-4, strict=True)
    else:
        assert_same(run(k.Grey(), stack), luma(stack))


@pytest.mark.slow
def test_grey_passes_through():
    image = random_array(np.random.default_rng(0), (5, 9, 2), "uint8")
    assert_same(run(k.Grey(), image), image[..., 0])
    assert_same(run(k.Grey(channels_last=False), image), image)


@pytest.mark.parametrize(
    ("shape", "grey"), [((5, 3), (5, 3)), ((3, 5, 9), (3, 5, 9)), ((5, 9, 1), (5, 9)), ((0, 9, 3), (0, 9))]
)
def test_shapes(shape, grey):
    assert k.pipeline(k.Grey().__call__).validate(k.TensorInfo(shape, "uint8")) == (k.TensorInfo(grey, "uint8"),)


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "message"),
    [
        (k.Grey(channels_last=True), (5, 5, 7), "uint8", "has 7 channels"),
        (k.Grey(), (5, 5, 3), "bool", "a colour image is bool"),
        (k.Grey(), (5,), "uint8", r"it must be \(..., H, W\)"),
    ],
)
def test_refusals(op, shape, dtype, message):
    with pytest.raises(InvalidJobError, match=message):
        op.validate(k.TensorInfo(shape, dtype))
