"""Zarr arrays, HDF5 datasets and the like, as inputs and as `out`."""

import threading

import numpy as np
import pytest
import trio
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage as scipy_ndimage

import clspool
from clspool import kernels as k
from clspool.engine.stored import WriteError
from clspool.kernels import ndimage
from tests.commands.support import noise
from tests.engine.helpers import DEVICE, INCREMENT, collect, until

MEMORY = 1 << 19
LARGE, SMALL = noise(70, 100, 90) // 2, noise(5, 6, 7) // 2


class Store:
    """An array that can only be sliced. It notes each slice's size and thread, and calls `hook` first."""

    def __init__(self, array, hook=lambda: None):
        self.array, self.shape, self.dtype, self.chunks = array.copy(), array.shape, array.dtype, (16,) * array.ndim
        self.hook, self.sizes, self.threads = hook, [], set()

    def __getitem__(self, index):
        self.hook()
        self.sizes.append(self.array[index].size)
        self.threads.add(threading.current_thread())
        return self.array[index].copy()

    def __setitem__(self, index, value):
        self[index]
        self.array[index] = value


def failing():
    raise OSError("the disk is gone")


@pytest.fixture
async def engine():
    async with clspool.open_engine(DEVICE, memory_limit=MEMORY) as engine:
        yield engine


@pytest.fixture
def zarr():
    return pytest.importorskip("zarr")


async def test_it_is_read_and_written_once_in_parts_and_off_the_trio_thread(engine):
    source, out = Store(LARGE.astype(">i2")), Store(np.zeros(LARGE.shape, ">i2"))
    assert await engine.run(INCREMENT, source, out=out) is out
    assert_array_equal(out.array, LARGE + 1)
    for store in (source, out):
        assert sum(store.sizes) == LARGE.size > 4 * max(store.sizes)
        assert threading.current_thread() not in store.threads


@pytest.mark.parametrize("copy", [False, True])
async def test_every_way_to_submit(engine, copy):
    arrays = [SMALL, LARGE, SMALL, SMALL[:0], SMALL[0, 0, 0, ...], SMALL]
    stores = [Store(each) for each in arrays]
    results = await collect(engine, INCREMENT, [SMALL, *stores, SMALL], copy=copy)
    results += await collect(engine, INCREMENT, range(len(stores)), load=stores.__getitem__, copy=copy)
    async with engine.open_channels() as (jobs, received):
        for store in stores:
            await jobs.send(clspool.Job(INCREMENT, store, copy=copy))
            results.append(await received.receive())
    outputs = [each.unwrap() for each in results] + [await engine.run(INCREMENT, each, copy=copy) for each in stores]
    for output, array in zip(outputs, [SMALL, *arrays, SMALL, *arrays * 3], strict=True):
        assert_array_equal(output, array + 1, strict=True)
    assert all(threading.current_thread() not in each.threads for each in stores)
    assert engine.statistics().jobs_done == len(outputs)


