import asyncio
import dataclasses
import gc
import itertools
import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import wait

import cloudpickle
import numpy as np
import pytest

import clspool
from benchmarks import styles
from clspool import kernels as k
from tests.engine.blocking_kernels import Drain, add, ints, poke, scale, spin
from tests.engine.cluster.local_cluster import local_cluster
from tests.engine.numpy_jobs import check_blocking_front

distributed = pytest.importorskip("distributed")

from clspool.engine.cluster.worker_plugin import share_of  # noqa: E402

double = scale(2)
ENDLESS = ints(2**31 - 1)


@pytest.fixture(scope="module")
def client():
    with local_cluster(2, threads=2, memory_limit=0) as local, distributed.Client(local) as client:
        yield client


@pytest.fixture(scope="module")
def cluster(client):
    with clspool.open_cluster(client, "cpu") as cluster:
        yield cluster


def eventually(condition):
    for _ in range(300):
        if condition():
            return True
        gc.collect()
        time.sleep(0.1)
    return False


def test_a_kernel_from_a_file_with_numbers_and_images(cluster, tmp_path):
    (tmp_path / "styles.cl").write_bytes(styles.SOURCE.read_bytes())
    (tmp_path / "main.cl").write_text('#include "styles.cl"')
    random = np.random.default_rng(0)
    chosen = [styles.STYLES[name] for name in ("BLAS", "an image filter")]
    operators = [dataclasses.replace(style.operator, source=tmp_path / "main.cl") for style in chosen]
    (tmp_path / "styles.cl").unlink()  # as on another machine
    for op, style in zip(operators, chosen, strict=True):
        jobs = [style.job(random, 4096) for _ in range(20)]
        cluster.prepare(op, *jobs[0])
        for job, result in zip(jobs, cluster.map(op, jobs), strict=True):
            np.testing.assert_allclose(result.unwrap(), style.reference(*job), 0, style.tolerance)


def plugins(client):
    """The names of clspool's plugins, on the scheduler and on any worker."""
    scheduler = client.cluster.scheduler
    workers = client.run(lambda dask_worker: list(dask_worker.plugins)).values()
    names = itertools.chain(list(scheduler.plugins), list(scheduler.worker_plugins), *workers)
    return {name for name in names if name.startswith("clspool")}


def doubled_slowly(engine, chunk):
    time.sleep(0.02)
    return [(int(result.unwrap()[0]), os.getpid()) for result in engine.map(double, map(ints, chunk))]


@pytest.mark.slow
def test_run_gives_a_writable_output_or_fills_out(cluster):
    output = cluster.run(double, np.arange(6, dtype=">i4")[::-2])
    output += 1
    assert output.tolist() == [11, 7, 3]
    out = cluster.empty(2, "int32")
    assert cluster.run(double, ints(3, 4), out=out) is out
    assert out.tolist() == [6, 8]
    with pytest.raises(clspool.InvalidJobError, match="out is"):
        cluster.run(double, ints(1), out=out)


def test_a_job_larger_than_a_chunk(cluster):
    array = np.arange(4 << 20, dtype=np.int32)
    assert np.array_equal(cluster.run(double, array), 2 * array)


@pytest.mark.parametrize("ordered", [True, False])
def test_map_uses_both_workers_and_gathers(cluster, ordered):
    before = cluster.statistics()
    results = list(cluster.map(double, map(ints, range(5000)), ordered=ordered))
    if not ordered:
        results.sort(key=lambda result: result.id)
    assert [(result.id, result.unwrap()[0]) for result in results] == [(i, 2 * i) for i in range(5000)]
    after = cluster.statistics()
    assert len({result.device for result in results} & {worker.id for worker in after.workers}) == 2
    assert after.jobs_done - before.jobs_done == 5000
    assert 0 < after.launches - before.launches < 1000


@pytest.mark.mostly_slow
@pytest.mark.parametrize("ordered", [True, False])
def test_load_runs_on_the_workers_and_its_exception_is_that_items_error(client, cluster, tmp_path, ordered):
    paths = [tmp_path / f"{index}.npy" for index in range(300)]
    for index, path in enumerate(paths):
        if index != 7:
            np.save(path, ints(index))
    paths[9] = threading.Lock()
    results = cluster.map(add, paths, ordered=ordered, load=lambda path: (ints(np.load(path)[0], os.getpid()), ints(0)))
    results = list(results) if ordered else sorted(results, key=lambda result: result.id)
    assert "must be picklable" in str(results.pop(9).error)
    assert isinstance(results.pop(7).error, FileNotFoundError)
    assert [result.unwrap()[0] for result in results] == [index for index in range(300) if index not in (7, 9)]
    assert {result.unwrap()[1] for result in results} <= set(client.run(os.getpid).values())


