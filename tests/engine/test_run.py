import gc
import weakref

import cv2
import numpy as np
import pyopencl as cl
import pytest
import trio
import trio.testing

import clspool
from clspool import kernels as k
from tests.engine.helpers import DEVICE, INCREMENT, SPIN, collect, edges, heartbeat, spin_for, until
from tests.kernels.harness import assert_same

BASE = np.arange(6, dtype="u2").reshape(2, 3)


async def test_edges_of_photographs_agree_with_opencv_and_numpy(engine, photographs):
    border = {"borderType": cv2.BORDER_REPLICATE}
    for image, result in zip(photographs, await collect(engine, edges, photographs), strict=True):
        blurred = cv2.GaussianBlur(image, (3, 3), 0, **border)
        gx, gy = (cv2.Sobel(blurred, cv2.CV_64F, dx, 1 - dx, **border) for dx in (1, 0))
        magnitude, phase = result.unwrap()
        assert_same(magnitude, np.rint(np.hypot(gx, gy)).astype(np.int16))
        assert abs((phase - np.arctan2(gy, gx) * 128 / np.pi + 128) % 256 - 128).max() < 0.51


async def test_intermediates_stay_on_the_device(engine):
    await engine.run(edges, np.zeros((64, 64), np.uint8))
    statistics = engine.statistics()
    assert (statistics.uploads, statistics.downloads) == (1, 1)
    assert (statistics.bytes_uploaded, statistics.bytes_downloaded) == (4096, 3 * 4096)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("tiles", [(1, 1), (1100, 1100)], ids=["tiny", "large"])
async def test_any_layout_gives_numpys_answer(engine, tiles):
    base = np.tile(BASE, tiles)
    unaligned = np.frombuffer(b"\0" + base.tobytes(), "u2", offset=1).reshape(base.shape)
    layouts = [np.asfortranarray(base), base[::-1, ::-1], np.repeat(base, 2, 1)[:, ::2], base.astype(">u2"), unaligned]
    layouts += [np.broadcast_to(base[0], base.shape), base.astype(">u2").T, base]
    for array, result in zip(layouts * 3, await collect(engine, INCREMENT, layouts * 3), strict=True):
        assert_same(result.unwrap(), (array + 1).astype("u2"))


async def test_read_only_and_mapped_inputs_give_writable_results(engine, tmp_path):
    np.save(tmp_path / "a.npy", np.tile(BASE, (300, 300)))
    for array in (np.load(tmp_path / "a.npy", mmap_mode="r"), np.frombuffer(BASE.tobytes(), "u2")):
        result = await engine.run(INCREMENT, array)
        result += 1
        assert type(result) is np.ndarray
        np.testing.assert_array_equal(result, array + 2)


@pytest.mark.parametrize("value", [np.zeros((0, 3), "u2"), np.array(4, "u2"), np.uint16(4)])
async def test_empty_and_zero_dimensional_arrays(engine, value):
    for result in await collect(engine, INCREMENT, [value] * 5):
        assert isinstance(result.unwrap(), np.ndarray)
        assert_same(result.unwrap(), np.asarray(value + np.uint16(1)))


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        (INCREMENT, [[1, 2]], {}, "input 0 is a list, not a NumPy array"),
        (INCREMENT, [np.array(["a"])], {}, "dtype <U1"),
        (INCREMENT, [np.array([None])], {}, "dtype object"),
        (INCREMENT, [np.ma.array([1])], {}, "masked array"),
        (INCREMENT, [], {}, "takes 1 input"),
        (edges, [BASE, BASE], {}, "edges: got 2 inputs"),
        (k.Sobel3x3, [BASE], {}, r"pass an instance, such as Sobel3x3\(\)"),
        (lambda x: x, [BASE], {}, "pipeline"),
        (k.Sobel3x3(border={"mode": "reflect"}), [BASE], {}, "hashable"),
        (INCREMENT, [BASE], {"priority": "high"}, "priority is 'high'"),
        (INCREMENT, [BASE], {"priority": float("nan")}, "priority is nan"),
        (INCREMENT, [BASE], {"timeout": -1}, "timeout is -1"),
        (INCREMENT, [BASE], {"out": np.empty(6, "u2")}, r"out is uint16 \(6,\); it must be uint16 \(2, 3\)"),
        (INCREMENT, [BASE], {"out": np.broadcast_to(BASE, (2, 3))}, "writable"),
        (INCREMENT, [BASE], {"out": (BASE, BASE)}, "out has 2 arrays"),
    ],
)
async def test_bad_input_is_named(engine, op, inputs, options, message):
    with pytest.raises(clspool.InvalidJobError, match=message):
        await engine.run(op, *inputs, **options)
    assert engine.statistics().jobs_failed == 1


async def test_a_broken_expression_fails_alone(engine):
    with pytest.raises(clspool.BuildError, match="oops"):
        await engine.run(k.SimpleKernel("x + oops"), BASE)
    assert_same(await engine.run(INCREMENT, BASE), BASE + 1)


async def test_out_is_filled_and_returned(engine, tmp_path):
    image = np.random.default_rng(0).integers(0, 256, (600, 500), np.uint8)
    out = np.memmap(tmp_path / "m", ">i2", "w+", shape=image.shape), np.empty((500, 600), np.uint8).T
    returned = await engine.run(edges, image, out=out)
    assert returned[0] is out[0]
    assert returned[1] is out[1]
    np.testing.assert_array_equal(out, await engine.run(edges, image))


@pytest.mark.usefixtures("gathering")
async def test_concurrent_callers_gather_and_get_their_own_answers(engine):
    async def call(value):
        assert (await engine.run(k.SimpleKernel("x + 1"), np.full(9, value, np.int32)) == value + 1).all()

    async with trio.open_nursery() as nursery:
        for value in range(1000):
            nursery.start_soon(call, value)
    assert engine.statistics().launches < 100


