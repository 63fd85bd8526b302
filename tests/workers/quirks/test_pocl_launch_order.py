import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import clspool
from clspool import kernels as k
from clspool.kernels.authoring.program import Program
from clspool.kernels.planning.plan import Launch
from clspool.workers.opencl import executor
from clspool.workers.quirks import pocl_launch_order
from clspool.workers.quirks.drivers import quirks_of
from tests.engine.helpers import output_of, start_script

SLOW = """
kernel void slow(global const uint *x, global uint *y) {
    uint state = 1;
    for (uint i = 0; i < x[get_global_id(0)]; i++) state = state * state + 1013904223u;
    y[get_global_id(0)] = state;
}
"""


def plan(width, kernel="first", local_size=(1, 1, 1), jobs=1):
    launch = Launch(Program("source"), kernel, (width, 1, jobs), local_size, ())
    return pocl_launch_order.widths_of([launch])


def widens(order, plan):
    with order.admit(plan) as is_wider:
        return is_wider


def test_only_a_grid_that_the_driver_may_not_have_loaded_widens():
    order = pocl_launch_order.LaunchOrder()
    assert [widens(order, plan(width)) for width in (8, 8, 4, 9, 8)] == [True, False, False, True, False]
    assert not widens(order, plan(8, jobs=1000))
    assert widens(order, plan(8, local_size=(2, 1, 1)))
    assert [widens(order, plan(width, local_size=None)) for width in (8, 4, 8)] == [True, True, False]


def test_a_width_is_new_again_once_the_driver_may_have_unloaded_it():
    order = pocl_launch_order.LaunchOrder()
    assert widens(order, plan(8))
    assert all(widens(order, plan(width, "other")) for width in range(1, 128))
    assert widens(order, plan(8))


def test_a_width_is_new_again_if_its_batch_failed():
    order = pocl_launch_order.LaunchOrder()
    with ThreadPoolExecutor(1) as pool, pytest.raises(MemoryError), order.admit(plan(8)):
        behind = pool.submit(widens, order, plan(8))
        time.sleep(0.1)
        raise MemoryError
    assert behind.result()


@pytest.mark.parametrize(
    ("running", "next_plan", "waits"),
    [(plan(8), plan(4), False), (plan(8), plan(9), True), (plan(9), plan(4), True), (plan(9), plan(9, "other"), False)],
)
def test_a_batch_waits_only_if_it_or_one_ahead_widens_a_kernel_of_both(running, next_plan, waits):
    order, passed = pocl_launch_order.LaunchOrder(), threading.Event()
    widens(order, plan(8))
    with ThreadPoolExecutor(1) as pool, order.admit(running):
        pool.submit(widens, order, next_plan).add_done_callback(lambda future: passed.set())
        assert passed.wait(0.1 if waits else 20) is not waits
    assert passed.is_set()


def test_a_batch_that_never_ends_only_delays_the_next(monkeypatch):
    monkeypatch.setattr(pocl_launch_order, "_LONGEST_WAIT_SECONDS", 0.05)
    order = pocl_launch_order.LaunchOrder()
    with order.admit(plan(8)):
        assert widens(order, plan(9))


def test_patience_with_a_batch_counts_from_its_start(monkeypatch):
    order, has_arrived, second_is_running = pocl_launch_order.LaunchOrder(), threading.Event(), threading.Event()

    def second():
        has_arrived.set()
        with order.admit(plan(9)):
            second_is_running.set()
            time.sleep(0.2)
            second_is_running.clear()

    def third():
        with order.admit(plan(10)):
            return second_is_running.wait(0.1)

    with ThreadPoolExecutor(2) as pool, order.admit(plan(8)):
        monkeypatch.setattr(pocl_launch_order, "_LONGEST_WAIT_SECONDS", 0)  # as if it ran out while they wait
        pool.submit(second)
        has_arrived.wait()
        time.sleep(0.1)
        overlapped = pool.submit(third)
        time.sleep(0.1)
        monkeypatch.setattr(pocl_launch_order, "_LONGEST_WAIT_SECONDS", 20)
    assert not overlapped.result()


@pytest.mark.slow
@pytest.mark.usefixtures("pocl")
def test_ever_wider_jobs_on_several_workers_do_not_abort_the_driver(tmp_path):
    script = f"""
        slow = k.CustomKernel({SLOW!r}, "slow", outputs=lambda x: x, local_size=(1,))
        with clspool.open_blocking(["cpu"] * 3) as engine:
            for first in range(0, 40, 4):
                jobs = [np.uint32([10_000_000, *[0] * zeros]) for zeros in range(first, first + 4)]
                outputs = [future.result() for future in [engine.submit(slow, job) for job in jobs]]
        print(outputs[-1][1:].sum())
    """
    assert output_of(start_script(tmp_path, script, POCL_MAX_PTHREAD_COUNT="8")) == "39"


def test_the_launches_of_a_batch_that_widens_do_not_overlap(tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "LAUNCH_ORDER", pocl_launch_order.LaunchOrder())
    device = clspool.devices()[-1]
    if not quirks_of(device.opencl).miscounts_launches:
        pytest.skip("the CPU's driver counts launches rightly")
    slow = k.CustomKernel(SLOW, "slow", outputs=lambda x: x, local_size=(1,))
    with clspool.open_blocking(device, trace=tmp_path / "trace.json") as engine:
        engine.run(slow, np.uint32([0]))  # compiles it
        engine.run(k.pipeline(lambda a, b: (slow(a), slow(b))), np.uint32([30_000_000]), np.uint32([30_000_000, 0]))
    events = json.loads((tmp_path / "trace.json").read_text())
    spans = sorted((each["ts"], each["ts"] + each["dur"]) for each in events if each.get("name") == "slow")
    assert len(spans) == 3
    assert all(end <= start + 1 for (_, end), (start, _) in itertools.pairwise(spans))
