from collections import deque

import numpy as np
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

import clspool
from clspool import kernels as k
from clspool.engine.dispatch import cutting
from clspool.engine.dispatch.admission import Admission
from clspool.engine.dispatch.pieces import Pieces, host_values
from clspool.kernels.authoring.tensor import NUMBER_INFOS
from clspool.kernels.graph import boxes
from clspool.kernels.graph.stages import Limits, plan_stages
from clspool.kernels.tracing.cutting import graph_for
from tests.engine.helpers import DEVICE, INCREMENT, SPIN, collect, edges, settled
from tests.kernels.harness import assert_same, random_array, run
from tests.kernels.operators.imaging.neighbourhoods import BORDERS

RNG = np.random.default_rng(0)


def edges_with(border):
    options = {"border": border, "constant": 9}
    return k.pipeline(lambda image: k.MagnitudePhase()(*k.Sobel3x3(**options)(k.Gaussian3x3(**options)(image))))


async def assert_split_equals_whole(op, *inputs, memory_limit=1 << 20):
    async with clspool.open_engine(DEVICE) as engine:
        whole = await engine.run(op, *inputs)
    async with clspool.open_engine([DEVICE] * 2, memory_limit=memory_limit) as engine:
        assert_same(await engine.run(op, *inputs), whole)
        statistics = engine.statistics()
        assert (statistics.jobs_done, statistics.jobs_failed) == (1, 0)
        assert statistics.downloads > 1
        assert all(slot.worker.backend.memory.peak <= memory_limit for slot in engine._dispatcher.slots)
    return statistics


@pytest.mark.mostly_slow
@pytest.mark.parametrize("border", BORDERS)
async def test_edges_under_one_mebibyte(border):
    statistics = await assert_split_equals_whole(edges_with(border), random_array(RNG, (2049, 2051), "uint8"))
    assert all(worker.jobs_done for worker in statistics.workers)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("shape", [(2, 300_001), (300_001, 2), (3, 5, 40_001), (9000, 7, 9)])
async def test_awkward_shapes(shape):
    await assert_split_equals_whole(edges, random_array(RNG, shape, "uint8"))


@pytest.mark.slow
async def test_a_wide_halo_does_not_shred_the_job():
    op = k.SimpleKernel("at(-95, 95) - at(95, -95)", border_size=95)
    statistics = await assert_split_equals_whole(op, random_array(RNG, (600, 600), "float32"))
    assert statistics.downloads < 30


@pytest.mark.slow
async def test_a_pipeline_that_reads_its_shape_and_captures_an_image():
    dark = random_array(RNG, (700, 900), "int16")

    @k.pipeline
    def corrected(image):
        scaled = k.SimpleKernel(f"x + {image.shape[0]}", dtype="int16")(edges(image)[0])
        return k.MagnitudePhase(phase=None)(scaled, INCREMENT(dark)), image

    await assert_split_equals_whole(corrected, random_array(RNG, (700, 900), "uint8"))


async def test_products_by_rows_and_convolutions_by_batch():
    a, b = random_array(RNG, (9001, 130), "uint8"), random_array(RNG, (130, 70), "uint8")
    await assert_split_equals_whole(k.MatMulInteger(3, 5), a, b)
    images, weights = (random_array(RNG, (90, 8, 20, 20), "float32"), random_array(RNG, (8, 8, 3, 3), "float32"))
    await assert_split_equals_whole(k.Conv2d(padding=1), images, clspool.constant(weights))


@pytest.mark.parametrize("wrap", [np.asarray, clspool.constant])
async def test_a_product_whose_b_does_not_fit_uploads_it_once(wrap):
    a, b = random_array(RNG, (8, 64), "uint8"), random_array(RNG, (64, 20_000), "uint8")
    async with clspool.open_engine(DEVICE, memory_limit=1 << 20) as engine:
        assert_same(await engine.run(k.MatMulInteger(), a, wrap(b)), a.astype(np.int32) @ b)
        assert engine.statistics().bytes_uploaded < 1.5 * b.nbytes


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("rows", "wrap"), [(1, clspool.constant), (130, clspool.constant), (130, np.asarray)])
async def test_a_b_that_cannot_stay_on_the_device_does_not_shred_the_job(rows, wrap):
    a, b = random_array(RNG, (rows, 2500), "uint8"), random_array(RNG, (2500, 130), "uint8")
    async with clspool.open_engine(DEVICE, memory_limit=1 << 18) as engine:
        assert_same(await engine.run(k.MatMulInteger(), a, wrap(b)), a.astype(np.int32) @ b)
        assert engine.statistics().downloads < 20 + 5 * rows