async def test_a_constant_is_uploaded_once_and_is_a_snapshot(engine):
    gy = np.full(5000, 4, np.int16)
    constant = clspool.constant(gy)
    gy[:] = 0
    items = [(np.full(5000, 3, np.int16), constant)] * 20
    for result in await collect(engine, k.MagnitudePhase(phase=None), items):
        assert (result.unwrap() == 5).all()
    assert engine.statistics().bytes_uploaded == 21 * gy.nbytes


async def test_steps_on_constants_alone_run_once(engine):
    background = np.full((8, 8), 3, np.int16)

    @k.pipeline
    def against_background(x):
        return k.MagnitudePhase(phase=None)(x, INCREMENT(background))

    for _ in range(5):
        assert (await engine.run(against_background, np.full((8, 8), 3, np.int16)) == 5).all()
    assert engine.statistics().launches == 6


async def test_constants_are_freed_with_their_last_reference(engine):
    memory = engine._dispatcher.slots[0].worker.backend.memory
    given, captured = (clspool.constant(np.ones(1 << 20, np.int16)) for _ in range(2))
    op = k.pipeline(lambda x, captured=captured: k.MagnitudePhase(phase=None)(x, captured))
    await engine.run(op, given)
    used, references = memory.used, [weakref.ref(given), weakref.ref(captured)]
    del given, captured, op

    def freed():
        gc.collect()
        return memory.used == used - (4 << 20)

    await until(freed)
    assert [reference() for reference in references] == [None, None]


async def test_pinned_inputs_and_results_go_back_in_without_staging(engine):
    ring = engine.empty((6, 300, 1000), np.int32)
    for round_ in range(2):
        ring[:] = np.arange(ring.size).reshape(ring.shape) + round_
        first = await collect(engine, INCREMENT, [*ring, ring[0, :, ::-1], ring.reshape(-1)[3:300_003]])
        second = await collect(engine, INCREMENT, [result.unwrap() for result in first])
        assert_same(np.array([result.unwrap() for result in second[:6]]), ring + 2)
        assert_same(second[6].unwrap(), ring[0, :, ::-1] + 2)
        assert_same(second[7].unwrap(), ring.reshape(-1)[3:300_003] + 2)


async def test_kept_results_are_never_overwritten_and_outlive_the_engine():
    async with clspool.open_engine(DEVICE) as engine:
        # Only a slice of each is kept, and there are more of them than blocks are lent.
        kept = [(await engine.run(INCREMENT, np.full(70_000, value, np.int32)))[5:9] for value in range(300)]
    gc.collect()
    assert [part.tolist() for part in kept] == [[value + 1] * 4 for value in range(300)]
    assert not kept[0].base.flags.owndata
    assert kept[-1].base.flags.owndata


async def test_a_closed_engine_lets_go_of_the_drivers_context():
    image, addend = np.ones((64, 64), np.uint8), clspool.constant(np.ones(8, np.int16))
    async with clspool.open_engine(DEVICE) as engine:
        context = cl.Context.from_int_ptr(engine._dispatcher.slots[0].worker.backend._context.int_ptr)
        for _ in range(5):
            await engine.run(k.MagnitudePhase(phase=None), np.ones(8, np.int16), addend)
        results = await collect(engine, edges, [image] * 50)
        assert context.reference_count > 1
    await until(lambda: context.reference_count == 1)
    assert len(results) == 50


async def test_a_cancelled_jobs_memory_is_not_reused_under_it(engine):
    await engine.run(SPIN, spin_for(0))
    for value in range(20):
        with trio.move_on_after(0.0005):
            await engine.run(SPIN, spin_for(0.003))
        assert (await engine.run(SPIN, np.int32([value])))[0] == value


@pytest.mark.slow
async def test_neither_a_compile_nor_a_large_job_runs_on_the_trio_thread(engine):
    large = np.ones(200 << 20, np.uint8)
    fresh = k.SimpleKernel(f"x + {np.random.default_rng().integers(1 << 30)} * 0")
    async with heartbeat() as gaps:
        result = await engine.run(fresh, large, copy=True, out=np.empty_like(large))
    assert result.all()
    assert max(cpu for cpu, _ in gaps) < 0.05


async def test_run_is_a_checkpoint(engine):
    with trio.testing.assert_checkpoints():
        await engine.run(INCREMENT, BASE)


async def test_a_users_exception_leaves_as_itself():
    with pytest.raises(KeyError) as raised:
        async with clspool.open_engine(DEVICE) as engine, engine.map(INCREMENT, [BASE]), engine.open_channels():
            raise KeyError("mine") from OSError()
    assert isinstance(raised.value.__cause__, OSError)
    with pytest.raises(clspool.Error, match="closed"):
        await engine.run(INCREMENT, BASE)


@pytest.mark.parametrize("fails", [False, True])
async def test_exit_finishes_accepted_jobs_unless_it_is_an_error(fails):
    ends = []

    async def call(engine):
        try:
            ends.append((await engine.run(SPIN, spin_for(0.02)))[0])
        except clspool.Error as error:
            ends.append(str(error))

    async with trio.open_nursery() as nursery:
        with trio.CancelScope() as scope:
            async with clspool.open_engine(DEVICE) as engine:
                for _ in range(5):
                    nursery.start_soon(call, engine)
                await trio.lowlevel.checkpoint()
                await trio.lowlevel.checkpoint()
                if fails:
                    scope.cancel()
    assert ends == ["the engine was closed before this job ended" if fails else 10_000] * 5
