"""What a Dask cluster costs for each chunk, and what a second worker adds, on this machine's loopback."""

import functools
import os
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np

import clspool
from benchmarks.measure import Row, median_seconds, peer
from clspool import kernels as k
from tests.engine.cluster.local_cluster import local_cluster

_SOURCE = """
kernel void churn(global const uint *seeds, global uint *states) {
    uint state = seeds[get_global_id(0)];
    for (int i = 0; i < 20000000; i++) state = (state ^ state >> 7) * 69069 + 1;
    states[get_global_id(0)] = state;
}
"""
_CHUNKS = 200
_ONE_CORE = {"POCL_MAX_PTHREAD_COUNT": "1"}  # for each worker, as if it were a device of its own

_churn = k.CustomKernel(_SOURCE, "churn", outputs=lambda seeds: seeds)
_add_one = k.SimpleKernel("x + 1")


def _job_seconds(engine: Any, op: k.Operator, jobs: list[np.ndarray]) -> float:
    def run() -> None:
        for result in engine.map(op, jobs):
            result.unwrap()

    return median_seconds(run, 3) / len(jobs)


def _overheads(client: Any, cluster: clspool.Cluster, device: clspool.Device) -> Iterator[Row]:
    def chunks(count: int) -> None:
        assert len(list(cluster.map_chunks(lambda engine, chunk: chunk, range(count), chunk_size=1))) == count

    def tasks() -> None:
        client.gather([client.submit(abs, i, pure=False) for i in range(_CHUNKS)])

    ours, theirs = median_seconds(functools.partial(chunks, _CHUNKS), 3), median_seconds(tasks, 3)
    yield Row("an empty chunk, in a stream", "a bare Dask task", ours / _CHUNKS, theirs / _CHUNKS)

    small, large = np.ones(1024, np.float32), np.ones(1 << 18, np.float32)
    ours = median_seconds(lambda: cluster.run(_add_one, small), 25)
    theirs = median_seconds(lambda: client.submit(abs, 1, pure=False).result(), 25)
    yield Row("a lone job, there and back", "a bare Dask task", ours, theirs)

    with clspool.open_blocking(device) as engine:
        for name, jobs in (
            ("4 KiB", [small.copy() for _ in range(20000)]),
            ("1 MiB", [large.copy() for _ in range(100)]),
        ):
            ours, theirs = _job_seconds(cluster, _add_one, jobs), _job_seconds(engine, _add_one, jobs)
            yield Row(f"a {name} job through a cluster", "a local engine", ours, theirs)


def rows(device: clspool.Device) -> Iterator[Row]:
    distributed = peer("distributed")
    if distributed is None or device.kind != "cpu":  # two workers on one GPU would only take turns
        return
    seeds, seconds = list(np.arange(80, dtype=np.uint32).reshape(-1, 1)), []
    for workers in (1, 2):
        with (
            mock.patch.dict(os.environ),  # Dask sets OMP_NUM_THREADS=1 here, which would hobble later peers
            local_cluster(workers, threads=2, env=_ONE_CORE) as local,
            distributed.Client(local) as client,
            clspool.open_cluster(client, device.id) as cluster,
        ):
            seconds.append(_job_seconds(cluster, _churn, seeds))
            if workers == 2:
                yield from _overheads(client, cluster, device)
    yield Row("compute-bound jobs on two workers", "one worker", seconds[1], seconds[0])
