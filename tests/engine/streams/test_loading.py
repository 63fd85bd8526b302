"""`map(load=...)`, unlike shapes, and inputs from other libraries."""

import array
import itertools
import threading

import numpy as np
import pytest

import clspool
from clspool import kernels as k
from clspool.kernels.authoring.dtypes import as_array
from clspool.workers.memory.staging import usable_cores
from tests.engine.helpers import DEVICE, INCREMENT, collect, edges, settled
from tests.kernels.harness import assert_same, random_array, run

X = np.arange(6, dtype=np.int32)


def row(size):
    if size == 13:
        raise FileNotFoundError("no such row")
    if size == 14:
        raise SystemExit
    return "text" if size == 15 else np.arange(size, dtype=np.int32)


def assert_rows(results, count):
    assert [result.id for result in results] == list(range(count))
    assert isinstance(results[13].error, FileNotFoundError) and "in row" in results[13].error.__notes__[0]
    assert "raised SystemExit" in str(results[14].error)
    assert "input 0 is a str" in str(results[15].error)
    for result in results[:13] + results[16:]:
        assert_same(result.unwrap(), row(result.id) + 1)


@pytest.mark.parametrize("ordered", [True, False])
async def test_an_error_in_load_belongs_to_its_item(engine, ordered):
    results = await collect(engine, INCREMENT, range(300), load=row, ordered=ordered)
    assert_rows(results if ordered else sorted(results, key=lambda result: result.id), 300)
    assert (engine.statistics().jobs_done, engine.statistics().jobs_failed) == (297, 3)


async def test_an_async_source_that_fails_does_so_after_its_loaded_items(engine):
    async def sizes():
        for size in range(40):
            yield size
        raise KeyError("the source")

    received = []
    with pytest.raises(KeyError):
        async with engine.map(INCREMENT, sizes(), load=row) as results:
            async for result in results:
                received.append(result)
    assert_rows(received, 40)


def test_load_in_a_blocking_map():
    with clspool.open_blocking(DEVICE, max_pending_jobs=7) as engine:
        assert_rows(list(engine.map(INCREMENT, range(100), load=row)), 100)
        pairs = engine.map(k.Add(), [(1, 2), (3, 4)], load=lambda pair: (X * pair[0], X * pair[1]))
        assert_same(tuple(result.unwrap() for result in pairs), (3 * X, 7 * X))
        with pytest.raises(TypeError, match="load is a str"):
            engine.map(INCREMENT, [], load="read")


async def test_loads_run_side_by_side_and_a_slow_one_delays_only_itself(engine):
    may_finish = threading.Event()

    def load(item):
        assert item or may_finish.wait(60)
        return X + item

    async with engine.map(INCREMENT, range(20), load=load, ordered=False) as results:
        assert sorted([(await results.receive()).id for _ in range(19)]) == list(range(1, 20))
        may_finish.set()
        assert_same((await results.receive()).unwrap(), X + 1)


@pytest.mark.parametrize("limit", [{"max_pending_jobs": 8}, {"max_pending_bytes": 8 * 2 * 4096}])
async def test_loading_stays_within_the_credit(limit):
    loaded = []

    def load(item):
        loaded.append(item)
        return np.zeros(1024, np.int32)

    items = itertools.count()
    async with clspool.open_engine(DEVICE, **limit) as engine, engine.map(INCREMENT, items, load=load) as results:
        for received in range(1, 30):
            await results.receive()
            assert len(loaded) <= received + 8
        assert await settled(lambda: len(loaded)) <= 29 + 8


async def test_items_that_turn_out_large_stop_the_loading():
    large = []

    def load(item):
        large.extend([item] * (item >= 3000))
        return np.zeros(8 if item < 3000 else 1 << 17, np.int32)

    async with clspool.open_engine(DEVICE, max_pending_bytes=4 << 20) as engine:  # noqa: SIM117
        async with engine.map(INCREMENT, range(5000), load=load) as results:
            assert [(await results.receive()).id for _ in range(3010)] == list(range(3010))
            assert await settled(lambda: len(large)) <= 10 + 4 + 2 * min(usable_cores() + 4, 32)


