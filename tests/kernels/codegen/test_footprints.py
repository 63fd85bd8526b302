"""The tiled skeleton, on each of its methods and for each way that an array's axes can lie."""

import numpy as np
import pytest
from scipy import ndimage

from clspool import kernels as k
from clspool.kernels.graph.nodes import Filter
from tests.kernels.codegen.filter_cases import apply, random_filter
from tests.kernels.codegen.footprint_cases import Case, assert_case, ball, box, method_of, scattered
from tests.kernels.harness import assert_gathers_and_splits, assert_same, random_array, record, run

slow = pytest.mark.slow

LINES = [(4300,), (1,), (2,), (37,)]
IMAGES = [(70, 45), (3, 530), (1, 1), (2, 5), (40, 1), (1, 33)]
WIDE_IMAGES = [(101, 150), *IMAGES[1:]]  # one of a GPU's tiles has all its halo inside
COLOURS = [(67, 70, 3), (1, 1, 3), (2, 530, 3)]
VOLUMES = [(19, 35, 70), (1, 1, 5), (2, 3, 270), (9, 1, 6)]


def case(kind, shapes, *arguments, marks=slow):
    return pytest.param(kind, Case(*arguments), shapes, marks=marks, id=f"{kind}-{Case(*arguments)}")


@pytest.mark.parametrize(
    ("kind", "case", "shapes"),
    [
        case("cpu", IMAGES, "network", "rank", box(3, 3), "float32", marks=()),
        case("cpu", IMAGES, "runs", "rank", box(17, 16), "uint8", marks=()),
        case("cpu", IMAGES, "slide", "rank", ball(7), "float32", marks=()),
        case("cpu", IMAGES, "layers", "minimum", ball(15), "uint16", marks=()),
        case("cpu", VOLUMES, "runs", "correlate", scattered(3, 7, 4), "uint8", "float32", marks=()),
        case("gpu", WIDE_IMAGES, "layers", "maximum", ball(9), "float32", marks=()),
        case("cpu", COLOURS, "network", "rank", box(5, 5, 1), "uint8"),
        case("cpu", VOLUMES, "network", "rank", ball(1, 3), "int64"),
        case("cpu", LINES, "network", "rank", box(6), "float16"),
        case("cpu", IMAGES, "runs", "rank", box(12, 12), "bool"),
        case("cpu", COLOURS, "slide", "rank", box(1, 201, 1), "int16"),
        case("cpu", LINES, "slide", "rank", box(150), "uint16"),
        case("cpu", VOLUMES[1:], "slide", "rank", box(5, 6, 5), "float64"),
        case("cpu", COLOURS, "layers", "maximum", ball(8)[..., None], "bool"),
        case("cpu", VOLUMES, "layers", "maximum", ball(4, 3), "float64"),
        case("cpu", IMAGES, "runs", "maximum", scattered(4, 5), "int8", None, True),
        case("cpu", IMAGES, "runs", "minimum", ball(2), "float32", None, True),
        case("cpu", COLOURS, "runs", "average", box(13, 6, 1), "uint16", "float32"),
        case("cpu", [(3, 9, 4, 40), (1, 1, 1, 5)], "runs", "add", box(1, 3, 1, 2), "int16", "int32"),
        case("cpu", [(9, 10, 11, 6), (1, 2, 1, 5)], "runs", "correlate", box(2, 3, 3, 1), "float64"),
        case("cpu", [(9, 10, 37), (1, 2, 5)], "layers", "minimum", ball(2)[..., None], "uint32"),
        case("gpu", WIDE_IMAGES, "network", "rank", box(3, 3), "uint8"),
        case("gpu", VOLUMES, "network", "rank", ball(1, 3), "float32"),
        case("gpu", LINES, "runs", "rank", box(150), "uint32"),
        case("gpu", IMAGES, "runs", "rank", ball(7), "int16"),
        case("gpu", COLOURS, "layers", "minimum", ball(8)[..., None], "bool"),
        case("gpu", VOLUMES, "runs", "average", box(3, 7, 2), "uint8", "float32"),
        case("gpu", [(3, 9, 4, 40), (1, 1, 1, 5)], "runs", "maximum", scattered(1, 3, 1, 4), "uint8", None, True),
        case("gpu", [(9, 10, 11, 6), (1, 2, 1, 5)], "runs", "correlate", box(2, 3, 3, 1), "int32", "int64"),
    ],
)
def test_a_filter_equals_numpy(kind, case, shapes):
    assert_case(case, shapes, kind=kind)


@slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_a_rank_passes_over_the_bits_that_are_all_alike(kind):
    rng, detail = np.random.default_rng(0), Filter("rank", (12, 12), (6, 6), ("mirror",) * 2, rank=50)
    x, options = rng.integers(-100, 100, (30, 50), np.int8), {"kind": kind}
    assert method_of(detail, x, **options) == "runs"
    for each in (x, x * 0 - 3, x & 0x12, x | -0x70, x & -0x7F):
        actual = run(k.pipeline(lambda x: apply(x, detail)), each, **options)
        assert_same(actual, ndimage.rank_filter(each, 50, 12, mode="mirror"))


@slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_neighbours_are_fused_in_and_jobs_share_the_launch(kind):
    rng = np.random.default_rng(0)
    detail = random_filter(rng, "rank", (3, 4))

    def outliers(x, y):
        median = apply(x ^ y, detail)
        return median, x > median

    jobs = [tuple(random_array(rng, (2, 70, 45), np.int16)) for _ in range(3)]
    assert len(record(k.pipeline(outliers), *jobs[0], kind=kind).plan.launches) == 1
    assert_same(run(k.pipeline(outliers), *jobs[0], kind=kind), outliers(*jobs[0]))
    assert_gathers_and_splits(k.pipeline(outliers), jobs, kind=kind)


@slow
def test_a_small_device_gets_small_tiles_and_groups():
    assert_case(Case("layers", "minimum", ball(6), "int16"), IMAGES, kind="gpu", local_memory=4096, max_local_size=24)


@slow
def test_a_cpu_without_wide_vectors_counts_in_bytes_too():
    assert_case(Case("runs", "rank", box(12, 13), "int8"), IMAGES, kind="cpu", features=frozenset())


@pytest.mark.parametrize(
    ("sizes", "options"), [((2, 2, 2, 2), {}), ((200, 200), {}), ((31, 31), {"kind": "gpu", "local_memory": 2048})]
)
def test_what_does_not_fit_is_left_to_the_general_skeleton(sizes, options):
    detail = random_filter(np.random.default_rng(0), "rank", sizes)
    assert method_of(detail, np.zeros((5,) * len(sizes), np.float32), **options) is None


def test_sizes_origins_and_modes_compile_nothing():
    rng, case = np.random.default_rng(0), Case("slide", "rank", ball(7), "float32")
    pipelines = [k.pipeline(lambda x, detail=case.detail(rng): apply(x, detail)) for _ in IMAGES]  # noqa: B008
    plans = [record(each, np.zeros(shape, "f4")).plan for each, shape in zip(pipelines, IMAGES, strict=True)]
    assert len({plan.launches[0].program.source for plan in plans}) == 1
