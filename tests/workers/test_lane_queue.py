import threading
import time
from queue import SimpleQueue

from clspool.workers.lane_queue import LaneQueue


def serve(chores, count):
    """Starts threads that report each chore with their number, and end on `None`."""
    done = SimpleQueue()

    def take(number):
        while (chore := chores.get()) is not None:
            done.put((chore, number))

    threads = [threading.Thread(target=take, args=[number], daemon=True) for number in range(count)]
    for thread in threads:
        thread.start()
    return done, threads


def stop(chores, threads):
    for _ in threads:
        chores.put(None)
    for thread in threads:
        thread.join()


def test_chores_come_in_order():
    chores = LaneQueue()
    for chore in range(5):
        chores.put(chore)
    assert [chores.get() for _ in range(5)] == [0, 1, 2, 3, 4]


def test_lone_chores_stay_on_one_thread():
    chores, takers = LaneQueue(), set()
    done, threads = serve(chores, 4)
    for chore in range(10):
        while len(chores._sleepers) < 4:
            time.sleep(0.001)
        chores.put(chore)
        takers.add(done.get()[1])
    stop(chores, threads)
    assert len(takers) == 1


def test_no_chore_is_left_waiting_beside_a_sleeping_thread():
    def switch_at_every_line(frame, event, argument):
        time.sleep(0)
        return switch_at_every_line

    chores, tracer = LaneQueue(), threading.gettrace()
    threading.settrace(switch_at_every_line)
    try:
        done, threads = serve(chores, 1)
    finally:
        threading.settrace(tracer)
    for chore in range(300):
        for _ in range(chore % 20):
            time.sleep(0)
        chores.put(chore)
        assert done.get(timeout=30) == (chore, 0)
    stop(chores, threads)
