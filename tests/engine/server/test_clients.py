"""`connect` and `open_connection` do what an engine does."""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import trio

import clspool
from clspool import Job
from tests.engine.blocking_kernels import Drain, ints, spin
from tests.engine.helpers import collect
from tests.engine.server.support import RawClient, served, wait_until

IMAGES = [np.random.default_rng(side).integers(0, 99, (side, side + 1), np.int32) for side in (0, 1, 7, 70, 700, 3)]


@pytest.mark.parametrize("transport", ["address", "tcp"])
def test_run_and_submit_give_an_engines_outputs(server, transport):
    with clspool.connect(getattr(server, transport)) as client:
        assert "scaled" in client.operators
        for image in [*IMAGES, IMAGES[4].T, IMAGES[4][::2].astype(">i4")]:
            for outputs in client.run("scaled", image, 3), client.submit("scaled", image, 3).result():
                np.testing.assert_array_equal(outputs["image"], image * 3, strict=True)
                assert outputs["total"] == image.sum()
                assert outputs["image"].flags.writeable
        assert client.run("increment", clspool.constant(ints(1))) == 2


def test_out_is_filled_or_refused(client):
    out = np.zeros(2, np.int32)
    assert client.run("increment", ints(1, 2), out=out) is out
    assert out.tolist() == [2, 3]
    with pytest.raises(clspool.InvalidJobError, match=r"increment: out is int32 \(2,\); it must be"):
        client.run("increment", ints(1), out=out)


@pytest.mark.parametrize(
    ("job", "options", "kind", "message"),
    [
        (("sharpen", ints(1)), {}, clspool.InvalidJobError, "no operator 'sharpen'; it has increment, scaled"),
        ((clspool.kernels.Add(), ints(1)), {}, clspool.InvalidJobError, "a server takes the name"),
        (("table", ints(1), ints(1)), {}, clspool.InvalidJobError, "table"),
        (("increment", "text"), {}, clspool.InvalidJobError, "input 0 is a str"),
        (("increment", np.array([None])), {}, clspool.InvalidJobError, "object"),
        (("scaled", ints(1), 2**70), {}, clspool.InvalidJobError, "cannot be sent"),
        (("scaled", *[ints(1)] * 999), {}, clspool.InvalidJobError, "so many inputs"),
        (("increment", ints(1)), {"priority": np.nan}, clspool.InvalidJobError, "priority"),
        (("broken", ints(1)), {}, clspool.Error, "KeyError: 'no such lens'"),
        (("increment", ints(1)), {"timeout": 0}, clspool.JobTimeoutError, "timeout of 0 s"),
    ],
)
def test_errors_arrive_as_their_own_types_and_the_client_goes_on(client, job, options, kind, message):
    for call in client.run, lambda *job, **options: client.submit(*job, **options).result():
        with pytest.raises(kind, match=message) as raised:
            call(*job, **options)
        assert raised.type is kind
    assert client.run("increment", ints(1)) == 2


@pytest.mark.parametrize("load", [None, lambda item: item + 0])
def test_map_keeps_the_order_and_gives_each_error_its_place(client, load):
    items = [*IMAGES, "text", *IMAGES] * 3
    results = list(client.map("increment", Drain(items), load=load))
    assert [result.id for result in results] == list(range(len(items)))
    for item, result in zip(items, results, strict=True):
        assert result.error if isinstance(item, str) else np.array_equal(result.unwrap(), item + 1)


@pytest.mark.usefixtures("gathering")
def test_a_map_runs_only_so_far_ahead_and_its_jobs_gather():
    with served(pending_jobs=64) as server, clspool.connect(server.address) as client:
        counter = itertools.count()
        results = client.map("increment", map(ints, counter))
        assert [next(results).unwrap()[0] for _ in range(500)] == list(range(1, 501))
        results.close()
        assert next(counter) <= 500 + 64
        assert sum(client.statistics().batch_sizes) < 400


def test_jobs_beyond_the_servers_limits_wait_in_the_client():
    with served(pending_jobs=2, pending_bytes=1000) as server, clspool.connect(server.address) as client:
        futures = [client.submit("increment", image) for image in IMAGES * 5]
        assert all(np.array_equal(each.result(), image + 1) for each, image in zip(futures, IMAGES * 5, strict=True))


