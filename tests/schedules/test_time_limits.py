"""A time limit counts from a job's start, so that no item of a `map` fails because of the others."""

import math

import pytest

from tests.schedules.simulation import Device, Simulation
from tests.schedules.test_scheduler import warmed

GPU = {"discrete": True, "depth": 4}


@pytest.mark.parametrize("device", [{}, GPU])
@pytest.mark.parametrize("seconds", [1e-5, 1e-3, 0.009])
def test_jobs_within_their_limit_run_once_however_long_they_wait(device, seconds):
    simulation = Simulation(Device(**device))
    request = simulation.submit(3000, seconds=seconds, time_limit=0.01)
    simulation.run().assert_settled()
    assert set(simulation.outcomes(request)) == {"done"}
    assert sum(jobs for _, jobs in simulation.batches) == 3000


def test_jobs_with_a_generous_limit_gather_as_others_do():
    limited, plain = warmed(Device(**GPU)), warmed(Device(**GPU))
    for simulation, limit in ((limited, 60), (plain, math.inf)):
        simulation.submit(3000, time_limit=limit)
        simulation.run()
    assert limited.batches == plain.batches


@pytest.mark.parametrize("device", [{}, GPU])
@pytest.mark.parametrize("workers", [1, 2])
def test_an_endless_job_fails_alone_on_workers_that_can_be_killed(device, workers):
    simulation = warmed(*[Device(killable=True, **device) for _ in range(workers)], seconds=1e-5)
    request = simulation.submit(200, seconds=1e-5, endless=[40, 41], time_limit=0.05)
    simulation.run().assert_settled()
    assert simulation.outcomes(request) == ["done"] * 40 + ["expired"] * 2 + ["done"] * 158


def test_no_time_is_counted_behind_a_cancelled_endless_job_or_a_restart():
    simulation = warmed(Device(killable=True))
    simulation.cancel(simulation.submit(endless=[0]))
    request = simulation.submit(20, time_limit=0.05)
    simulation.run().assert_settled()
    assert set(simulation.outcomes(request)) == {"done"}


def test_a_job_expires_on_time():
    simulation = Simulation(Device())
    slow = simulation.submit(seconds=1.5, time_limit=1)
    quick = simulation.submit(50, time_limit=1)
    simulation.run().assert_settled()
    assert slow.payload.ends == {0: ("expired", 1)}
    assert set(simulation.outcomes(quick)) == {"done"}


def test_behind_a_worker_that_is_stuck_for_good_one_job_expires_in_each_limit():
    simulation = Simulation(Device())
    request = simulation.submit(5, endless=[0], time_limit=1)
    simulation.run()
    assert request.payload.ends == {job: ("expired", job + 1) for job in range(5)}
    assert not simulation.scheduler.has_jobs


def test_no_job_expires_unstarted_while_some_worker_gets_on():
    simulation = Simulation(Device(), Device())
    simulation.submit(group="b", endless=[0])
    request = simulation.submit(20, seconds=0.5, time_limit=1)
    simulation.run()
    assert set(simulation.outcomes(request)) == {"done"}
