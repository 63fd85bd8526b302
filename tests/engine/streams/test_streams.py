import itertools
import json
from collections import defaultdict

import numpy as np
import pytest
import trio
import trio.testing

import clspool
from clspool import Job
from clspool import kernels as k
from tests.engine.helpers import DEVICE, INCREMENT, NEGATE, SPIN, collect, resources, settled, spin_for, until


def numbered(count, size=1024):
    return (np.full(size, value, np.int32) for value in (itertools.count() if count is None else range(count)))


async def as_async(items):
    for item in items:
        yield item


@pytest.mark.parametrize("source", [iter, list, as_async])
@pytest.mark.usefixtures("gathering")
async def test_small_jobs_gather_and_keep_their_order(engine, source):
    results = await collect(engine, INCREMENT, source(numbered(10_000)))
    assert [(result.id, result.unwrap()[-1]) for result in results] == [(i, i + 1) for i in range(10_000)]
    statistics = engine.statistics()
    assert statistics.jobs_done == statistics.workers[0].jobs_done == 10_000
    assert max(statistics.launches, statistics.uploads, statistics.downloads) < 500


@pytest.mark.parametrize("ordered", [True, False])
async def test_mixed_and_invalid_items_end_independently(engine, ordered):
    items = ["junk" if i % 7 == 3 else np.full(i % 5, i, ["i4", "f4"][i % 2]) for i in range(200)]
    results = await collect(engine, INCREMENT, items, ordered=ordered)
    assert [result.id for result in (results if ordered else sorted(results, key=lambda r: r.id))] == [*range(200)]
    for result in results:
        if result.id % 7 == 3:
            assert isinstance(result.error, clspool.InvalidJobError)
        else:
            np.testing.assert_array_equal(result.unwrap(), items[result.id] + 1, strict=True)
    assert engine.statistics().jobs_failed == 29


