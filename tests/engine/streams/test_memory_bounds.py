"""All that a stream holds is within its credit, and the caches are bounded in bytes."""

import gc
import weakref
from dataclasses import dataclass

import numpy as np
import pytest
import trio

import clspool
from clspool import Job
from clspool import kernels as k
from clspool.engine.cluster.chunks import CHUNK_BYTES, ChunkSizer, admitted_chunks
from clspool.engine.dispatch.admission import Admission
from clspool.kernels.authoring import caches
from tests.engine.helpers import DEVICE, INCREMENT, collect, settled

KIB = 1 << 10
CREDIT = 256 * KIB
ROW = np.zeros(4, np.float32)
ADD_FIRST = k.CustomKernel(
    "kernel void add_first(global const float *x, global const float *table, global float *y) {"
    "    y[get_global_id(0)] = x[get_global_id(0)] + table[0];"
    "}",
    "add_first",
    outputs=lambda x, table: x,
)


def table_of(value, nbytes=64 * KIB):
    return np.full(nbytes // 4, value, np.float32)


@dataclass(frozen=True)
class AddFirstOf(k.Operator):
    table: object

    def validate(self, *inputs):
        return inputs

    def configure(self, target, *inputs):
        return k.Configuration(config_id="AddFirstOf")

    def run(self, window, queue):
        table = self.table if isinstance(self.table, clspool.Constant) else table_of(self.table)
        queue.record(ADD_FIRST, *queue.inputs, queue.constant(table), outputs=queue.outputs)


def capturing(table):
    return k.pipeline(lambda x: ADD_FIRST(x, table))


@k.pipeline
def broken(x):
    raise KeyError("a fault in the user's function")


def alive(references):
    gc.collect()
    return sum(reference() is not None for reference in references)


@pytest.mark.parametrize("op", [k.Gaussian3x3(), broken])
async def test_refused_jobs_take_credit(op):
    inputs = []

    def items():
        for _ in range(40):
            inputs.append(weakref.ref(table := table_of(0)))
            yield table

    async with clspool.open_engine(DEVICE, max_pending_bytes=CREDIT) as engine, engine.map(op, items()) as results:
        assert await settled(lambda: len(inputs)) == 4
        errors = [result.error async for result in results]
    assert len(errors) == 40
    assert all(errors)
    if op is broken:
        assert 'raise KeyError("a fault' in errors[0].__notes__[0]
    assert alive(inputs) <= 1, "errors that are kept must not keep their inputs"


def test_refused_jobs_take_credit_in_a_blocking_map():
    read = []
    with clspool.open_blocking(DEVICE, max_pending_bytes=CREDIT) as engine:
        items = (read.append(None) or table_of(0) for _ in range(40))
        assert max(len(read) - result.id for result in engine.map(broken, items)) <= 6


@pytest.mark.parametrize(
    "make_job",
    [
        lambda table: Job(ADD_FIRST, ROW, clspool.constant(table)),
        lambda table: Job(AddFirstOf(clspool.constant(table)), ROW),
        lambda table: Job(capturing(table), ROW),
        lambda table: Job(k.TableLookup(np.resize(table, 1 << 16)), np.uint16([0])),
    ],
    ids=["input", "argument", "captured", "table"],
)
async def test_a_new_constant_for_each_job_takes_credit(make_job):
    async with clspool.open_engine(DEVICE, max_pending_bytes=CREDIT) as engine, engine.open_channels() as channels:
        jobs, results = channels
        most = 0
        for number in range(30):
            await jobs.send(make_job(table_of(number)))
            most = max(most, number + 1 - engine.statistics().jobs_done)
        assert most <= 5
        await jobs.aclose()
        assert {result.id: result.unwrap()[0] async for result in results} == {n: n for n in range(30)}
        assert jobs._stream.credit.bytes == 0


async def test_shared_constants_larger_than_the_credit_hold_up_no_job():
    older = [clspool.constant(table_of(value, 2 * CREDIT)) for value in (1, 2)]
    model = capturing(table_of(3, 2 * CREDIT))
    async with clspool.open_engine(DEVICE, max_pending_bytes=CREDIT) as engine, engine.open_channels() as channels:
        jobs, results = channels
        newer = clspool.constant(table_of(4, 2 * CREDIT))
        for _ in range(10):
            for job in (*(Job(ADD_FIRST, ROW, table) for table in older), Job(model, ROW)):
                await jobs.send(job)
                assert jobs._stream.credit.bytes < KIB
        for _ in range(10):
            await jobs.send(Job(ADD_FIRST, ROW, newer))
            assert jobs._stream.credit.bytes < 2 * KIB
        await jobs.aclose()
        assert sorted([result.unwrap()[0] async for result in results]) == sorted([1, 2, 3, 4] * 10)


async def test_constants_that_come_back_stop_counting():
    async with clspool.open_engine(DEVICE, max_pending_bytes=CREDIT) as engine, engine.open_channels() as channels:
        jobs, results = channels
        models = [clspool.constant(table_of(value, 2 * CREDIT)) for value in range(3)]
        with trio.fail_after(30):
            for table in models:
                await jobs.send(Job(ADD_FIRST, ROW, table))
                await results.receive()
        for table in models * 3:
            await jobs.send(Job(ADD_FIRST, ROW, table))
            assert jobs._stream.credit.bytes < KIB


def test_a_chunk_for_a_cluster_counts_refused_jobs_and_new_constants():
    sizer, half = ChunkSizer(), CHUNK_BYTES // 2
    sizer.jobs = 100
    shared = clspool.constant(table_of(0, CHUNK_BYTES))

    def lengths(op, items):
        return [len(chunk) for chunk in admitted_chunks(op, iter(items), sizer)]

    assert max(lengths(broken, [table_of(0, half)] * 6)) == 2
    assert max(lengths(ADD_FIRST, [(ROW, clspool.constant(table_of(n, half))) for n in range(6)])) == 2
    assert lengths(ADD_FIRST, [(ROW, shared)] * 6) == [1, 5]


@pytest.fixture
def snapshots(monkeypatch):
    """Weak references to the arrays of all constants, under caches that may hold four tables."""
    made, initialise = [], clspool.Constant.__init__

    def watched(constant, array, key):
        made.append(weakref.ref(array))
        initialise(constant, array, key)

    monkeypatch.setattr(clspool.Constant, "__init__", watched)
    monkeypatch.setattr(caches, "MAX_CACHE_BYTES", CREDIT)
    return made


async def test_arrays_that_depend_on_the_shape_are_kept_within_a_bound(engine, snapshots):
    op = k.pipeline(lambda x: ADD_FIRST(x, table_of(x.shape[0])))
    for size in range(1, 30):
        assert (await engine.run(op, np.zeros(size, np.float32)) == size).all()
    assert alive(snapshots) <= 6
    assert await engine.run(op, np.zeros(1, np.float32)) == 1


async def test_an_array_that_a_pipeline_computes_is_kept_and_uploaded_once(engine, snapshots):
    weights = table_of(3)
    op = k.pipeline(lambda x: ADD_FIRST(x, weights * 2))
    results = await collect(engine, op, [np.zeros(size, np.float32) for size in range(1, 10)])
    assert [result.unwrap()[0] for result in results] == [6] * 9
    assert alive(snapshots) == 1
    assert engine.statistics().bytes_uploaded < 2 * weights.nbytes


async def test_equal_bytes_of_another_dtype_or_shape_are_another_constant(engine):
    op = k.pipeline(lambda x: (k.Add()(x, np.zeros(4, np.float32)), INCREMENT(np.zeros((2, 2), np.int32))))
    total, ones = await engine.run(op, ROW)
    assert (total.tolist(), ones.tolist(), ones.dtype) == ([0] * 4, [[1, 1], [1, 1]], np.int32)


@pytest.mark.parametrize("argument", [lambda n: clspool.constant(table_of(n)), int], ids=["held", "computed"])
async def test_operators_that_were_dropped_keep_few_tables(engine, snapshots, argument):
    for number in range(30):
        assert (await engine.run(AddFirstOf(argument(number)), ROW) == number).all()
    assert alive(snapshots) <= 6


def test_an_operator_with_large_weights_is_remembered_while_it_lives(snapshots):
    admit, ops = Admission().admit, [AddFirstOf(clspool.constant(table_of(n, 2 * CREDIT))) for n in range(3)]
    assert [admit(op, [ROW]).type for op in ops] == [admit(op, [ROW]).type for op in ops]
