import contextlib
import sys
import threading
import time
from queue import SimpleQueue

from clspool.workers.lane_queue import LaneQueue


def serve(calls, count):
    """Starts threads that report each call with their number, and end on `None`."""
    done = SimpleQueue()

    def take(number):
        while (call := calls.get()) is not None:
            done.put((call, number))

    threads = [threading.Thread(target=take, args=[number], daemon=True) for number in range(count)]
    for thread in threads:
        thread.start()
    return done, threads


def stop(calls, threads):
    for _ in threads:
        calls.put(None)
    for thread in threads:
        thread.join()


def test_calls_come_in_order():
    calls = LaneQueue()
    for call in range(5):
        calls.put(call)
    assert [calls.get() for _ in range(5)] == [0, 1, 2, 3, 4]


def test_lone_calls_stay_on_one_thread():
    calls, takers = LaneQueue(), set()
    done, threads = serve(calls, 4)
    for call in range(10):
        while len(calls._sleepers) < 4:
            time.sleep(0.001)
        calls.put(call)
        takers.add(done.get()[1])
    stop(calls, threads)
    assert len(takers) == 1


def test_no_chore_is_left_waiting_beside_a_sleeping_thread():
    def switch_at_every_line(frame, event, argument):
        time.sleep(0)
        return switch_at_every_line

    calls, tracer = LaneQueue(), threading.gettrace()
    threading.settrace(switch_at_every_line)
    try:
        done, threads = serve(calls, 1)
    finally:
        threading.settrace(tracer)
    for call in range(300):
        for _ in range(call % 20):
            time.sleep(0)
        calls.put(call)
        assert done.get(timeout=30) == (call, 0)
    stop(calls, threads)


def test_an_interrupted_put_loses_no_thread():
    def interrupt(frame, event, argument):
        if event == "c_return" and frame.f_code.co_name == "_wake_one":
            raise KeyboardInterrupt

    calls = LaneQueue()
    done, threads = serve(calls, 1)
    while not calls._sleepers:
        time.sleep(0.001)
    with contextlib.suppress(KeyboardInterrupt):
        sys.setprofile(interrupt)
        calls.put("first")
    sys.setprofile(None)
    calls.put("second")
    assert [done.get(timeout=30)[0] for _ in range(2)] == ["first", "second"]
    stop(calls, threads)
