import math
import sys

import pytest

from clspool.schedules.fleet import Status
from tests.schedules.simulation import Device, Simulation, stream


def warmed(*devices, groups="a", seconds=1e-3):
    simulation = Simulation(*devices)
    for group in groups:
        simulation.submit(50 * len(devices), group, seconds)
    return simulation.run()


def test_a_lone_job_leaves_at_once():
    simulation = warmed(Device())
    assert simulation.submit().payload.starts == {0: simulation.now}


def test_batches_grow_under_load():
    simulation = Simulation(Device())
    for job in range(10_000):
        simulation.at(job * 2e-6, simulation.submit, 1, "a", 1e-6)
    simulation.run().assert_settled()
    assert len(simulation.batches) < 250


def test_batches_are_capped_by_bytes_and_by_time():
    by_bytes, by_time = Simulation(Device()), Simulation(Device())
    by_bytes.submit(100, seconds=1e-6, job_bytes=1 << 20)
    by_time.submit(100, seconds=0.003)
    assert max(jobs for _, jobs in by_bytes.run().batches) == 8
    assert max(jobs for _, jobs in by_time.run().batches) == 3


def test_a_large_overhead_does_not_shrink_batches():
    simulation = Simulation(Device(overhead=0.05))
    simulation.submit(10_000, seconds=1e-6)
    assert len(simulation.run().batches) < 20


def test_higher_priorities_go_first():
    simulation = Simulation(Device())
    simulation.submit(1, "blocker", 2)
    requests = [simulation.submit(1, f"g{priority}", priority=priority) for priority in (0, 2, -1, 3, 1)]
    simulation.run()
    assert [request.priority for request in sorted(requests, key=simulation.ended_at)] == [3, 2, 1, 0, -1]


@pytest.mark.parametrize("group", ["a", "b"])
def test_a_busy_flow_does_not_hold_up_another(group):
    simulation = warmed(Device(), groups="ab")
    start = simulation.now
    simulation.submit(10_000, "a", flow="busy")
    small = simulation.submit(100, group, flow="small")
    assert simulation.run().ended_at(small) - start < 0.3


def test_a_timeout_fires_while_the_job_waits_and_it_never_starts():
    simulation = warmed(Device(depth=4))
    start = simulation.now
    simulation.submit(1, "slow", 2)
    hurried = simulation.submit(timeout=0.05)
    simulation.run()
    assert hurried.payload.ends == {0: ("expired", start + 0.05)}
    assert not hurried.payload.starts


def test_a_cancelled_job_never_starts():
    simulation = Simulation(Device())
    simulation.submit(1, "slow", 2)
    cancelled, kept = simulation.submit(), simulation.submit()
    simulation.cancel(cancelled)
    simulation.run().assert_settled()
    assert not cancelled.payload.starts
    assert simulation.outcomes(kept) == ["done"]


@pytest.mark.parametrize("devices", [1, 2, 5])
def test_only_the_guilty_job_of_a_batch_fails(devices):
    simulation = warmed(*(Device() for _ in range(devices)), seconds=1e-5)
    request = simulation.submit(200, seconds=1e-5, poisoned=[77])
    simulation.run().assert_settled()
    assert simulation.outcomes(request) == ["done"] * 77 + ["failed"] + ["done"] * 122


def test_many_guilty_jobs_retire_no_device():
    simulation = Simulation(Device(), Device())
    request = simulation.submit(40, poisoned=range(0, 40, 2))
    simulation.run()
    assert simulation.outcomes(request) == ["failed", "done"] * 20
    assert all(worker.status is Status.READY for worker in simulation.scheduler.fleet.workers)


def test_a_device_that_keeps_crashing_is_retired_and_costs_no_job():
    simulation = Simulation(Device(always_crashes=True), Device())
    request = simulation.submit(5000)
    simulation.run()
    assert set(simulation.outcomes(request)) == {"done"}
    assert simulation.scheduler.fleet[0].status is Status.RETIRED