@k.pipeline
def uneven(wide, narrow):
    """Inputs and outputs of different sizes, with a cropping and a reflecting stencil between them."""
    gx, _ = k.Sobel3x3(border="undefined")(k.Gaussian3x3(border="reflect")(wide))
    _, gy = k.Sobel3x3(border="reflect")(narrow)
    return k.MagnitudePhase(phase=None)(gx, gy), k.Gaussian3x3()(wide)


def run_boxes(op, inputs, choose_boxes):
    """Run the boxes that are chosen for each stage, without an engine."""
    job = Admission().admit(op, inputs)
    graph = graph_for(op, job.type.signature.inputs)
    out = tuple(np.full(info.shape, 77, info.dtype) for info in job.type.outputs)
    values = host_values(job, graph, out)
    for stage in plan_stages(graph, Limits(1 << 30, 0)):
        pieces = Pieces(op.label, stage, values, 1 << 30)
        pieces.waiting = deque(choose_boxes(stage.whole.box))
        while pieces.waiting:
            piece, operator, arrays = pieces.take()
            outputs = run(operator, *arrays)
            pieces.fill(piece, outputs if isinstance(outputs, tuple) else (outputs,))
    return out


@settings(max_examples=10)
@given(st.integers(3, 30), st.integers(3, 30), st.lists(st.tuples(st.integers(0, 1), st.integers(2, 4)), max_size=2))
@pytest.mark.slow
def test_any_sequence_of_cuts_reassembles(height, width, cuts):
    def choose_boxes(whole):
        chosen = [whole]
        for axis, count in cuts:
            chosen = [part for box in chosen for part in boxes.split(box, axis, min(count, len(box[axis])))]
        return chosen

    rng = np.random.default_rng([height, width])
    inputs = random_array(rng, (height, width), "uint8"), random_array(rng, (height - 2, width - 2), "uint8")
    assert_same(run_boxes(uneven, inputs, choose_boxes), run(uneven, *inputs))


def test_a_pipelines_cuts_add_up_its_halos():
    image, smaller = k.TensorInfo((9, 8), "uint8"), k.TensorInfo((7, 6), "uint8")
    assert uneven.cuts(image, smaller) == (k.Cut((0, 0), (0, 0), 1, 3), k.Cut((1, 1), (1, 1), 1, 3))
    assert edges.cuts(k.TensorInfo((1, 2, 5), "uint8"))[:2] == (k.Cut((0,), (0, 0)), k.Cut((1,), (1, 1), 2, 2))
    assert k.pipeline(lambda x: k.Dilate()(x.reshape(9, 4, 2))).cuts(image) == (k.Cut((0,), (0,)),)
    assert k.pipeline(lambda gain, x: x[::-1] * gain).cuts(NUMBER_INFOS[int], image) == (k.Cut((None, 1), (1,)),)


async def test_mapped_files_and_an_out_that_is_the_input(tmp_path):
    image = random_array(RNG, (1500, 1000), "uint8")
    np.save(tmp_path / "in.npy", image)
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", np.uint8, image.shape)
    expected = run(k.Gaussian3x3(), image)
    async with clspool.open_engine(DEVICE, memory_limit=1 << 20) as engine:
        assert await engine.run(k.Gaussian3x3(), np.load(tmp_path / "in.npy", mmap_mode="r"), out=out) is out
        await engine.run(k.Gaussian3x3(), image, out=image)
        reading, writing = (np.load(tmp_path / "in.npy", mmap_mode=mode) for mode in ("r", "r+"))
        assert_same(np.asarray(await engine.run(k.Gaussian3x3(), reading[:], out=writing)), expected)
    assert_same((np.load(tmp_path / "out.npy"), image), (expected, expected))


