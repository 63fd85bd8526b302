import asyncio
import gc
import itertools
import json
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest
import trio

import clspool
from clspool import kernels as k
from tests.engine.blocking_kernels import Drain, add, ints, scale, spin

double = scale(2)
SLOW = ints(2000)

PRELUDE = """
import itertools, os, sys, time
import clspool
from tests.engine.blocking_kernels import ints, scale, spin
ENDLESS = ints(2**31 - 1)
"""


@pytest.fixture(scope="module")
def engine():
    with clspool.open_blocking("cpu", max_pending_jobs=256) as engine:
        engine.run(double, ints(1))
        engine.run(spin, ints(1))
        yield engine


def start_script(body):
    return subprocess.Popen(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(body)],
        cwd=Path(__file__).parents[3],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def outcome(script):
    with script:
        try:
            output, errors = script.communicate(timeout=60)
        finally:
            script.kill()
    return script.returncode, output, errors


def engine_threads():
    return {thread for thread in threading.enumerate() if thread.name == "clspool-engine"}


def test_run_gives_the_output_or_fills_out(engine):
    assert engine.run(double, ints(1, 2)).tolist() == [2, 4]
    out = ints(0, 0)
    assert engine.run(double, ints(3, 4), out=out) is out
    assert out.tolist() == [6, 8]


def test_run_raises_the_jobs_error(engine):
    with pytest.raises(clspool.InvalidJobError, match="not a NumPy array"):
        engine.run(double, [1, 2])


def test_a_pipelines_exit_reaches_its_caller_alone(engine):
    with pytest.raises(SystemExit):
        engine.run(k.pipeline(lambda x: sys.exit()), ints(1))
    assert engine.run(double, ints(1)) == 2


def test_empty_gives_an_input(engine):
    array = engine.empty(1 << 18, "int32")
    array[:] = 4
    assert (engine.run(double, array) == 8).all()