def test_with_no_worker_left_jobs_fail():
    simulation = Simulation(Device(always_crashes=True, restarts_left=0))
    early = simulation.submit(5)
    late = simulation.run().submit(2)
    assert simulation.outcomes(early) + simulation.outcomes(late) == ["failed"] * 7


def test_a_refused_job_moves_to_a_device_that_takes_it():
    simulation = Simulation(Device(refuses=("a", "b")), Device(slowness=9, refuses=("b",)))
    moved, hopeless = simulation.submit(30, "a"), simulation.submit(30, "b")
    simulation.run().assert_settled()
    assert (set(simulation.outcomes(moved)), set(simulation.outcomes(hopeless))) == ({"done"}, {"failed"})


@pytest.mark.parametrize("ending", ["timeout", "cancel"])
def test_an_endless_job_is_killed_and_its_neighbours_run_again(ending):
    simulation = warmed(Device(killable=True))
    endless = simulation.submit(endless=[0], timeout=0.5 if ending == "timeout" else 1e9)
    others = simulation.submit(20)
    if ending == "cancel":
        simulation.at(simulation.now + 0.5, simulation.cancel, endless)
    simulation.run().assert_settled()
    assert set(simulation.outcomes(others)) == {"done"}


def test_a_cancelled_endless_job_does_not_take_its_batch_with_it():
    simulation = warmed(Device(killable=True), seconds=1e-5)
    simulation.submit(seconds=1e-5)
    endless, good = simulation.submit(endless=[0]), simulation.submit(seconds=1e-5)
    simulation.at(simulation.now + 0.5, simulation.cancel, endless)
    simulation.run().assert_settled()
    assert (0, 2) in simulation.batches
    assert simulation.outcomes(good) == ["done"]


def test_a_job_that_expires_behind_a_long_one_does_not_get_it_killed():
    device = Device(killable=True)
    simulation = warmed(device, groups="ab")
    simulation.submit(1, "a", 2.5)
    simulation.submit(1, "b", timeout=0.05)
    simulation.run().assert_settled()
    assert device.generation == 0


def test_a_worker_that_hangs_in_a_race_that_it_lost_is_restarted():
    hung = Device(math.inf, killable=True)
    simulation = Simulation(Device(), hung)
    simulation.submit(50)
    simulation.run().assert_settled()
    assert hung.generation == 1


def test_jobs_that_come_one_at_a_time_find_the_faster_device():
    simulation = Simulation(Device(100), Device())
    assert stream(simulation, 50, window=1, seconds=0.01) < 2


def test_groups_that_a_device_refuses_do_not_hide_its_own():
    simulation = Simulation(Device(refuses=("g",)), Device(refuses=tuple("abcdef")))
    for group in "abcdef":
        simulation.submit(500, group, 0.01)
    own = simulation.submit(500, "g", 0.01)
    assert simulation.run().ended_at(own) < 5.5


THOUSAND = (1, 2, 5, 100) * 250
FLEETS = [
    (1, 1),
    (1, 2, 4, 8),
    (30, 1),
    (1, 1000),
    (1000, 1),
    (1, 3) * 10,
    pytest.param(THOUSAND, marks=pytest.mark.slow),
]


@pytest.mark.parametrize("slownesses", FLEETS, ids=lambda fleet: f"{len(fleet)}x{fleet[:4]}")
def test_unequal_devices_finish_near_the_ideal_time(slownesses):
    rate = sum(1 / slowness for slowness in slownesses)
    jobs = round(200 * rate)
    simulation = Simulation(*(Device(slowness) for slowness in slownesses))
    request = simulation.submit(jobs, seconds=2e-3)
    assert simulation.run().ended_at(request) <= 1.1 * jobs * 2e-3 / rate


