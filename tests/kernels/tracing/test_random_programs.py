"""Random programs against NumPy itself. A failure shows its program as a script. `test_cutting_numpy` cuts some."""

import contextlib
import functools
import os

import pytest

import clspool
from clspool import InvalidJobError
from clspool import kernels as k
from clspool.kernels.graph import fusion
from clspool.kernels.planning.recorder import record_plan
from tests.kernels.harness import assert_same
from tests.kernels.tracing.checks import assert_kernels_like_numpy, assert_like_numpy, infos, interpreted, traced
from tests.kernels.tracing.programs import random_program


def seeds(quick, slow, first=0):
    marks = [()] * quick + [pytest.mark.slow] * slow
    return [pytest.param(seed, marks=each) for seed, each in enumerate(marks, first)]


def short_program(seed):
    """Each class of shapes may need programs of its own, so it has few."""
    program = random_program(seed, longest=6)
    return program._replace(jobs=[program.jobs[number] for number in (0, 1, 2, 3, 6)])


@pytest.fixture(scope="module")
def engine():
    with clspool.open_blocking(os.environ.get("CLSPOOL_TEST_DEVICE", "auto")) as engine:
        yield engine


@pytest.mark.mostly_slow
@pytest.mark.parametrize("block", seeds(3, 9))
def test_graphs_give_numpys_results_or_errors(block):
    """One pipeline meets all the shapes, so a trace that is wrongly reused shows. Nothing is compiled."""
    for program in map(random_program, range(20 * block, 20 * block + 20)):
        op = k.pipeline(program.function())
        for number in range(len(program.jobs)):
            assert_like_numpy(program, number, functools.partial(interpreted, op))


@pytest.mark.mostly_slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("block", seeds(1, 3, first=100))
def test_source_is_generated_for_every_graph(block, kind):
    for program in map(random_program, range(10 * block, 10 * block + 10)):
        op, target = k.pipeline(program.function()), k.Target(kind=kind, features=frozenset(["fp64"]))
        for job in program.jobs:
            inputs = None
            with contextlib.suppress(InvalidJobError):
                trace, inputs = traced(op, job)
            if inputs:
                record_plan(trace.fused, target, infos(inputs), constants=[2])


@pytest.mark.slow
@pytest.mark.parametrize("seed", seeds(1, 7, first=2000))
def test_gathered_jobs_equal_numpy_and_each_job_alone(engine, seed):
    program = short_program(seed)
    op = k.pipeline(program.function())
    for number, result in enumerate(list(engine.map(op, program.jobs))):
        assert_like_numpy(program, number, lambda _, result=result: tuple(result.unwrap().values()))
        if not result.error:
            assert_same(tuple(engine.run(op, *program.jobs[number]).values()), result.outputs)


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("seed", seeds(0, 2, first=3000))
def test_kernels_stay_between_guard_bands(seed, kind):
    assert_kernels_like_numpy(short_program(seed), kind=kind)


@pytest.mark.parametrize("seed", seeds(0, 2, first=4000))
def test_unfused_steps_give_the_same(seed, monkeypatch):
    monkeypatch.setattr(fusion, "_MAX_MAPS", 0)  # every node is then stored
    program = short_program(seed)
    assert_kernels_like_numpy(program._replace(jobs=program.jobs[:2]))
