"""A NumPy function with a number for each job, named outputs and an index that can be out of range."""

import numpy as np

import clspool
from clspool import kernels as k

TABLE = np.arange(10, dtype=np.uint8) * 3


def look_up(indices, offset):
    values = np.asarray(TABLE, like=indices)[indices] + offset
    return {"values": values, "total": values.sum()}


LOOK_UP = k.pipeline(look_up)

GOOD = [(np.arange(size, dtype=np.int32) % 10, size) for size in (5, 5, 9, 33, 5, 70)]
BAD_INDEX, BAD_NUMBER = (np.int32([1, 2, 10, 3, 4]), 1), (np.int32([1, 2]), 300)
JOBS = [*GOOD[:2], BAD_INDEX, BAD_INDEX, *GOOD[2:4], BAD_NUMBER, *GOOD[4:]]


def check(outputs, job):
    expected = look_up(*job)
    assert list(outputs) == list(expected)
    for name, value in expected.items():
        np.testing.assert_array_equal(outputs[name], value, strict=True)


def check_results(results):
    """Those of `JOBS`, in any order."""
    for result, job in zip(sorted(results, key=lambda result: result.id), JOBS, strict=True):
        if job is BAD_INDEX or job is BAD_NUMBER:
            assert (type(result.error), result.outputs, result.names) == (clspool.InvalidJobError, (), None)
            assert "[indices] + offset" in str(result.error)
        else:
            assert result.names == ("values", "total")
            check(result.unwrap(), job)


def check_blocking_front(engine):
    before = engine.statistics()
    engine.prepare(LOOK_UP, k.TensorInfo(5, "int32"), 0)
    for options in ({}, {"copy": True}, {"ordered": False}):
        check_results(engine.map(LOOK_UP, JOBS, **options))
    check_results(engine.map(LOOK_UP, range(len(JOBS)), load=JOBS.__getitem__, copy=True))
    for offset in range(5):  # the later ones may run inline
        check(engine.run(LOOK_UP, GOOD[0][0], offset, copy=True), (GOOD[0][0], offset))
    out = {"total": np.empty((), np.uint64), "values": np.empty(5, np.uint8)}
    filled = engine.submit(LOOK_UP, *GOOD[0], out=out).result()
    check(filled, GOOD[0])
    assert all(filled[name] is out[name] for name in out)
    for job in (BAD_INDEX, BAD_NUMBER):
        assert isinstance(engine.submit(LOOK_UP, *job).exception(), clspool.InvalidJobError)

    after = engine.statistics()
    done = 4 * len(GOOD) + 6
    assert (after.jobs_done - before.jobs_done, after.jobs_failed - before.jobs_failed) == (done, 4 * 3 + 2)
    return done