def test_threads_share_a_client(client):
    with ThreadPoolExecutor(40) as pool:
        assert list(pool.map(lambda n: client.run("increment", ints(n))[0], range(300))) == list(range(1, 301))


def test_statistics_are_the_servers(server, client):
    client.run("increment", ints(1))
    assert client.statistics() == server.statistics()


def test_closing_finishes_submitted_jobs(server):
    with clspool.connect(server.address) as client:
        futures = [client.submit("increment", ints(n)) for n in range(50)]
    assert [future.result(0)[0] for future in futures] == list(range(1, 51))
    with pytest.raises(clspool.Error, match="closed"):
        client.run("increment", ints(1))


@pytest.mark.usefixtures("gathering")
def test_jobs_of_many_clients_share_batches(server, gate):
    clients = [clspool.connect(server.address) for _ in range(12)]
    clients[0].run("spin", ints(0))
    before = sum(server.statistics().batch_sizes)
    gate.close()
    futures = [client.submit("spin", ints(0)) for client in clients]
    wait_until(lambda: server.statistics().jobs_waiting + server.statistics().jobs_running == 12)
    gate.open()
    assert [future.result()[0] for future in futures] == [0] * 12
    assert sum(server.statistics().batch_sizes) - before < 8
    for client in clients:
        client.close()


def test_cancellations_and_timeouts_cross(server, client, gate):
    gate.close()
    futures = [client.submit("spin", ints(0)) for _ in range(20)]
    wait_until(lambda: server.service.jobs_in_hand == 20)
    with pytest.raises(clspool.JobTimeoutError):
        client.run("spin", ints(0), timeout=0.05)
    done = server.statistics().jobs_done
    assert all(future.cancel() for future in futures[1:])
    wait_until(lambda: server.service.jobs_in_hand == 1)
    gate.open()
    assert futures[0].result() == 0
    assert server.statistics().jobs_done == done + 1


def test_a_timeout_covers_tracing(client):
    with pytest.raises(clspool.JobTimeoutError, match="slow_to_trace"):
        client.run("slow_to_trace", ints(1), timeout=0.02)


def test_a_job_that_is_cut_can_be_cancelled(gate):
    rows = clspool.kernels.CustomKernel(
        "kernel void spin(global const int *x, global int *y) { y[get_global_id(0)] = x[get_global_id(0)]; }",
        "spin",
        outputs=lambda x: x,
        border_size=0,
    )
    image = np.arange(1 << 20, dtype=np.int32).reshape(1024, -1)
    with (
        served(more={"rows": rows}, engine={"memory_limit": 1 << 20}) as server,
        clspool.connect(server.address) as client,
    ):
        gate.close()
        future = client.submit("rows", image)
        assert gate.reached.wait(60)
        future.cancel()
        wait_until(lambda: not server.service.jobs_in_hand)
        gate.open()
        assert np.array_equal(client.run("rows", image), image)
        assert (server.statistics().jobs_done, server.statistics().jobs_failed) == (1, 0)


@pytest.mark.usefixtures("gathering")
async def test_priorities_cross(server, gate):
    async with clspool.open_connection(server.address) as connection, connection.open_channels() as (jobs, results):
        gate.close()
        for number in range(40):
            await jobs.send(Job("spin", ints(0), id=number, priority=int(number == 39)))
        await jobs.aclose()
        await trio.to_thread.run_sync(wait_until, lambda: server.service.jobs_in_hand == 40)
        gate.open()
        order = [result.id async for result in results]
    assert order.index(39) < order.index(38)