async def test_large_and_small_jobs_share_a_map():
    items = [np.full(size, index, np.int32) for index, size in enumerate([5, 400_000, 400_000, 7, 900_000])]
    async with clspool.open_engine(DEVICE, memory_limit=1 << 20) as engine:
        for item, result in zip(items, await collect(engine, INCREMENT, items), strict=True):
            assert_same(result.unwrap(), item + 1)
        assert engine.statistics().jobs_done == 5


async def test_what_cannot_be_cut_is_refused_with_the_sizes():
    async with clspool.open_engine(DEVICE, memory_limit=1 << 20) as engine:
        for op, inputs in [
            (SPIN, [np.zeros(1 << 20, np.int32)]),
            (k.pipeline(lambda x: x[x]), [np.zeros(1 << 20, np.int32)]),
            (k.Pool2d(), [np.zeros((1, 1, 1000, 1000), np.float32)]),
        ]:
            with pytest.raises(clspool.InvalidJobError, match=r"needs [\d,]+ bytes .* limited to 1,048,576"):
                await engine.run(op, *inputs)
        assert engine.statistics().jobs_failed == 3


async def test_a_split_job_can_time_out_or_be_cancelled():
    large = np.zeros(100 << 20, np.uint8)
    async with clspool.open_engine(DEVICE, memory_limit=1 << 18) as engine:
        with pytest.raises(clspool.JobTimeoutError):
            await engine.run(INCREMENT, large, timeout=0.05)
        with trio.move_on_after(0.05):
            await engine.run(INCREMENT, large)
        assert await settled(lambda: engine.statistics().bytes_uploaded) < large.nbytes


@pytest.mark.parametrize("memory_limit", [1 << 18, None], ids=["refused", "huge"])
async def test_a_timed_map_cuts_its_items(monkeypatch, memory_limit):
    if memory_limit is None:
        monkeypatch.setattr(cutting, "_HUGE_BYTES", 1 << 18)
        monkeypatch.setattr(cutting, "_PIECE_BYTES", 1 << 18)
    items = [np.full(1 << 18, number, np.int32) for number in range(6)]
    async with clspool.open_engine(DEVICE, memory_limit=memory_limit) as engine:
        results = await collect(engine, INCREMENT, items, timeout=60)
    assert [result.id for result in results] == list(range(6))
    assert_same(tuple(result.unwrap() for result in results), tuple(item + 1 for item in items))


async def test_the_pieces_of_an_item_share_its_timeout():
    async with clspool.open_engine(DEVICE, memory_limit=1 << 18) as engine:
        await engine.run(INCREMENT, np.zeros(1 << 20, np.uint8))
        (result,) = await collect(engine, INCREMENT, [np.broadcast_to(np.uint8(0), 1 << 30)], timeout=0.1)
    assert isinstance(result.error, clspool.JobTimeoutError)


@pytest.mark.slow
@pytest.mark.parametrize("cut", [True, False])
async def test_beyond_two_gibibytes(engine, cut, monkeypatch):
    if not cut:
        monkeypatch.setattr("clspool.engine.dispatch.cutting._HUGE_BYTES", 1 << 40)
    x = np.zeros(2**31 + 17, np.uint8)
    places = [0, 2**31 - 1, 2**31, 2**31 + 1, 2**31 + 16]
    x[places] = [10, 20, 30, 40, 50]
    result = await engine.run(INCREMENT, x)
    assert result[places].tolist() == [11, 21, 31, 41, 51]
    result[places] = 1
    assert result.min() == result.max() == 1


def test_a_narrow_piece_is_not_taken_for_colour():
    op = k.pipeline(lambda a, b: k.Dilate()(k.MatMul()(a, b)))
    graph = graph_for(op, [k.TensorInfo((1, 2, 3000), "float32"), k.TensorInfo((3000, 30), "float32")])
    (stage,) = plan_stages(graph, Limits(1 << 30, 0))
    for width in (1, 2):
        ((part,),) = stage.piece((range(1), range(2), range(9, 9 + width))).parts
        assert part.node.shape == (1, 2, width + 2)
