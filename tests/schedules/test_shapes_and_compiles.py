"""Events that the simulation does not make: compiles, returned batches, and a cancelled job among others."""

import pytest

from clspool.schedules.commands import Deliver, Return, Start, Withdraw
from clspool.schedules.records import Group, Request, Timing, WorkerSpec
from clspool.schedules.scheduler import Scheduler

WARM, COLD = Group("warm", "warm", 16), Group("cold", "cold", 16)


def started(commands):
    return [command.batch for command in commands if isinstance(command, Start)]


def finish(scheduler, batch, now=0.0):
    return scheduler.batch_done(batch, Timing(now + 1e-5, 1e-6), now + 1e-5)


@pytest.fixture
def scheduler():
    scheduler = Scheduler([WorkerSpec(depth=1)])
    (probe,) = started(scheduler.submit(Request(WARM, 1, 1000), 0))
    finish(scheduler, probe)
    return scheduler


def test_other_groups_pass_a_compiling_batch_and_its_own_group_waits(scheduler):
    (probe,) = started(scheduler.submit(Request(COLD, 5, 1000), 0))
    assert not started(scheduler.submit(Request(WARM, 3, 1000), 0))
    (warm,) = started(scheduler.batch_compiling(probe, True, 0))
    assert (warm.group, warm.jobs, scheduler.count_jobs()) == (WARM, 3, (4, 4))
    assert not started(finish(scheduler, warm))
    assert not started(scheduler.batch_compiling(probe, False, 1))
    assert [batch.group for batch in started(finish(scheduler, probe, 1))] == [COLD]


@pytest.mark.parametrize(("size_class", "jobs"), [(17, 8), (19, 8), (20, 1)])
def test_a_nearby_size_needs_no_probe(scheduler, size_class, jobs):
    request = Request(Group("larger", WARM.kind, size_class), 8, 2**size_class // 4)
    (batch,) = started(scheduler.submit(request, 0))
    assert batch.jobs == jobs


def test_a_returned_batch_takes_the_waiting_jobs_of_its_group_with_it(scheduler):
    (probe,) = started(scheduler.submit(Request(COLD, 5, 1000), 0))
    scheduler.submit(Request(WARM, 1, 1000), 0)
    commands = scheduler.batch_returned(probe, 0)
    assert [(each.span.start, each.span.stop) for each in commands if isinstance(each, Return)] == [(0, 1), (1, 5)]
    assert [batch.group for batch in started(commands)] == [WARM]


@pytest.mark.parametrize("is_running", [False, True])
def test_one_job_of_a_request_is_cancelled_and_the_others_run_once(scheduler, is_running):
    batches = [] if is_running else started(scheduler.submit(Request(WARM, 1, 1000), 0))
    request = Request(WARM, 6, 1000)
    batches += started(scheduler.submit(request, 0))
    commands = scheduler.cancel_job(request, 2, 0) + scheduler.cancel_job(request, 5, 0)
    assert not commands
    while batches:
        commands += (ended := finish(scheduler, batches.pop()))
        batches += started(ended)
    spans = [each.span for each in commands if isinstance(each, Deliver) and each.span.request is request]
    assert sorted(job for span in spans for job in range(span.start, span.stop)) == [0, 1, 3, 4]
    if is_running:
        assert [each.position for each in commands] == [0, 3]
    assert not scheduler.has_jobs


def test_a_batch_is_withdrawn_once_each_of_its_jobs_is_cancelled(scheduler):
    request = Request(WARM, 3, 1000)
    (batch,) = started(scheduler.submit(request, 0))
    assert [scheduler.cancel_job(request, job, 0) for job in (1, 0, 2)] == [[], [], [Withdraw(batch)]]