async def test_with_copy_the_items_for_a_load_may_reuse_an_array(engine):
    def frames(array):
        for value in range(50):
            array[:] = value
            yield array, b"raw"

    def load(item):
        assert item[1] == b"raw" and isinstance(item[1], bytes)
        return item[0][::2]

    results = await collect(engine, INCREMENT, frames(X.copy()), load=load, copy=True)
    with clspool.open_blocking(DEVICE) as blocking:
        results += blocking.map(INCREMENT, frames(X.copy()), load=load, copy=True)
    assert [result.unwrap()[0] for result in results] == 2 * list(range(1, 51))


async def test_with_copy_a_load_may_reuse_its_array(engine):
    own = threading.local()

    def load(item):
        own.array = getattr(own, "array", X.copy())
        own.array[:] = item
        return own.array

    results = await collect(engine, INCREMENT, range(200), load=load, copy=True)
    assert [result.unwrap()[0] for result in results] == list(range(1, 201))


@pytest.mark.mostly_slow
@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.usefixtures("gathering")
async def test_images_of_unlike_shapes_share_transfers(isolate):
    rng = np.random.default_rng(0)
    shapes = [(30 + index % 11, 90 - index % 7) for index in range(150)] + [(300, 301), (3, 20, 30), (0, 9)] * 3
    images = [random_array(rng, shapes[index], "uint8") for index in rng.permutation(len(shapes))]
    gaussian = k.Gaussian3x3()
    async with clspool.open_engine(DEVICE, isolate=isolate) as engine:
        for op in (gaussian, edges, edges):
            downloads = engine.statistics().downloads
            results = await collect(engine, op, images)
            for image, result in zip(images, results, strict=True):
                assert_same(result.unwrap(), run(op, image))
        assert engine.statistics().downloads - downloads < len(images) / 3


async def test_a_shape_that_is_too_large_is_cut_and_spares_its_batch():
    rows = [np.arange(size, dtype=np.int32) for size in (10, 8000, 20, 7000, 30) * 4]
    async with clspool.open_engine(DEVICE, memory_limit=40_000) as engine:
        for item, result in zip(rows, await collect(engine, INCREMENT, rows), strict=True):
            assert_same(result.unwrap(), item + 1)


class ByArray:
    def __array__(self, dtype=None, copy=None):
        return X


class ByDLPack:
    def __init__(self, device=(1, 0)):
        self.__dlpack_device__ = lambda: device

    def __dlpack__(self, **options):
        return X.__dlpack__(**options)


class Failing:
    def __array__(self, dtype=None, copy=None):
        raise RuntimeError("requires grad; call detach()")


@pytest.mark.parametrize("value", [ByArray(), ByDLPack(), memoryview(X)], ids=type)
async def test_foreign_arrays_are_taken_without_a_copy(engine, value):
    assert np.shares_memory(as_array(value, "it"), X)
    assert_same(await engine.run(INCREMENT, value), X + 1)
    assert_same(await engine.run(k.Add(), value, clspool.constant(value)), 2 * X)


async def test_an_input_that_cannot_be_converted_fails_alone(engine):
    items = [b"\1\2", ByDLPack((2, 0)), array.array("f", [1]), Failing(), [1, 2], bytearray(b"\7")]
    results = await collect(engine, INCREMENT, items)
    assert_same(tuple(results[i].unwrap() for i in (0, 2, 5)), (np.uint8([2, 3]), np.float32([2]), np.uint8([8])))
    for index, words in ((1, "in a device's memory; copy it to the host"), (3, "call detach"), (4, "is a list")):
        assert isinstance(results[index].error, clspool.InvalidJobError) and words in str(results[index].error)


def test_copy_snapshots_a_foreign_array():
    data = bytearray(4)

    def reused():
        for value in range(50):
            data[0] = value
            yield data

    with clspool.open_blocking(DEVICE) as engine:
        assert [result.unwrap()[0] for result in engine.map(INCREMENT, reused(), copy=True)] == list(range(1, 51))