def test_a_load_that_is_no_function_or_cannot_be_sent_is_refused_at_once(cluster):
    lock = threading.Lock()
    with pytest.raises(TypeError, match="load is a str"):
        cluster.map(double, [], load="np.load")
    with pytest.raises(clspool.InvalidJobError, match="must be picklable"):
        cluster.map(double, [], load=lambda item: lock)


def test_large_loaded_items_are_read_only_so_far_ahead(cluster):
    read = itertools.count()
    results = cluster.map(double, read, load=lambda index: np.full(1 << 20, index, np.int32))
    assert [result.unwrap()[-1] for result in itertools.islice(results, 20)] == list(range(0, 40, 2))
    assert next(read) <= 20 + 2 * 8 * 2


@pytest.mark.slow
def test_prepare_builds_and_uploads_on_every_worker(cluster):
    weights = clspool.constant(np.ones(1 << 20, np.int32))
    before = cluster.statistics()
    op = k.pipeline(lambda x, y: k.SimpleKernel("x + 417")(add(x, y)))
    cluster.prepare(op, k.TensorInfo(1, np.int32), weights)
    prepared = cluster.statistics()
    assert prepared.programs_built >= before.programs_built + 2
    assert prepared.build_seconds > before.build_seconds
    assert prepared.bytes_uploaded - before.bytes_uploaded >= 2 * weights.array.nbytes
    assert prepared.jobs_done == before.jobs_done
    assert [result.unwrap()[0] for result in cluster.map(op, [(ints(1), weights)] * 50)] == [419] * 50
    assert cluster.statistics().programs_built == prepared.programs_built
    assert cluster.statistics().bytes_uploaded - prepared.bytes_uploaded < weights.array.nbytes


def test_prepare_raises_what_a_job_would(cluster):
    with pytest.raises(clspool.BuildError):
        cluster.prepare(k.CustomKernel("kernel void f(", "f", outputs=lambda x: x), ints(1))
    with pytest.raises(clspool.InvalidJobError, match="input 0 is a str"):
        cluster.prepare(double, "text")
    with pytest.raises(clspool.InvalidJobError, match="float64"):
        cluster.prepare(double, np.zeros(3))


def test_foreign_arrays_are_converted_before_they_travel(cluster):
    class Foreign:
        lock = threading.Lock()  # so it cannot be pickled

        def __array__(self, dtype=None, copy=None):
            return ints(3, 4)

    foreign = [Foreign(), memoryview(ints(3, 4))]
    for each in foreign:
        cluster.prepare(double, each)
        assert cluster.run(double, each).tolist() == [6, 8]
    assert [result.unwrap().tolist() for result in cluster.map(double, foreign)] == [[6, 8]] * 2