def test_jobs_that_wait_for_credit_go_by_priority_and_can_be_cancelled(gate):
    names = dict.fromkeys("abcdefgh", spin)
    with served(more=names, engine={"max_pending_jobs": 1}) as server, clspool.connect(server.address) as client:
        # The server's order, since futures whose answers arrive together end in any.
        order, futures = [], {}
        server.service.observers.append(lambda name, seconds, error: error or order.append(name))
        gate.close()
        for name in names:
            futures[name] = client.submit(name, ints(0), priority=int(name == "g"))
            wait_until(lambda: server.service.jobs_in_hand == len(futures))
        assert futures.pop("c").cancel()
        with pytest.raises(clspool.JobTimeoutError):
            client.submit("spin", ints(0), timeout=0.01).result()
        wait_until(lambda: server.service.jobs_in_hand == len(futures))
        gate.open()
    assert "".join(order) == "agbdefh"
    assert [future.result(0)[0] for future in futures.values()] == [0] * 7


def test_jobs_that_arrive_together_get_credit_in_their_order():
    jobs = [{"id": number, "op": "spin", "inputs": [ints(0)]} for number in range(5)]
    with served(engine={"max_pending_jobs": 1}) as server, RawClient(server.address) as raw:
        for _ in range(20):  # since trio runs new tasks in a random order
            raw.send(*jobs)
            assert [raw.receive()["id"] for _ in jobs] == [0, 1, 2, 3, 4]


async def test_a_map_counts_outputs_that_are_larger_than_its_inputs():
    items = itertools.count()
    with served(pending_bytes=1 << 20) as server:
        async with (
            clspool.open_connection(server.address) as connection,
            connection.map("table", (np.zeros(128, np.int32) for _ in items)) as results,
        ):
            for _ in range(50):
                assert (await results.receive()).unwrap().nbytes == 1 << 16
            assert next(items) <= 50 + 32


async def test_a_connection_runs_and_maps(server):
    async def images():
        for image in IMAGES:
            yield image

    async with clspool.open_connection(server.tcp) as connection:
        assert await connection.run("increment", ints(1), copy=True) == 2
        for items, options in (IMAGES, {}), (images(), {"copy": True}), (range(6), {"load": IMAGES.__getitem__}):
            results = await collect(connection, "increment", items, timeout=60, **options)
            assert all(np.array_equal(each.unwrap(), image + 1) for each, image in zip(results, IMAGES, strict=True))
        assert (await connection.statistics()).jobs_done >= 19
    with pytest.raises(clspool.Error, match="closed"):
        await connection.run("increment", ints(1))


@pytest.mark.parametrize("packed", [False, True])
async def test_channels_keep_their_ids(server, packed):
    async with clspool.open_connection(server.address) as connection:
        async with connection.open_channels(packed=packed) as (jobs, results):
            for job in Job("increment", ints(1), id="a"), Job("sharpen", id="a"), Job("increment", ints(5)):
                await jobs.send(job)
        received = [clspool.Result.unpack(each) if packed else each async for each in results]
    summary = {(each.id, type(each.error) if each.error else each.unwrap()[0]) for each in received}
    assert summary == {("a", 2), ("a", clspool.InvalidJobError), (2, 6)}


async def test_leaving_a_map_cancels_its_jobs_on_the_server(server, gate):
    gate.close()
    async with clspool.open_connection(server.address) as connection:
        async with connection.map("spin", [ints(0)] * 30):
            await trio.to_thread.run_sync(wait_until, lambda: server.service.jobs_in_hand == 30)
        await trio.to_thread.run_sync(wait_until, lambda: not server.service.jobs_in_hand)
        gate.open()
        assert await connection.run("increment", ints(1)) == 2


def test_a_client_needs_no_driver_and_survives_a_fork(server):
    script = """
import os, sys, numpy as np, clspool
from concurrent.futures import ThreadPoolExecutor
client = clspool.connect(sys.argv[1])
def check(first):
    for n in range(first, first + 50):
        assert client.run("increment", np.int32([n])) == client.submit("increment", np.int32([n])).result() == n + 1
check(0)
if not (child := os.fork()):
    list(ThreadPoolExecutor(4).map(check, range(1000, 1400, 100)))
    client.close()
    os._exit(0)
check(2000)
assert os.waitpid(child, 0)[1] == 0
check(0)
assert "pyopencl" not in sys.modules
"""
    environment = os.environ | {"OCL_ICD_VENDORS": "/nowhere"}
    assert subprocess.run([sys.executable, "-c", script, server.address], env=environment, timeout=60).returncode == 0