@pytest.mark.parametrize("ordered", [True, False])
def test_map_gives_each_item_its_own_result(engine, ordered):
    offset = clspool.constant(ints(7))
    items = [(np.full(1 + i // 100 % 3, i, np.int32), offset) for i in range(1000)]
    items[500] = ("no array", offset)
    results = list(engine.map(add, items, ordered=ordered))
    if not ordered:
        results.sort(key=lambda result: result.id)
    assert [result.id for result in results] == list(range(1000))
    assert isinstance(results.pop(500).error, clspool.InvalidJobError)
    assert all(np.array_equal(result.unwrap(), items[result.id][0] + 7) for result in results)


@pytest.mark.usefixtures("gathering")
def test_map_gathers(engine):
    before = engine.statistics().launches
    assert len(list(engine.map(double, [ints(1)] * 2000))) == 2000
    assert engine.statistics().launches - before < 500


def test_map_of_nothing(engine):
    assert list(engine.map(double, [])) == []


def test_items_are_not_asked_again_after_their_end(engine):
    assert [result.unwrap() for result in engine.map(double, Drain([ints(1)] * 9))] == [2] * 9


def test_map_refuses_bad_arguments_when_called(engine):
    with pytest.raises(clspool.InvalidJobError, match="priority"):
        engine.map(double, [], priority="high")
    with pytest.raises(clspool.InvalidJobError, match="not a clspool operator"):
        engine.map(print, [])
    with pytest.raises(TypeError, match="not iterable"):
        engine.map(double, 3)


def test_map_reads_on_the_callers_thread_and_not_far_ahead(engine):
    readers = []

    def endless():
        for i in itertools.count():
            readers.append(threading.current_thread())
            yield ints(i)

    results = engine.map(double, endless())
    assert not readers
    for taken, result in enumerate(itertools.islice(results, 2000)):
        assert result.unwrap() == 2 * taken
        assert len(readers) <= taken + 2 * 256
    assert set(readers) == {threading.current_thread()}


def test_items_that_grow_are_held_to_the_byte_limit():
    items = [ints(1)] * 10 + [np.ones(1024, np.int32)] * 100
    with clspool.open_blocking("cpu", max_pending_bytes=4 * 8192) as engine:
        for result in engine.map(double, items):
            assert np.array_equal(result.unwrap(), 2 * items[result.id])
            assert engine.statistics().jobs_done <= max(result.id, 10) + 2 * 5


def test_a_stuck_generator_stalls_no_other_caller(engine):
    stuck, released = threading.Event(), threading.Event()

    def items():
        yield ints(1)
        stuck.set()
        released.wait()
        yield ints(2)

    with ThreadPoolExecutor(1) as pool:
        mapped = pool.submit(lambda: [result.unwrap() for result in engine.map(double, items())])
        stuck.wait()
        try:
            assert engine.submit(double, ints(5)).result(30) == 10
        finally:
            released.set()
    assert mapped.result() == [2, 4]


def test_the_items_exception_follows_the_earlier_results(engine):
    def items():
        yield from [ints(1), ints(2)]
        raise KeyError("mine")

    results = engine.map(double, items())
    assert [next(results).unwrap(), next(results).unwrap()] == [2, 4]
    with pytest.raises(KeyError, match="mine"):
        next(results)


def test_dropping_a_map_cancels_the_rest(engine):
    before = engine.statistics().jobs_done
    for _ in engine.map(spin, [ints(100)] * 200):
        break
    engine.run(spin, ints(1), priority=-1)
    assert engine.statistics().jobs_done - before < 200


def test_copy_snapshots_before_the_call_returns(engine):
    buffer = ints(0)

    def refilled():
        for buffer[0] in range(300):
            yield buffer

    assert [each.unwrap()[0] for each in engine.map(double, refilled(), copy=True)] == list(range(0, 600, 2))
    futures = [engine.submit(double, item, copy=True) for item in refilled()]
    assert [future.result()[0] for future in futures] == list(range(0, 600, 2))


def test_eight_threads_with_different_scalars_get_their_own_answers(engine):
    def work(factor):
        ran = [engine.run(scale(factor), ints(i))[0] for i in range(5)]
        return ran + [each.unwrap()[0] for each in engine.map(scale(factor), map(ints, range(5, 300)))]

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(work, range(8)))
    assert answers == [[factor * i for i in range(300)] for factor in range(8)]


@pytest.mark.usefixtures("gathering")
def test_concurrent_callers_gather(engine, gate):
    gate.close()
    blocker = engine.submit(spin, ints(1))
    gate.reached.wait()
    time.sleep(0.1)  # so that it is late, and no batch is queued behind it
    before = engine.statistics().launches
    with ThreadPoolExecutor(32) as pool:
        futures = list(pool.map(lambda i: engine.submit(double, ints(i)), range(32)))
    gate.open()
    assert [future.result()[0] for future in futures] == list(range(0, 64, 2))
    blocker.result()
    assert engine.statistics().launches - before < 16


@pytest.mark.usefixtures("gathering")
def test_cancel_ends_a_running_job_and_a_queued_one_never_starts(engine, gate):
    before = engine.statistics()
    gate.close()
    running = engine.submit(spin, ints(1))
    gate.reached.wait()
    futures = [running, *(engine.submit(spin, ints(1)) for _ in range(20))]
    assert all(future.cancel() for future in futures)
    assert wait(futures, 30).done == set(futures)
    with pytest.raises(CancelledError):
        running.result()
    gate.open()
    assert engine.run(double, ints(4)) == 8
    assert engine.statistics().jobs_done == before.jobs_done + 1
    assert engine.statistics().launches - before.launches < 10


def test_a_timeout_fails_the_job(engine):
    with pytest.raises(clspool.JobTimeoutError):
        engine.run(spin, SLOW, timeout=0.01)


def test_beside_running_event_loops(engine):
    async def in_asyncio():
        with clspool.open_blocking("cpu") as inner:  # as in a notebook's cell
            assert inner.run(double, ints(1)) == 2
        slow = engine.submit(spin, SLOW)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(slow), 0.01)
        await asyncio.sleep(0)
        assert slow.cancelled()
        return await asyncio.gather(*(asyncio.wrap_future(engine.submit(double, ints(i))) for i in range(3)))

    async def in_trio():
        return engine.run(double, ints(3))

    assert asyncio.run(in_asyncio()) == [0, 2, 4]
    assert trio.run(in_trio) == 6


def test_a_callback_can_neither_deadlock_nor_close_the_engine(engine, caplog):
    attached, errors = threading.Event(), []
    results = engine.map(double, itertools.repeat(ints(1)))
    next(results)

    def callback(_):
        for use in (lambda: engine.run(double, ints(1)), lambda: list(results)):
            try:
                use()
            except clspool.Error as error:
                errors.append(str(error))
        sys.exit()

    future = engine.submit(k.pipeline(lambda x: attached.wait(30) and double(x)), ints(1))
    future.add_done_callback(callback)
    attached.set()
    assert future.result(30) == 2
    assert engine.submit(double, ints(2)).result(30) == 4
    assert ["use submit" in error for error in errors] == [True, True]
    assert "callback raised" in caplog.text


def test_a_normal_exit_finishes_submitted_jobs_and_ends_maps(tmp_path):
    with clspool.open_blocking("cpu", trace=tmp_path / "trace.json") as engine:
        results = engine.map(double, itertools.repeat(ints(1)))
        next(results)
        futures = [engine.submit(double, ints(i)) for i in range(50)]
    assert [future.result(0)[0] for future in futures] == list(range(0, 100, 2))
    assert json.loads((tmp_path / "trace.json").read_text())
    assert engine.statistics().jobs_done > 50
    for use in (lambda: list(results), lambda: engine.run(double, ints(1)), lambda: engine.empty(1, "u1")):
        with pytest.raises(clspool.Error, match="closed"):
            use()
    engine.close()


def test_an_error_abandons_jobs_and_leaves_as_itself():
    with pytest.raises(KeyError), clspool.open_blocking("cpu") as engine:
        futures = [engine.submit(spin, SLOW) for _ in range(20)]
        raise KeyError
    with pytest.raises(clspool.Error, match="closed"):
        futures[-1].result(0)


def test_open_engine_sends_asyncio_users_here():
    with pytest.raises(RuntimeError, match="use open_blocking"):
        asyncio.run(clspool.open_engine().__aenter__())


def test_a_failure_to_open_is_raised_as_itself():
    with pytest.raises(clspool.DeviceError, match="no device 'gpu:99'"):
        clspool.open_blocking("gpu:99")
    with pytest.raises(ValueError, match="memory_limit"):
        clspool.open_blocking(memory_limit=-1)


def test_a_dropped_engine_finishes_its_jobs_and_closes():
    before = engine_threads()
    engine = clspool.open_blocking("cpu")
    (thread,) = engine_threads() - before
    future = engine.submit(spin, ints(200))
    del engine
    assert future.result() == 200
    for _ in range(100):
        gc.collect()
        thread.join(0.1)
        if not thread.is_alive():
            break
    assert not thread.is_alive()


def test_importing_loads_no_driver_and_no_dask():
    assert outcome(start_script("print({'pyopencl', 'dask', 'distributed'} & set(sys.modules))"))[1] == "set()\n"


def test_exiting_with_work_in_flight_is_clean():
    script = start_script("""
        engine = clspool.open_blocking("cpu")
        results = engine.map(spin, itertools.repeat(ints(1)))
        next(results)
        engine.submit(spin, ENDLESS)
        time.sleep(0.1)
        sys.exit(3)
    """)
    assert outcome(script) == (3, "", "")


@pytest.mark.slow
def test_a_compile_that_ends_while_the_interpreter_exits_is_clean():
    script = start_script("""
        import pyopencl, threading
        from clspool import kernels as k

        class SlowToFree:
            def __del__(self, sleep=time.sleep):
                sleep(2)

        def build(*arguments, build=pyopencl.Program.build):
            building.set()
            return build(*arguments)

        engine, building = clspool.open_blocking("cpu"), threading.Event()
        pyopencl.Program.build, sys.modules["slow"] = build, SlowToFree()
        clspool.workers.interpreter_exit._CLOSING_SECONDS = 0
        engine.submit(k.SimpleKernel(f"x + {os.getpid()}"), ints(1))
        building.wait()
        sys.exit(3)
    """)
    assert outcome(script) == (3, "", "")


@pytest.mark.slow
def test_ctrl_c_ends_a_wait_in_run_in_map_and_in_closing(request):
    script = start_script("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        engines = [clspool.open_blocking("cpu") for _ in range(3)]
        for engine in engines:
            engine.run(spin, ints(1))
        for engine, use in zip(engines, [
            lambda: engine.run(spin, ENDLESS),
            lambda: list(engine.map(spin, [ENDLESS])),
            lambda: engine.submit(spin, ENDLESS),
        ]):
            try:
                with engine:
                    print("waiting", flush=True)
                    use()
            except KeyboardInterrupt:
                print("interrupted", file=sys.stderr)
    """)
    request.addfinalizer(script.kill)  # its kernel would outlive a failure
    for _ in range(3):
        script.stdout.readline()
        time.sleep(0.2)
        script.send_signal(signal.SIGINT)
    assert outcome(script) == (0, "", "interrupted\n" * 3)


def test_use_after_fork_is_an_error_that_names_spawn():
    script = start_script("""
        with clspool.open_blocking("cpu") as engine:
            if os.fork() == 0:
                for use in (
                    lambda: engine.run(spin, ints(1)),
                    lambda: engine.submit(spin, ints(1)),
                    lambda: engine.map(spin, []),
                    lambda: engine.empty(1, "u1"),
                    engine.statistics,
                    clspool.open_blocking,
                ):
                    try:
                        use()
                    except clspool.DeviceError as error:
                        print("spawn" in str(error))
                sys.exit()
            print(os.wait()[1], engine.run(spin, ints(1)))
    """)
    assert outcome(script)[:2] == (0, "True\n" * 6 + "0 [1]\n")


def test_a_slow_source_is_not_asked_again_while_a_quick_result_is_due(monkeypatch):
    monkeypatch.setattr("clspool.engine.blocking.maps._WAIT_SHARE", 1e4)  # so that a busy machine changes nothing
    read = []

    def camera():
        for number in range(5):
            time.sleep(0.01)
            read.append(number)
            yield ints(number)

    with clspool.open_blocking("cpu") as engine:
        assert [(result.id, read[-1]) for result in engine.map(double, camera())] == [(n, n) for n in range(5)]
