import math

from hypothesis import given, settings
from hypothesis import strategies as st

from clspool.schedules.credit import Credit
from tests.schedules.simulation import Device, Simulation

DEVICES = st.lists(
    st.fixed_dictionaries(
        {
            "slowness": st.sampled_from([1, 1, 3, 50]),
            "depth": st.integers(1, 4),
            "killable": st.booleans(),
            "discrete": st.booleans(),
            "refuses": st.sampled_from([(), (), ("b",)]),
            "always_crashes": st.sampled_from([False] * 5 + [True]),
            "restarts_left": st.sampled_from([math.inf, math.inf, 0, 2]),
        }
    ),
    min_size=1,
    max_size=11,
)
SUBMISSIONS = st.fixed_dictionaries(
    {
        "count": st.integers(1, 40),
        "group": st.sampled_from("abc"),
        "seconds": st.sampled_from([1e-5, 1e-3, 0.05]),
        "flow": st.integers(0, 2),
        "priority": st.sampled_from([0, 0, 1, -5, 1e9]),
        "timeout": st.sampled_from([math.inf, math.inf, 0, 0.002, 0.5]),
        "time_limit": st.sampled_from([math.inf, math.inf, math.inf, 0, 0.002, 0.5]),
        "poisoned": st.sampled_from([(), (), (), (0,), (1, 5)]),
    }
)
ACTIONS = st.tuples(st.just("submit"), SUBMISSIONS) | st.tuples(st.sampled_from(["cancel", "kill"]), st.integers(0, 99))
SCRIPTS = st.lists(st.tuples(st.sampled_from([0, 0, 1e-4, 0.01, 0.4]), ACTIONS), min_size=5, max_size=30)


def play(devices, script):
    simulation = Simulation(*(Device(**fields) for fields in devices))
    for pause, (action, argument) in script:
        simulation.run(simulation.now + pause)
        if action == "submit":
            simulation.submit(**argument)
        elif action == "kill":
            simulation.kill(argument % len(devices))
        elif simulation.requests:
            simulation.cancel(simulation.requests[argument % len(simulation.requests)])
    return simulation.run(simulation.now + 1e5)


@settings(max_examples=300)
@given(DEVICES, SCRIPTS)
def test_every_job_ends_once_whatever_goes_wrong(devices, script):
    simulation = play(devices, script)
    simulation.assert_settled()
    for request in simulation.requests:
        for job, (how, when) in request.payload.ends.items():
            assert how != "done" or job not in request.payload.poisoned
            assert when <= request.deadline


@settings(max_examples=150)
@given(DEVICES, SCRIPTS)
def test_on_sound_devices_only_guilty_jobs_fail(devices, script):
    devices = [{**fields, "refuses": (), "always_crashes": False, "restarts_left": math.inf} for fields in devices]
    kills = [step for step in script if step[1][0] == "kill"]
    simulation = play(devices, [step for step in script if step not in kills[2:]] if len(kills) > 2 else script)
    for request in simulation.requests:
        failed = {job for job, how in enumerate(simulation.outcomes(request)) if how == "failed"}
        assert failed <= request.payload.poisoned


@given(DEVICES, SCRIPTS)
def test_replay_is_deterministic(devices, script):
    assert play(devices, script).log == play(devices, script).log


@given(DEVICES, st.lists(SUBMISSIONS, min_size=1, max_size=20), st.integers(1, 50), st.integers(1, 20_000))
def test_credit_is_conserved_and_never_overdrawn(devices, submissions, max_jobs, max_bytes):
    simulation, credit = Simulation(*(Device(**fields) for fields in devices)), Credit(max_jobs, max_bytes)
    backlog = [dict(submission, job_bytes=300 * ord(submission["group"]) % 7000) for submission in submissions]

    def admit():
        while backlog and (room := credit.room_for(backlog[-1]["job_bytes"])):
            assert credit.has_room
            submission = backlog.pop()
            if submission["count"] > room:
                backlog.append({**submission, "count": submission["count"] - room})
            count = min(room, submission["count"])
            credit.take(count, submission["job_bytes"])
            assert credit.jobs <= max_jobs
            assert credit.bytes < max_bytes + max(submission["job_bytes"], 1)
            simulation.submit(**{**submission, "count": count})
        assert not (backlog and credit.has_room)

    def receive(request, job):
        credit.give_back(1, request.job_bytes)
        simulation.at(simulation.now, admit)

    simulation.on_end = receive
    admit()
    simulation.run().assert_settled()
    assert (backlog, credit.jobs, credit.bytes) == ([], 0, 0)


@given(st.sampled_from([1, 7, 1e12]), st.sampled_from(["a", "b"]), st.integers(0, 1), st.sampled_from([2e-3, 0.05]))
def test_nothing_starves_under_an_endless_flood(priority, group, flow, seconds):
    simulation = Simulation(Device())
    simulation.on_end = lambda request, job: (
        simulation.now < 3 and simulation.submit(1, "a", seconds, priority=priority)
    )
    for _ in range(300):
        simulation.submit(1, "a", seconds, priority=priority)
    simulation.run(0.1)
    victims = [simulation.submit(1, group, seconds, flow=flow, priority=low) for low in (0, -1e12)]
    simulation.run(2)
    assert [simulation.outcomes(victim) for victim in victims] == [["done"], ["done"]]
