import numpy as np
import pytest
from PIL import Image

import clspool
from clspool import InvalidJobError
from clspool import kernels as k
from clspool.kernels.operators.imaging.resize_kernels import Resampling
from clspool.workers.compiling.trials import random_input, same_result
from tests.engine.helpers import DEVICE
from tests.kernels.harness import assert_gathers_and_splits, assert_same, bench, random_array, record, run
from tests.kernels.operators.imaging.resizing import METHODS, by_library, largest_difference

IS_OLD_PILLOW = int(Image.__version__.partition(".")[0]) < 13


def random_cases(method, like, dtype, channels, count):
    """Each fit, with sides from 1 up, that shrink and grow in every combination."""
    rng = np.random.default_rng(count)
    for number in range(count):
        height, width, *size = map(int, rng.integers(1, [5, 40, 200][number // 3 % 3], 4))
        fit = ["stretch", "crop", "pad"][number % 3]
        if fit == "pad" and min(height * size[1] / width, width * size[0] / height) <= 0.5 and IS_OLD_PILLOW:
            continue  # it refuses a side that shrinks to nothing
        op = k.Resize(size, method, like=like, fit=fit, channels_last=bool(channels))
        yield op, random_array(rng, (*[2] * (number % 2), height, width, *channels), dtype)


def assert_passes_its_trial(op, image, **target):
    inner = Resampling(op.size, op.method, op.like, op.fit, 0)
    small, (info,), reference = inner.routine(bench().target, k.TensorInfo(image.shape[-3:], image.dtype)).trial
    given = random_input(np.random.default_rng(0), info)
    assert same_result(run(small, given, **target), reference(small, given))


@pytest.mark.mostly_slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("like", ["pillow", "opencv"])
def test_uint8_is_within_one_of_the_library_from_one_program(like, method):
    programs = set()
    for op, image in random_cases(method, like, "uint8", [3], 27):
        assert largest_difference(op, image, run(op, image)) <= (method != "nearest"), (op, image.shape)
        programs |= {launch.program for launch in record(op, image).plan.launches}
    assert len(programs) == 1
    assert_passes_its_trial(op, image)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "like", "method", "channels", "tolerance"),
    [
        ("uint16", "pillow", "lanczos", [], 1),
        ("uint16", "pillow", "nearest", [], 0),
        ("int16", "opencv", "linear", [2], 1),
        ("int32", "pillow", "linear", [], 1),
        ("float32", "pillow", "cubic", [5], 1e-3),
        ("float64", "opencv", "area", [4], 1e-3),
    ],
)
def test_other_dtypes_and_channels(dtype, like, method, channels, tolerance):
    for op, image in random_cases(method, like, dtype, channels, 18):
        assert largest_difference(op, image, run(op, image)) <= tolerance, (op, image.shape)


@pytest.mark.slow
@pytest.mark.parametrize(("like", "method"), [("pillow", "cubic"), ("pillow", "nearest"), ("opencv", "area")])
def test_the_kernels_for_gpus(like, method):
    for op, image in random_cases(method, like, "uint8", [3], 18):
        assert largest_difference(op, image, run(op, image, kind="gpu")) <= (method != "nearest"), (op, image.shape)
    assert_passes_its_trial(op, image, kind="gpu")


@pytest.mark.slow
def test_a_very_tall_image_is_resized_in_pillows_order():
    op = k.Resize((200, 2), "cubic", channels_last=True)
    image = random_array(np.random.default_rng(0), (501, 5, 3), "uint8")
    assert largest_difference(op, image, run(op, image)) <= 1


@pytest.mark.slow
def test_a_device_without_float64():
    for op, image in random_cases("linear", "pillow", "uint8", [3], 9):
        assert largest_difference(op, image, run(op, image, features=frozenset())) <= 1
    with pytest.raises(InvalidJobError, match="int32 is added up in float64, which this device lacks"):
        record(k.Resize(4), np.zeros((5, 5), np.int32), features=frozenset())


@pytest.mark.slow
def test_nan_spreads_only_as_far_as_in_pillow_and_float16_is_rounded_once():
    image = random_array(np.random.default_rng(0), (40, 50), "float16")
    image[7, 9] = image[39, 0] = np.nan
    for size in (13, 70), (90, 17), (40, 20):
        op = k.Resize(size, "cubic")
        np.testing.assert_allclose(run(op, image), by_library(op, image.astype(np.float32)), rtol=1e-3, atol=1e-3)


def test_a_flat_image_stays_flat_and_one_of_the_right_size_as_it_is():
    op = k.Resize((7, 45), channels_last=True)
    for shape in (1, 1, 3), (700, 3, 3), (2, 3000, 3):
        assert (run(op, np.full(shape, 255, np.uint8)) == 255).all()
    images = random_array(np.random.default_rng(0), (2, 7, 45, 3), "uint8")
    assert_same(run(op, images), images)
    assert_gathers_and_splits(op, [(image.reshape(15, 21, 3),) for image in images])
    assert op.validate(k.TensorInfo((0, 4, 4, 3), "uint8")) == (k.TensorInfo((0, 7, 45, 3), "uint8"),)


@pytest.mark.slow
@pytest.mark.usefixtures("gathering")
def test_unlike_images_share_launches_and_a_large_stack_is_cut():
    rng = np.random.default_rng(0)
    resize = k.Resize((16, 24), "cubic", fit="crop", channels_last=True)
    op = k.pipeline(lambda image: (resize(image).astype(np.float32) / 2).transpose(2, 0, 1))
    images = [random_array(rng, (*rng.integers(5, 90, 2), 3), "uint8") for _ in range(100)]
    stack = random_array(rng, (40, 300, 200, 3), "uint8")
    with clspool.open_blocking(DEVICE, memory_limit=4 << 20) as engine:
        engine.run(op, images[0])
        before = engine.statistics()
        results = [result.unwrap() for result in engine.map(op, images)]
        after = engine.statistics()
        assert largest_difference(resize, stack, engine.run(resize, stack)) <= 1
    assert after.programs_built == before.programs_built
    assert after.launches - before.launches <= 4 * (after.downloads - before.downloads) < len(images)
    for image, result in zip(images, results, strict=True):
        assert largest_difference(resize, image, (result * 2).astype(np.uint8).transpose(1, 2, 0)) <= 1


@pytest.mark.slow
def test_a_mask_takes_the_nearest_pixel():
    mask = random_array(np.random.default_rng(0), (30, 21), bool)
    assert_same(run(k.Resize((12, 50), "nearest"), mask), np.asarray(Image.fromarray(mask).resize((50, 12), 0)))


def test_it_is_cut_along_planes_and_channels():
    cuts = k.Resize(8, channels_last=True).cuts(k.TensorInfo((5, 20, 20, 3), "uint8"))
    assert cuts == (k.Cut((0,), (0,)), k.Cut((3,), (3,)))


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "message"),
    [
        (k.Resize((0, 4)), (5, 5), "uint8", r"size is \(0, 4\); it must be \(height, width\)"),
        (k.Resize((1, 2, 3)), (5, 5), "uint8", "size is"),
        (k.Resize(2.5), (5, 5), "uint8", "size is 2.5"),
        (k.Resize(4, "bilinear"), (5, 5), "uint8", "method is 'bilinear'; it must be 'nearest', 'linear'"),
        (k.Resize(4, like="torch"), (5, 5), "uint8", "like is 'torch'"),
        (k.Resize(4, fit="contain"), (5, 5), "uint8", "fit is 'contain'"),
        (k.Resize(4), (5, 5), "bool", "the image is bool"),
        (k.Resize(4), (5, 5, 3), "uint8", "pass channels_last=True"),
        (k.Resize(4), (5,), "uint8", r"it must be \(..., H, W\)"),
        (k.Resize(4), (5, 0), "uint8", "each side must be from 1"),
    ],
)
def test_refusals(op, shape, dtype, message):
    with pytest.raises(InvalidJobError, match=message):
        op.validate(k.TensorInfo(shape, dtype))