@pytest.mark.parametrize("slownesses", FLEETS[:5])
def test_a_slow_device_does_not_hold_up_ordered_results(slownesses):
    simulation = Simulation(*(Device(slowness) for slowness in slownesses))
    seconds = stream(simulation, 2000, window=32 * len(slownesses), seconds=2e-3, job_bytes=8 << 20)
    assert seconds <= 1.1 * 2000 * 2e-3 / sum(1 / slowness for slowness in slownesses)


def test_a_slow_device_that_turns_out_slower_does_not_hold_up_the_tail():
    slow = Device(20)
    simulation = warmed(Device(), slow)
    start, slow.slowness = simulation.now, 2000
    request = simulation.submit(500)
    assert simulation.run().ended_at(request) - start < 0.55


def test_a_far_slower_cpu_works_only_while_the_gpu_is_stuck():
    simulation = warmed(Device(discrete=True), Device(30), seconds=2e-3)
    simulation.submit(200, seconds=2e-3)
    assert simulation.run().devices[1].jobs_done <= 1
    simulation.submit(1, "long", 5)
    quick = simulation.submit(3, seconds=2e-3)
    start = simulation.now
    assert simulation.run().ended_at(quick) - start < 1


def test_a_device_that_was_slow_once_is_tried_again():
    recovering = Device(100, model="recovering")
    simulation = Simulation(Device(), recovering)
    simulation.at(1, setattr, recovering, "slowness", 1)
    stream(simulation, 10_000, window=16, seconds=1e-3, job_bytes=8 << 20)
    assert recovering.jobs_done > 1000


def calls_for_each_job(devices):
    """Python calls inside the scheduler: a measure of its cost that no clock disturbs."""
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event == "call" and frame.f_globals["__name__"].startswith("clspool.schedules")

    simulation = Simulation(*(Device(1 + index % 4) for index in range(devices)))
    jobs = max(1000, 8 * devices)
    sys.setprofile(count)
    try:
        simulation.submit(jobs, seconds=0.01)
        simulation.run()
    finally:
        sys.setprofile(None)
    return calls / jobs


@pytest.mark.slow
def test_the_cost_of_a_job_does_not_grow_with_the_fleet():
    assert calls_for_each_job(1000) < 2 * calls_for_each_job(4)


@pytest.mark.parametrize("group", ["a", "b"])
@pytest.mark.parametrize("how", ["timeout", "cancel"])
def test_kills_that_stop_other_jobs_do_not_starve_a_long_one(group, how):
    simulation = Simulation(Device(killable=True, discrete=True, depth=4))
    for name in "ab":
        simulation.submit(20, name)
    simulation.run()

    def disturb():
        simulation.submit(1, "a")  # its success resets the grace that doubles with each kill
        endless = simulation.submit(1, "a", endless=[0], timeout=0.2 if how == "timeout" else math.inf, priority=1)
        if how == "cancel":
            simulation.at(simulation.now + 0.2, simulation.cancel, endless)
        simulation.at(simulation.now + 0.05, disturb)

    disturb()
    long = simulation.submit(1, group, seconds=5)
    simulation.run(simulation.now + 15)
    assert simulation.outcomes(long) == ["done"]


@pytest.mark.parametrize("overhead", [0.0015, 0.003])
def test_a_few_callers_of_a_long_pipeline_gather(overhead):
    """One job takes nearly as long as eight, and each caller sends its next soon after a result."""
    simulation = Simulation(Device(overhead=overhead, depth=4, discrete=True, interleaves=True))

    def submit():
        simulation.submit(seconds=1e-4, job_bytes=600_000)

    simulation.on_end = lambda request, job: simulation.at(
        simulation.now + 1e-4 * (1 + len(simulation.log) % 5), submit
    )
    for caller in range(8):
        simulation.at(caller * 3e-4, submit)
    sizes = [jobs for _, jobs in simulation.run(until=1).batches]
    assert sum(sizes) / len(sizes) > 3.5
