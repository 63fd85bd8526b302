import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clspool.errors import InvalidJobError
from clspool.kernels import Conv2d, TensorInfo
from clspool.kernels.authoring.constant import constant
from clspool.kernels.planning.plan import Derived
from tests.kernels.harness import assert_gathers_and_splits, assert_same, record, run
from tests.kernels.operators.network.references import (
    LAYOUTS,
    assert_close,
    convolve,
    for_each_product,
    in_layout,
    normal,
)

ALGORITHMS = [("winograd2", 3), ("winograd4", 3), ("winograd4", 5), ("direct", 3)]
for_each_algorithm = pytest.mark.parametrize(("algorithm", "size"), ALGORITHMS)
channel_counts = st.sampled_from([1, 3, 4, 9, 16, 35, 68])


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def check(op, images, weights, *bias, **options):
    expected = convolve(images, weights, *bias, stride=op.stride, padding=op.padding, relu=op.relu)
    actual = run(op, in_layout(images, op.layout), weights, *bias, **options)
    assert_close(actual, in_layout(expected, op.layout))


@pytest.mark.mostly_slow
@for_each_product
@pytest.mark.parametrize("layout", LAYOUTS)
@given(
    size=pairs(1, 7) | st.just((1, 1)),
    stride=pairs(1, 3),
    padding=pairs(0, 3) | st.just((0, 0)),
    spare=pairs(0, 14),
    channels=st.tuples(channel_counts, channel_counts),
    batches=st.integers(1, 3),
    biased=st.booleans(),
    relu=st.booleans(),
)
def test_direct_takes_any_size_and_stride(
    options, layout, size, stride, padding, spare, channels, batches, biased, relu
):
    image_size = np.maximum(np.array(size) - 2 * np.array(padding), 0) + spare
    images, weights, bias = normal(spare, (batches, channels[1], *image_size), (*channels, *size), channels[0])
    check(Conv2d(stride, padding, layout, "direct", relu), images, weights, *[bias] * biased, **options)


@for_each_product
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("stride", "padding"), [(1, 0), (2, 0), ((3, 2), (1, 2))])
def test_pointwise_filters(options, layout, stride, padding):
    inputs = normal(0, (3, 37, 12, 9), (70, 37, 1, 1), 70)
    check(Conv2d(stride, padding, layout), *inputs, **options)


@pytest.mark.mostly_slow
@for_each_product
@given(
    form=st.sampled_from([*ALGORITHMS[:3], ("auto", 3), ("auto", 5)]),
    layout=st.sampled_from(LAYOUTS),
    padding=pairs(0, 2),
    image_size=pairs(5, 21),
    channels=st.tuples(channel_counts, channel_counts),
    batches=st.integers(1, 3),
    biased=st.booleans(),
    relu=st.booleans(),
)
def test_winograd_agrees_with_the_direct_sum(
    options, form, layout, padding, image_size, channels, batches, biased, relu
):
    algorithm, size = form
    shapes = (batches, channels[1], *image_size), (*channels, size, size), channels[0]
    images, weights, bias = normal(image_size, *shapes)
    check(Conv2d(1, padding, layout, algorithm, relu), images, weights, *[bias] * biased, **options)


@for_each_algorithm
def test_tiny_images_are_right_or_refused(algorithm, size):
    for height, width, padding in itertools.product([1, 2, 3, 5, 7, 17], [1, 2, 3, 5, 7, 17], [0, 1]):
        images, weights = normal([height, width], (1, 2, height, width), (3, 2, size, size))
        op = Conv2d(padding=padding, algorithm=algorithm)
        if min(height, width) + 2 * padding >= size:
            check(op, images, weights)
        else:
            with pytest.raises(InvalidJobError, match="no output element exists"):
                run(op, images, weights)