async def test_an_exception_in_a_pipeline_is_that_jobs_error(engine):
    op = k.pipeline(lambda x: INCREMENT(x) if 6 // x.shape[0] else None)
    first, second, third = await collect(engine, op, [np.zeros(size, "i4") for size in (1, 0, 7)])
    assert first.unwrap() == [1]
    assert isinstance(second.error, ZeroDivisionError)
    assert "returned None" in str(third.error)


@pytest.mark.parametrize("source", [iter, as_async])
async def test_an_exception_from_the_items_follows_the_results_before_it(engine, source):
    def items():
        yield from numbered(50)
        raise KeyError("camera")

    seen = []
    with pytest.raises(KeyError, match="camera"):
        async with engine.map(INCREMENT, source(items())) as results:
            async for result in results:
                seen.append(result.id)
    assert seen == [*range(50)]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("source", [iter, as_async])
@pytest.mark.parametrize(("limits", "expected"), [({"max_pending_jobs": 40}, 40), ({"max_pending_bytes": 81920}, 10)])
async def test_a_stalled_consumer_stops_an_endless_producer(source, limits, expected):
    read = []
    items = (read.append(0) or item for item in numbered(None))
    async with clspool.open_engine(DEVICE, **limits) as engine, engine.map(INCREMENT, source(items)) as results:
        assert await settled(read.__len__) == expected
        async for result in results:
            assert len(read) <= result.id + 1 + expected
            if result.id == 300:
                break


async def test_the_default_limit_counts_bytes(engine):
    read, frame = [], np.zeros(8 << 20, np.uint8)
    async with engine.map(INCREMENT, (read.append(0) or frame for _ in itertools.count())):
        assert 2 <= await settled(read.__len__) <= 64


async def test_leaving_map_cancels_the_rest(engine):
    async with engine.map(SPIN, [spin_for(0.02)] * 500) as results:
        await results.receive()
    assert await engine.run(INCREMENT, np.int32([1])) == 2
    assert await settled(lambda: engine.statistics().launches) < 100


@pytest.mark.parametrize("size", [16, 1 << 18])
async def test_copy_snapshots_a_buffer_that_is_refilled(engine, size):
    buffer = np.empty(size, np.int32)
    refills = (buffer.fill(value) or buffer for value in range(40))
    results = await collect(engine, INCREMENT, refills, copy=True)
    async with engine.open_channels() as (jobs, received):
        for value in range(40, 50):
            buffer.fill(value)
            await jobs.send(Job(INCREMENT, buffer, copy=True))
        results += sorted([await received.receive() for _ in range(10)], key=lambda result: result.id)
    assert [set(np.unique(result.unwrap())) for result in results] == [{value + 1} for value in range(50)]


async def test_receive_many_takes_all_that_is_ready(engine):
    async with engine.map(INCREMENT, list(numbered(100))) as results:
        await settled(lambda: engine.statistics().jobs_done or object())
        with trio.testing.assert_checkpoints():
            assert [result.id for result in await results.receive_many()] == [*range(100)]
        with pytest.raises(trio.EndOfChannel):
            await results.receive_many()


async def test_a_cancelled_receive_loses_nothing(engine):
    seen = []
    async with engine.map(INCREMENT, numbered(50)) as results:
        while len(seen) < 50:
            with trio.CancelScope() as scope:
                scope.cancel()
                seen.append(await results.receive())
            seen.append((await results.receive()).id)
    assert seen == [*range(50)]


async def test_a_quick_loop_lets_other_tasks_run_and_is_cancelled_at_once(engine):
    seen, turns = [], set()

    async def look_on():
        while True:
            turns.add(len(seen))
            await trio.lowlevel.checkpoint()

    async with engine.map(INCREMENT, list(numbered(2000, 1))) as results:
        await until(lambda: engine.statistics().jobs_done == 2000)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(look_on)
            async for result in results:
                seen.append(result.id)
                if result.id == 1899:
                    nursery.cancel_scope.cancel()
        assert seen == [*range(1900)]
        assert any(10 < turn < 1890 for turn in turns)
        for expected in range(1900, 2000):
            with trio.testing.assert_checkpoints():
                assert (await results.receive()).id == expected


async def test_channels_are_trios(engine):
    async with engine.open_channels() as (jobs, results):
        assert isinstance(jobs, trio.abc.SendChannel)
        assert isinstance(results, trio.abc.ReceiveChannel)
        async with jobs:
            await jobs.send(Job(INCREMENT, np.int32([1])))
            await jobs.send(Job(NEGATE, np.int32([5]), id="five"))
            await jobs.send(Job(NEGATE, "junk"))
            with pytest.raises(TypeError, match="takes clspool"):
                await jobs.send(np.int32([1]))
        ends = {result.id: result.error is None and result.unwrap().item() async for result in results}
        assert ends == {0: 2, "five": -5, 2: False}
        with pytest.raises(trio.ClosedResourceError):
            await jobs.send(Job(INCREMENT, np.int32([1])))


async def test_many_senders_and_receivers_share_tight_credit():
    seen = []

    async def send(jobs, first):
        for value in range(first, first + 100):
            await jobs.send(Job(INCREMENT, np.int32([value]), id=value))

    async def receive(results):
        seen.extend([result.unwrap().item() - 1 async for result in results])

    async with (
        clspool.open_engine(DEVICE, max_pending_jobs=3) as engine,
        engine.open_channels() as (jobs, results),
        trio.open_nursery() as receivers,
    ):
        for _ in range(3):
            receivers.start_soon(receive, results)
        async with jobs, trio.open_nursery() as senders:
            for first in range(0, 500, 100):
                senders.start_soon(send, jobs, first)
    assert sorted(seen) == [*range(500)]


async def test_closing_results_breaks_a_waiting_sender():
    async with clspool.open_engine(DEVICE, max_pending_jobs=1) as engine, engine.open_channels() as (jobs, results):
        await jobs.send(Job(INCREMENT, np.int32([1])))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(results.aclose)
            with pytest.raises(trio.BrokenResourceError):
                await jobs.send(Job(INCREMENT, np.int32([1])))


async def test_leaving_channels_finishes_their_jobs(engine):
    async with engine.open_channels() as (jobs, results):
        for item in numbered(20):
            await jobs.send(Job(INCREMENT, item))
    assert engine.statistics().jobs_done == len(await results.receive_many()) == 20


async def test_packed_results(engine):
    async with engine.open_channels(packed=True) as (jobs, frames):
        async with jobs:
            await jobs.send(Job(INCREMENT, np.zeros(1 << 20, np.int32), id="large"))
            await jobs.send(Job(INCREMENT, np.int32([1]), id=np.int64(7)))
            await jobs.send(Job(INCREMENT, "junk", id="bad"))
            await jobs.send(Job(INCREMENT, np.int32([1]), id={1}))
        results = {(result := clspool.Result.unpack(frame)).id: result async for frame in frames}
    assert results["large"].unwrap().all()
    assert results[7].unwrap() == 2
    assert isinstance(results["bad"].error, clspool.InvalidJobError)
    assert "not a msgpack value" in str(results["{1}"].error)


async def test_priorities_and_timeouts_behind_a_long_job(gate):
    async with clspool.open_engine("cpu") as engine, engine.open_channels() as (jobs, results):
        for op in (INCREMENT, NEGATE) * 3:
            await engine.run(op, np.int32([1]))
        gate.close()
        async with jobs:
            await jobs.send(Job(SPIN, spin_for(0), id="long"))
            await until(gate.reached.is_set)
            await trio.sleep(0.1)  # so that it is late, and no batch is queued behind it
            await jobs.send(Job(INCREMENT, np.int32([1]), id="low"))
            await jobs.send(Job(INCREMENT, np.int32([1, 1]), id="hurried", timeout=0.05, priority=9))
            await jobs.send(Job(NEGATE, np.int32([1]), id="high", priority=1))
        hurried = await results.receive()
        assert (hurried.id, type(hurried.error)) == ("hurried", clspool.JobTimeoutError)
        gate.open()
        assert {result.id: result.error async for result in results} == dict.fromkeys(["long", "high", "low"])
        assert engine.statistics().uploads == 9


async def test_good_invalid_cancelled_and_good_jobs_end_independently(engine):
    ends = {}

    async def call(name, value, scope):
        with scope:
            try:
                ends[name] = (await engine.run(SPIN, value))[0]
            except clspool.InvalidJobError:
                ends[name] = "invalid"

    await engine.run(SPIN, spin_for(0))
    doomed = trio.CancelScope()
    async with trio.open_nursery() as nursery:
        for name, value in enumerate([np.int32([1]), [2], np.int32([3]), np.int32([4])]):
            nursery.start_soon(call, name, value, doomed if name == 2 else trio.CancelScope())
        await trio.lowlevel.checkpoint()
        doomed.cancel()
    assert {**ends, 2: None} == {0: 1, 1: "invalid", 2: None, 3: 4}
    assert (await engine.run(SPIN, np.int32([5])))[0] == 5


async def test_a_stalled_channel_holds_up_no_other(engine):
    async with engine.map(INCREMENT, numbered(None)):
        await settled(lambda: engine.statistics().jobs_done)
        assert len(await collect(engine, INCREMENT, numbered(5000))) == 5000


async def test_100_000_traced_jobs_leave_resources_flat_and_a_valid_trace(tmp_path):
    samples, item = [], np.ones(64, np.int32)
    async with clspool.open_engine(DEVICE, trace=tmp_path / "trace.json") as engine:
        for _ in range(5):
            async with engine.map(INCREMENT, itertools.repeat(item, 20_000), timeout=3600) as results:
                received = 0
                while received < 20_000:
                    received += len(await results.receive_many())
            samples.append(resources())
    assert (samples[-1] - samples[1] <= [8 << 20, 0, 0]).all()

    events = json.loads((tmp_path / "trace.json").read_text())
    names = {event["args"]["name"] for event in events if event["ph"] == "M"}
    assert {"upload", "compute", "download"} <= names
    batches = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            batches[event["args"]["batch"]].append(event)
    assert sum(batch[0]["args"]["jobs"] for batch in batches.values()) == 100_000
    for upload, kernel, download in batches.values():
        assert 0 < upload["ts"] <= kernel["ts"] <= download["ts"]


@pytest.mark.slow
async def test_items_of_a_map_do_not_spend_their_time_waiting_for_each_other(engine):
    job = spin_for(0.01 if engine.statistics().workers[0].id.startswith("cpu") else 0.002)
    await collect(engine, SPIN, [job] * 5)
    assert [result.error for result in await collect(engine, SPIN, [job] * 200, timeout=1)] == [None] * 200


async def test_a_sender_that_is_cancelled_passes_its_turn_on():
    async def send(job, scope):
        with scope:
            await jobs.send(job)

    first = trio.CancelScope()
    async with clspool.open_engine(DEVICE, max_pending_jobs=1) as engine, engine.open_channels() as (jobs, results):
        await jobs.send(Job(INCREMENT, np.int32([1])))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send, Job(INCREMENT, np.zeros(1 << 24, np.int32), copy=True), first)
            await trio.testing.wait_all_tasks_blocked()
            nursery.start_soon(send, Job(INCREMENT, np.int32([5])), trio.CancelScope())
            await trio.testing.wait_all_tasks_blocked()
            await results.receive()
            first.cancel()
        assert (await results.receive()).unwrap() == 6
