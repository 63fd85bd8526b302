import pickle

import numpy as np
import pytest

import clspool
from clspool import InvalidJobError
from clspool import kernels as k
from clspool.kernels.tracing.tracer import adapt_step
from tests.engine.helpers import DEVICE
from tests.kernels.harness import assert_same, random_array, run
from tests.kernels.tracing.checks import infos


def test_each_job_has_its_own_window_and_fails_alone_if_that_is_outside():
    rng = np.random.default_rng(0)
    images = [random_array(rng, (*rng.integers(9, 50, 2), 3), "uint8") for _ in range(40)]
    jobs = [(x, *(int(rng.integers(-1, n + 2)) for n in (len(x) - 6, x.shape[1] - 9))) for x in images]
    jobs += [(images[0], 2**62, 0), (images[0], 0, -(2**63)), (images[0][:6, :9], 0, 0)]
    with clspool.open_blocking(DEVICE) as engine:
        results = list(engine.map(k.Crop((6, 9), channels_last=True), jobs))
        assert engine.statistics().programs_built <= 2
    for (image, top, left), result in zip(jobs, results, strict=True):
        if 0 <= top <= len(image) - 6 and 0 <= left <= image.shape[1] - 9:
            assert_same(result.unwrap(), image[top : top + 6, left : left + 9])
        else:
            with pytest.raises(InvalidJobError, match=f"{'left' if 0 <= top <= len(image) - 6 else 'top'} puts the"):
                result.unwrap()


@pytest.mark.slow
def test_plain_numbers_need_no_check_on_the_device():
    stack = random_array(np.random.default_rng(0), (2, 9, 11), "float32")
    op = k.pipeline(lambda x: k.Crop(5)(x, 4, np.int16(2)) + 1)
    assert_same(run(op, stack), stack[:, 4:, 2:7] + 1)


def test_it_follows_a_files_axes_and_can_be_pickled():
    token = adapt_step.set(lambda op, *_: k.Crop(op.size, channels_last=True))
    try:
        outputs = k.pipeline(lambda x: k.Crop(2)(x, 0, 0)).validate(k.TensorInfo((5, 5, 3), "uint8"))
    finally:
        adapt_step.reset(token)
    assert outputs == (k.TensorInfo((2, 2, 3), "uint8"),)
    assert pickle.loads(pickle.dumps(k.Crop([2, 3], channels_last=True))) == k.Crop((2, 3), channels_last=True)


@pytest.mark.parametrize(
    ("op", "others", "message"),
    [
        (k.Crop((6, 2)), (0, 0), r"the image is \(5, 7\), too small for a window of \(6, 2\)"),
        (k.Crop(0), (0, 0), "size is 0"),
        (k.Crop(2), (0.5, 0), "top is float64 .*; it must be one integer"),
        (k.Crop(2), (0, np.zeros(2, int)), "left is int64 .*; it must be one integer"),
        (k.Crop(2), (0,), "left"),
        (k.Crop(2, channels_last=True), (0, 0), r"it must be \(..., H, W, C\)"),
        (k.pipeline(lambda x: k.Crop(2)(x, 4, 0)), (), "top is 4, which is outside the image; it must be 0 to 3"),
    ],
)
def test_refusals(op, others, message):
    with pytest.raises(InvalidJobError, match=message):
        op.validate(*infos([np.zeros((5, 7), np.uint8), *others]))