@pytest.mark.mostly_slow
@for_each_product
@pytest.mark.parametrize(
    ("algorithm", "size", "channels"),
    [*((*each, 256) for each in ALGORITHMS), ("winograd4", 3, 4096), ("winograd4", 5, 1024)],
)
def test_error_stays_under_the_bound(options, algorithm, size, channels):
    images, weights = normal(0, (1, channels, 12, 12), (16, channels, size, size))
    check(Conv2d(padding=size // 2, algorithm=algorithm), images, weights, **options)


@for_each_algorithm
@pytest.mark.parametrize(("batches", "in_channels", "out_channels"), [(0, 2, 3), (2, 0, 3), (2, 2, 0)])
def test_empty_axes(algorithm, size, batches, in_channels, out_channels):
    inputs = normal(0, (batches, in_channels, 6, 7), (out_channels, in_channels, size, size), out_channels)
    expected = np.broadcast_to(inputs[2][:, None, None], (batches, out_channels, 7 - size, 8 - size))
    assert_same(run(Conv2d(algorithm=algorithm), *inputs), expected)


@for_each_product
def test_direct_keeps_a_nan_to_the_windows_that_hold_it(options):
    images, weights = normal(0, (1, 3, 9, 9), (2, 3, 3, 3))
    images[0, 0, 4, 4] = np.nan
    actual = run(Conv2d(padding=1, algorithm="direct", relu=True), images, weights, **options)
    assert_same(np.isnan(actual), np.isnan(convolve(images, weights, padding=1)))


@for_each_product
@pytest.mark.parametrize("algorithm", ["winograd4", "direct"])
@pytest.mark.parametrize("constants", [(), (1, 2), (1,), (0,), (0, 1, 2)])
def test_gathers_and_splits(options, algorithm, constants):
    jobs = [normal(seed, (3, 5, 7, 9), (19, 5, 3, 3), 19) for seed in range(3)]
    shared = {position: constant(jobs[0][position]) for position in constants}
    jobs = [tuple(shared.get(position, array) for position, array in enumerate(job)) for job in jobs]
    assert_gathers_and_splits(Conv2d(padding=1, algorithm=algorithm), jobs, **options)


@for_each_algorithm
def test_constant_weights_are_prepared_once_for_any_images(algorithm, size):
    weights = constant(*normal(0, (4, 4, size, size)))
    prepared = set()
    for jobs, layout, shape in [(1, "NCHW", (1, 4, 8, 8)), (7, "NHWC", (2, 30, 9, 4))]:
        plan = record(Conv2d(1, 1, layout, algorithm), *normal(0, shape), weights, jobs=jobs).plan
        assert len(plan.launches) == (2 if algorithm == "direct" else 3)
        prepared |= {resident.digest for resident in plan.residents if isinstance(resident, Derived)}
    assert len(prepared) == 1


@pytest.mark.parametrize(
    ("channels", "size", "stride", "expected"),
    [(256, 3, 1, True), (64, 5, 1, True), (256, 3, 2, False), (256, 1, 1, False), (1, 3, 1, False)],
)
def test_auto_takes_winograd_where_it_saves_work(channels, size, stride, expected):
    inputs = normal(0, (1, channels, 16, 16), (channels, channels, size, size))
    launches = record(Conv2d(stride), *inputs).plan.launches
    assert any(launch.program.name == "Winograd" for launch in launches) == expected


def test_equal_arguments_make_equal_operators():
    assert len({Conv2d(2, 1), Conv2d((2, 2), [1, 1]), Conv2d(np.int64(2), np.array([1, 1]))}) == 1


IMAGES, WEIGHTS = (1, 3, 8, 8), (4, 3, 3, 3)


@pytest.mark.parametrize(
    ("op", "shapes", "message"),
    [
        (Conv2d(stride=0), [IMAGES, WEIGHTS], "stride is 0"),
        (Conv2d(stride=1.5), [IMAGES, WEIGHTS], "stride is 1.5"),
        (Conv2d(padding="same"), [IMAGES, WEIGHTS], "padding is 'same'"),
        (Conv2d(padding=(1, 1, 1, 1)), [IMAGES, WEIGHTS], r"padding is \(1, 1, 1, 1\)"),
        (Conv2d(layout="nchw"), [IMAGES, WEIGHTS], "layout is 'nchw'"),
        (Conv2d(algorithm="fft"), [IMAGES, WEIGHTS], "algorithm is 'fft'"),
        (Conv2d(relu="yes"), [IMAGES, WEIGHTS], "relu is 'yes'"),
        (Conv2d(2, algorithm="winograd4"), [IMAGES, WEIGHTS], "needs a stride of 1, not 2"),
        (Conv2d(algorithm="winograd2"), [IMAGES, (4, 3, 5, 5)], "no form for 5 x 5 filters"),
        (Conv2d(algorithm="winograd4"), [(1, 3000, 8, 8), (4, 3000, 5, 5)], "beyond 1024 input channels"),
        (Conv2d(), [IMAGES[1:], WEIGHTS], r"pass image\[None\]"),
        (Conv2d(layout="NHWC"), [IMAGES, WEIGHTS], "for 3 input channels, but images .* have 8"),
        (Conv2d(), [IMAGES, (4, 3, 3)], r"weights has shape \(4, 3, 3\)"),
        (Conv2d(), [IMAGES, (4, 3, 0, 3)], "at least 1 x 1"),
        (Conv2d(), [IMAGES, WEIGHTS, (3,)], r"bias has shape \(3,\); it must be \(4,\)"),
        (Conv2d(), [IMAGES, (2**31, 3, 3, 3)], "each size must be at most"),
        (Conv2d(), [IMAGES], "takes 2 or 3 inputs"),
    ],
)
def test_refusals(op, shapes, message):
    with pytest.raises(InvalidJobError, match=message):
        op.validate(*(TensorInfo(shape, "float32") for shape in shapes))


@pytest.mark.parametrize("name", ["images", "weights", "bias"])
def test_refuses_other_dtypes(name):
    shapes = {"images": IMAGES, "weights": WEIGHTS, "bias": 4}
    with pytest.raises(InvalidJobError, match=f"{name} is float64; it must be float32"):
        Conv2d().validate(*(TensorInfo(shapes[each], "f8" if each == name else "f4") for each in shapes))