def test_the_client_reads_and_writes_stored_arrays_and_the_workers_read_files(cluster, tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        source, out = (file.create_dataset(name, data=ints(3, 4)) for name in ("source", "out"))
        cluster.prepare(double, source)
        assert cluster.run(double, source, out=out) is out
        assert [result.unwrap().tolist() for result in cluster.map(double, [source, out])] == [[6, 8], [12, 16]]
    (result,) = cluster.map(double, [f"{tmp_path}/a.h5:/out"], load=clspool.read)
    assert result.unwrap().tolist() == [12, 16]


@pytest.mark.slow
def test_statistics_count_the_jobs_that_wait_and_those_that_were_sent(cluster):
    def in_hand():
        statistics = cluster.statistics()
        return statistics.jobs_waiting, statistics.jobs_running

    # Each priority has chunks of its own, and two workers of two threads take eight.
    futures = [cluster.submit(spin, ENDLESS, priority=priority) for priority in range(11)]
    assert eventually(lambda: in_hand() == (3, 8))
    for future in futures:
        future.cancel()
    assert eventually(lambda: in_hand() == (0, 0))
    assert cluster.run(double, ints(1)) == 2


def test_submitted_jobs_gather_and_copy_snapshots(cluster):
    before, buffer, futures = cluster.statistics().launches, ints(0), []
    for buffer[0] in range(1000):
        futures.append(cluster.submit(double, buffer, copy=True))
    assert [future.result()[0] for future in futures] == list(range(0, 2000, 2))
    assert cluster.statistics().launches - before < 500


def test_an_endless_source_is_read_only_so_far_ahead(cluster):
    read, block = itertools.count(), np.zeros(1 << 19, np.int32)
    for result in itertools.islice(cluster.map(double, (block for _ in read)), 20):
        result.unwrap()
        time.sleep(0.01)
    assert next(read) <= 20 + 2 * 8 * 2  # eight chunks of two jobs in flight, and as many being taken


def test_cancelling_a_job_while_its_result_is_fetched_harms_no_other(client, cluster, monkeypatch):
    fetch, resume = client._gather_remote, threading.Event()

    async def held_fetch(*arguments):
        await asyncio.to_thread(resume.wait, 30)
        return await fetch(*arguments)

    def joins_the_fetch(future, count):
        assert eventually(lambda: len(client._gather_keys or ()) == count)
        return future

    assert eventually(lambda: not client.futures)
    monkeypatch.setattr(client, "_gather_remote", held_fetch)
    cancelled = joins_the_fetch(cluster.submit(double, ints(1)), 1)
    innocent = joins_the_fetch(cluster.submit(double, ints(2)), 2)
    assert cancelled.cancel()
    time.sleep(0.1)  # for the cancellation to reach Dask
    resume.set()
    assert innocent.result() == 4
    assert client.submit(abs, -1).result() == 1
    assert eventually(lambda: not client.futures)


def test_the_items_exception_follows_the_earlier_results(cluster):
    def items():
        yield from range(3)
        raise KeyError("mine")

    for results in (cluster.map(double, map(ints, items())), cluster.map_chunks(doubled_slowly, items(), chunk_size=2)):
        assert len(list(itertools.islice(results, 3))) == 3
        with pytest.raises(KeyError, match="mine"):
            next(results)


def test_items_are_not_asked_again_after_their_end(cluster):
    assert [result.unwrap() for result in cluster.map(double, Drain([ints(1)] * 9))] == [2] * 9
    pairs = cluster.map_chunks(lambda _, chunk: chunk, Drain([1, 2, 3]), chunk_size=2)
    assert dict(pairs) == {1: 1, 2: 2, 3: 3}


@pytest.mark.slow
def test_constants_and_pipelines_reach_each_worker_once_and_are_freed(client, cluster):
    assert eventually(lambda: len(plugins(client)) == 1)
    captured, given = np.full(1 << 18, 100, np.int32), clspool.constant(np.full(1 << 18, 10, np.int32))
    both = k.pipeline(lambda x, y: add(add(x, captured), y))
    before = cluster.statistics().bytes_uploaded
    for _ in range(2):
        results = list(cluster.map(both, [(ints(i), given) for i in range(300)]))
        assert [result.unwrap()[0] for result in results] == list(range(110, 410))
    pairs = cluster.map_chunks(
        lambda engine, chunk, op=both, given=given: [engine.run(op, ints(i), given)[0] for i in chunk],
        range(20),
        chunk_size=1,
    )
    assert dict(pairs) == {i: i + 110 for i in range(20)}
    assert (cluster.statistics().bytes_uploaded - before) >> 20 == 2 * 2
    assert eventually(lambda: len(plugins(client)) == 3)
    # A worker that is still starting may lack a plugin when it is removed.
    name, worker = max(plugins(client)), min(client.nthreads())
    client.run(lambda dask_worker: dask_worker.plugins.pop(name) and None, workers=[worker])
    del both, given, pairs
    assert eventually(lambda: len(plugins(client)) == 1)
    assert cluster.run(double, ints(1)) == 2


def test_operators_from_a_notebook_keep_their_identity_on_the_workers(cluster):
    cell = {"__name__": "__main__", "k": k, "source": double.source, "os": os}
    exec(
        "triple = k.CustomKernel(source, 'scale', outputs=lambda x: x, scalars=lambda x: [3], batched=True)\n"
        "ping = k.pipeline(lambda x: pong(x) if x.ndim > 1 else triple(x))\n"
        "pong = k.pipeline(lambda x: ping(x.reshape(-1)))\n",
        cell,
    )
    assert cluster.run(cell["ping"], ints([1, 2])).tolist() == [3, 6]
    operators = [cell["triple"], cell["ping"]] * 10
    pairs = cluster.map_chunks(lambda _, chunk: [(os.getpid(), id(chunk[0]))], operators, chunk_size=1)
    assert len({value for _, value in pairs}) <= 2 * 2


def test_a_pickled_pipeline_traces_again():
    offset = ints(1)
    original = k.pipeline(lambda x: add(x, offset))
    info = k.TensorInfo((3,), "int32")
    assert original.validate(info) == cloudpickle.loads(cloudpickle.dumps(original)).validate(info) == (info,)


@pytest.mark.slow
def test_invalid_and_crashing_jobs_fail_alone(client, cluster):
    workers = client.run(os.getpid)
    list(cluster.map(poke, [ints(1)] * 20))
    items = [ints(i) for i in range(40)]
    items[5], items[30] = threading.Lock(), ints(-1)
    results = list(cluster.map(poke, items))
    assert isinstance(results.pop(30).error, clspool.DeviceError)
    assert isinstance(results.pop(5).error, clspool.InvalidJobError)
    assert [result.unwrap()[0] for result in results] == [result.id for result in results]
    assert client.run(os.getpid) == workers


@pytest.mark.slow
def test_an_endless_job_ends_by_timeout_or_by_cancelling(client, cluster):
    def busy():
        return any(client.run(lambda dask_worker: len(dask_worker.active_threads)).values())

    with pytest.raises(clspool.JobTimeoutError):
        cluster.run(spin, ENDLESS, timeout=0.05)
    assert eventually(lambda: not busy())
    future = cluster.submit(spin, ENDLESS)
    assert eventually(busy)
    assert future.cancel()
    assert wait([future], 30).done
    assert eventually(lambda: not busy())


@pytest.mark.slow
def test_an_endless_item_of_a_timed_map_fails_alone(cluster):
    cluster.run(spin, ints(1))
    endless, *others = cluster.map(spin, [ENDLESS, *[ints(1)] * 20], timeout=2)
    assert isinstance(endless.error, clspool.JobTimeoutError)
    assert [result.unwrap() for result in others] == [1] * 20


def test_map_chunks_gives_each_item_its_value_or_error(cluster):
    class Awkward(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} {second}")

    def function(engine, chunk):
        if 4 in chunk:
            raise Awkward("cannot", "unpickle")
        return [threading.Lock() if item == 3 else 12 // item for item in chunk]

    items = [*range(7), threading.Lock(), multiprocessing.Lock()]
    values = [value for _, value in cluster.map_chunks(function, items, chunk_size=3)]
    assert [values[i] for i in (1, 2, 5, 6)] == [12, 6, 2, 2]
    assert isinstance(values[0], ZeroDivisionError)
    assert "in function" in values[0].__notes__[0]
    assert "cannot be pickled" in str(values[3])
    assert "Awkward: cannot unpickle" in str(values[4])
    assert [type(value) for value in values[7:]] == [clspool.InvalidJobError] * 2
    for _, error in cluster.map_chunks(lambda engine, chunk: [], range(2), chunk_size=2):
        assert "0 values for 2 items" in str(error)


def test_bad_arguments_are_refused(client, cluster):
    lock = threading.Lock()
    with pytest.raises(clspool.InvalidJobError, match="picklable"):
        cluster.map_chunks(lambda engine, chunk: lock, [], chunk_size=1)
    with pytest.raises(ValueError, match="chunk_size is 0"):
        cluster.map_chunks(doubled_slowly, [], chunk_size=0)
    with pytest.raises(TypeError, match="Client"):
        clspool.open_cluster("a scheduler's address")
    before = plugins(client)
    with pytest.raises(clspool.DeviceError, match="no device 'gpu:99'"):
        clspool.open_cluster(client, "gpu:99")
    assert plugins(client) <= before


def test_a_second_cluster_divides_the_devices_and_leaves_nothing(client, cluster):
    before = plugins(client)
    with clspool.open_cluster(client, ["cpu", "cpu"], isolate=False) as second:
        assert sorted(each.id.split("/")[-1] for each in second.statistics().workers) == ["cpu:0", "cpu:0#2"]
        offset = clspool.constant(ints(1))
        future = second.submit(add, ints(1), offset)
    assert future.result(0) == 2
    assert plugins(client) <= before
    threads = client.run(lambda: sum(each.name == "clspool-engine" for each in threading.enumerate()))
    assert set(threads.values()) == {1}
    with pytest.raises(clspool.Error, match="closed"):
        second.run(double, ints(1))
    assert cluster.run(double, ints(1)) == 2


def test_a_client_that_leaves_is_cleaned_up_after(client):
    before = plugins(client)
    with distributed.Client(client.scheduler.address, set_as_default=False) as other:
        orphan = clspool.open_cluster(other, "cpu", isolate=False)
    assert eventually(lambda: plugins(client) <= before)
    with orphan, pytest.raises(clspool.DeviceError, match="client is closed"):
        orphan.run(double, ints(1))


@pytest.mark.parametrize(
    ("gpus", "parts_out"), [(4, [[0, 3], [1], [2]]), (3, [[0], [1], [2]]), (2, [[0], [1], [0]]), (1, [[0]] * 3)]
)
def test_the_workers_of_a_host_divide_its_devices(gpus, parts_out):
    here = [f"tcp://here:{port}" for port in (1, 2, 3)]
    assert [share_of(list(range(gpus)), each, ["tcp://there:1", *here[::-1]]) for each in here] == parts_out


@pytest.mark.slow
def test_killing_a_worker_loses_and_repeats_nothing(client, cluster):
    victim, offset = min(client.run(os.getpid).values()), clspool.constant(ints(5))
    before, seen = cluster.statistics().jobs_done, []
    items = ((np.full(1 << 14, i, np.int32), offset) for i in range(1500))
    for result in cluster.map(add, items, ordered=False):
        assert (result.unwrap() == result.id + 5).all()
        seen.append(result.id)
        if len(seen) == 200:
            os.kill(victim, signal.SIGKILL)
    assert sorted(seen) == list(range(1500))
    assert cluster.statistics().jobs_done - before == 1500
    assert eventually(lambda: not all(worker.healthy for worker in cluster.statistics().workers))
    client.wait_for_workers(2)


@pytest.mark.slow
def test_a_worker_that_retires_in_mid_chunk_fails_nothing(client, cluster):
    leaving, results = min(client.nthreads()), []
    for result in cluster.map(spin, [ints(100)] * 60, ordered=False):
        results.append(result)
        if len(results) == 10:
            client.run(
                lambda dask_worker: dask_worker.loop.add_callback(dask_worker.close, nanny=False), workers=[leaving]
            )
    assert [result.unwrap()[0] for result in results] == [100] * 60
    assert eventually(lambda: len(set(client.nthreads()) - {leaving}) == 2)


@pytest.mark.slow
def test_an_item_that_kills_workers_fails_alone(client, cluster, monkeypatch):
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 0)  # fewer restarts to wait for

    def function(engine, chunk):
        return [os._exit(1) if item == 3 else item for item in chunk]

    values = dict(cluster.map_chunks(function, range(8), chunk_size=2))
    assert isinstance(values.pop(3), clspool.DeviceError)
    assert values == {i: i for i in range(8) if i != 3}
    client.wait_for_workers(2)


@pytest.mark.slow
def test_prepare_does_not_wait_for_a_worker_that_has_died(client, cluster):
    assert eventually(lambda: len(client.nthreads()) == 2)
    address, victim = min(client.run(os.getpid).items())

    @k.pipeline
    def fatal_to_one(x):
        return os._exit(1) if os.getpid() == victim else double(x)

    cluster.prepare(fatal_to_one, ints(1))
    assert address not in client.nthreads()
    assert cluster.run(fatal_to_one, ints(1)) == 2
    client.wait_for_workers(2)


@pytest.mark.slow
def test_a_late_worker_takes_work_and_its_share_of_the_devices(client):
    def devices_and_sum(engine, chunk):
        time.sleep(0.05)
        return [(os.getpid(), len(engine.statistics().workers), engine.run(add, ints(chunk[0]), offset)[0])]

    offset = clspool.constant(ints(5))
    client.cluster.scale(1)
    assert eventually(lambda: len(client.nthreads()) == 1)
    with clspool.open_cluster(client, ["cpu", "cpu"], isolate=False) as cluster:
        assert len(cluster.statistics().workers) == 2
        devices = {}
        for item, (pid, count, total) in cluster.map_chunks(devices_and_sum, range(2000), chunk_size=1):
            assert total == item + 5
            devices[pid] = count
            if item == 0:
                client.cluster.scale(2)
            if list(devices.values()) == [1, 1]:
                break
        assert list(devices.values()) == [1, 1]


@pytest.mark.slow
def test_an_operator_made_after_a_header_is_edited_uses_the_new_header(cluster, tmp_path):
    source = '#include "gain.h"\nkernel void f(global const int *x, global int *y) { *y = *x * GAIN; }'
    for gain in (2, 3):
        (tmp_path / "gain.h").write_text(f"#define GAIN {gain}")
        op = k.CustomKernel(source, "f", outputs=k.TensorInfo(1, "int32"), options=["-I", str(tmp_path)])
        assert [result.unwrap().item() for result in cluster.map(op, [ints(1)] * 4)] == [gain] * 4


@pytest.mark.slow
def test_named_outputs_numbers_and_faults_in_the_data(cluster):
    check_blocking_front(cluster)