@pytest.mark.parametrize("isolate", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_blocking_between_hdf5_and_sharded_zarr(zarr, tmp_path, isolate):
    h5py = pytest.importorskip("h5py")
    out = zarr.create_array(tmp_path / "out", shape=LARGE.shape, dtype="u1", chunks=(7, 25, 15), shards=(35, 50, 45))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        large, small = (
            file.create_dataset("large", data=LARGE, chunks=(9, 11, 13)),
            file.create_dataset("s", data=SMALL),
        )
        with clspool.open_blocking(DEVICE, memory_limit=MEMORY, isolate=isolate) as engine:
            assert engine.submit(INCREMENT, large, out=out).result() is out
            assert_array_equal(out[...], LARGE + 1)
            engine.run(INCREMENT, out, out=large)
            assert_array_equal(large, LARGE + 2)
            engine.run(INCREMENT, LARGE, out=large)
            assert_array_equal(next(engine.map(INCREMENT, [large])).unwrap(), LARGE + 2)
            for _ in range(5):
                engine.run(INCREMENT, small, out=small)
            assert_array_equal(engine.run(INCREMENT, small), SMALL + 6)


async def test_tiles_that_share_a_shard_lose_nothing(engine, zarr, tmp_path, monkeypatch):
    monkeypatch.setattr("clspool.engine.dispatch.tiles._TILE_BYTES", 1 << 17)
    out = zarr.create_array(tmp_path, shape=LARGE.shape, dtype="u1", chunks=(35, 50, 45), shards=LARGE.shape)
    await engine.run(INCREMENT, LARGE, out=out)
    assert_array_equal(out[...], LARGE + 1)


@pytest.mark.parametrize("kind", ["zarr", "h5py"])
async def test_out_may_be_the_input_opened_again(engine, tmp_path, kind):
    library = pytest.importorskip(kind)
    if kind == "zarr":
        library.create_array(tmp_path / "a", data=LARGE, chunks=(10, 50, 45))
        (tmp_path / "link").symlink_to("a")
        source, out = library.open(tmp_path / "a", mode="r"), library.open(tmp_path / "link", mode="r+")
    else:
        source = library.File(tmp_path / "a", "w").create_dataset("x", data=LARGE)
        out = library.File(tmp_path / "a", "r+")["x"]
    assert await engine.run(k.pipeline(lambda x: x[::-1]), source, out=out) is out
    assert_array_equal(out[...], LARGE[::-1])


@pytest.mark.slow
async def test_stages_read_it_again_and_keep_nothing_large(engine):
    @k.pipeline
    def centred(x, dark, gain):
        x = (x.astype(np.float32) - dark) * gain
        return {"centred": x - x.mean(), "mean": x.mean(), "top": x.max(0)}

    expected = centred.__wrapped__(LARGE, LARGE[0, 0], 2)
    source, out = Store(LARGE), {name: Store(np.zeros_like(each)) for name, each in expected.items()}
    assert await engine.run(centred, source, Store(LARGE[0, 0]), 2, out=out) == out
    for name, store in out.items():
        assert_allclose(store.array, expected[name], atol=1e-3)
    assert max(source.sizes + out["centred"].sizes) < LARGE.size // 2
    assert sum(source.sizes) <= 3 * LARGE.size


@pytest.mark.slow
async def test_a_filter_has_its_halo_on_every_side(engine):
    volume = LARGE.astype(np.float32)
    source, out = Store(volume), Store(volume * 0)
    await engine.run(k.pipeline(lambda x: ndimage.gaussian_filter(x, 1)), source, out=out)
    assert_allclose(out.array, scipy_ndimage.gaussian_filter(volume, 1), rtol=1e-5)
    assert max(source.sizes) < volume.size // 4


async def test_a_job_that_cannot_be_cut_is_read_only_if_it_fits(engine):
    source = "kernel void first(global const uchar *x, global uchar *y) { y[0] = x[0]; }"
    first = k.CustomKernel(source, "first", outputs=lambda x: k.TensorInfo(1, "uint8"), global_size=(1,))
    assert await engine.run(first, Store(LARGE[:20])) == LARGE[0, 0, 0]
    with pytest.raises(clspool.InvalidJobError, match="cannot be cut"):
        await engine.run(first, Store(LARGE, failing))


@pytest.mark.parametrize("array", [SMALL, LARGE], ids=["small", "large"])
async def test_a_failing_store_fails_its_job_alone(engine, array):
    before, failed, after = await collect(engine, INCREMENT, [Store(array), Store(array, failing), array])
    assert isinstance(failed.error, clspool.FormatError)
    assert "input 0 cannot be read: OSError: the disk is gone" in str(failed.error)
    assert_array_equal([before.unwrap(), after.unwrap()], [array + 1] * 2)
    with pytest.raises(WriteError, match="out cannot be written: OSError: the disk is gone") as caught:
        await engine.run(INCREMENT, array, out=Store(array, failing))
    assert isinstance(caught.value.__cause__, OSError)
    assert engine.statistics().jobs_failed == 2


async def test_refusals(engine, zarr, tmp_path):
    h5py = pytest.importorskip("h5py")
    zarr.create_array(tmp_path / "z", data=SMALL)
    with h5py.File(tmp_path / "h", "w") as file:
        closed = file.create_dataset("x", data=SMALL)
    with h5py.File(tmp_path / "h") as file:
        for source, out, message in [
            (SMALL, zarr.open(tmp_path / "z", mode="r"), "out is read-only"),
            (SMALL, file["x"], "out is read-only"),
            (SMALL, Store(SMALL[1:]), r"out is uint8 \(4, 6, 7\)"),
            (Store(np.array(["text"])), None, "input 0 has dtype <U4"),
            (closed, None, "input 0 is a Dataset that cannot be used"),
        ]:
            with pytest.raises(clspool.InvalidJobError, match=message):
                await engine.run(INCREMENT, source, out=out)
    shrunk = Store(LARGE)
    shrunk.array = LARGE[:-1]
    with pytest.raises(clspool.FormatError, match="resized"):
        await engine.run(INCREMENT, shrunk)


async def test_a_read_that_hangs_can_time_out(engine):
    released = threading.Event()
    for array in (SMALL, LARGE):
        with pytest.raises(clspool.JobTimeoutError):
            await engine.run(INCREMENT, Store(array, released.wait), timeout=0.05)
    released.set()


async def test_nothing_is_written_after_a_cancellation(engine):
    reached, released = threading.Event(), threading.Event()
    out = Store(LARGE * 0, lambda: reached.set() or released.wait(60))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: engine.run(INCREMENT, Store(LARGE), out=out))
        await until(reached.is_set)
        nursery.cancel_scope.cancel()
        released.set()
    written = sum(out.sizes)
    assert_array_equal(await engine.run(INCREMENT, Store(LARGE)), LARGE + 1)
    assert 0 < written == sum(out.sizes) < LARGE.size


async def test_prepare_reads_little_and_explain_nothing(engine):
    source = Store(np.tile(LARGE, (4, 1, 1)))
    assert "uint8 (280, 100, 90)" in clspool.explain(INCREMENT, source, device=DEVICE)
    assert not source.sizes
    await engine.prepare(INCREMENT, source)
    await engine.prepare(INCREMENT, Store(SMALL))
    assert 0 < sum(source.sizes) < source.array.size // 2
    built = engine.statistics().programs_built
    await engine.run(INCREMENT, source)
    await engine.run(INCREMENT, Store(SMALL))
    assert (engine.statistics().programs_built, engine.statistics().jobs_done) == (built, 2)
